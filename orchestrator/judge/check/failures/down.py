"""Cables and switches that are down become findings here, which exclude no host."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from linkgauge.orchestrator.fabric.topology import Topology
from linkgauge.orchestrator.judge.check.failures.cuts import MIN_LOST_FLOWS, Cut, Cuts
from linkgauge.orchestrator.judge.check.failures.dead_leaves import DeadLeaf, dead_leaves
from linkgauge.orchestrator.judge.check.failures.lost_flows import LostFlow, LostFlows
from linkgauge.orchestrator.judge.check.failures.wording import named, widened
from linkgauge.orchestrator.judge.fabric_parts import FabricParts
from linkgauge.orchestrator.judge.findings import Finding, Judgement, components_named
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.hosts import host_list, in_order, nic_list
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results

SYMPTOMS_OF_OUTAGES = ("down", "stalls", "loss", "errors")


@dataclass
class Explained:
    """The fabric explains the failures of these ops, and all of those of these NICs."""

    rows: set[int] = field(default_factory=set)
    nics: set[End] = field(default_factory=set)


def silent_nics(results: Results) -> set[tuple[str, str]]:
    """Return the host and name of each NIC that failed all its trials, whoever was at fault."""
    return {(entry["host"], entry["nic"]) for entry in results.manifest.get("down_nics", ())}


def check_fabric_down(results: Results, found: Judgement) -> Explained:
    """A dead leaf takes the place of the findings on the NICs that have lost their link to it."""
    devices = results.device_index
    unlinked = set(devices.nics.filter(~pl.col("is_up"))["number"])
    has_lost_links = any(each.symptom == "down" and each.bad_hosts for each in found.findings)
    lost = LostFlows(results, reads_arrivals=has_lost_links and len(unlinked) > 1)
    if not lost.working and not lost.flows:
        return Explained()
    fabric, silent_keys = lost.fabric, silent_nics(results)
    silent = {nic for nic, key in fabric.keys.items() if key in silent_keys}
    unreached = {flow.dst for flow in lost.flows} - lost.traced - lost.working
    leaves = list(dead_leaves(lost, silent | unlinked | unreached, results.topology))
    behind = {nic for leaf in leaves for nic in leaf.nics}
    names = {devices.ends[nic].name for nic in behind}
    found.findings = [
        each
        for each in found.findings
        if not (each.bad_hosts and each.symptom in SYMPTOMS_OF_OUTAGES and _is_among(each, names))
    ]
    faulty = components_named(
        each for each in found.findings if each.symptom in SYMPTOMS_OF_OUTAGES
    )
    # What these NICs lose says nothing of the switches.
    apart = behind | (unreached - silent - fabric.leaves.keys())
    apart |= fabric.nics_named(faulty)
    meant = [flow for flow in lost.flows if lost.is_meant(flow)]
    flows = [flow for flow in meant if flow.src not in apart and flow.dst not in apart]
    cuts = Cuts(lost, flows, silent | unreached, fabric.named(faulty))
    found.findings += (_of_leaf(leaf, fabric) for leaf in leaves)
    found.findings += (
        _of_cut(cut, fabric, results.topology) for cut in _folded(cuts.found, fabric)
    )
    found.findings += _of_the_rest(cuts.left, silent, fabric)
    if unmeant := [f for f in lost.flows if f.row is not None and not lost.is_meant(f)]:
        rails = sorted({" to ".join(fabric.keys[n][1] for n in flow.nics) for flow in unmeant})
        found.note(f"Nothing got from {', from '.join(rails)}, so these rails may have no route.")
    flows = [*(flow for cut in cuts.found for flow in cut.flows), *cuts.excused, *unmeant]
    behind |= (silent - cuts.dead_nics) & {nic for flow in flows for nic in flow.nics}
    rows = {flow.row for flow in flows if flow.row is not None}
    return Explained(rows, {devices.ends[nic] for nic in behind})


def _is_among(finding: Finding, names: set[str]) -> bool:
    return bool(finding.components) and names.issuperset(finding.components)


def _folded(cuts: Sequence[Cut], fabric: FabricParts) -> Iterator[Cut]:
    for suspects, places in widened([cut.suspects for cut in cuts], fabric):
        flows = [flow for place in places for flow in cuts[place].flows]
        yield Cut(suspects, flows, cuts[places[0]].is_whole, cuts[places[0]].below)


def _of_leaf(leaf: DeadLeaf, fabric: FabricParts) -> Finding:
    keys = [fabric.keys[nic] for nic in leaf.nics]
    message = f"the switch {leaf.name} is down. Nothing reaches any of its NICs: {nic_list(keys)}."
    if not leaf.name:
        message = (
            f"the switch of {nic_list(keys)} is down. Nothing reaches it or them, and only a "
            "cabling plan would give its name."
        )
    return Finding(
        kind="switch",
        symptom="down",
        message=message + leaf.evidence,
        components=(leaf.name,) if leaf.name else (),
        hosts=tuple(in_order(host for host, _ in keys)),
    )


def _of_cut(cut: Cut, fabric: FabricParts, topology: Topology) -> Finding:
    if not cut.suspects:
        return _of_unseen_switch(cut, fabric, topology)
    subject, place, doubt, fields = named(cut.suspects)
    state = "is down" if cut.is_whole else "lost whole flows"
    others = "nothing has crossed it since" if cut.is_whole else "others got through"
    message = f"{subject} {state}{place}. {_counted(cut.flows, fabric)}, and {others}.{doubt}"
    return Finding(symptom="down", message=message, **fields)


def _of_unseen_switch(cut: Cut, fabric: FabricParts, topology: Topology) -> Finding:
    """Slurm's tree names it, if that has the names of the traces for the other switches."""
    graph = fabric.graph
    below = {graph.switches[switch] for switch in cut.below}
    above = {c.b.node for c in topology.on_basis("tree") if not c.a.is_host and c.a.node in below}
    names = in_order(above - {*graph.switches}) if above & {*graph.switches} else []
    subject = " or ".join(f"the switch {n}" for n in names) or f"a switch above {host_list(below)}"
    message = (
        f"{subject} is down. {_counted(cut.flows, fabric)}, though all uplinks that answer work."
        f"{'' if names else ' Only a topology file would give its name.'}"
    )
    return Finding(kind="switch", symptom="down", message=message, components=tuple(names))


