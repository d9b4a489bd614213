"""The matrices and tables of one test, in the form that suits its pattern."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.table import Table

from linkgauge.orchestrator.units import counted, format_seconds, format_size
from linkgauge.orchestrator.views.terminal import number, table

Row = dict[str, Any]
View = Callable[[Sequence[Row]], Iterator[Table | str]]

_MOST_MATRIX_DEVICES = 16
_MOST_LINES = 130
_SLOWEST_SHOWN = 10


def tables_of(rows: Sequence[Row]) -> Iterator[Table | str]:
    retests = [row for row in rows if row["condition"] == "retest"]
    rows = [row for row in rows if row["condition"] != "retest"]
    yield from _VIEWS.get(rows[0]["pattern"], _listing)(rows)
    if retests:
        yield "Retested alone:"
        yield from _listing(retests)


def _cell(row: Row | None) -> str:
    """GB/s, or the microseconds of a ping-pong."""
    if row is None:
        return "."
    if row["status"] != "ok":
        return str(row["status"])
    return number(row["seconds"] * 1e6 if row["op"] == "pingpong" else row["gb_per_s"])


def _unit(rows: Sequence[Row]) -> str:
    return "us" if rows[0]["op"] == "pingpong" else "GB/s"


def _sum(rows: Iterable[Row]) -> str:
    rates = [row["gb_per_s"] for row in rows if row["gb_per_s"] is not None]
    return number(sum(rates) if rates else None)


def _aggregate(rows: Iterable[Row]) -> str:
    return number(next((row["step_gb_per_s"] for row in rows if row["step_gb_per_s"]), None))


def _totals(rows: Sequence[Row]) -> str:
    return f"sum {_sum(rows)} GB/s, aggregate {_aggregate(rows)} GB/s"


def _in_order(names: Iterable[str]) -> list[str]:
    """R2G0 before R10G0, and GPUs before host memory."""
    return sorted(set(names), key=lambda name: ("C" in name, [*map(int, re.findall(r"\d+", name))]))


def _split(rows: Sequence[Row], column: str) -> list[list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return list(groups.values())


def _matrices(rows: Sequence[Row]) -> Iterator[Table | str]:
    """One matrix for each host, or one for all if transfers cross hosts."""
    crosses = any(row["src_host"] != row["dst_host"] for row in rows)
    groups = [list(rows)] if crosses else _split(rows, "src_host")
    devices = [_in_order(r[end] for r in g for end in ("src_device", "dst_device")) for g in groups]
    if max(map(len, devices)) > _MOST_MATRIX_DEVICES or sum(map(len, devices)) > _MOST_LINES / 2:
        yield from _digest(rows)
    else:
        for group, names in zip(groups, devices, strict=True):
            cells = {(row["src_device"], row["dst_device"]): row for row in group}
            corner = "GB/s" if len(groups) == 1 else f"{group[0]['src_host']}, GB/s"
            lines = (
                [
                    src,
                    *(_cell(cells.get((src, dst))) for dst in names),
                    _sum(row for row in group if row["src_device"] == src),
                ]
                for src in names
            )
            yield table([f"{corner}, from \\ to", *names, "sum"], lines)
    yield _totals(rows)


def _between_nodes(rows: Sequence[Row]) -> Iterator[Table | str]:
    """A matrix of hosts, with each pair's slowest rail. On one host, a matrix of its devices."""
    by = "host" if any(row["src_host"] != row["dst_host"] for row in rows) else "device"
    ranks = {row[f"{end}_{by}"]: row[f"{end}_rank"] for row in rows for end in ("src", "dst")}
    names = sorted(ranks, key=lambda name: (ranks[name], len(name), name))
    if len(names) > _MOST_MATRIX_DEVICES:
        yield from _digest(rows)
        return
    slowest_last = sorted(rows, key=lambda row: row["seconds"] or math.inf)
    cells = {(row[f"src_{by}"], row[f"dst_{by}"]): row for row in slowest_last}
    lines = ([src, *(_cell(cells.get((src, dst))) for dst in names)] for src in names)
    yield table([f"{_unit(rows)}, from \\ to", *names], lines)
    if len(cells) < len(rows):
        yield "Each cell is the slowest rail of its pair."


def _latencies(rows: Sequence[Row]) -> Iterator[Table | str]:
    """Half the round trip. The matrix has medians, and the table the tails."""
    if len(rows) > _SLOWEST_SHOWN:
        yield from _between_nodes(rows)
    good = sorted((row for row in rows if row["seconds"]), key=lambda row: -row["p99_seconds"])
    columns = ("min_seconds", "seconds", "p90_seconds", "p99_seconds", "max_seconds")
    lines = (
        [row["description"], _hosts(row), *(number(row[column] * 1e6) for column in columns)]
        for row in good[:_SLOWEST_SHOWN]
    )
    corner = "us, the longest tails" if good[_SLOWEST_SHOWN:] else "us"
    yield table([corner, "host", "least", "median", "p90", "p99", "most"], lines, left=(0, 1))


