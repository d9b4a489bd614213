"""The iterations of chosen ops are read here, a bounded number at a time."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.reader import reading, rows_of

UNITS = pl.when(pl.col("op") == "pingpong").then(2).otherwise(pl.col("sub_iterations").fill_null(1))
"""A stored time is that of one transfer, load or way, and a whole iteration has this many."""
COLUMNS = ("row", "step_id", "op_index", "iterations", "start_ns", "end_ns", UNITS.alias("units"))
"""`iterations_of` needs these columns of `results/`."""
STALL_S = 0.5
"""An iteration has stalled if it took this much longer than usual, and half as long again."""

_ITERATIONS_AT_ONCE = 1_000_000


def iterations_of(results: Results, ops: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the `row`, `start_ns` and whole `seconds` of iterations, in order, for whole ops."""
    spans = results.run.iteration_spans_ns if len(ops) else {}
    numbered = ops.with_columns(batch=pl.col("iterations").cast(pl.Int64).cum_sum())
    for _, batch in numbered.group_by(pl.col("batch") // _ITERATIONS_AT_ONCE, maintain_order=True):
        start_ns, end_ns = batch.select(pl.min("start_ns"), pl.max("end_ns")).row(0)
        own = [
            path for path, (first, last) in spans.items() if first <= end_ns and last >= start_ns
        ]
        if own:
            yield pl.concat(_read(path, batch) for path in own).sort("row", "start_ns")


def _read(path: Path, ops: pl.DataFrame) -> pl.DataFrame:
    keys = ["step_id", "op_index"]
    with reading(path):
        return (
            rows_of(path, "iterations")
            .filter(pl.col(key).is_in(ops[key].unique().to_list()) for key in keys)
            .join(ops.lazy().select(*keys, "row", "units"), on=keys)
            .select("row", "start_ns", seconds=pl.col("seconds") * pl.col("units"))
            .collect(engine="in-memory")
        )
