"""These tables have a line for each op, for each set of ops, or for each point of a sweep."""

import re
import statistics
from collections.abc import Iterator, Sequence
from operator import itemgetter

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import counted, format_rate, format_seconds, format_size
from linkgauge.orchestrator.present.blocks import Block, Text, filled_table
from linkgauge.orchestrator.present.tables import cells
from linkgauge.orchestrator.present.tables.cells import MAX_LINES, name_of, split
from linkgauge.orchestrator.results.metrics import BANDWIDTH, metric_of
from linkgauge.orchestrator.results.query import RecordedTest
from linkgauge.orchestrator.results.spreads import CURVE_LAYOUTS, SLOWEST_SHOWN, Spread
from linkgauge.orchestrator.store.schema import Row

_PERCENTILES = {
    "least": "min_seconds",
    "median": "seconds",
    "p90": "p90_seconds",
    "p99": "p99_seconds",
    "most": "max_seconds",
}
_WORDS = ("host", "path", "at fault")
_AXIS = re.compile(r"(?:^| )(\w+)=")


def axes_of(tests: Sequence[RecordedTest]) -> tuple[list[str], list[list[str]]]:
    """Return the names of a sweep's axes, and each point's values on them.

    A sweep over patterns may give each pattern other axes, and then has one column for all.
    """
    points = [_AXIS.split(test.sweep)[1:] for test in tests]
    names = points[0][::2]
    if not names or any(point[::2] != names for point in points):
        return ["point"], [[test.sweep] for test in tests]
    return names, [point[1::2] for point in points]


def spread_cells(spread: Spread, test: RecordedTest, with_host: bool, who: str) -> dict[str, str]:
    """Return the least, median and most of a point's ops, and under `who` the slowest."""
    row, metric, has_several = spread.slowest, spread.metric, spread.count > 1
    name = name_of(row, with_host)
    is_network_rate = metric == BANDWIDTH and cells.is_between_hosts(row)
    if test.traits.layout in CURVE_LAYOUTS:
        count = (row["blocks"], "block") if row["blocks"] else (row["threads"] or 0, "thread")
        name += f", with {counted(*count)}"
    return {
        "median time": "" if metric.lower_is_better else format_seconds(spread.median_seconds),
        "least": metric.format(spread.least) if has_several else "",
        "median": metric.format(spread.median),
        "most": metric.format(spread.most) if has_several else "",
        "median bit rate": cells.bit_rate(spread.median, is_network_rate),
        who: name + cells.at_fault(row),
    }


def listing(rows: Sequence[Row], max_lines: int = MAX_LINES) -> Iterator[Block]:
    if len(rows) > max_lines:
        yield from digest(rows)
        return
    yield from filled_table(map(_op_line, rows), left=_WORDS)
    transfers = [row for row in rows if row["op"] == "transfer"]
    if len(transfers) > 1 and len(split(rows, "step_id")) == 1:
        yield Text(cells.totals(transfers))


def digest(rows: Sequence[Row]) -> Iterator[Block]:
    """Sum up more ops than a screen holds, and list the slowest."""
    for alike in split((row for row in rows if row["speed"]), "op"):
        alike.sort(key=lambda row: row["speed"])
        median = metric_of(alike[0]["op"]).speed(statistics.median(row["speed"] for row in alike))
        yield from digest_of(len(alike), alike[:SLOWEST_SHOWN], median, alike[-1]["value"])


def digest_of(count: int, slowest: Sequence[Row], median: float, fastest: float) -> Iterator[Block]:
    metric, on_network = metric_of(slowest[0]["op"]), cells.is_between_hosts(slowest[0])
    values = {"slowest": slowest[0]["value"], "median": median, "fastest": fastest}
    figures = ", ".join(f"{n} {metric.format(value, on_network)}" for n, value in values.items())
    yield Text(f"{counted(count, 'op')}: {figures}. The slowest:")
    yield from filled_table(map(_op_line, slowest), left=_WORDS)


