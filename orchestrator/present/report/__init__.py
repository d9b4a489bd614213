"""`linkgauge report` writes a run as one HTML file that opens offline."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path

import polars as pl

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.model.units import counted, format_seconds
from linkgauge.orchestrator.present.blocks import Table, Text, filled_table
from linkgauge.orchestrator.present.charts import Chart
from linkgauge.orchestrator.present.contention import contention_charts, l2_blocks, study_blocks
from linkgauge.orchestrator.present.counters import step_blocks
from linkgauge.orchestrator.present.headline import headline
from linkgauge.orchestrator.present.report.circumstances import hardware, problems, provenance
from linkgauge.orchestrator.present.report.curves import read_points, sweep_charts
from linkgauge.orchestrator.present.report.evidence import evidence_items
from linkgauge.orchestrator.present.report.fabric import fabric_items
from linkgauge.orchestrator.present.report.links import link_charts
from linkgauge.orchestrator.present.report.nics import nic_items
from linkgauge.orchestrator.present.report.page import Folded, Item, Page, render
from linkgauge.orchestrator.present.report.timelines import counter_items
from linkgauge.orchestrator.present.sections import Sections
from linkgauge.orchestrator.present.tables import Tables, sweeps_of
from linkgauge.orchestrator.present.tables.lists import listing, spread_cells
from linkgauge.orchestrator.present.verdict import verdict_line
from linkgauge.orchestrator.results.counters.steps import CounterSummary
from linkgauge.orchestrator.results.query import RecordedTest, Results
from linkgauge.orchestrator.results.studies import settings_by_test
from linkgauge.orchestrator.store.files import derived_file

_MAX_CHARTS = 16
_MAX_TESTS_IN_FULL = 100
_MAX_LINES_UNFOLDED = 40
_MAX_TESTS_UNFOLDED, _MAX_OPS_UNFOLDED = 4, 256
_MAX_HOSTS_WITH_STEP_COUNTERS = 16
"""A step's counters are worked out from those of all hosts, held at once."""


def write_report(results: Results, path: Path) -> None:
    with derived_file(results.run.directory, path, "an .html file") as file:
        file.write(render(page_of(results)).encode())


def page_of(results: Results) -> Page:
    """Put the sections together, and leave out those that have nothing to show."""
    verdict = check(results)
    tests = _TestViews(results, verdict)
    sections: dict[str, Iterable[Item]] = {
        "Evidence": tests.evidence(),
        "Fabric": fabric_items(results.switch_graph, verdict, results.topology.wiring),
        "Tests": tests.overview(),
        "Links": tests.links(of_latency=False),
        "Bandwidth": tests.curves(of_latency=False),
        "Latency": [*tests.curves(of_latency=True), *tests.links(of_latency=True)],
        "Contention": tests.contention(),
        "Counters": counter_items(results, [*verdict.bad_hosts, *results.devices["host"]]),
        "Problems": problems(results),
        "Tables": tests.tables(),
        "NICs": nic_items(results.device_index, verdict.coverage["nic"]),
        "Hardware and versions": hardware(results),
        "Run": provenance(results.manifest),
    }
    is_only_counters = verdict.ok and results.run.has_only_counters
    return Page(
        results.manifest["plan"]["name"],
        list(_facts(results)),
        Text("Counters only") if is_only_counters else verdict_line(verdict),
        verdict,
        {title: own for title, items in sections.items() if (own := list(items))},
    )


def _facts(results: Results) -> Iterator[str]:
    manifest, devices = results.manifest, results.devices
    started = datetime.fromisoformat(manifest["started"])
    yield f"{started:%Y-%m-%d %H:%M} UTC"
    ended = datetime.fromisoformat(manifest.get("ended") or manifest["started"])
    if ended > started and "resumed" not in manifest:
        yield format_seconds((ended - started).total_seconds())
    counts = {
        "host": devices["host"].n_unique(),
        "GPU": devices.filter(pl.col("uuid") != "").n_unique(["host", "uuid"]),
        "test": len(results.tests_with_rows),
        "op": results.statuses.total(),
    }
    yield from (counted(count, noun) for noun, count in counts.items() if count)


