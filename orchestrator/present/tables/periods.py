"""A test that repeats its ops for a long time is shown period by period."""

from collections.abc import Iterator

import polars as pl

from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Block, Text, filled_table
from linkgauge.orchestrator.present.faults import Faults
from linkgauge.orchestrator.present.tables import cells
from linkgauge.orchestrator.results.metrics import OP_TYPE, SPEED, metric_of
from linkgauge.orchestrator.results.query import RecordedTest, Results, of_tests
from linkgauge.orchestrator.results.spreads import IS_MEASURED, figures_of

_MAX_PERIODS = 12


def by_period(results: Results, test: RecordedTest, faults: Faults) -> Iterator[Block]:
    """Yield a table for each kind of op. Times count from the run's first op, as in findings."""
    origin_ns = results.select(pl.min("start_ns"))["start_ns"].min()
    columns = ("row", "step_index", "start_ns", "end_ns", pl.col("op").cast(OP_TYPE), SPEED)
    rows = results.select(*columns, where=IS_MEASURED & of_tests([test]))
    place, speed = pl.col("step_index").rank("dense") - 1, pl.col("speed")
    rows = rows.with_columns(period=place * _MAX_PERIODS // (place.max() + 1))
    for (op,), own in rows.group_by("op", maintain_order=True):
        periods = own.group_by("period", maintain_order=True).agg(
            pl.col("row").get(speed.arg_min()),
            start_s=(pl.min("start_ns") - origin_ns) / 1e9,
            end_s=(pl.max("end_ns") - origin_ns) / 1e9,
            median=speed.median(),
        )
        slowest = faults.marked(test.title, figures_of(results, periods["row"]))
        metric, steps = metric_of(op), counted(own["step_index"].n_unique(), "step")
        yield Text(f"{cells.quantity_of(op).capitalize()} of each op, over {steps}:")
        lines = (
            {
                "seconds": f"{period['start_s']:,.0f} to {period['end_s']:,.0f}",
                "median": cells.format_speed(metric, period["median"]),
                "bit rate": cells.bit_rate(period["median"], cells.is_between_hosts(row)),
                "least": metric.format(row["value"]),
                "slowest": cells.name_of(row, with_host=True) + cells.at_fault(row),
            }
            for period, row in zip(periods.iter_rows(named=True), slowest, strict=True)
        )
        yield from filled_table(lines, left=("slowest",))
