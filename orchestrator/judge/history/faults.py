"""The findings of `check` are followed from run to run, until one shows that they are gone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import polars as pl

from linkgauge.orchestrator.judge.crossings import FABRIC_KINDS
from linkgauge.orchestrator.judge.findings import Finding, followed_by
from linkgauge.orchestrator.judge.history.falls import is_still_recurring
from linkgauge.orchestrator.judge.history.summary import Summary
from linkgauge.orchestrator.model.grouping import grouped

_RUNS_TO_DEGRADE = 3
_LOSS_TO_DEGRADE = 0.035
_OF_THE_NETWORK = ("nic", *FABRIC_KINDS)


@dataclass(eq=False)
class Fault:
    """Each run that could see the fault has an entry, which is None where it found nothing."""

    seen: list[tuple[Summary, Finding | None]] = field(default_factory=list)
    before: Summary | None = None
    """This run had the same hosts before the fault first showed."""

    @property
    def last(self) -> tuple[Summary, Finding]:
        return next((run, finding) for run, finding in reversed(self.seen) if finding)

    @property
    def is_there(self) -> bool:
        return self.seen[-1][1] is not None

    @property
    def starts(self) -> list[int]:
        """The fault came, or came back, at these places of `seen`."""
        shown = [False, *(finding is not None for _, finding in self.seen)]
        return [place for place, (was, now) in enumerate(pairwise(shown)) if now and not was]

    @property
    def recurs(self) -> bool:
        starts, last = self.starts, max(n for n, (_, own) in enumerate(self.seen) if own)
        return is_still_recurring(len(starts), starts[-1] - starts[0], len(self.seen) - 1 - last)

    @property
    def onset(self) -> tuple[Summary | None, Summary]:
        """These are the last run without the fault and the first one with it."""
        start = self.starts[0 if self.recurs else -1]
        return self.seen[start - 1][0] if start else self.before, self.seen[start][0]

    @property
    def is_degrading(self) -> bool:
        """Its rate has fallen in both halves of the runs that have shown it without a break."""
        shown = (finding for _, finding in self.seen[self.starts[-1] :] if finding)
        rates = [f.measured for f in shown if f.measured and f.symptom == "slow" and f.unit != "s"]
        if len(rates) < _RUNS_TO_DEGRADE or rates[-1] > rates[0] * (1 - _LOSS_TO_DEGRADE):
            return False
        return 0.2 < (rates[0] - rates[len(rates) // 2]) / (rates[0] - rates[-1]) < 0.8

    def finding(self) -> Finding:
        (run, finding), (before, since) = self.last, self.onset
        if self.recurs:
            count = sum(own is not None for _, own in self.seen)
            sentence = (
                f"It keeps coming back: {len(self.starts)} times since {since.when}, in {count} of "
                f"{len(self.seen)} runs, and last on {run.when}."
            )
        elif self.is_degrading:
            finding = replace(finding, symptom="degrading")
            sentence = f"It has been degrading since {since.when} at the latest."
        else:
            sentence = f"It has been so since {since.when}{'' if before else ', its first run'}."
            sentence += f" It had shown before, on {self.seen[0][0].when}." * bool(self.starts[1:])
        return followed_by(finding, sentence)


def faults_of(runs: Sequence[Summary]) -> list[Fault]:
    faults: dict[object, Fault] = {}
    latest: dict[str, Summary] = {}  # This has each host's last run, and under "" that of any.
    for run in runs:
        hosts = {"", *run.hosts.filter("took_part")["host"]}
        shown = grouped(run.findings, _key)
        for key in list(_cleared(faults, run, hosts)):
            if key not in shown:
                faults[key].seen.append((run, None))
        for key, own in shown.items():
            # A GPU may miss a limit with the whole fleet, and also have a fault of its own.
            finding = next((each for each in own if each.bad_hosts), own[0])
            before = latest.get(next(iter(finding.hosts), ""))
            faults.setdefault(key, Fault(before=before)).seen.append((run, finding))
        latest |= dict.fromkeys(hosts, run)
    return list(faults.values())


def _key(finding: Finding) -> object:
    """A component's fault stays the same one when its symptom changes."""
    if finding.components and finding.kind != "cluster":
        return finding.components
    return finding.kind, finding.symptom, finding.test, finding.bad_hosts


def _cleared(faults: dict[object, Fault], run: Summary, hosts: set[str]) -> Iterator[object]:
    """Yield the faults that the run would show if they were there."""
    if not faults:
        return
    states = run.states
    names = {name for fault in faults.values() for name in _parts_of(fault.last[1])}
    own = dict(states.filter(pl.col("name").is_in(names))["name", "state"].iter_rows())
    knows_fabric = len(states.filter(pl.col("sort").is_in(FABRIC_KINDS), state="cleared")) > 0
    tested = states.filter(pl.col("state") != "untested")["name"].str.split(":").list.first()
    judged, doubted = set(tested.unique()), set(run.facts["doubted"])
    for key, fault in faults.items():
        last, finding = fault.last
        parts = [own.get(name) for name in _parts_of(finding)]
        is_slow, is_cleared = finding.symptom == "slow", {*parts} == {"cleared"}
        if finding.kind in _OF_THE_NETWORK and is_slow and is_cleared:
            yield key
            continue
        is_same = finding.test in run.facts["tests"] or last.facts["plan"] == run.facts["plan"]
        # A fault of the whole fleet needs only most of its hosts, since they come and go.
        absent = len(set(finding.hosts) - hosts)
        has_hosts = 2 * absent < len(finding.hosts) if finding.kind == "cluster" else not absent
        is_hidden = finding.kind in FABRIC_KINDS and not knows_fabric
        # A run of two hosts, for one, has the test and cannot tell which of them is slow.
        is_of_hosts = finding.kind in ("host", "direction")
        is_unjudged = is_of_hosts and len(states) > 0 and judged.isdisjoint(finding.hosts)
        is_hidden |= is_slow and ("untested" in parts or is_unjudged)
        is_hidden |= bool(run.facts["flaws"]) and not is_cleared
        is_hidden |= not doubted.isdisjoint(finding.components)
        is_hidden |= _has_skipped_more(run, last, finding)
        unsampled = {*last.facts["error_metrics"]} - {*run.facts["error_metrics"]}
        is_hidden |= finding.symptom in ("errors", "stalls") and bool(unsampled)
        if is_same and (has_hosts or not finding.hosts) and not is_hidden:
            yield key


def _parts_of(finding: Finding) -> Sequence[str]:
    """A link inside a host has no state of its own, so those of its GPUs stand for it."""
    if len(finding.hosts) == 1 and finding.devices:
        return [end for name in finding.components for end in name.split("--")]
    return finding.components


def _has_skipped_more(run: Summary, last: Summary, finding: Finding) -> bool:
    """Tell whether a run left out ops that the fault's last run had, as when a GPU is busy."""
    now, then = (each.facts["skipped"].get(finding.test, {}) for each in (run, last))
    return any(now.get(host, 0) > then.get(host, 0) for host in finding.hosts)
