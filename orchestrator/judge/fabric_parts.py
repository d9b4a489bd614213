"""The parts of a fabric that can be blamed are numbered, so that routes can hold them.

From the narrowest to the widest, they are the links, the cables, and for each switch its uplinks
and then the switch as a whole. A link has the number that the graph gives it.
"""

from collections.abc import Container, Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from linkgauge.orchestrator.model.component import FabricComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.switch_graph import Route, SwitchGraph
from linkgauge.orchestrator.results.query import DeviceIndex

CABLE, UPLINKS, WHOLE = range(3)


@dataclass(frozen=True)
class FabricPart(FabricComponent):
    number: int
    extent: int
    """This is `CABLE`, `UPLINKS` or `WHOLE`."""
    switches: tuple[int, ...]
    """These are a cable's lower switch and its upper one, or the switch itself."""
    place: str = ""
    """Words such as ` on its uplinks` say where in the component it is."""
    is_one_way: bool = False
    caveat: str = ""
    """This sentence says why the name may not be exact."""


class FabricParts:
    """NICs go by their numbers in the `DeviceIndex`."""

    def __init__(self, graph: SwitchGraph, devices: DeviceIndex) -> None:
        self._rails: list[str] = []
        if graph.leaves and not any(name for _, name in graph.leaves):
            graph, self._rails = _for_each_rail(graph, devices)
        self.graph, self.devices = graph, devices
        self.link_count, self._first_switch = 2 * len(graph.cables), 3 * len(graph.cables)
        self.count = self._first_switch + 2 * len(graph.switches)
        self.keys = {n: (e.host, e.local_name) for n, e in enumerate(devices.ends) if e.is_nic}

    @cached_property
    def leaves(self) -> dict[int, int]:
        """Each NIC whose switch is known has it here."""
        known = self.graph.leaves
        return {nic: known[key] for nic, key in self.keys.items() if key in known}

    @cached_property
    def nics_on(self) -> dict[int, list[int]]:
        return grouped(self.leaves, self.leaves.__getitem__)

    def mates(self, nic: int) -> list[int]:
        """Return all NICs of a NIC's leaf, or else itself."""
        return self.nics_on[self.leaves[nic]] if nic in self.leaves else [nic]

    def neighbours(self, nic: int, among: Container[int]) -> list[int]:
        """Return the next NIC of another host on its leaf, and the one before."""
        mates = self.mates(nic)
        place, host = mates.index(nic), self.keys[nic][0]
        others = [
            n for n in mates[place:] + mates[:place] if n in among and self.keys[n][0] != host
        ]
        return list(dict.fromkeys(others[:1] + others[-1:]))

    def with_leaves(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the leaves of `src_nic` and `dst_nic`, as `first` and `last`."""
        src, dst = (self._of_nics[:, 0].gather(rows[end]) for end in ("src_nic", "dst_nic"))
        return rows.with_columns(first=src, last=dst)

    def names_joined(self, rows: pl.DataFrame) -> set[tuple[str, str]]:
        """Return the pairs of NICs' names between which these flows ran, both ways round."""
        ends = {end: self._of_nics[:, 1].gather(rows[end]) for end in ("src_nic", "dst_nic")}
        pairs = pl.DataFrame(ends).unique().drop_nulls().rows()
        return {own for a, b in pairs for own in ((a, b), (b, a))}

    @cached_property
    def _of_nics(self) -> pl.DataFrame:
        rows = [(self.leaves.get(n), end.local_name) for n, end in enumerate(self.devices.ends)]
        return pl.DataFrame(rows, {"leaf": pl.Int32, "name": pl.String}, orient="row")

    def uplinks(self, switch: int) -> int:
        return self._first_switch + 2 * switch

    def whole(self, switch: int) -> int:
        return self.uplinks(switch) + 1

    def cable(self, link: int) -> int:
        return self.link_count + (link >> 1)

    def of_links(self, links: Iterable[int]) -> set[int]:
        """Return these links, and every part that one of them belongs to."""
        found: set[int] = set()
        for link in links:
            lower, upper = self.graph.ends[link >> 1]
            found |= {link, self.cable(link), self.uplinks(lower), *map(self.whole, (lower, upper))}
        return found

    def of_flow(self, first: int | None, last: int | None, route: Route | None = None) -> set[int]:
        """Return the parts that a flow between two leaves is known to cross."""
        found = {self.whole(leaf) for leaf in (first, last) if leaf is not None}
        if first is not None and last is not None and first != last:
            found |= {self.uplinks(first), self.uplinks(last)}
        return found | self.of_links(route or ())

    def uplinks_between(self, first: int | None, last: int | None) -> list[int]:
        """Return the uplinks that a flow between two leaves may cross, if its route is unknown.

        Where routes can be known, flows can be sent over each higher cable, which says more.
        """
        if first is None or last is None or first == last:
            return []
        graph, ends = self.graph, 1 << first | 1 << last
        higher = () if graph.has_routes else self._higher_switches
        crossed = (switch for switch in higher if (graph.below[switch] & ends).bit_count() == 1)
        return [self.uplinks(switch) for switch in (first, last, *crossed)]

    @cached_property
    def _higher_switches(self) -> list[int]:
        """These have uplinks, and are no leaves."""
        return sorted({lower for lower, _ in self.graph.ends if not self.graph.nics[lower]})

    def links_above(self, leaves: Iterable[int]) -> Iterator[int]:
        """Yield the links by which these leaves may reach others, or be reached."""
        own, graph = sum(1 << leaf for leaf in set(leaves)), self.graph
        return (n for n in range(self.link_count) if graph.below[graph.ends[n >> 1][0]] & own)

    def may_carry(self, part: FabricPart, first: int | None, last: int | None) -> bool:
        """Tell whether a packet between two leaves may cross a part, on its way there or back."""
        switch = part.switches[0]
        if part.extent == WHOLE and switch in (first, last):
            return True
        if first is None or last is None or first == last:
            return False
        below = self.graph.below[switch]
        inside = (below >> first & 1) + (below >> last & 1)
        return inside > 0 if part.extent == WHOLE else inside == 1

    def named(self, names: Iterable[str]) -> list[FabricPart]:
        """Return the cables and switches among the components of findings."""
        graph, names = self.graph, set(names)
        cables = (self.cable(2 * n) for n, name in enumerate(graph.cables) if name in names)
        switches = (self.whole(n) for n, name in enumerate(graph.switches) if name in names)
        return [self.part(number) for number in (*cables, *switches)]

    def nics_named(self, names: Set[str]) -> set[int]:
        """Return the NICs among the components of findings, and those of the hosts among them."""
        return {n for n, (host, name) in self.keys.items() if {host, f"{host}:{name}"} & names}

    def part(self, number: int) -> FabricPart:
        graph = self.graph
        if number >= self._first_switch:
            switch, is_whole = divmod(number - self._first_switch, 2)
            extent, place = (WHOLE, "") if is_whole else (UPLINKS, " on its uplinks")
            name, caveat = graph.switches[switch], ""
            if self._rails and (rail := self._rails[switch]):
                caveat = (
                    f" That name is from Slurm's tree, and {rail} may have a switch of its own."
                )
            return FabricPart("switch", name, number, extent, (switch,), place, caveat=caveat)
        is_link = number < self.link_count
        cable, place = number >> 1 if is_link else number - self.link_count, ""
        if is_link:
            tail, head = graph.switches[graph.tail(number)], graph.switches[graph.head(number)]
            place = f" from {tail} to {head}"
        name, ends = graph.cables[cable], graph.ends[cable]
        return FabricPart("cable", name, number, CABLE, ends, place, is_link)


def _for_each_rail(tree: SwitchGraph, devices: DeviceIndex) -> tuple[SwitchGraph, list[str]]:
    """Copy Slurm's tree for each name of a NIC. Each switch has that name, if hosts have several.

    The tree gives a host one switch, though each of its NICs may have another.
    """
    is_data = pl.col("not_for_data").is_null()
    is_only = is_data & (is_data.sum().over("host") == 1)
    nics = devices.nics.select(
        "host", "name", rail=pl.when(is_only).then(pl.lit("")).otherwise("name")
    )
    rails = {rail: n * len(tree.switches) for n, rail in enumerate(nics["rail"].unique().sort())}
    graph = SwitchGraph(
        [*tree.switches] * len(rails),
        [*tree.tiers] * len(rails),
        [*tree.cables] * len(rails),
        [(first + lower, first + upper) for first in rails.values() for lower, upper in tree.ends],
        [*tree.gbit_per_s] * len(rails),
        {
            (host, name): rails[rail] + tree.leaves[host, ""]
            for host, name, rail in nics.iter_rows()
            if (host, "") in tree.leaves
        },
    )
    return graph, [rail for rail in rails for _ in tree.switches]
