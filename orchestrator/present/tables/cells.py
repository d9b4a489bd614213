"""All tables and charts write their figures and name their ops in the same way."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import polars as pl

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import (
    format_bit_rate,
    format_number,
    format_rate,
    rate_unit,
)
from linkgauge.orchestrator.present.blocks import Table
from linkgauge.orchestrator.results.metrics import BANDWIDTH, Metric, metric_of
from linkgauge.orchestrator.results.racks import Rack
from linkgauge.orchestrator.store.schema import Row

MAX_LINES = 130
CROSSED = "* crossed a faulty cable or switch."
SEE_CSV = "; linkgauge show --csv has them all"

_LATENCY_UNITS = {"pingpong": ("us", 1e6), "chase": ("ns", 1e9), "workload": ("ms", 1e3)}
_MAX_RANGE = 1000
"""Rates that are further apart than this factor do not share a unit."""
_QUANTITIES = {
    "collective": "algorithm bandwidth",
    "pingpong": "half a round trip",
    "chase": "one load",
    "gemm": "compute",
    "attention": "compute",
    "workload": "one step",
}


@dataclass(frozen=True)
class Scale:
    """A matrix has one unit in its header, or else each of its figures has its own."""

    header: str
    factor: float | None
    """This turns a stored value into the header's unit. It is None if each cell has a unit."""

    @classmethod
    def fitting(cls, op: str, values: Iterable[float | None]) -> "Scale":
        """Return the scale that suits these values of one kind of op."""
        metric, known = metric_of(op), list(filter(None, values)) or [1.0]
        if metric != BANDWIDTH:
            return cls(*_LATENCY_UNITS.get(op, (metric.unit, 1.0)))
        if max(known) > _MAX_RANGE * min(known):
            return cls("rate", None)
        return cls(*rate_unit(max(known)))

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Scale":
        if len({metric_of(row["op"]) for row in rows}) > 1:
            return cls("result", None)
        return cls.fitting(rows[0]["op"], (row["value"] for row in rows))

    def cell(self, row: Row) -> str:
        if self.factor and row["status"] == "ok" and row["value"]:
            return format_number(row["value"] * self.factor)
        return result_of(row)

    def rate(self, gb_per_s: float | None) -> str:
        return self.cell({"op": "transfer", "status": "ok", "value": gb_per_s})


def quantity_of(op: str) -> str:
    return _QUANTITIES.get(op, metric_of(op).name)


def axis_of(op: str, largest: float, quantity: str = "") -> tuple[str, float]:
    """Return the title of an axis for an op's values, and the factor that gives them its unit."""
    scale = Scale.fitting(op, [largest])
    unit = scale.header.replace("us", "µs")
    return f"{quantity or quantity_of(op)} ({unit})", scale.factor or 1.0


def result_of(row: Row) -> str:
    """Return a row's figure with its unit, or the status that says why it has none."""
    if row["status"] != "ok":
        return str(row["status"])
    return metric_of(row["op"]).format(row["value"]) if row["value"] else "-"


def format_speed(metric: Metric, speed: float | None) -> str:
    """Write the value that a speed stands for, such as a latency, or a dash if there is none."""
    return metric.format(metric.speed(speed)) if speed else "-"


def format_median(metric: Metric, speeds: pl.Series) -> str:
    return format_speed(metric, pl.select(pl.lit(speeds).median()).item())


def bit_rate(gb_per_s: float | None, on_network: bool) -> str:
    return format_bit_rate(gb_per_s) if gb_per_s and on_network else ""


def span(values: Iterable[float], write: Callable[[float], str]) -> str:
    """Write the least and the most of some values, or only one of them if both read alike."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(map(write, ordered[:1] + ordered[-1:])))


def rate_sum(rows: Iterable[Row]) -> float:
    return sum(row["gb_per_s"] or 0 for row in rows)


def aggregate_rate(rows: Iterable[Row]) -> float | None:
    return next((row["step_gb_per_s"] for row in rows if row["step_gb_per_s"]), None)


def totals(rows: Sequence[Row]) -> str:
    """Return a line with the sum of the rates of one step, and with its aggregate rate."""
    rates = {"sum": rate_sum(rows), "aggregate": aggregate_rate(rows)}
    with_bits = all(map(is_between_hosts, rows))
    return ", ".join(f"{n} {format_rate(r, with_bits) if r else '-'}" for n, r in rates.items())


def slowest(rows: Iterable[Row]) -> Row:
    """Return the slowest row. One without a figure is slower than any."""
    return min(rows, key=lambda row: row["speed"] or 0)


def is_between_hosts(row: Row) -> bool:
    return bool(row["src_host"] != row["dst_host"])


def name_of(row: Row, with_host: bool = False) -> str:
    """Name an op between nodes by its hosts and NICs, and any other by its description."""
    if not is_between_hosts(row):
        return f"{row['description']} ({row['src_host']})" if with_host else str(row["description"])
    ends = []
    names_nics = row["src_nics"] or row["dst_nics"]
    for end in ("src", "dst"):
        nics = "+".join(row[f"{end}_nics"] or ()) if names_nics else row["interface"]
        port = ":".join(filter(None, (row[f"{end}_host"], nics)))
        device = row[f"{end}_device"]
        # A host's first NUMA node goes without saying. Any other device tells its rail.
        ends.append(port if device.endswith("C0") else f"{port} {device}")
    return " -> ".join(ends)


def participant(row: Row) -> str:
    return f"{row['src_device']} on {row['src_host']}"


def placement(in_place: bool) -> str:
    return "in place" if in_place else "out of place"


def is_cached(row: Row) -> bool:
    return "fits_in_cache" in (row["flags"] or ())


def problems(statuses: Iterable[Counter[str]]) -> str:
    """Count the ops that are not ok, as in `2 failed, 1 skipped`."""
    counts = sum(statuses, Counter[str]())
    return ", ".join(f"{n:,} {status}" for status, n in counts.most_common() if status != "ok")


def at_fault(row: Row) -> str:
    """Return the words that follow an op's name if a finding blames something that it crossed."""
    return f" (at fault: {names})" if (names := row.get("at_fault")) else ""


def with_switches(matrix: Table, racks: Sequence[Rack]) -> Table:
    """Name the switch beside the first line of its hosts, and part their columns with a bar."""
    names = {host: rack.name for rack in racks for host in rack.hosts}
    if not any(line[0] in names for line in matrix.lines):
        return matrix
    across = [names.get(host) for host in matrix.headers]
    firsts = [n for n in range(2, len(across)) if across[n] != across[n - 1]]

    def parted(line: Sequence[str], switch: str) -> list[str]:
        figures = (["|"] * (n in firsts) + [cell] for n, cell in enumerate(line[1:], start=1))
        return [line[0], switch, *(cell for own in figures for cell in own)]

    down = [names.get(line[0], "") for line in matrix.lines]
    lines = [
        parted(line, name * (name != before))
        for line, name, before in zip(matrix.lines, down, ["", *down], strict=False)
    ]
    return Table(parted(matrix.headers, "switch"), lines, (0, 1))


def split(rows: Iterable[Row], *columns: str) -> list[list[Row]]:
    return list(grouped(rows, itemgetter(*columns)).values())