def _of_the_rest(
    flows: Sequence[LostFlow], silent: Collection[int], fabric: FabricParts
) -> Iterator[Finding]:
    """Ops that failed have a finding of their own, and so their dead ends need none."""
    failed = {*silent, *(nic for flow in flows if flow.row is not None for nic in flow.nics)}
    flows = [flow for flow in flows if failed.isdisjoint(flow.nics)]
    counts = Counter(flow.nics for flow in flows)
    if flows := [flow for flow in flows if counts[flow.nics] >= MIN_LOST_FLOWS]:
        keys = [fabric.keys[nic] for flow in flows for nic in flow.nics]
        message = (
            f"flows between {nic_list(dict.fromkeys(keys))} repeatedly did not arrive, and no one "
            f"cable or switch explains it. {_counted(flows, fabric)}."
        )
        hosts = tuple(in_order(host for host, _ in keys))
        yield Finding(kind="cluster", symptom="down", message=message, hosts=hosts)


def _counted(flows: Sequence[LostFlow], fabric: FabricParts) -> str:
    """Say how many flows did not arrive, and where they ended."""
    graph, ops = fabric.graph, sum(flow.row is not None for flow in flows)
    after = (graph.switch_of.get(flow.hop or "") for flow in flows)
    names = in_order(graph.switches[switch] for switch in after if switch is not None)
    switches = host_list(names) if names[2:] else " or ".join(names)
    ended = f"ended after {switches}" if switches else "did not arrive"
    parts = [f"{counted(len(flows) - ops, 'traced flow')} {ended}"] * (ops < len(flows))
    return " and ".join(parts + [f"{counted(ops, 'op')} got no answer"] * bool(ops))
