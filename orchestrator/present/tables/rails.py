"""These tables set a test's rails side by side, so that one slow NIC shows, and has its name."""

from collections.abc import Collection, Iterator

import polars as pl

from linkgauge.orchestrator.judge.findings import some_of
from linkgauge.orchestrator.present.blocks import Block, Table, Text, filled_table
from linkgauge.orchestrator.present.tables.cells import (
    Scale,
    format_median,
    format_speed,
    with_switches,
)
from linkgauge.orchestrator.results.metrics import metric_of
from linkgauge.orchestrator.results.racks import Rack
from linkgauge.orchestrator.store.schema import Row

MEANING = "Each figure is the best that a host reached on a rail, in its slower direction."
_MAX_HOSTS = _MAX_RAILS = 16


def is_faulty(faulty: Collection[int]) -> pl.Expr:
    """Return the condition that a line of `rail_ends_of` has a faulty device or NIC."""
    return pl.any_horizontal(pl.col("device", "nic").is_in(list(faulty))).fill_null(False)


def by_rail(
    ends: pl.DataFrame, hosts: list[str], racks: list[Rack], faulty: Collection[int]
) -> Iterator[Block]:
    """Give each host a line, or if they are too many, each rail. `ends` is of `rail_ends_of`."""
    for own in ends.with_columns(is_faulty=is_faulty(faulty)).partition_by("op"):
        if own["host"].n_unique() > _MAX_HOSTS or own["rail"].n_unique() > _MAX_RAILS:
            yield from filled_table(
                map(_rail_line, own.partition_by("rail")), ("slowest", "at fault")
            )
            yield Text(MEANING, "aside")
        else:
            yield with_switches(_matrix(own, hosts, racks), racks)
            named = ", ".join(own.filter("is_faulty")["name"])
            yield Text(f"{MEANING} * is at fault: {named}." if named else MEANING, "aside")


def _matrix(ends: pl.DataFrame, hosts: list[str], racks: list[Rack]) -> Table:
    places = {host: number for number, rack in enumerate(racks) for host in rack.hosts}
    rows = {(row["host"], row["rail_name"]): _as_op(row) for row in ends.iter_rows(named=True)}
    scale, rails = Scale.of(list(rows.values())), ends["rail_name"].unique(maintain_order=True)

    def cell(row: Row | None) -> str:
        return "*" * row["is_faulty"] + scale.cell(row) if row else "."

    lines = [
        [hosts[host], *(cell(rows.get((host, rail))) for rail in rails)]
        for host in sorted(ends["host"].unique(), key=lambda n: (places.get(hosts[n], 0), n))
    ]
    return Table([f"{scale.header}, host \\ rail", *rails], lines)


def _as_op(end: Row) -> Row:
    status = "ok" if end["speed"] else "failed" if end["has_failed"] else "skipped"
    value = end["speed"] and metric_of(end["op"]).speed(end["speed"])
    return {**end, "status": status, "value": value}


def _rail_line(ends: pl.DataFrame) -> dict[str, str]:
    metric, measured = metric_of(ends["op"][0]), ends.drop_nulls("speed").sort("speed", "host")
    line = {"rail": ends["rail_name"][0], "hosts": f"{len(measured):,} of {len(ends):,}"}
    if len(measured):
        line["median"] = format_median(metric, measured["speed"])
        line["slowest"] = measured["name"][0]
        line["its result"] = format_speed(metric, measured["speed"][0])
    return line | {"at fault": some_of(ends.filter("is_faulty")["name"].to_list())}
