"""This table sets each op of a contention study beside the same op alone."""

from collections.abc import Callable, Iterator, Sequence

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import counted, format_number, format_seconds
from linkgauge.orchestrator.present.blocks import Block, Text, filled_table
from linkgauge.orchestrator.present.tables.cells import format_speed, name_of, split
from linkgauge.orchestrator.results.metrics import metric_of
from linkgauge.orchestrator.results.spreads import SLOWEST_SHOWN
from linkgauge.orchestrator.results.studies import LATENCY_OPS, has_mean_power, mean_of, slowdown_of
from linkgauge.orchestrator.store.schema import Row

_MAX_LINES = 40


def conditions(rows: Sequence[Row]) -> Iterator[Block]:
    """Give each op a line, with means over the repeats."""
    entries = []
    for own in split(rows, "study_id", "op_index", "description"):
        found = grouped(own, lambda row: row["condition"])
        if (alone := found.get("alone")) and (beside := found.get("concurrent")):
            entries.append((next(filter(None, map(slowdown_of, beside)), None), alone, beside))
    if len(entries) > _MAX_LINES:
        yield Text(f"{counted(len(entries), 'op')}; those that slow down most:")
        entries.sort(key=lambda entry: -entry[0].mean if entry[0] else 0)
        del entries[SLOWEST_SHOWN:]
    has_interval = any(slowdown and slowdown.interval for slowdown, _, _ in entries)
    yield from filled_table(
        {
            "op": name_of(alone[0]),
            "alone": _rate(alone),
            "concurrent": _rate(beside),
            "slowdown (95%)" if has_interval else "slowdown": str(slowdown or "-"),
            "p99": _change(alone, beside, "p99_seconds", format_seconds)
            if alone[0]["op"] in LATENCY_OPS
            else "-",
            "overlap": "-" if (share := mean_of(beside, "overlap")) is None else f"{share:.0%}",
            "SM MHz": _change(alone, beside, "sm_clock_hz", lambda hertz: f"{hertz / 1e6:.0f}"),
            "W": _change(alone, beside, "power_w", "{:.0f}".format)
            if has_mean_power(alone + beside)
            else "-",
            "J": _change(alone, beside, "joules", format_number),
        }
        for slowdown, alone, beside in entries
    )


def _rate(rows: Sequence[Row]) -> str:
    """Return the op's metric from its mean times, from which the slowdown comes too."""
    if not (good := [row for row in rows if row["mean_seconds"] and row["value"]]):
        return "moves nothing" if mean_of(rows, "mean_seconds") else str(rows[0]["status"])
    metric, first = metric_of(good[0]["op"]), good[0]
    seconds = mean_of(good, "mean_seconds") or first["seconds"]
    if (first["op"], first["role"]) == ("collective", "workload"):
        return format_seconds(seconds)
    return format_speed(metric, first["speed"] * first["seconds"] / seconds)


def _change(
    alone: Sequence[Row], beside: Sequence[Row], column: str, text: Callable[[float], str]
) -> str:
    before, after = mean_of(alone, column), mean_of(beside, column)
    return f"{text(before)} -> {text(after)}" if before and after else "-"
