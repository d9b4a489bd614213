"""The flaws of a topology become findings where they are near the hosts, and else notes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from linkgauge.orchestrator.fabric.merging import contradictions
from linkgauge.orchestrator.fabric.topology import Cable, Port, Topology, Wiring
from linkgauge.orchestrator.judge.check.cabling.against_plan import PlanComparison
from linkgauge.orchestrator.judge.check.cabling.against_traces import traced_flaws
from linkgauge.orchestrator.judge.check.cabling.flaws import Flaw
from linkgauge.orchestrator.judge.check.cabling.ratings import below_rating
from linkgauge.orchestrator.judge.check.cabling.symmetry import missing_uplinks, wrong_rails
from linkgauge.orchestrator.judge.findings import Coverage, Finding, Judgement
from linkgauge.orchestrator.model.hosts import host_list, in_order

_NOTES_SHOWN = 3


def check_cabling(
    topology: Topology, hosts: Collection[str], working: Mapping[tuple[str, str], float | None]
) -> Judgement:
    """Judge the fabric near some hosts. Their `working` NICs each have a rate in Gbit/s."""
    found = Judgement(coverage={"cable": Coverage(), "switch": Coverage()})
    for network in topology.networks:
        _check_network(network, set(hosts), working, found)
    return found


def _check_network(
    topology: Topology,
    hosts: set[str],
    working: Mapping[tuple[str, str], float | None],
    found: Judgement,
) -> None:
    wiring = topology.wiring
    for text in contradictions(topology):
        found.note(text)
    if wiring.cables and (unknown := hosts - wiring.nics.keys()):
        found.note(f"The topology has no cable to {host_list(unknown)}.")
    planned = (
        Wiring(topology.on_basis("planned")) if topology.on_basis("discovered") else Wiring([])
    )
    switches = wiring.switches_near(hosts)
    near = switches | planned.switches_near(hosts)
    top = max((wiring.tiers[switch] for switch in switches), default=0)

    def is_near(cable: Cable) -> bool:
        if cable.a.is_host:
            return any(nic.node in hosts for nic in cable.nics)
        return cable.a.node in near and (cable.b.node in near or 0 < wiring.tier(cable.a) < top)

    doubts, far = [], []
    is_traced = bool(topology.on_basis("traced"))
    for flaw in traced_flaws(topology) if is_traced else _flaws(wiring, planned, found):
        if not (flaw.switch in near if flaw.switch else any(map(is_near, flaw.cables))):
            far += [] if flaw.may_be_meant else [flaw.message]
        elif flaw.may_be_meant:
            doubts.append(f"This may be by design: {flaw.message}")
        elif _is_mended(flaw, working):
            doubts.append(f"The run saw a healthy NIC, so the file may be old: {flaw.message}")
        else:
            found.findings.append(_finding(flaw, hosts))
    for texts in (doubts, [f"Away from these hosts, {text}" for text in far]):
        more = f" There are {len(texts) - _NOTES_SHOWN:,} more." if texts[_NOTES_SHOWN:] else ""
        for number, text in enumerate(texts[:_NOTES_SHOWN], start=1):
            found.note(text + more * (number == _NOTES_SHOWN))
    cables = [str(cable) for cable in wiring.cables if not cable.a.is_host and is_near(cable)]
    for sort, names in (("cable", cables), ("switch", in_order(switches))):
        faulty = {name: None for f in found.findings if f.kind == sort for name in f.components}
        untested = tuple(name for name in names if name not in faulty)
        found.coverage[sort] = Coverage((), (*faulty,), found.coverage[sort].untested + untested)


def _flaws(wiring: Wiring, planned: Wiring, found: Judgement) -> Iterator[Flaw]:
    """Where a plan says how cables should run, the other switches and hosts do not."""
    if not wiring.cables or wiring.cables[0].basis == "tree":
        return
    yield from below_rating(wiring)
    odd = [*missing_uplinks(wiring), *wrong_rails(wiring)]
    if planned.cables:
        comparison = PlanComparison(wiring, planned)
        if not any(map(comparison.covers, planned.cables)):
            found.note(
                f"{planned.cables[0].file} is not compared with {wiring.cables[0].file}, since "
                "they name their switches differently."
            )
        yield from comparison.flaws()
        odd = [flaw for flaw in odd if not all(map(comparison.covers, flaw.cables))]
    is_only_a_plan = wiring.cables[0].basis == "planned"
    yield from (replace(flaw, may_be_meant=True) if is_only_a_plan else flaw for flaw in odd)


def _is_mended(flaw: Flaw, working: Mapping[tuple[str, str], float | None]) -> bool:
    """A file shows one moment, and a NIC that the run saw healthy does not exclude its host."""
    nic = flaw.cables[0].a
    key = nic.node, nic.name or ""
    if flaw.switch or flaw.symptom == "miswired" or key not in working:
        return False
    return not flaw.gbit_per_s or (working[key] or 0) == flaw.gbit_per_s[1]


def _finding(flaw: Flaw, hosts: Collection[str]) -> Finding:
    nics: list[Port] = [] if flaw.switch else [nic for c in flaw.cables for nic in c.nics]
    own = tuple(in_order(nic.node for nic in nics if nic.node in hosts))
    names = [*map(str, nics), *(str(cable) for cable in flaw.cables if not cable.nics)]
    measured, expected = (rate / 8 for rate in flaw.gbit_per_s) if flaw.gbit_per_s else (None, None)
    return Finding(
        kind="switch" if flaw.switch else "nic" if nics else "cable",
        message=flaw.message,
        symptom=flaw.symptom,
        components=(flaw.switch,) if flaw.switch else tuple(names),
        hosts=own,
        bad_hosts=own,
        measured=measured,
        expected=expected,
        unit="GB/s" if flaw.gbit_per_s else None,
    )
