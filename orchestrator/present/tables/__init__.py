"""`Tables` lays out a run's tests and sweeps, in the form that each one's traits ask for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.model.conditions import FOR_CABLES, TRIALS
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.present.blocks import Block, Text, filled_table
from linkgauge.orchestrator.present.faults import Faults
from linkgauge.orchestrator.present.tables import (
    cells,
    collectives,
    lists,
    matrices,
    periods,
    rails,
    studies,
    switches,
)
from linkgauge.orchestrator.results import spreads
from linkgauge.orchestrator.results.collectives import Call, calls_of
from linkgauge.orchestrator.results.query import RecordedTest, Results
from linkgauge.orchestrator.results.racks import Rack, racks_of
from linkgauge.orchestrator.results.rails import rail_ends_of
from linkgauge.orchestrator.results.spreads import CURVE_LAYOUTS, Spread
from linkgauge.orchestrator.results.tallies import RowsByTest, retests_of
from linkgauge.orchestrator.store.schema import Row

_MAX_ROWS_AS_DICTS = 10_000
_LAYOUTS_THAT_NEED_ROWS = ("health", "sets", "study", "collective", *CURVE_LAYOUTS)
"""Every other layout shows only the slowest ops of a large test."""
HOST_LAYOUTS = ("host_matrix", "latency_matrix")


def sweeps_of(results: Results) -> list[list[RecordedTest]]:
    """Group the tests that have rows by sweep. A test that is not part of one stands alone."""

    def key(test: RecordedTest) -> tuple[object, ...]:
        # A sweep over patterns can mix in these two layouts, whose tables have other columns.
        kind = test.traits.layout if test.traits.layout in ("study", "collective") else None
        return (test.name, kind) if test.sweep else (test.index,)

    return list(grouped(results.tests_with_rows, key).values())


class Tables:
    """Make one of these for a run, because it queries many tests at once and keeps the answers."""

    def __init__(self, results: Results, findings: Sequence[Finding] = ()) -> None:
        self.results = results
        self.faults = Faults(findings, results)
        self.rows = RowsByTest(results)
        self.statuses = self.rows.statuses
        self.has_several_hosts = results.devices["host"].n_unique() > 1

    @cached_property
    def spreads(self) -> dict[int, list[Spread]]:
        def marked(spread: Spread) -> Spread:
            title = self.results.tests[spread.test_index].title
            return replace(spread, slowest=self.faults.marked(title, [spread.slowest])[0])

        return {n: [*map(marked, own)] for n, own in spreads.spreads_of(self.results).items()}

    @cached_property
    def calls(self) -> dict[int, Call]:
        return calls_of(self.results)

    @cached_property
    def rail_ends(self) -> dict[int, pl.DataFrame]:
        return rail_ends_of(self.results, lambda test: self.faults.at_side(test.title))

    @cached_property
    def flows_for_cables(self) -> dict[int, list[Block]]:
        return switches.flows_for_cables(self.results)

    def racks(self, test: RecordedTest) -> list[Rack]:
        """Group the hosts by the leaves of the NICs that a test used."""
        if not self.results.switch_graph.switches[1:]:
            return []
        used = self.results.query(
            lambda rows: self.results.device_index.with_nics(
                rows.filter(test_index=test.index)
            ).select(pl.col("src_nic").append(pl.col("dst_nic")).drop_nulls().unique())
        )
        return racks_of(self.results, used.to_series())

    def is_large(self, test: RecordedTest) -> bool:
        """Return whether a test has too many rows to read them as dicts."""
        is_long = self.statuses[test.index].total() > _MAX_ROWS_AS_DICTS
        return is_long and test.traits.layout not in _LAYOUTS_THAT_NEED_ROWS

    def crosses_network(self, test: RecordedTest) -> bool:
        """Return whether a collective spans hosts, which no single row of it shows."""
        return self.has_several_hosts and test.params.get("scope") in (None, "cluster")

    def problems(self, tests: Iterable[RecordedTest]) -> str:
        """Count the ops that are not ok, as in `2 failed, 1 skipped`."""
        return cells.problems(self.statuses[test.index] for test in tests)

    def of_test(self, test: RecordedTest) -> Iterator[Block]:
        """Yield the matrices or lists of one test, or nothing if it measured nothing."""
        if not self.statuses[test.index]["ok"]:
            return
        racks = self.racks(test) if test.traits.layout in HOST_LAYOUTS else []
        if len(self.results.device_index.hosts) > matrices.MAX_DEVICES:
            yield from switches.rack_matrix(self.results, test, racks, self.faults)
        if test.traits.is_periodic:
            yield from periods.by_period(self.results, test, self.faults)
            retests = spreads.figures_of(self.results, retests_of(self.results, test.index))
        elif self.is_large(test):
            yield from self._slowest(test)
            retests = spreads.figures_of(self.results, retests_of(self.results, test.index))
        else:
            own = (r for r in self.rows.of(test) if r["condition"] not in (*TRIALS, *FOR_CABLES))
            rows = grouped(own, lambda row: row["role"] == "retest")
            if planned := rows.get(False):
                yield from self._view(test, racks)(self.faults.marked(test.title, planned))
            retests = rows.get(True, [])
        if (ends := self.rail_ends.get(test.index)) is not None:
            hosts = self.results.device_index.hosts
            yield from rails.by_rail(ends, hosts, racks, self.faults.at_side(test.title))
        yield from self._retests(test, self.faults.marked(test.title, retests))
        yield from self.flows_for_cables.get(test.index, ())

    def _retests(self, test: RecordedTest, rows: Sequence[Row]) -> Iterator[Block]:
        by_kind = grouped(rows, lambda row: row.get("condition") == "without_faulty")
        if retests := by_kind.get(False):
            yield Text("Retested alone:")
            if test.traits.layout == "collective" and all(r["participants"] == 2 for r in retests):
                yield from lists.pairs_of_collectives(retests, self.crosses_network(test))
            else:
                yield from lists.listing(retests, spreads.SLOWEST_SHOWN)
        if rerun := by_kind.get(True):
            yield Text("Without what is at fault:")
            yield from lists.collectives(rerun, self.crosses_network(test))

    def of_sweep(self, tests: Sequence[RecordedTest]) -> Iterator[Block]:
        """Yield one table for a group from `sweeps_of`, with a line for each point.

        Studies have none, because `present.contention.choice_blocks` compares those of all tests.
        """
        if tests[0].traits.is_study or not any(test.index in self.spreads for test in tests):
            return
        if self.are_collectives(tests):
            yield from self._of_collectives(tests)
            return
        axes, points = lists.axes_of(tests)
        has_several = any(s.count > 1 for test in tests for s in self.spreads.get(test.index, ()))
        who = "slowest" if has_several else "op"
        lines = (
            dict(zip(axes, point, strict=True)) | figures | {"not ok": self.problems([test])}
            for point, test in zip(points, tests, strict=True)
            for figures in self._figures(test, who) or [{}]
        )
        yield from filled_table(lines, left=(*axes, who, "not ok"))
        if any(test.traits.layout in CURVE_LAYOUTS for test in tests):
            yield Text("Each link counts with its best number of blocks or threads.", "aside")

    def are_collectives(self, tests: Iterable[RecordedTest]) -> bool:
        return all(t.traits.layout == "collective" and t.index in self.calls for t in tests)

    def _of_collectives(self, tests: Sequence[RecordedTest]) -> Iterator[Block]:
        axes, values = lists.axes_of(tests)
        points = [
            collectives.Point(
                dict(zip(axes, own, strict=True)),
                self.calls[test.index],
                next((spread.slowest for spread in self.spreads.get(test.index, ())), None),
                self.statuses[test.index],
            )
            for test, own in zip(tests, values, strict=True)
        ]
        return collectives.sweep_blocks(points, all(map(self.crosses_network, tests)))

    def _figures(self, test: RecordedTest, who: str) -> list[dict[str, str]]:
        found = self.spreads.get(test.index, ())
        return [lists.spread_cells(each, test, self.has_several_hosts, who) for each in found]

    def _view(
        self, test: RecordedTest, racks: list[Rack]
    ) -> Callable[[Sequence[Row]], Iterator[Block]]:
        collective = lists.pairs_of_collectives if test.traits.in_rounds else lists.collectives
        views: dict[str, Callable[[Sequence[Row]], Iterator[Block]]] = {
            "matrix": matrices.all_at_once,
            "stars": partial(matrices.stars, is_inward=test.params.get("towards") == "hub"),
            "subsets": matrices.subsets,
            "pairs": matrices.pairs,
            "health": matrices.health,
            "scaling": matrices.scaling,
            "schmoo": matrices.schmoo,
            "host_matrix": partial(matrices.between_nodes, racks=racks),
            "latency_matrix": partial(matrices.latencies, racks=racks),
            "sets": lists.sets,
            "collective": partial(collective, on_network=self.crosses_network(test)),
            "study": studies.conditions,
        }
        return views.get(test.traits.layout, lists.listing)

    def _slowest(self, test: RecordedTest) -> Iterator[Block]:
        for spread in self.spreads.get(test.index, ()):
            rows = spreads.figures_of(self.results, spread.slowest_rows)
            rows = list(self.faults.marked(test.title, rows))
            fastest = spread.least if spread.metric.lower_is_better else spread.most
            yield from lists.digest_of(spread.count, rows, spread.median, fastest)
        if test.traits.layout == "latency_matrix":
            count = spreads.SLOWEST_SHOWN + 1
            tails = spreads.longest_tails(self.results, test, count)
            yield from lists.tails(self.faults.marked(test.title, tails))
