"""A run's bad hosts are taken out of service here, through scontrol."""

import re
import subprocess
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

from linkgauge.orchestrator.judge.check.verdict import slurm_names
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.model.errors import InputError, LinkgaugeError, Stopped
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.text import plain
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results

Outcome = Literal["drained", "would_drain", "left", "unknown", "not_drained"]

_CONTROLLER_TIMEOUT_S = 60.0
_MAX_FINDING_CHARS = 400
_OUT_OF_SERVICE = {"DOWN", "DRAIN", "FAIL"}
_DENIED = ("Invalid user id", "Access/permission denied")
"""scontrol exits 1 for every error, and only its words tell of a lack of privilege."""


@dataclass
class BadHost:
    """This says what became of one bad host."""

    host: str
    node: str
    """This is Slurm's name for the host."""
    reason: str
    """This is the reason that the host was to get, or the one that it had if it was `left`."""
    outcome: Outcome = "not_drained"
    state: str | None = None
    """Slurm had the node in this state beforehand."""


@dataclass(frozen=True)
class Draining:
    hosts: list[BadHost]
    error: LinkgaugeError | None = None
    """This says why a bad host may still get jobs."""


class _Node(NamedTuple):
    state: str
    reason: str


def drain(results: Results, verdict: Judgement, max_share: Fraction, is_dry: bool) -> Draining:
    """Drain the bad hosts. An error is returned, so that what was done before it can be told."""
    names, run = slurm_names(results), results.run.directory.resolve().name
    hosts = [BadHost(host, names[host], _reason(verdict, host, run)) for host in verdict.bad_hosts]
    if not hosts:
        return Draining([])
    try:
        _check_whole(results)
        _check_cluster((results.manifest["slurm"] or {}).get("cluster"))
        _mark_exceptions(hosts, _nodes(), names)
        wanted = [each for each in hosts if each.outcome == "not_drained"]
        _check_share(len(wanted), len(names), max_share)
        for each in wanted:
            if not is_dry:
                _scontrol("update", f"NodeName={each.node}", "State=DRAIN", f"Reason={each.reason}")
            each.outcome = "would_drain" if is_dry else "drained"
        _check_none_remains(hosts)
    except LinkgaugeError as error:
        return Draining(hosts, error)
    return Draining(hosts)


def _reason(verdict: Judgement, host: str, run: str) -> str:
    """Write the host's first finding as one line. It ends in a bracket: scontrol drops a quote."""
    first, *others = (each for each in verdict.findings if host in each.bad_hosts)
    text, half = first.readable_message.rstrip("."), _MAX_FINDING_CHARS // 2
    if len(text) > _MAX_FINDING_CHARS:
        text = f"{text[:half]} ... {text[-half:]}"
    more = f"{counted(len(others), 'more finding')} in " if others else ""
    return " ".join(plain(f"linkgauge: {text} ({more}run {run})").split())


def _check_whole(results: Results) -> None:
    """What a run has lost may have cleared a host, or put the blame on its switch."""
    if lost := results.run.lost():
        raise Stopped(f"the run is damaged, so no host was drained: {lost[0]}. Run it again")


def _check_cluster(measured: str | None) -> None:
    """Two clusters often have nodes of the same names."""
    if not measured:
        return
    here = re.search(r"^ClusterName *= *(\S+)", _scontrol("show", "config"), re.MULTILINE)
    if here and here[1].lower() != str(measured).lower():
        raise InputError(
            f"The run measured the cluster {measured}, and scontrol controls {here[1]}, so no host "
            f"was drained. Run this on {measured}."
        )


def _nodes() -> dict[str, _Node]:
    """Ask for every node, since scontrol would take a name such as ALL or n[1-9] for many."""
    found = {}
    for record in re.split(r"^NodeName=", _scontrol("--all", "show", "nodes"), flags=re.M)[1:]:
        state, reason = (re.search(rf"^   {key}=(.*)", record, re.M) for key in ("State", "Reason"))
        found[record.split()[0]] = _Node(
            state[1].split()[0] if state else "UNKNOWN", reason[1] if reason else ""
        )
    return found


def _mark_exceptions(
    hosts: list[BadHost], nodes: Mapping[str, _Node], names: Mapping[str, str]
) -> None:
    """Mark the hosts that are not to be drained. A name that two hosts share identifies neither."""
    uses = Counter(names.values())
    for each in hosts:
        if each.node not in nodes or uses[each.node] > 1:
            each.outcome = "unknown"
            continue
        each.state, reason = nodes[each.node]
        if reason or _is_out_of_service(each):
            each.outcome, each.reason = "left", reason


def _is_out_of_service(host: BadHost) -> bool:
    return not _OUT_OF_SERVICE.isdisjoint(re.findall(r"\w+", host.state or ""))


def _check_share(wanted: int, total: int, max_share: Fraction) -> None:
    if wanted > (allowed := max(1, int(max_share * total))):
        raise Stopped(
            f"{wanted:,} of the run's {total:,} hosts are to be drained, and --max-drain "
            f"{float(100 * max_share):g}% allows {allowed:,}, so none was. Look for a cause that "
            f"they share, or give --max-drain {-(-100 * wanted // total)}%"
        )


def _check_none_remains(hosts: list[BadHost]) -> None:
    unknown = (each.host for each in hosts if each.outcome == "unknown")
    in_service = (h.host for h in hosts if h.outcome == "left" and not _is_out_of_service(h))
    if remaining := host_list([*unknown, *in_service]):
        raise Stopped(f"{remaining} may still get jobs, and must be drained by hand")


def _scontrol(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["scontrol", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_CONTROLLER_TIMEOUT_S,
        )
    except OSError as error:
        raise InputError(
            f"--drain cannot run scontrol: {error.strerror}. Put Slurm's commands on PATH."
        ) from None
    except subprocess.TimeoutExpired:
        raise Stopped(
            f"Slurm's controller did not answer scontrol within {_CONTROLLER_TIMEOUT_S:g} s. "
            "Run the same command again once it does"
        ) from None
    if not done.returncode:
        return done.stdout
    said = " ".join((done.stderr or done.stdout).split()).rstrip(".")
    if any(words in said for words in _DENIED):
        raise InputError(
            f"Slurm does not let this user drain nodes ({said}). "
            "Run --drain as root, or as an administrator of Slurm."
        )
    raise Stopped(f"scontrol failed: {said or f'it exited with {done.returncode}'}")
