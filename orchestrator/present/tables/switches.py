"""These tables set racks against racks, and account for the flows that only test the fabric."""

from collections.abc import Iterator

import polars as pl

from linkgauge.orchestrator.model.conditions import FOR_CABLES
from linkgauge.orchestrator.present.blocks import Block, Table, Text, filled_table
from linkgauge.orchestrator.present.faults import SIDES, Faults, is_among
from linkgauge.orchestrator.present.tables.cells import CROSSED, Scale, format_speed
from linkgauge.orchestrator.results.metrics import SPEED, metric_of
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, IS_OK, RecordedTest, Results
from linkgauge.orchestrator.results.racks import Rack, with_racks
from linkgauge.orchestrator.results.spreads import IS_MEASURED

_MAX_RACKS = 16
_PURPOSES = {
    "across": "from one rail to another",
    "load": "to fill uplinks together",
    "probe": "to test suspect parts",
}


def rack_matrix(
    results: Results, test: RecordedTest, racks: list[Rack], faults: Faults
) -> Iterator[Block]:
    """A faulty host would slow a whole line, so its ops are left out."""
    if not racks or racks[_MAX_RACKS:]:
        return
    devices = results.device_index
    rack = pl.lit(with_racks(devices.frame, racks)["rack"])
    is_fair = [~is_among(side, faults.at_side(test.title, side)) for side in SIDES]
    keys, figures = ("op", "src", "dst"), (pl.min("speed"), pl.any("has_crossed"))

    def of_file(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = rows.filter(IS_MEASURED, IS_BETWEEN_HOSTS, test_index=test.index)
        ends = {side: rack.gather(pl.col(side)) for side in SIDES}
        rows = devices.numbered(rows).filter(is_fair)
        rows = rows.with_columns(SPEED, has_crossed=faults.crossings.has_crossed, **ends)
        return rows.group_by(keys).agg(figures)

    for own in results.query(of_file).group_by(keys).agg(figures).partition_by("op"):
        op = own["op"][0]
        values = [*map(metric_of(op).speed, own["speed"])]
        scale = Scale.fitting(op, values)
        cells = {
            (src, dst): "*" * has_crossed + scale.cell({"op": op, "status": "ok", "value": value})
            for (_, src, dst, _, has_crossed), value in zip(own.rows(), values, strict=True)
        }
        shown = sorted({end for ends in cells for end in ends})
        yield Table(
            [f"{scale.header}, from \\ to", *(racks[dst].name for dst in shown)],
            [[racks[src].name, *(cells.get((src, dst), ".") for dst in shown)] for src in shown],
        )
        text = "Each cell is the slowest op between the hosts of two switches"
        text += ", other than those at fault" * bool(faults.at_side(test.title))
        yield Text(f"{text}.{f' {CROSSED}' * own['has_crossed'].any()}", "aside")


def flows_for_cables(results: Results) -> dict[int, list[Block]]:
    """Sum up such flows by the index of each test that has any."""
    speed = pl.col("speed")
    flows = results.select(
        *("test_index", "condition", "op", "step_index"),
        pl.when(IS_OK).then(SPEED).alias("speed"),
        where=pl.col("condition").is_in(FOR_CABLES),
    )
    sums = flows.group_by("test_index", "condition", "op").agg(
        count=pl.len(),
        steps=pl.n_unique("step_index"),
        not_ok=speed.null_count(),
        slowest=speed.min(),
        median=speed.median(),
        fastest=speed.max(),
    )
    found: dict[int, list[Block]] = {}
    for own in sums.sort("condition", "op").partition_by("test_index"):
        lines = (
            {"flows": _PURPOSES[row["condition"]]}
            | {label: f"{row[label]:,}" for label in ("count", "steps")}
            | {
                label: format_speed(metric_of(row["op"]), row[label])
                for label in ("slowest", "median", "fastest")
            }
            | {"not ok": f"{row['not_ok']:,}" if row["not_ok"] else "-"}
            for row in own.to_dicts()
        )
        heading = Text("These flows test cables and switches, and count in no other table:")
        found[own["test_index"][0]] = [heading, *filled_table(lines)]
    return found
