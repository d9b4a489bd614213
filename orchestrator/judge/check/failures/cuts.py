"""The fewest cables and switches are found that explain the flows that did not arrive.

Answers and acknowledgements return by a route of their own. So a flow may seem to end anywhere
if a fault lies on its way back, and it takes more such flows to convict something else.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.check.failures.dead_ends import DISCOVERY, blocks_of
from linkgauge.orchestrator.judge.check.failures.lost_flows import LostFlow, LostFlows
from linkgauge.orchestrator.judge.check.failures.witnesses import Accusation
from linkgauge.orchestrator.judge.fabric_parts import UPLINKS, FabricPart
from linkgauge.orchestrator.judge.routes import Suspect
from linkgauge.orchestrator.model.component import NicComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.switch_graph import UP

MIN_LOST_FLOWS = 3
_LEAST_SHARE = 0.01
"""A full queue drops a trace now and then, so it takes this share of a working part's flows."""
_FLOWS_INTO_AN_UNSEEN_SWITCH = 6
_DEAD_ENDS_OF_TRIALS = 40
"""Trials that are steered over a cable which died in mid-run leave more. Another fault leaves a few
anywhere, and in the last steps no later flow comes to clear them."""


@dataclass(frozen=True)
class Cut:
    suspects: Sequence[Suspect]
    """One of these is at fault. There are none if it is a switch that has never answered."""
    flows: Sequence[LostFlow]
    is_whole: bool = True
    """Nothing has got through it since."""
    below: Sequence[int] = ()
    """A switch that has never answered is above these."""


