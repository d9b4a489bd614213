"""Each test or sweep has a section in a run's summary, with its tables, flags and reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import format_size
from linkgauge.orchestrator.present import contention, counters
from linkgauge.orchestrator.present.blocks import Block, Text, and_more
from linkgauge.orchestrator.present.tables import Tables
from linkgauge.orchestrator.present.tables.cells import SEE_CSV, name_of
from linkgauge.orchestrator.results.counters.steps import CounterSummary, StepCounters
from linkgauge.orchestrator.results.query import RecordedTest
from linkgauge.orchestrator.results.tallies import flags_of, movements_of, reasons_of
from linkgauge.orchestrator.store.schema import FAULTS, FLAGS

_REASONS_SHOWN = 5
_SIZES_LISTED = 4
_MAX_POINTS_WITH_MATRICES = 4
"""A sweep of so few points, all at one size, shows their matrices without being asked."""

Sweep = Sequence[RecordedTest]


class Sections:
    """This queries all tests at once, because a sweep may have thousands.

    `matrices` and `counters` say that a user has asked for those tables.
    """

    def __init__(
        self, tables: Tables, matrices: bool, counters: bool, reads_counters: bool
    ) -> None:
        self._tables, self._reads_counters = tables, reads_counters
        self._all_matrices, self._all_counters = matrices, counters
        self._results = results = tables.results
        self._flags, self._reasons = flags_of(results), reasons_of(results)
        self._movements = movements_of(results)
        self._has_l2 = reads_counters and "l2" in results.counter_groups

    def of(self, tests: Sweep) -> Iterator[Block]:
        yield Text(self.heading(tests), "heading")
        yield from self._tables.of_sweep(tests) if tests[1:] else self._own_tables(tests[0])
        if tests[1:] and tests[0].traits.is_study:
            yield Text("Each setting that was measured has a line under Contention, below.")
        if self._reads_counters:
            yield from self._counter_blocks(tests)
        yield from self._flag_blocks(tests)
        yield from self._reason_blocks(tests)
        for test in tests if tests[1:] and self._shows_points(tests) else ():
            if blocks := list(self._own_tables(test)):
                yield Text(self.heading([test]), "heading")
                yield from blocks

    def legend(self, sweeps: Sequence[Sweep]) -> Iterator[Block]:
        """Explain the flags that came up, and say how to see what was left out."""
        for flag in sorted({flag for counts in self._flags.values() for flag in counts}):
            yield Text(f"{flag}: {FLAGS.get(flag, 'see the documentation')}.", "aside")
        if any(tests[1:] and not self._shows_points(tests) for tests in sweeps):
            yield Text("linkgauge show --matrices has the tables of each point.", "aside")

    def _shows_points(self, tests: Sweep) -> bool:
        is_small = len(tests) <= _MAX_POINTS_WITH_MATRICES
        has_one_size = len(self._values(tests, "size_bytes")) <= 1
        # A collective's own table adds next to nothing to its line in the sweep.
        is_collective = tests[0].traits.layout == "collective"
        return self._all_matrices or (is_small and has_one_size and not is_collective)

    def _own_tables(self, test: RecordedTest) -> Iterator[Block]:
        yield from self._tables.of_test(test)
        if self._has_l2 and test.traits.is_study:
            rows = self._tables.rows.of(test)
            yield from contention.l2_blocks(self._counters, rows, self._all_counters)

    def _counter_blocks(self, tests: Sweep) -> Sequence[Block]:
        """Show counters on request, which profiling the L2 implies, or if they raise a doubt."""
        if self._all_counters or (self._has_l2 and not tests[0].traits.is_study):
            rows = (row for test in tests for row in self._tables.rows.of(test))
            blocks = list(counters.step_blocks(self._counters, rows, self._all_counters))
            return blocks or [Text("No counter has a figure for these steps.", "aside")]
        steps = [step for test in tests for step in self._doubts.get(test.index, ())]
        return list(counters.doubt_blocks(steps))

    @cached_property
    def _counters(self) -> CounterSummary:
        return CounterSummary(self._results)

    @cached_property
    def _doubts(self) -> dict[int, list[StepCounters]]:
        steps = counters.doubtful_steps(self._results, self._counters)
        return grouped(steps, lambda step: step.rows[0]["test_index"])

    def _values(self, tests: Sweep, *columns: str) -> list[Any]:
        rows = [row for test in tests for row in self._movements.get(test.index, ())]
        return list(dict.fromkeys(row[name] for name in columns for row in rows if row[name]))

    def heading(self, tests: Sweep) -> str:
        """Name a test or a sweep, and say what it moved and how."""

        def listed(lead: str, *columns: str) -> str:
            values = self._values(tests, *columns)
            return lead + "/".join(values) if values else ""

        sizes = self._values(tests, "size_bytes")
        facts = [
            f"{format_size(min(sizes))} to {format_size(max(sizes))}"
            if sizes[_SIZES_LISTED:]
            else "/".join(map(format_size, sizes)),
            listed("", "mode", "collective"),
            listed("by ", "executor"),
            listed("over ", "path"),
        ]
        title = f"{tests[0].name}, {len(tests):,} points" if tests[1:] else tests[0].title
        return ": ".join(filter(None, (title, " ".join(filter(None, facts)))))

    def _flag_blocks(self, tests: Sweep) -> Iterator[Text]:
        counts: Counter[str] = Counter()
        for test in tests:
            counts.update(self._flags.get(test.index))
        if tests[1:] and self._tables.are_collectives(tests):
            del counts["fits_in_cache"]  # Their table marks it, and small sizes always have it.
        if counts:
            total = sum(self._tables.statuses[test.index].total() for test in tests)
            text = ", ".join(f"{flag} ({count:,} of {total:,})" for flag, count in counts.items())
            yield Text(f"flags: {text}", "warning")

    def _reason_blocks(self, tests: Sweep) -> Iterator[Text]:
        reasons = (reason for test in tests for reason in self._reasons.get(test.index, ()))
        groups = grouped(reasons, lambda reason: (reason.status, reason.text)).values()
        # Faults come first, so that they are not the ones that are cut off.
        ordered = sorted(groups, key=lambda alike: alike[0].status not in FAULTS)
        for alike in ordered[:_REASONS_SHOWN]:
            reason, count = alike[0], sum(reason.count for reason in alike)
            which = name_of(reason.first, self._tables.has_several_hosts)
            which += f" at {self._results.tests[reason.test_index].sweep}" if tests[1:] else ""
            which += f" and {count - 1:,} more" if count > 1 else ""
            text = f"{'note' if reason.status == 'ok' else reason.status}: {which}: {reason.text}"
            yield Text(text, "bad" if reason.status in FAULTS else "warning")
        yield from and_more(len(ordered) - _REASONS_SHOWN, "more reason", SEE_CSV)