def _op_line(row: Row) -> dict[str, str]:
    on_network, is_latency = cells.is_between_hosts(row), metric_of(row["op"]).lower_is_better
    return {
        "op": name_of(row),
        "host": "" if on_network else row["src_host"],
        "path": row["path"] or "-",
        "size": format_size(row["size_bytes"]) if row["size_bytes"] else "-",
        "time": format_seconds(row["seconds"]) if row["seconds"] and not is_latency else "-",
        "result": cells.result_of(row),
        "bit rate": cells.bit_rate(row["gb_per_s"], on_network),
        "at fault": row.get("at_fault", ""),
    }


def sets(rows: Sequence[Row]) -> Iterator[Block]:
    """Give each set that a node ran a line, with its slowest transfer."""
    entries = [
        (number, own, cells.slowest(own))
        for number, step in enumerate(split(rows, "step_id"), start=1)
        for own in split(step, "src_host")
    ]
    if len(entries) == len(rows):
        yield from listing(rows)
        return
    if len(entries) > MAX_LINES:
        yield Text(f"{counted(len(entries), 'set')}; those with the slowest transfers:")
        entries = sorted(entries, key=lambda entry: entry[2]["speed"] or 0)[:SLOWEST_SHOWN]
    lines = (
        {
            "set": str(number),
            "host": slowest["src_host"],
            "transfers": str(len(own)),
            "sum": format_rate(total) if (total := cells.rate_sum(own)) else "-",
            "slowest": name_of(slowest),
            "its rate": cells.result_of(slowest),
        }
        for number, own, slowest in entries
    )
    yield from filled_table(lines, left=("host", "slowest"))


def tails(rows: Sequence[Row]) -> Iterator[Block]:
    """Show the percentiles of half the round trip, for the links with the longest tails."""
    longest = sorted((row for row in rows if row["seconds"]), key=lambda row: -row["p99_seconds"])
    corner = "the longest tails" if longest[SLOWEST_SHOWN:] else "op"
    return filled_table(
        {corner: name_of(row, with_host=True) + cells.at_fault(row)}
        | {name: format_seconds(row[key]) for name, key in _PERCENTILES.items() if row[key]}
        for row in longest[:SLOWEST_SHOWN]
    )


def collectives(rows: Sequence[Row], on_network: bool) -> Iterator[Block]:
    """Show the slowest participant, which decides how long a collective takes, and the fastest."""
    good = sorted((row for row in rows if row["gb_per_s"]), key=lambda row: -row["seconds"])
    ends = zip(("slowest", "fastest"), good[:1] + good[1:][-1:], strict=False)
    lines = (
        {"": f"{name} of {row['participants']}"}
        | _collective_cells(row, on_network)
        | {"device": cells.participant(row)}
        for name, row in ends
    )
    return filled_table(lines, left=("device",))


def pairs_of_collectives(rows: Sequence[Row], on_network: bool) -> Iterator[Block]:
    """Give the slowest pairs a line each, and the fastest one too."""
    shares = grouped((row for row in rows if row["gb_per_s"]), itemgetter("step_id", "team"))
    pairs = sorted(shares.values(), key=lambda own: -cells.slowest(own)["seconds"])
    if hidden := pairs[SLOWEST_SHOWN:-1]:
        yield Text(f"{counted(len(pairs), 'pair')}: the {SLOWEST_SHOWN} slowest, and the fastest.")
    lines = (
        {"pair": ", ".join(map(cells.participant, own))}
        | _collective_cells(cells.slowest(own), on_network)
        | {"at fault": ", ".join(dict.fromkeys(filter(None, (r.get("at_fault") for r in own))))}
        for own in (pairs[:SLOWEST_SHOWN] + pairs[-1:] if hidden else pairs)
    )
    yield from filled_table(lines, left=("pair", "at fault"))


def _collective_cells(row: Row, on_network: bool) -> dict[str, str]:
    return {
        "time": format_seconds(row["seconds"]),
        "algorithm bandwidth": format_rate(row["gb_per_s"]),
        "bus bandwidth": format_rate(row["bus_gb_per_s"]) if row["bus_gb_per_s"] else "-",
        "bus bit rate": cells.bit_rate(row["bus_gb_per_s"], on_network),
    }
