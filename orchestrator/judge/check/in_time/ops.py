"""The checks of this folder choose their ops, and say when something happened, in one way."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import IS_UNDISTURBED, gather, has_trait
from linkgauge.orchestrator.model.component import LinkComponent
from linkgauge.orchestrator.model.units import period
from linkgauge.orchestrator.results import iterations
from linkgauge.orchestrator.results.metrics import SPEED
from linkgauge.orchestrator.results.query import IS_OK, DeviceIndex, Results

IS_TIMED = IS_OK & IS_UNDISTURBED & SPEED.is_not_null()
TOO_FEW = " That is too little evidence to exclude its host. A longer test would tell."
MOST_NAMED = 4


def timed_ops(results: Results, where: pl.Expr, **columns: pl.Expr) -> Iterator[pl.DataFrame]:
    """Yield the evidence of the chosen rows, file by file, with what `iterations_of` needs.

    `is_comparable` is true only where an op's times say something about its own route.
    """
    traits = [test.traits for test in results.tests]
    is_coupled = (pl.col("op") == "collective") | has_trait(traits, lambda own: own.random_rivals)
    for rows in results.parts(lambda rows: rows.filter(where, IS_TIMED)):
        if len(rows):
            evidence = gather(rows.lazy(), results.device_index, traits).collect()
            op = pl.col("op").cast(pl.String)  # Old Polars numbers each file's categories anew.
            evidence = evidence.with_columns(op, pl.col("is_comparable") & ~is_coupled)
            yield evidence.hstack(rows.select(*iterations.COLUMNS, **columns))


def most_lone_faults(host_count: int) -> int:
    """If more hosts than this show one rare symptom, it is more likely that they share a cause."""
    return max(3, host_count // 200)


def link_of(rows: pl.DataFrame, devices: DeviceIndex) -> LinkComponent:
    """Return the link that all these rows crossed, in one direction or in both."""
    src, dst = (devices.ends[rows[end][0]] for end in ("src", "dst"))
    return LinkComponent(src, dst, both_ways=rows["src"].n_unique() > 1)


def hosts_of(rows: pl.DataFrame, devices: DeviceIndex) -> tuple[str, ...]:
    numbers = rows["src_host"].append(rows["dst_host"]).unique().sort()
    return tuple(devices.hosts[number] for number in numbers)


def title_of(rows: pl.DataFrame, results: Results) -> str:
    """Return the title of the test that has most of these rows."""
    return results.tests[int(rows["test"].mode().sort()[0])].title


def span_of(rows: pl.DataFrame) -> dict[str, Any]:
    """Return the fields of a finding that say when it was seen."""
    return rows.select(pl.min("start_ns"), pl.max("end_ns")).row(0, named=True)


def when(rows: pl.DataFrame, origin_ns: int) -> str:
    """Write the span of these rows, in seconds since the run's first op began and in UTC."""
    span = span_of(rows).values()
    start_s, end_s = (f"{(ns - origin_ns) / 1e9:,.0f}" for ns in span)
    return f"from {start_s} to {end_s} s into the run ({period(*span)})"