def _collectives(rows: Sequence[Row]) -> Iterator[Table | str]:
    """The slowest participant decides how long a collective takes, and a mean would hide it."""
    good = sorted((row for row in rows if row["gb_per_s"]), key=lambda row: -row["seconds"])
    lines = (
        [
            f"{name} of {row['participants']}",
            f"{row['src_device']} on {row['src_host']}",
            format_seconds(row["seconds"]),
            number(row["gb_per_s"]),
            number(row["bus_gb_per_s"]),
        ]
        for name, row in zip(("slowest", "fastest"), good[:1] + good[-1:], strict=False)
    )
    yield table(["", "device", "time", "algorithm GB/s", "bus GB/s"], lines, left=(0, 1))


def _hosts(row: Row) -> str:
    return " to ".join(dict.fromkeys((row["src_host"], row["dst_host"])))


def _subsets(rows: Sequence[Row]) -> Iterator[Table | str]:
    """A line for each subset of peers."""
    sources = _split(rows, "src_device")
    widest = max(len({row["dst_device"] for row in group}) for group in sources)
    lines = len({(row["src_device"], row["step_id"]) for row in rows})
    if widest > _MOST_MATRIX_DEVICES or lines > _MOST_LINES:
        yield from _digest(rows)
        return
    for group in sources:
        peers = _in_order(row["dst_device"] for row in group)
        body = []
        for step in _split(group, "step_id"):
            cells = {row["dst_device"]: row for row in step}
            # A step's aggregate covers every node, so it says nothing about one of several.
            aggregate = [] if sources[1:] else [_aggregate(step)]
            body.append(
                [
                    counted(len(step), "peer"),
                    *(_cell(cells.get(peer)) for peer in peers),
                    _sum(step),
                    *aggregate,
                ]
            )
        headers = [f"GB/s from {group[0]['src_device']}", *peers, "sum"]
        yield table(headers if sources[1:] else [*headers, "aggregate"], body)


def _interference(rows: Sequence[Row]) -> Iterator[Table | str]:
    """Each op under the other, beside the same op alone."""
    alone: dict[tuple[int, str], Row] = {}
    lines = []
    for row in rows:
        key = (row["op_index"], row["description"])
        if row["condition"] == "alone":
            alone[key] = row
        elif key in alone:
            slowdown = "-" if row["slowdown"] is None else f"{row['slowdown']:.2f}"
            share = "-" if row["overlap"] is None else f"{row['overlap']:.0%}"
            cells = [row["description"], _rate(alone[key]), _rate(row), slowdown, share]
            lines.append((row["slowdown"] or 0, cells))
    if len(lines) > _MOST_LINES:
        yield f"{counted(len(lines), 'op')}; those that slow down most:"
        lines = sorted(lines, reverse=True)[:_SLOWEST_SHOWN]
    yield table(["op", "alone", "concurrent", "slowdown", "overlap"], (cells for _, cells in lines))


def _rate(row: Row) -> str:
    if row["status"] != "ok":
        return str(row["status"])
    if row["op"] == "gemm":
        return f"{number(row['tflop_per_s'])} TFLOP/s"
    return f"{_cell(row)} {_unit([row])}"


def _listing(rows: Sequence[Row]) -> Iterator[Table | str]:
    if len(rows) > _MOST_LINES:
        yield from _digest(rows)
        return
    yield _op_table(rows)
    if len(rows) > 1 and len(_split(rows, "step_id")) == 1:
        yield _totals(rows)


def _digest(rows: Sequence[Row]) -> Iterator[Table | str]:
    """For more ops than a screen holds."""
    good = [row for row in rows if row["seconds"]]
    good.sort(key=lambda row: row["gb_per_s"] or -row["seconds"])
    if good:
        worst, middle, best = (_cell(good[position]) for position in (0, len(good) // 2, -1))
        yield (
            f"{counted(len(good), 'op')}: slowest {worst}, median {middle}, fastest {best} "
            f"{_unit(rows)}. The slowest:"
        )
        yield _op_table(good[:_SLOWEST_SHOWN])


def _op_table(rows: Sequence[Row]) -> Table:
    lines = (
        [
            row["description"],
            _hosts(row),
            row["path"] or "-",
            format_size(row["size_bytes"]),
            "-" if row["seconds"] is None else format_seconds(row["seconds"]),
            _cell(row),
        ]
        for row in rows
    )
    return table(["op", "host", "path", "size", "time", _unit(rows)], lines, left=(0, 1, 2))


_VIEWS: dict[str, View] = {
    "all_to_all": _matrices,
    "remote_write": _subsets,
    "parallel_copy": _subsets,
    "gemm_interference": _interference,
    "survey": _between_nodes,
    "latency": _latencies,
    "collective": _collectives,
}
