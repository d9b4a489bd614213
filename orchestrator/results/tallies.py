"""Rows, reasons and flags are read here for many tests at once, since a sweep has thousands."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from linkgauge.orchestrator.model.conditions import CONTROLS, FOR_CABLES, TRIALS, TUNING
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.metrics import COMPUTATIONS, SPEED, VALUE
from linkgauge.orchestrator.results.query import RecordedTest, Results, of_tests
from linkgauge.orchestrator.results.spreads import figures_of
from linkgauge.orchestrator.store.schema import Row

MOVEMENT_COLUMNS = ("size_bytes", "mode", "collective", "executor", "path")
_COLUMNS = (pl.exclude("params"), VALUE, SPEED)
_BATCH_ROWS = 2000


class RowsByTest:
    """A query costs milliseconds, so the small tests that follow a test are read along with it."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._batch: dict[int, list[Row]] = {}
        self.statuses: dict[int, Counter[str]] = defaultdict(Counter)
        """This counts the rows of each status, by the index of their test."""
        for index, status, count in results.counts.select("test_index", "status", "count").rows():
            self.statuses[index][status] = count

    def of(self, test: RecordedTest) -> list[Row]:
        """Return all of a test's rows in the stored order."""
        if test.index not in self._batch and self.statuses[test.index]:
            tests, room = [test], _BATCH_ROWS - self.statuses[test.index].total()
            for later in self._results.tests[test.index + 1 :]:
                if (room := room - self.statuses[later.index].total()) < 0:
                    break
                tests.append(later)
            rows = self._results.select(*_COLUMNS, where=of_tests(tests)).iter_rows(named=True)
            self._batch = grouped(rows, lambda row: row["test_index"])
        return self._batch.get(test.index, [])


@dataclass(frozen=True)
class Reason:
    """So many rows of one test share a `status` and the text of their `reason`."""

    test_index: int
    status: str
    text: str
    count: int
    first: Row


def reasons_of(results: Results) -> dict[int, list[Reason]]:
    """Return each test's reasons by its index, in the order in which they first appear."""
    groups = (
        _tally(results)
        .filter(pl.col("reason") != "")
        .group_by("test_index", "status", "reason", maintain_order=True)
        .agg(pl.sum("count"), pl.min("row"))
    )
    firsts = figures_of(results, groups["row"])
    reasons = (
        Reason(group["test_index"], group["status"], group["reason"], group["count"], first)
        for group, first in zip(groups.iter_rows(named=True), firsts, strict=True)
    )
    return grouped(reasons, lambda reason: reason.test_index)


def flags_of(results: Results) -> dict[int, Counter[str]]:
    """Return how many rows have each flag, by the index of each test that has any."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for index, flags, count in _tally(results).select("test_index", "flags", "count").iter_rows():
        for flag in (flags or "").split():
            counts[index][flag] += count
    return dict(counts)


def movements_of(results: Results) -> dict[int, list[Row]]:
    """Return the ways in which each test moved bytes, as rows with the `MOVEMENT_COLUMNS`."""
    moved = _tally(results).filter(~pl.col("op").is_in(COMPUTATIONS), pl.col("status") != "skipped")
    moved = moved.filter(
        ~pl.col("condition").is_in([*TRIALS, *FOR_CABLES, *CONTROLS, *TUNING]).fill_null(False)
    )
    rows = moved.select("test_index", *MOVEMENT_COLUMNS).unique(maintain_order=True)
    return grouped(rows.iter_rows(named=True), lambda row: row["test_index"])


def retests_of(results: Results, test_index: int) -> list[int]:
    """Return the `row` of each of a test's retests."""
    own = _tally(results).filter(pl.col("test_index") == test_index)
    return own["retest"].drop_nulls().to_list()


@lru_cache(1)
def _tally(results: Results) -> pl.DataFrame:
    is_for_cables = pl.col("condition").is_in(FOR_CABLES).fill_null(False)
    flags = pl.when(~is_for_cables).then(pl.col("flags").list.join(" "))
    retest = pl.when(pl.col("condition") == "retest").then("row").alias("retest")
    return results.count(
        "test_index", "op", "status", "reason", *MOVEMENT_COLUMNS, flags, retest, "condition"
    )
