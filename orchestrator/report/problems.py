"""What did not run, what went wrong, and what is in doubt."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from linkgauge.orchestrator.analysis.flags import FLAGS
from linkgauge.orchestrator.report.page import Block, Table, Text
from linkgauge.orchestrator.report.transcript import bounded
from linkgauge.orchestrator.store.columns import coded, distinct
from linkgauge.orchestrator.store.reader import Run
from linkgauge.orchestrator.store.stored import StoredTest
from linkgauge.orchestrator.views.tables.cells import hosts_of

_MOST_TESTS_NAMED = 8
_AT_FAULT = {True: "yes", False: "no", None: "perhaps"}


def problems(run: Run, titles: dict[int, str]) -> Iterator[Block]:
    reasons = [line for test in run.tests for line in _reasons(test, titles[test.index])]
    # Faults first: they must not be the ones that are cut off.
    reasons.sort(key=lambda line: (line[0] == "note", line[0] == "skipped"))
    left_out = [
        (entry["host"], _AT_FAULT[entry["is_at_fault"]], entry["reason"])
        for entry in run.manifest.get("left_out", ())
    ]
    tables = {
        "Failed and skipped ops": Table(
            ("status", "test", "ops", "first", "reason"), reasons, (2,)
        ),
        "Nodes left out": Table(("host", "at fault", "reason"), left_out),
        "Flags": Table(("flag", "ops", "means", "tests"), list(_flags(run, titles)), (1,)),
    }
    for heading, table in tables.items():
        if table.lines:
            yield Text(heading, "heading")
            yield from bounded(table)
    imported = (text for entry in run.manifest.get("imports", ()) for text in entry["warnings"])
    if warnings := [(text,) for text in (*run.manifest["warnings"], *imported)]:
        yield from bounded(Table(("warnings",), warnings))


def _reasons(test: StoredTest, title: str) -> Iterator[tuple[str, ...]]:
    if all(table["reason"].null_count == table.num_rows for table in test.tables("reason")):
        return
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for table in test.tables("status", "reason", "description", "src_host", "dst_host"):
        firsts, numbers = distinct(coded(table["status"])[0], coded(table["reason"])[0])
        for row, count in zip(table.take(firsts).to_pylist(), np.bincount(numbers), strict=True):
            if row["reason"]:
                key = ("note" if row["status"] == "ok" else row["status"], row["reason"])
                counts[key] += int(count)
                examples.setdefault(key, f"{row['description']} ({hosts_of(row)})")
    for (status, reason), count in counts.most_common():
        yield status, title, f"{count:,}", examples[status, reason], reason


def _flags(run: Run, titles: dict[int, str]) -> Iterator[tuple[str, ...]]:
    counts: dict[str, Counter[str]] = {}
    for test in run.tests:
        for table in test.tables("flags"):
            for item in pc.list_flatten(table["flags"]).value_counts().to_pylist():
                counts.setdefault(item["values"], Counter())[titles[test.index]] += item["counts"]
    for flag, by_test in sorted(counts.items()):
        names = [f"{title} ({count:,})" for title, count in by_test.items()]
        if more := len(names[_MOST_TESTS_NAMED:]):
            names[_MOST_TESTS_NAMED:] = [f"and {more} more"]
        yield flag, f"{by_test.total():,}", FLAGS.get(flag, ""), "; ".join(names)
