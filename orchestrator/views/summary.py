"""A run's results as matrices and tables."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.console import Console
from rich.table import Table

from linkgauge.orchestrator.analysis.flags import FLAGS
from linkgauge.orchestrator.store.reader import Run
from linkgauge.orchestrator.units import counted, format_seconds, format_size
from linkgauge.orchestrator.views.terminal import number, say, table

Row = dict[str, Any]
View = Callable[[Sequence[Row]], Iterator[Table | str]]

_MOST_MATRIX_DEVICES = 16
_MOST_LINES = 130
_SLOWEST_SHOWN = 10
_REASONS_SHOWN = 5


def print_summary(run: Run, out: Console) -> None:
    flags: set[str] = set()
    rows = (row for batch in run.results.to_batches(4096) for row in batch.to_pylist())
    for _, group in groupby(rows, itemgetter("test_index")):
        test = list(group)
        out.print()
        say(out, _heading(test), "bold")
        if any(row["status"] == "ok" for row in test):
            for item in _VIEWS.get(test[0]["pattern"], _listing)(test):
                out.print(item) if isinstance(item, Table) else say(out, item)
        counts = Counter(flag for row in test for flag in row["flags"])
        if counts:
            flags.update(counts)
            text = ", ".join(f"{flag} ({count} of {len(test)})" for flag, count in counts.items())
            say(out, f"flags: {text}", "yellow")
        _print_reasons(test, out)
    out.print()
    for flag in sorted(flags):
        say(out, f"{flag}: {FLAGS.get(flag, 'see the documentation')}.", "dim")
    for warning in run.manifest["warnings"]:
        say(out, f"warning: {warning}", "yellow")
    say(out, _verdict(run), "green" if run.succeeded else "red")


def _verdict(run: Run) -> str:
    manifest = run.manifest
    counts = ", ".join(f"{count:,} {status}" for status, count in run.statuses.most_common())
    text = f"{manifest['plan']['name']}: {counted(run.results.num_rows, 'op')}"
    text += f" ({counts})." if counts else "."
    if "ok" not in run.statuses:
        text += " Nothing was measured."
    if manifest["status"] != "complete":
        done = len(run.results["step_id"].unique())
        why = manifest.get("stopped_because", "it is still running, or was killed")
        text += f" Only {done} of {counted(manifest['steps'], 'step')} finished: {why}."
    return f"{text} Results are in {run.directory}"


def _heading(rows: Sequence[Row]) -> str:
    def distinct(column: str) -> list[Any]:
        return list(dict.fromkeys(row[column] for row in moved if row[column] is not None))

    moved = [row for row in rows if row["op"] != "gemm"]
    facts = [
        "/".join(map(format_size, distinct("size_bytes")[:4])),
        "/".join(distinct("mode")),
        "by " + "/".join(distinct("executor")),
        "over " + "/".join(distinct("path")) if distinct("path") else "",
    ]
    title = f"{rows[0]['test']} {rows[0]['sweep']}".strip()
    return f"{title}: {' '.join(filter(None, facts))}" if moved else title


def _print_reasons(rows: Sequence[Row], out: Console) -> None:
    by_reason: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row["reason"]:
            by_reason.setdefault((row["status"], row["reason"]), []).append(row)
    # Faults first: they must not be the ones that are cut off.
    ordered = sorted(by_reason.items(), key=lambda item: item[0][0] in ("ok", "skipped"))
    for (status, reason), found in ordered[:_REASONS_SHOWN]:
        which = found[0]["description"] + (f" and {len(found) - 1} more" if found[1:] else "")
        style = "yellow" if status in ("ok", "skipped") else "red"
        say(out, f"{'note' if status == 'ok' else status}: {which}: {reason}", style)
    if more := len(ordered[_REASONS_SHOWN:]):
        say(out, f"and {counted(more, 'more reason')}; linkgauge show --csv has them all")


def _cell(row: Row | None) -> str:
    if row is None:
        return "."
    return number(row["gb_per_s"]) if row["status"] == "ok" else str(row["status"])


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
    return f"{number(row['gb_per_s'])} GB/s"


def _listing(rows: Sequence[Row]) -> Iterator[Table | str]:
    if len(rows) > _MOST_LINES:
        yield from _digest(rows)
        return
    yield _op_table(rows)
    if len(rows) > 1 and len(_split(rows, "step_id")) == 1:
        yield _totals(rows)


def _digest(rows: Sequence[Row]) -> Iterator[Table | str]:
    """For more ops than a screen holds."""
    good = sorted((row for row in rows if row["gb_per_s"]), key=itemgetter("gb_per_s"))
    if good:
        rates = [row["gb_per_s"] for row in good]
        yield (
            f"{counted(len(good), 'op')}: least {number(rates[0])}, median "
            f"{number(statistics.median(rates))}, most {number(rates[-1])} GB/s. The slowest:"
        )
        yield _op_table(good[:_SLOWEST_SHOWN])


def _op_table(rows: Sequence[Row]) -> Table:
    lines = (
        [
            row["description"],
            " to ".join(dict.fromkeys((row["src_host"], row["dst_host"]))),
            row["path"] or "-",
            format_size(row["size_bytes"]),
            "-" if row["seconds"] is None else format_seconds(row["seconds"]),
            _cell(row),
        ]
        for row in rows
    )
    return table(["op", "host", "path", "size", "time", "GB/s"], lines, left=(0, 1, 2))


_VIEWS: dict[str, View] = {
    "all_to_all": _matrices,
    "remote_write": _subsets,
    "parallel_copy": _subsets,
    "gemm_interference": _interference,
}
