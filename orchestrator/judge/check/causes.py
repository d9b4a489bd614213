"""One cause is one finding, though several checks may each have seen a symptom of it."""

from collections.abc import Sequence
from dataclasses import replace

from linkgauge.orchestrator.judge.crossings import FABRIC_KINDS
from linkgauge.orchestrator.judge.findings import Coverage, Finding, Symptom
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.switch_graph import SwitchGraph

_FROM_CAUSE_TO_EFFECT: list[Symptom] = [
    "down",
    "miswired",
    "errors",
    "stalls",
    "loss",
    "below_rating",
    "slow",
]
_OF_TRAFFIC = ("down", "stalls", "loss", "slow")
_KINDS_OF_AN_END = ("nic", "host", "direction", "pcie")


def one_for_each_cause(findings: Sequence[Finding], nics: Coverage) -> list[Finding]:
    """Fold what the fault of a NIC or a host explains into the finding of its gravest symptom.

    A component that is only slow keeps a finding for each test.
    """
    by_host = grouped((*nics.faulty, *nics.cleared, *nics.untested), lambda n: n.split(":")[0])
    only_nic = {host: own[0] for host, own in by_host.items() if len(own) == 1}

    def ends(finding: Finding) -> list[str]:
        """Return what a finding is about. A host with one NIC goes by that NIC's name."""
        is_link = finding.kind == "link" and len(finding.hosts) > 1
        if len(finding.components) != 1 or not (is_link or finding.kind in _KINDS_OF_AN_END):
            return []
        names = finding.components[0].split("--") if is_link else finding.components
        return [only_nic.get(name, name) for name in names]

    gravest: dict[str, int] = {}
    for symptom in _FROM_CAUSE_TO_EFFECT[:-1]:
        for number, finding in enumerate(findings):
            is_of_a_gpu = bool(finding.devices)
            if finding.symptom == symptom and finding.kind != "link" and not is_of_a_gpu:
                for name in ends(finding):
                    gravest.setdefault(name, number)
    kept = dict(enumerate(findings))
    for number, finding in enumerate(findings):
        first = next((gravest[name] for name in ends(finding) if name in gravest), number)
        if first != number:
            kept[first] = joined(kept[first], kept.pop(number))
    of_tests: dict[object, int] = {}  # A survey may measure a NIC over two paths.
    for number, finding in list(kept.items()):
        key = finding.test, finding.kind, finding.components, finding.direction
        is_slow = finding.symptom == "slow" and finding.kind != "link" and ends(finding)
        if is_slow and (first := of_tests.setdefault(key, number)) != number:
            kept[first] = joined(kept[first], kept.pop(number))
    return list(kept.values())


def one_for_each_cable(findings: Sequence[Finding], graph: SwitchGraph) -> list[Finding]:
    """Fold the findings on a cable or a switch into that of its gravest symptom.

    A finding on cables also goes to one as grave that names their switch, or some of them.
    """
    own = [n for n, each in enumerate(findings) if each.kind in FABRIC_KINDS]
    if not own[1:]:
        return list(findings)
    ends = ([graph.switches[switch] for switch in both] for both in graph.ends)
    switches = dict(zip(graph.cables, ends, strict=True))

    def gravity(number: int) -> tuple[int, bool, int]:
        finding = findings[number]
        rank = _FROM_CAUSE_TO_EFFECT.index(finding.symptom or "down")
        return rank, finding.kind == "cable", len(finding.components)

    kept, firsts = dict(enumerate(findings)), dict[str, int]()
    for number in sorted(own, key=gravity):
        names = findings[number].components
        if findings[number].symptom in _OF_TRAFFIC:
            related = (each for name in names for each in (name, *switches.get(name, ())))
            if causes := [firsts[name] for name in related if name in firsts]:
                kept[causes[0]] = joined(kept[causes[0]], kept.pop(number))
                continue
        firsts = dict.fromkeys(names, number) | firsts
    return list(kept.values())


def with_slow_links_behind(findings: Sequence[Finding], graph: SwitchGraph) -> list[Finding]:
    """Fold a slow link between hosts into another test's cable or switch that may be on its way.

    A ring is not traced and sends no probes, so it cannot name those by itself.
    """
    kept = dict(enumerate(findings))
    faults = {n: each for n, each in kept.items() if each.kind in FABRIC_KINDS}
    for number, link in enumerate(findings if faults else ()):
        if (link.kind, link.symptom, len(link.components)) != ("link", "slow", 1):
            continue
        ends = [_leaves_of(end, graph) for end in link.components[0].split("--")]
        if not len(link.hosts) == len(ends) == 2:
            continue
        parts = _parts_between(ends[0], ends[1], graph)
        for first, fault in faults.items():
            if fault.test != link.test and parts.intersection(fault.components):
                kept[first] = joined(kept[first], kept.pop(number))
                break
    return list(kept.values())


def _leaves_of(end: str, graph: SwitchGraph) -> set[int]:
    """An end that is no NIC may use any leaf of its host."""
    host, _, name = end.partition(":")
    if (leaf := graph.leaves.get((host, name))) is not None:
        return {leaf}
    return {leaf for nic, leaf in graph.leaves.items() if nic[0] == host}


def _parts_between(firsts: set[int], lasts: set[int], graph: SwitchGraph) -> set[str]:
    """Name the cables and switches of all shortest routes between two sets of leaves."""
    parts = set()
    for last in lasts:
        seen = set(waiting := [last] if last in firsts else list(firsts))
        while waiting:
            parts.add(graph.switches[switch := waiting.pop()])
            for link in graph.links_towards(switch, last) if switch != last else ():
                parts.add(graph.cables[link >> 1])
                if graph.head(link) not in seen:
                    seen.add(graph.head(link))
                    waiting.append(graph.head(link))
    return parts


def joined(first: Finding, other: Finding) -> Finding:
    return replace(
        first,
        message=f"{first.message} Also, {other.message}",
        readable_message=f"{first.readable_message} Also, {other.readable_message}",
        bad_hosts=first.bad_hosts or other.bad_hosts,
        start_ns=first.start_ns or other.start_ns,
        end_ns=first.end_ns or other.end_ns,
    )