class Cuts:
    """`silent` NICs have failed all their trials, and `excuses` are known to lose packets."""

    def __init__(
        self,
        lost: LostFlows,
        flows: Iterable[LostFlow],
        silent: Collection[int],
        excuses: Iterable[FabricPart] = (),
    ) -> None:
        self._lost, self._fabric, self._graph = lost, lost.fabric, lost.fabric.graph
        self._silent, self._excuses = silent, list(excuses)
        self.left = list(flows)
        """Nothing explains these flows."""
        self.excused: list[LostFlow] = []
        """These may have met a fault on their way back, or after a switch that gave no answer."""
        self.dead_nics: set[int] = set()
        """The fabric does not explain why these NICs are silent."""
        self.found = [*self._unseen_switches(), *self._accuse(self._uncleared_parts, True)]
        # What has carried flows since then may have been down for a while, or be down in part.
        for parts in (self._known_cables, self._uplinks):
            self._excuse()
            self.found += self._accuse(parts, False)
        self._excuse()

    def _uncleared_parts(self, flow: LostFlow) -> list[int]:
        fabric = self._fabric
        parts = fabric.of_flow(flow.first, flow.last, flow.links)
        if not self._graph.has_routes:  # One of several uplinks may be cut, whatever has crossed.
            parts = {part for part in parts if fabric.part(part).extent != UPLINKS}
        return self._lost.uncleared(parts, flow.episode)

    def _known_cables(self, flow: LostFlow) -> list[int]:
        """A dead end on the way up could have met any uplink."""
        is_vague = flow.row is None and len({*map(self._graph.head, flow.links)}) > 1
        return [] if is_vague else list({*map(self._fabric.cable, flow.links)})

    def _uplinks(self, flow: LostFlow) -> list[int]:
        return self._fabric.uplinks_between(flow.first, flow.last)

    def _accuse(self, parts_of: Callable[[LostFlow], list[int]], is_whole: bool) -> Iterator[Cut]:
        if not (flows := self.left):
            return
        devices, taken = self._fabric.devices, set[int]()
        silent = {NicComponent(devices.ends[nic]).name: nic for nic in self._silent}

        def may_blame(suspect: Suspect) -> bool:
            is_nic = isinstance(suspect, NicComponent) and suspect.name in silent
            return is_nic or isinstance(suspect, FabricPart)

        accusation = Accusation(self._rows(parts_of), devices, False, self._fabric)
        for suspects, rows in accusation.culprits(1.0, may_blame):
            own = [flows[place] for place in rows["place"]]
            parts = [suspect for suspect in suspects if isinstance(suspect, FabricPart)]
            if not parts:
                self.dead_nics.add(silent[suspects[0].name])
            elif self._is_convincing(own, parts) if is_whole else self._are_many(own, parts[0]):
                self._excuses += parts
                yield Cut(suspects, own, is_whole)
            else:
                continue
            taken.update(rows["place"])
        self.left = [flow for place, flow in enumerate(flows) if place not in taken]

    def _rows(self, parts_of: Callable[[LostFlow], list[int]]) -> pl.DataFrame:
        hosts = dict(self._fabric.devices.nics.select("number", "host_number").rows())
        known: dict[tuple[object, ...], list[int]] = {}
        columns = ("src", "dst", "src_nic", "dst_nic", "src_host", "dst_host")
        rows = []
        for flow in self.left:
            if (key := (flow.first, flow.last, flow.episode, flow.links)) not in known:
                known[key] = parts_of(flow)
            rows.append((*flow.nics, *flow.nics, hosts[flow.src], hosts[flow.dst], known[key]))
        schema: dict[str, Any] = {**dict.fromkeys(columns, pl.UInt32), "parts": pl.List(pl.Int32)}
        frame = pl.DataFrame(rows, schema, orient="row").with_row_index("place")
        return frame.with_columns(is_bad=True, has_witness=True)

    def _is_convincing(self, flows: Sequence[LostFlow], parts: Sequence[FabricPart]) -> bool:
        """The answers to one NIC all return by one route, so it takes two to rule that out."""
        if sum(not self._is_excused(flow) for flow in flows) >= 2:
            return True
        has_worked = not self._lost.uncleared((part.number for part in parts), DISCOVERY)
        are_traces = all(flow.row is None for flow in flows)
        least = _DEAD_ENDS_OF_TRIALS if has_worked and are_traces else MIN_LOST_FLOWS
        return len(flows) >= least and len({flow.src for flow in flows}) > 1

    def _are_many(self, flows: Sequence[LostFlow], part: FabricPart) -> bool:
        """Tell whether there are enough flows, which no outage of one NIC would explain."""
        if len(flows) < MIN_LOST_FLOWS or set.intersection(*({f.src, f.dst} for f in flows)):
            return False
        has_failed = any(flow.row is not None for flow in flows)
        return has_failed or len(flows) >= _LEAST_SHARE * self._lost.arrivals[part.number]

    def _is_excused(self, flow: LostFlow) -> bool:
        if flow.is_exact:
            crossed = self._fabric.of_flow(flow.first, flow.last, flow.links)
            return any(part.number in crossed for part in self._excuses)
        return any(self._fabric.may_carry(part, flow.first, flow.last) for part in self._excuses)

    def _excuse(self) -> None:
        by_answer = grouped(self.left, self._is_excused)
        self.excused += by_answer.get(True, [])
        self.left = by_answer.get(False, [])

    def _unseen_switches(self) -> Iterator[Cut]:
        """Flows end on their way up from most switches of a block, whose known uplinks work."""
        graph, lost = self._graph, self._lost
        climbing = [
            flow
            for flow in self.left
            if flow.row is None and flow.links and flow.links[0] & 1 == UP
            if flow.src not in self._silent and flow.dst not in self._silent
        ]
        after = grouped(climbing, lambda flow: graph.tail(flow.links[0]))
        for lowers, uppers in blocks_of(graph) if after else ():
            below = [switch for switch in lowers if switch in after]
            flows = [flow for switch in below for flow in after[switch]]
            unexplained = [flow for flow in flows if not lost.uncleared(flow.links, flow.episode)]
            is_from_most = len(below) >= max(2, len(lowers) / 2)
            if len(unexplained) < _FLOWS_INTO_AN_UNSEEN_SWITCH or not is_from_most:
                continue
            # Behind a switch that gives no answers, a cut cable looks the same from all others.
            if len(lowers) > 2 and set.intersection(*({f.first, f.last} for f in unexplained)):
                continue
            taken = set(flows)
            self.left = [flow for flow in self.left if flow not in taken]
            self._excuses += (self._fabric.part(self._fabric.whole(n)) for n in uppers)
            yield Cut((), flows, below=below)
