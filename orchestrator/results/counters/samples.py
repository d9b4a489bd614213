"""The samples of `counters/` form series, whose rates and summaries are worked out here."""

from collections.abc import Iterator

import polars as pl

from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.schema import Row
from linkgauge.workers.counters.catalogue import METRICS

PROFILER = "cupti"
"""This source has samples only for timed windows, and each is about the time before it."""
SERIES = ("host", "device", "metric", "link", "source", "unit")
"""Samples that agree in these columns belong to one series."""

IS_TIMED = pl.col("time_ns").is_not_null()
KNOWN_VALUE = pl.when(pl.col("value").is_finite()).then("value")


def is_of_kind(kind: str) -> pl.Expr:
    return pl.col("metric").is_in([name for name, info in METRICS.items() if info.kind == kind])


IS_CUMULATIVE = is_of_kind("cumulative") & IS_TIMED
"""A value that has no time, such as a profiler's count for one kernel, stands by itself."""


def with_rates(samples: pl.DataFrame) -> pl.DataFrame:
    """Sort samples by series and time, and add these columns.

    `series` numbers the series. `since_ns` is the time of the sample before, and `is_continued`
    says that the source was sampling between the two. `rise` is the growth since then, and is
    null after a null or a fall. `level` is what people want to see, which is the rate of a
    cumulative counter and otherwise the value. Its unit is `level_unit`.
    """
    series, step_id, value = pl.col("series"), pl.col("step_id"), pl.col("value")
    elapsed_ns = pl.col("time_ns") - pl.col("since_ns")
    is_sampling = pl.col("source").ne_missing(PROFILER) | step_id.eq_missing(step_id.shift())
    return (
        samples.lazy()
        .with_row_index("series")
        .with_columns(series.min().over(*SERIES, IS_TIMED), KNOWN_VALUE)
        .sort("series", "time_ns", maintain_order=True)
        .with_columns(since_ns=pl.when(series == series.shift()).then(pl.col("time_ns").shift()))
        .with_columns(is_continued=(is_sampling & (elapsed_ns > 0)).fill_null(False))
        .with_columns(rise=pl.when("is_continued", value.diff() >= 0).then(value.diff()))
        .with_columns(
            level=pl.when(IS_CUMULATIVE).then(pl.col("rise") / (elapsed_ns / 1e9)).otherwise(value),
            level_unit=pl.when(IS_CUMULATIVE)
            .then(pl.col("unit").replace("", None).fill_null("1") + "/s")
            .otherwise("unit"),
        )
        .collect(engine="in-memory")
    )


def parts_with_rates(results: Results, where: pl.Expr | bool) -> Iterator[pl.DataFrame]:
    """Yield `with_rates` for one file at a time, with rates that carry on from the file before.

    Where there is a `rise`, `step_before` is the step of the sample that it started from.
    """
    latest: list[pl.DataFrame] = []
    for part in results.parts(lambda samples: samples.filter(where), "counters"):
        samples = with_rates(pl.concat([*latest, part.with_columns(is_new=True)]))
        samples = samples.with_columns(step_before=pl.col("step_id").shift())
        ends = samples.filter(pl.col("series").is_last_distinct(), IS_TIMED).select(part.columns)
        latest = [ends.with_columns(is_new=False)]
        yield samples.filter("is_new")


def summarise_metrics(results: Results, where: pl.Expr | bool = True) -> list[Row]:
    """Sum up each series that has a value, in the order of host, device, metric and link.

    `least`, `mean` and `most` are in `level_unit`, so for a cumulative counter they are rates.
    `total` is in `unit`, and leaves out so many `gaps` whose value or rise is not known.
    """
    level, seconds = pl.col("level"), (pl.col("time_ns") - pl.col("since_ns")) / 1e9
    keys = (*SERIES, "level_unit", "is_timed", "has_total")
    sums = pl.concat(
        part.with_columns(
            is_timed=IS_TIMED,
            has_total=IS_CUMULATIVE | is_of_kind("total"),
            amount=pl.when(IS_CUMULATIVE).then("rise").otherwise("value"),
            weight=pl.when(IS_CUMULATIVE).then(seconds).otherwise(1) * level.is_not_null(),
        )
        .group_by(keys)
        .agg(
            pl.sum("amount", "weight"),
            samples=pl.count("value"),
            least=level.min(),
            most=level.max(),
            gaps=(level.is_null() & (~IS_CUMULATIVE | pl.col("since_ns").is_not_null())).sum(),
        )
        for part in parts_with_rates(results, where)
    )
    summaries = (
        sums.group_by(keys)
        .agg(pl.sum("amount", "weight", "samples", "gaps"), pl.min("least"), pl.max("most"))
        .drop_nulls("least")
        .sort(keys)
        .with_columns(mean=pl.col("amount") / pl.col("weight"))
        .with_columns(total=pl.when("has_total").then("amount"))
    )
    return list(summaries.iter_rows(named=True))
