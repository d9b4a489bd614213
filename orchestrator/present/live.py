"""A run that is under way shows its latest rates and its slowest components in these blocks."""

from collections.abc import Iterator, Sequence

import polars as pl

from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Block, Text, filled_table
from linkgauge.orchestrator.present.tables.cells import format_median, format_speed, quantity_of
from linkgauge.orchestrator.results.metrics import SPEED, metric_of
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS
from linkgauge.orchestrator.store.columns import Columns, to_frame

STEPS_KEPT = 4
"""In so many steps a component has met two partners, in each direction."""

_COLUMNS = (
    *("step_id", "op", "work", "path", "condition", "seconds", "gb_per_s", "tflop_per_s"),
    *(f"{side}_{name}" for side in ("src", "dst") for name in ("host", "device", "nics")),
)
_MAX_KINDS = 3
_SLOWEST_NAMED = 3
_WORTH_NAMING = 0.01


def rate_blocks(title: str, steps: Sequence[Columns]) -> Iterator[Block]:
    """Sum up the last of a test's recent steps. The others tell a slow end from its partners."""
    rows = to_frame("results", steps, _COLUMNS).with_columns(SPEED, is_between=IS_BETWEEN_HOSTS)
    is_last = pl.col("step_id") == pl.col("step_id").last()
    kind = ("op", "work", "path", "condition", "is_between")
    rows = rows.with_columns(is_last=is_last).drop_nulls("speed")
    kinds = rows.filter(pl.col("is_last").any().over(kind)).partition_by(kind)
    # Each kind of op gets a line before any gets a second one.
    firsts = list({own["op"][0]: own for own in sorted(kinds, key=len)}.values())
    others = [own for own in kinds if not any(own is first for first in firsts)]
    shown = [*firsts, *sorted(others, key=len, reverse=True)][:_MAX_KINDS]
    if shown:
        yield Text(f"The last step of {title}", "aside")
        yield from filled_table(map(_line, shown), left=("slowest lately",))


def _line(rows: pl.DataFrame) -> dict[str, str]:
    first, last = rows.row(0, named=True), rows.filter("is_last")["speed"]
    metric = metric_of(first["op"])
    way = f" over {first['path']}" if first["is_between"] else ""
    slowest = (f"{name} {share - 1:+.0%}" for name, share in _slowest_ends(rows))
    return {
        "measured": f"{quantity_of(first['op'])}{way}",
        "of": counted(len(last), "op"),
        "median": format_median(metric, last),
        "worst": format_speed(metric, min(last)) if len(last) > 1 else "",
        "slowest lately": ", ".join(slowest),
    }


def _slowest_ends(rows: pl.DataFrame) -> list[tuple[str, float]]:
    """Return ends with their share of the median end's speed, the slowest first.

    An end counts with its best in its slower direction, since a slow partner lowers one of its
    rates. An op that has no partner counts as it was last.
    """

    def side_of(side: str) -> pl.DataFrame:
        host, device, nics = (pl.col(f"{side}_{name}") for name in ("host", "device", "nics"))
        name = (
            pl.when(~pl.col("is_between") | device.str.contains("G"))
            .then(pl.concat_str(host, device, separator=" "))
            .otherwise(pl.concat_str(host, nics.list.first(), separator=":", ignore_nulls=True))
        )
        is_current = pl.col("is_last") | (pl.col("src_device") != pl.col("dst_device"))
        return rows.filter(is_current).group_by(name=name).agg(pl.max("speed"))

    speed = pl.col("speed")
    ends = pl.concat(map(side_of, ("src", "dst"))).group_by("name")
    shares = ends.agg(speed.min(), best=speed.max()).with_columns(speed / speed.median())
    slow = shares.filter(speed < 1 - _WORTH_NAMING).sort("speed", "best", "name")
    return slow.head(_SLOWEST_NAMED).select("name", "speed").rows()
