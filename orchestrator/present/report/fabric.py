"""The report's section on the fabric has its maps, the parts that are not cleared, and uplinks."""

from collections.abc import Iterator

from linkgauge.orchestrator.fabric.topology import Wiring
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.model.switch_graph import SwitchGraph
from linkgauge.orchestrator.present.blocks import Table, Text, and_more
from linkgauge.orchestrator.present.report.fabric_maps import FabricMaps
from linkgauge.orchestrator.present.report.page import Folded, Item
from linkgauge.orchestrator.present.uplinks import uplink_table

_MAX_DETAILS, _MAX_UNFOLDED = 8, 3
_MAX_LISTED = 256


def fabric_items(graph: SwitchGraph, verdict: Judgement, wiring: Wiring) -> Iterator[Item]:
    if graph.switches:
        ports = {str(cable.a): str(cable.b) for own in wiring.nics.values() for cable in own}
        maps = FabricMaps(graph, verdict, ports)
        yield maps.whole()
        yield from () if maps.is_small else _details(maps, graph, verdict)
        yield from _not_cleared(verdict)
    if verdict.uplinks:
        yield Text("Uplinks under full load", "heading")
        yield from uplink_table(verdict.uplinks, sums_up=True)
        yield Folded("Each switch", list(uplink_table(verdict.uplinks, sums_up=False)))


def _details(maps: FabricMaps, graph: SwitchGraph, verdict: Judgement) -> Iterator[Item]:
    """Draw the surroundings of the gravest parts. Where nothing is tested, none is odd for that."""
    parts = {
        "switch": [(name, maps.switches[n], [n]) for n, name in enumerate(graph.switches)],
        "cable": [(c.name, c.state, [c.lower, c.upper]) for c in maps.cables],
        "nic": [(nic.label, nic.state, [n]) for n, own in enumerate(maps.nics) for nic in own],
    }
    odd = (
        (f"{name}: {state}", switches)
        for wanted in ("faulty", "untested")
        for sort, own in parts.items()
        if wanted == "faulty" or verdict.coverage[sort].cleared
        for name, state, switches in own
        if state == wanted
    )
    drawn: set[int] = set()
    # The map of a switch shows all of its cables and NICs.
    for number, (title, switches) in enumerate(part for part in odd if drawn.isdisjoint(part[1])):
        if number == _MAX_DETAILS:
            yield Text("More parts are faulty or untested than are drawn in detail.", "aside")
            return
        drawn.update(switches)
        yield Folded(title, [maps.around(f"Around {title}", switches)], number < _MAX_UNFOLDED)


def _not_cleared(verdict: Judgement) -> Iterator[Item]:
    lines = [
        (name, sort, state)
        for state in ("faulty", "untested")
        for sort in ("switch", "cable")
        for name in getattr(verdict.coverage[sort], state)
    ]
    if lines:
        table = Table(("part", "sort", "verdict"), lines[:_MAX_LISTED], (0, 1, 2))
        more = and_more(len(lines) - _MAX_LISTED, "more part", "; linkgauge check --json has them")
        yield Folded("The cables and switches that are faulty or untested", [table, *more])
