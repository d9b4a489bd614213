"""A test has limits under its own `expect`, and each side of a study may have more."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.findings import Finding, Judgement
from linkgauge.orchestrator.results.query import RecordedTest, Results

ROWS_OF_SIDE = {
    "test": pl.lit(True),
    "workload": pl.col("role") == "workload",
    "traffic": pl.col("role") != "workload",
}
"""The limits of the whole test, or of one of its sides, apply to these of its rows."""


def params_of(test: RecordedTest, side: str) -> Mapping[str, Any]:
    if side == "test":
        return test.params
    return (test.params.get(side) or {}) if test.traits.is_study else {}


def limit_of(test: RecordedTest, side: str, key: str) -> Any:
    """Return the value of a key under `expect`, or None if the plan does not give it."""
    return (params_of(test, side).get("expect") or {}).get(key)


def add_unapplied(title: str, key: str, results: Results, found: Judgement, **figures: Any) -> None:
    """A limit with nothing to apply to is a finding. A run that measured nothing has one anyway."""
    if "ok" in results.statuses:
        message = f"{title}: nothing was measured that {key} applies to."
        found.findings.append(Finding(kind="limit", message=message, test=title, **figures))
