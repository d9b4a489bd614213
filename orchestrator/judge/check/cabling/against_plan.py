"""The cables that were discovered are compared with those of the cabling plan."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

from linkgauge.orchestrator.fabric.topology import Cable, Port, Wiring
from linkgauge.orchestrator.judge.check.cabling.flaws import Flaw, by_cause, miswired
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import short_name

_NUMBERED = re.compile(r"(?:swp|port|p)?0*(\d+)")


def _node(port: Port) -> str:
    return short_name(port.node)


def _port(port: Port) -> str:
    name = (port.name or "").lower()
    return found[1] if (found := _NUMBERED.fullmatch(name)) else name


def _ports_by_node(wiring: Wiring) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for cable in wiring.cables:
        for end in cable.ends:
            found.setdefault(_node(end), set()).add(_port(end))
    return found


class PlanComparison:
    """Only nodes that both name are compared, and ports only where both name them alike."""

    def __init__(self, found: Wiring, planned: Wiring) -> None:
        self._found, self._planned = found, planned
        ours, theirs = _ports_by_node(found), _ports_by_node(planned)
        self._shared = ours.keys() & theirs.keys()
        self._with_ports = {n for n in self._shared if "" not in theirs[n] and ours[n] & theirs[n]}

    def covers(self, cable: Cable) -> bool:
        return _node(cable.a) in self._shared and _node(cable.b) in self._shared

    def flaws(self) -> Iterator[Flaw]:
        yield from self._absent_switches()
        found, planned = (
            grouped(filter(self.covers, own.cables), lambda c: frozenset(map(self._key, c.ends)))
            for own in (self._found, self._planned)
        )
        extra = [c for key, own in found.items() for c in own[len(planned.get(key, ())) :]]
        absent = [c for key, own in planned.items() for c in own[len(found.get(key, ())) :]]
        # A planned cable may be there after all, to an adapter whose host is not known.
        unknown = [c.b for c in self._found.cables if c.a.is_host and not c.a.is_named_host]
        taken = set(map(self._key, unknown))
        absent = [c for c in absent if not (c.a.is_host and self._key(c.b) in taken)]
        for cables in by_cause([*extra, *absent], self._places):
            wrong = [cable for cable in cables if cable.basis == "discovered"]
            meant = [cable for cable in cables if cable.basis == "planned"]
            if wrong:
                yield replace(miswired(wrong, meant), may_be_meant=not meant)
            else:
                for cable in meant:
                    message = f"the cable {cable} of {cable.file} is missing or down."
                    yield Flaw("down", message, [cable])

    def _key(self, end: Port) -> tuple[str, str]:
        node = _node(end)
        return node, _port(end) if node in self._with_ports else ""

    def _places(self, cable: Cable) -> list[Hashable]:
        """Cables that vie for a port, or join the same nodes, were plugged in by one mistake."""
        keys = [self._key(end) for end in cable.ends]
        own = [key for key, end in zip(keys, cable.ends, strict=True) if key[1] or end.is_host]
        return [frozenset(node for node, _ in keys), *(own or keys[:1])]

    def _absent_switches(self) -> Iterator[Flaw]:
        """A planned switch is down if its neighbours were found, and no other in its place."""
        beside_unplanned = {_node(near) for near, _, _ in self._edges(self._found)}
        for switch, own in grouped(self._edges(self._planned), lambda e: e[1].node).items():
            peers = sorted({near.node for near, _, _ in own})
            is_renamed = not beside_unplanned.isdisjoint(map(short_name, peers))
            message = (
                f"the switch {switch} of {own[0][2].file} was not discovered"
                f"{' under that name' * is_renamed}. It should be cabled to {', '.join(peers)}."
            )
            cables = [c for c in self._planned.cables if switch in (c.a.node, c.b.node)]
            yield Flaw("down", message, cables, switch, may_be_meant=is_renamed)

    def _edges(self, wiring: Wiring) -> Iterator[tuple[Port, Port, Cable]]:
        """Yield each cable from a switch that both know to one that only this wiring has."""
        for cable in wiring.cables:
            if not cable.a.is_host:
                for near, far in (cable.ends, cable.ends[::-1]):
                    if _node(near) in self._shared and _node(far) not in self._shared:
                        yield near, far, cable
