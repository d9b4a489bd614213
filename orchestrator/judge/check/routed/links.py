"""Whatever a flow between hosts can cross has a number, with a link for each of its directions.

A part is a cable, a set of uplinks or an end, and its links are `2 * part` and the next one. The
cables are numbered as in the `SwitchGraph`. Sets of uplinks stand in where routes are unknown.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.grouping import connected_groups, grouped
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.switch_graph import DOWN, UP, Flow, Route, SwitchGraph
from linkgauge.orchestrator.results.query import DeviceIndex

_SHARE_OF_KNOWN_ROUTES = 0.5


@dataclass(frozen=True, eq=False)
class UplinkSet:
    """Every flow that leaves or enters the leaves below these switches takes one of the cables."""

    switches: tuple[int, ...]
    cables: tuple[int, ...]
    leaves: frozenset[int]


class Links:
    def __init__(self, graph: SwitchGraph, devices: DeviceIndex) -> None:
        self.graph, self._ends = graph, devices.ends
        self.sets = list(_uplink_sets(graph))
        self.first_set = len(graph.cables)
        self.first_end = self.first_set + len(self.sets)
        self.count = 2 * (self.first_end + len(self._ends))

    def end(self, part: int) -> End:
        return self._ends[part - self.first_end]

    def uplink_set(self, part: int) -> UplinkSet:
        return self.sets[part - self.first_set]

    def cables_of(self, part: int) -> tuple[int, ...]:
        if part >= self.first_end:
            return ()
        return (part,) if part < self.first_set else self.uplink_set(part).cables

    def nic(self, part: int) -> NicKey:
        return self.end(part).host, self.end(part).local_name

    @cached_property
    def part_of_nic(self) -> dict[NicKey, int]:
        ends = enumerate(self._ends, self.first_end)
        return {(end.host, end.local_name): part for part, end in ends if end.is_nic}

    def leaves_of(self, ends: Collection[int]) -> dict[int, int]:
        """Slurm's tree knows the leaf of a host, which says nothing if it has several ends."""
        leaves = self.graph.leaves
        has_one_end = len({self.end(part).host for part in ends}) == len(ends)
        found = {part: leaves.get(self.nic(part)) for part in ends}
        if has_one_end and not any(name for _, name in leaves):
            found = {part: leaves.get((self.end(part).host, "")) for part in ends}
        return {part: leaf for part, leaf in found.items() if leaf is not None}

    def of_flow(self, flow: Flow, leaves: Mapping[int, int]) -> list[int]:
        src, dst = self.part_of_nic[flow.src], self.part_of_nic[flow.dst]
        route = self._through_sets(leaves[src], leaves[dst]) if flow.route is None else flow.route
        return [2 * src, *route, 2 * dst + 1]

    def with_links(
        self, rows: pl.DataFrame, leaves: Mapping[int, int]
    ) -> tuple[pl.DataFrame, bool]:
        """Keep the rows whose `links` can be listed, and say whether those are single cables.

        The rows have a `route`, and their links are in the order of crossing.
        """
        ends = {side: pl.coalesce(f"{side}_nic", side) + self.first_end for side in ("src", "dst")}
        if not (is_routed := has_routes(rows)):
            rows = rows.with_columns(route=self._routes_through_sets(rows.select(**ends), leaves))
        first, last = (2 * end.cast(pl.Int32) + way for way, end in enumerate(ends.values()))
        links = pl.concat_list(first.cast(pl.Int32), "route", last.cast(pl.Int32))
        return rows.drop_nulls("route").with_columns(links=links), is_routed

    def _routes_through_sets(self, ends: pl.DataFrame, leaves: Mapping[int, int]) -> pl.Series:
        pairs = [(leaves.get(src), leaves.get(dst)) for src, dst in ends.iter_rows()]
        routes = {pair: None if None in pair else self._through_sets(*pair) for pair in set(pairs)}
        return pl.Series([routes[pair] for pair in pairs], dtype=pl.List(pl.Int32))

    def _through_sets(self, src: int | None, dst: int | None) -> Route:
        up, down = (self._sets_above.get(leaf, []) for leaf in (src, dst))
        return (
            *(2 * part + UP for part in up if part not in down),
            *(2 * part + DOWN for part in reversed(down) if part not in up),
        )

    @cached_property
    def _sets_above(self) -> dict[int | None, list[int]]:
        found: dict[int | None, list[int]] = {}
        for part, own in enumerate(self.sets, self.first_set):
            for leaf in own.leaves:
                found.setdefault(leaf, []).append(part)
        return found


def both_ways(parts: Iterable[int]) -> list[int]:
    """Return the two links of each of these parts."""
    return [2 * part + way for part in parts for way in (0, 1)]


def has_routes(rows: pl.DataFrame) -> bool:
    """Tell whether most of the rows that leave a leaf have a `route`."""
    is_across = pl.col("route").list.len().ne_missing(0)
    known = rows.select(pl.col("route").filter(is_across).is_not_null().mean()).item()
    return bool((known or 0) >= _SHARE_OF_KNOWN_ROUTES)


def links_of(graph: SwitchGraph, devices: DeviceIndex) -> Links | None:
    return Links(graph, devices) if graph.cables else None


def _uplink_sets(graph: SwitchGraph) -> Iterator[UplinkSet]:
    """Tier by tier, switches form a set if they are above the same set of the tier below."""
    with_uplinks = (switch for switch, links in enumerate(graph.links_from) if links[UP])
    sets_below: dict[int, UplinkSet] = {}
    for _, switches in sorted(grouped(with_uplinks, graph.tiers.__getitem__).items()):
        lower = {
            switch: {sets_below.get(graph.head(link)) for link in graph.links_from[switch][DOWN]}
            for switch in switches
        }
        joined = ([switch, *filter(None, own)] for switch, own in lower.items())
        for group in connected_groups(joined):
            members = sorted(each for each in group if isinstance(each, int))
            leaves = [each.leaves for each in group if isinstance(each, UplinkSet)]
            cables = [link >> 1 for switch in members for link in graph.links_from[switch][UP]]
            found = UplinkSet(
                (*members,), (*cables,), frozenset().union(*leaves or [frozenset(members)])
            )
            sets_below |= dict.fromkeys(members, found)
            yield found
