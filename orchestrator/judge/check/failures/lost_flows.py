"""Flows that did not arrive accuse the parts of the fabric that nothing has crossed since."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.judge.check.failures.dead_ends import (
    DISCOVERY,
    EPISODE,
    DeadEnds,
    links_crossed,
    read_traces,
)
from linkgauge.orchestrator.judge.check.failures.ops import IS_UNANSWERED
from linkgauge.orchestrator.judge.check.failures.witnesses import numbered
from linkgauge.orchestrator.judge.fabric_parts import FabricParts
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.switch_graph import Hops
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, IS_OK, Results
from linkgauge.orchestrator.results.routes import with_routes

_NEVER = DISCOVERY - 1


class LostFlow(NamedTuple):
    src: int
    dst: int
    """These are the numbers of its NICs."""
    first: int | None
    last: int | None
    """These are their leaves."""
    episode: int
    row: int | None
    """An op that failed has its row. A dead end has none."""
    links: tuple[int, ...]
    """One of these lost it, unless its way back is to blame."""
    is_exact: bool = False
    """The links include those of the way back."""
    hop: str | None = None
    """This address was the last to answer a dead end."""

    @property
    def nics(self) -> tuple[int, int]:
        return self.src, self.dst


class LostFlows:
    """This reads the flows that did not arrive, and if there are any, those that did."""

    def __init__(self, results: Results, reads_arrivals: bool = False) -> None:
        self._results, self._devices = results, results.device_index
        self.dead_ends = DeadEnds(results)
        self.fabric = FabricParts(self.dead_ends.graph, self._devices)
        self._last_crossed = [_NEVER] * self.fabric.count
        self.working: set[int] = set()
        """These NICs have carried an op."""
        self.traced: set[int] = set()
        """A trace has arrived from each of these NICs, or at it."""
        self._traced_from: set[int] = set()
        self._traced_to: set[int] = set()
        self.arrivals: Counter[int] = Counter()
        """So many flows have got through each cable, and each leaf's uplinks."""
        self.joined: set[tuple[str, str]] = set()
        """Something has arrived between NICs of these names, so a route is meant to join them."""
        self.flows: list[LostFlow] = []
        if self.fabric.count:
            self.flows = [*self._dead_ends(), *self._failed_ops()]
        if self.flows or (reads_arrivals and self.fabric.count):
            self._read_arrivals()

    def uncleared(self, parts: Iterable[int], episode: int) -> list[int]:
        """Return those of the parts that no flow has crossed in this episode, or later."""
        return [part for part in parts if self._last_crossed[part] < episode]

    def is_meant(self, flow: LostFlow) -> bool:
        """Rails may have no route between them, and a firewall may keep traces from a host."""
        names = tuple(self.fabric.keys[nic][1] for nic in (flow.src, flow.dst))
        if flow.row is not None:
            is_across_rails = names in self._names_of_two_rails and self.working >= {*flow.nics}
            return names in self.joined or not is_across_rails
        ends = ((flow.src, self._traced_from), (flow.dst, self._traced_to))
        is_firewalled = any(nic in self.working and nic not in traced for nic, traced in ends)
        return names in self.joined and not (is_firewalled and flow.episode == DISCOVERY)

    @cached_property
    def _names_of_two_rails(self) -> set[tuple[str, str]]:
        """One host uses NICs of both names. Otherwise hosts may only name one rail differently."""
        by_host = grouped((self.fabric.keys[nic] for nic in self.working), lambda key: key[0])
        return {(a, b) for own in by_host.values() for (_, a), (_, b) in permutations(own, 2)}

    def _dead_ends(self) -> Iterable[LostFlow]:
        fabric, graph, leaves = self.fabric, self.fabric.graph, self.fabric.leaves
        rows = self.dead_ends.rows.select("src", "dst", "hops", "episode")
        for src, dst, hops, episode in rows.iter_rows():
            first, last, hop = leaves.get(src), leaves.get(dst), hops[-1] if hops else None
            if graph.is_static(first):
                continue  # Such a route is the same from every port, so its op has failed.
            crossed = links_crossed(graph, first, hops)
            switch = first if len(hops) == 1 else graph.switch_of.get(hop or "")
            links: Collection[int] = ()
            if switch == last:
                self._clear(fabric.of_flow(first, last, tuple(crossed)), episode)
            elif switch is not None:
                # A switch that answers may still forward nothing.
                self._clear({*crossed, *map(fabric.cable, crossed)}, episode)
                links = () if last is None else graph.links_towards(switch, last)
            yield LostFlow(src, dst, first, last, episode, None, tuple(links), hop=hop)

    def _failed_ops(self) -> Iterable[LostFlow]:
        results, keys, leaves = self._results, self.fabric.keys, self.fabric.leaves
        if not (results.statuses["failed"] or results.statuses["timeout"]):
            return
        columns, graph = (EPISODE, "row", "hops"), results.switch_graph
        rows = results.query(lambda r: numbered(r.filter(IS_UNANSWERED), self._devices, *columns))
        rows = rows.drop_nulls(["src_nic", "dst_nic"])["src", "dst", "episode", "row", "hops"]
        hops: Hops | None
        for src, dst, episode, row, hops in rows.iter_rows():
            there, back = graph.route(keys[src], keys[dst], hops), graph.route(keys[dst], keys[src])
            links, is_exact = (*(there or ()), *(back or ())), None not in (there, back)
            yield LostFlow(
                src, dst, leaves.get(src), leaves.get(dst), episode, row, links, is_exact
            )

    def _read_arrivals(self) -> None:
        results, devices = self._results, self._devices
        for traces in read_traces(results, pl.col("has_arrived")):
            self._traced_from.update(traces["src"].unique())
            self._traced_to.update(traces["dst"].unique())
            self._add_arrivals(traces.with_columns(episode=pl.lit(DISCOVERY)))
        self.traced = self._traced_from | self._traced_to
        where = IS_OK & IS_BETWEEN_HOSTS & (pl.col("op") != "collective")
        for rows in results.parts(lambda r: numbered(r.filter(where), devices, EPISODE, "hops")):
            rows = rows.drop_nulls(["src_nic", "dst_nic"])
            self.working.update(rows["src"].unique(), rows["dst"].unique())
            self._add_arrivals(rows)

    def _add_arrivals(self, rows: pl.DataFrame) -> None:
        fabric, sums = self.fabric, (pl.max("episode"), pl.len())
        rows = fabric.with_leaves(with_routes(rows, self._results.switch_graph, self._devices))
        self.joined |= fabric.names_joined(rows)
        links = rows.select("route", "episode").explode("route").drop_nulls()
        for link, episode, count in links.group_by("route").agg(sums).iter_rows():
            self._clear(fabric.of_links([link]), episode)
            self.arrivals[fabric.cable(link)] += count
        rows = rows.with_columns(is_apart=pl.col("first") != pl.col("last"))
        for end in ("first", "last"):
            leaves = rows.drop_nulls(end).group_by(end, "is_apart").agg(sums)
            for leaf, is_apart, episode, count in leaves.iter_rows():
                self._clear([fabric.whole(leaf)], episode)
                if is_apart:
                    self._clear([fabric.uplinks(leaf)], episode)
                    self.arrivals[fabric.uplinks(leaf)] += count

    def _clear(self, parts: Iterable[int], episode: int) -> None:
        for part in parts:
            self._last_crossed[part] = max(self._last_crossed[part], episode)