class _TestViews:
    """The sections about tests share these queries."""

    def __init__(self, results: Results, verdict: Judgement) -> None:
        self._results = results
        self._tables, self._points = Tables(results, verdict.findings), read_points(results)
        self._sweeps, self._settings = sweeps_of(results), settings_by_test(results)
        sections = Sections(self._tables, matrices=False, counters=False, reads_counters=False)
        self._heading = sections.heading
        is_small = len(results.device_index.hosts) <= _MAX_HOSTS_WITH_STEP_COUNTERS
        self._counters = CounterSummary(results) if is_small else None
        self._singles = [tests[0] for tests in self._sweeps if not tests[1:]]
        self._with_findings = {finding.test for finding in verdict.findings}
        measured = [test for test in results.tests if self._tables.statuses[test.index]["ok"]]
        self._studies = [test for test in measured if test.traits.is_study]
        self._by_urgency = [test for test in measured if not test.traits.is_study]
        # Tests with findings must not be the ones that are left out of a long section.
        self._by_urgency.sort(key=lambda test: test.title not in self._with_findings)

    def evidence(self) -> Iterator[Item]:
        return evidence_items(self._results, self._tables.faults)

    def overview(self) -> Iterator[Item]:
        """Give a line to each plain test, and a headline to each sweep and each study."""
        plain = [test for test in self._singles if not test.traits.is_study]
        lines = (
            {"test": test.title, "measured": "", "not ok": self._tables.problems([test])} | cells
            for test in plain
            for cells in self._figures(test) or [{}]
        )
        yield from filled_table(lines, left=("slowest",))
        others = [tests for tests in self._sweeps if tests[0] not in plain]
        yield from headline(self._tables, others, self._settings)
        for tests in others:
            if table := list(self._tables.of_sweep(tests)):
                length = sum(len(block.lines) for block in table if isinstance(block, Table))
                yield Folded(self._heading(tests), table, length <= _MAX_LINES_UNFOLDED)

    def _figures(self, test: RecordedTest) -> list[dict[str, str]]:
        """Return the cells of a sweep's line, but for the time, whose room the names need."""
        return [
            {"measured": f"{spread.count:,}"}
            | spread_cells(spread, test, self._tables.has_several_hosts, "slowest")
            | {"median time": ""}
            for spread in self._tables.spreads.get(test.index, ())
        ]

    def curves(self, of_latency: bool) -> Iterator[Item]:
        charts = (c for own in self._sweeps for c in sweep_charts(own, self._points, of_latency))
        return _first_few(charts)

    def links(self, of_latency: bool) -> Iterator[Item]:
        """Fold away the points of sweeps, except those that have findings."""
        named = self._with_findings
        shown = [test for test in self._by_urgency if test in self._singles or test.title in named]
        yield from _first_few(self._link_charts(shown, of_latency))
        others = [test for test in self._by_urgency if test not in shown]
        if folded := list(_first_few(self._link_charts(others, of_latency))):
            yield Folded("The links at each point of a sweep", folded)

    def _link_charts(self, tests: Iterable[RecordedTest], of_latency: bool) -> Iterator[Chart]:
        for test in tests:
            for spread in self._tables.spreads.get(test.index, ()):
                if spread.metric.lower_is_better == of_latency:
                    heading = self._heading([test])
                    yield from link_charts(self._tables, spread, heading)

    def contention(self) -> Iterator[Item]:
        settings = [setting for own in self._settings.values() for setting in own]
        yield from contention_charts(settings)
        yield from study_blocks(settings)
        if self._studies:
            yield Text("Each op, alone and beside the other", "heading")
        for test in self._studies[:_MAX_TESTS_IN_FULL]:
            rows = self._tables.rows.of(test)
            l2 = list(l2_blocks(self._counters, rows)) if self._counters else []
            is_open = bool(l2) or len(self._studies) <= _MAX_TESTS_UNFOLDED
            items: list[Item] = [*self._tables.of_test(test), *l2]
            if alone := [row for row in rows if row["condition"] == "alone"]:
                items.append(Folded("Each op alone, by its median iteration", list(listing(alone))))
            yield Folded(test.title, items, is_open)

    def tables(self) -> Iterator[Item]:
        chosen = self._by_urgency[:_MAX_TESTS_IN_FULL]
        for tests in self._sweeps:
            own = [self._tables_of(test) for test in tests if test in chosen]
            yield from [Folded(self._heading(tests), own)] if own and tests[1:] else own
        if len(chosen) < len(self._by_urgency):
            yield Text(f"These are {len(chosen)} tests. linkgauge show --matrices prints them all.")

    def _tables_of(self, test: RecordedTest) -> Folded:
        blocks = list(self._tables.of_test(test))
        if self._counters and not self._tables.is_large(test):
            blocks += step_blocks(self._counters, self._tables.rows.of(test), whole=False)
        is_short = len(self._results.tests_with_rows) <= _MAX_TESTS_UNFOLDED
        is_short &= self._results.statuses.total() <= _MAX_OPS_UNFOLDED
        return Folded(self._heading([test]), blocks, is_open=is_short)


def _first_few(charts: Iterator[Chart]) -> Iterator[Item]:
    yield from islice(charts, _MAX_CHARTS)
    if next(charts, None):
        yield Text("More plots are left out. The tables have their figures.")
