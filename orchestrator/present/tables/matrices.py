"""These tables set devices against devices, or against the number of blocks or threads."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import counted, format_bit_rate
from linkgauge.orchestrator.present.blocks import Block, Table, Text, and_more, filled_table
from linkgauge.orchestrator.present.tables import cells
from linkgauge.orchestrator.present.tables.cells import MAX_LINES, Scale, is_between_hosts, split
from linkgauge.orchestrator.present.tables.lists import digest, tails
from linkgauge.orchestrator.results.racks import Rack
from linkgauge.orchestrator.results.spreads import SLOWEST_SHOWN
from linkgauge.orchestrator.store.schema import Row

MAX_DEVICES = 16
_SLOWEST_RAIL = Text("Each cell is the slowest rail of its pair.", "aside")


class _Axes(NamedTuple):
    caption: str
    down: str
    across: str


_OUTWARD = _Axes("from \\ to", "src_device", "dst_device")
_INWARD = _Axes("to \\ from", "dst_device", "src_device")
_LOADS = _Axes("GPU \\ memory", "dst_device", "src_device")


def all_at_once(rows: Sequence[Row]) -> Iterator[Block]:
    yield from _for_each_host(rows, _OUTWARD, with_sums=True)
    yield Text(cells.totals(rows))


def stars(rows: Sequence[Row], is_inward: bool) -> Iterator[Block]:
    """Give each hub a line. It is the destination of an inward star, and else the source."""
    return _for_each_host(rows, _INWARD if is_inward else _OUTWARD, with_sums=True)


def pairs(rows: Sequence[Row]) -> Iterator[Block]:
    """Show pairs that ran one after another, so that a line has no sum."""
    if rows[0]["op"] == "chase":
        yield from _for_each_host(rows, _LOADS)
        return
    yield from _for_each_host(rows, _OUTWARD)
    steps = (step for group in _by_host(rows) for step in split(group, "step_id"))
    if (added := [_added(step) for step in steps if step[1:]]) and _fits(rows):
        yield from _for_each_host(added, _OUTWARD._replace(caption="both ways added"))


def between_nodes(rows: Sequence[Row], racks: Sequence[Rack]) -> Iterator[Block]:
    """Show a matrix of hosts with each pair's slowest rail, or on one host that of its devices."""
    on_network = any(map(is_between_hosts, rows))
    labels = _hosts(rows) if on_network else _labels(rows)
    if len(set(labels.values())) > MAX_DEVICES:
        yield from digest(rows)
        return
    places = {host: number for number, rack in enumerate(racks) for host in rack.hosts}
    labels = dict(sorted(labels.items(), key=lambda item: places.get(item[1], 0)))
    yield cells.with_switches(_matrix(rows, labels, Scale.of(rows), _OUTWARD), racks)
    if any(row.get("has_crossed") for row in rows):
        yield Text(cells.CROSSED, "aside")
    if len({(labels[row["src_device"]], labels[row["dst_device"]]) for row in rows}) < len(rows):
        yield _SLOWEST_RAIL
    if on_network and (rates := [row["gb_per_s"] for row in rows if row["gb_per_s"]]):
        yield Text(f"That is {cells.span(rates, format_bit_rate)}.")


def latencies(rows: Sequence[Row], racks: Sequence[Rack]) -> Iterator[Block]:
    """Show the medians of half the round trip in a matrix, and the tails in a table."""
    if len(rows) > SLOWEST_SHOWN:
        yield from between_nodes(rows, racks)
    yield from tails(rows)


def subsets(rows: Sequence[Row]) -> Iterator[Block]:
    """Give each source a table, with a line for each subset of its peers."""
    sources, scale, labels = split(rows, "src_device"), Scale.of(rows), _labels(rows)
    widest = max(len(split(group, "dst_device")) for group in sources)
    if widest > MAX_DEVICES or len(split(rows, "src_device", "step_id")) > MAX_LINES:
        yield from digest(rows)
        return
    for group in sources:
        used = {row["dst_device"] for row in group}
        yield from filled_table(
            {f"{scale.header} from {labels[step[0]['src_device']]}": _count_peers(step)}
            | {label: "." for device, label in labels.items() if device in used}
            | {
                labels[rails[0]["dst_device"]]: scale.cell(_shown_in_cell(rails))
                for rails in split(step, "dst_device")
            }
            | {"sum": scale.rate(cells.rate_sum(step))}
            # A step's aggregate covers every node, so it says nothing about one source of several.
            | {"aggregate": "" if sources[1:] else scale.rate(cells.aggregate_rate(step))}
            for step in split(group, "step_id")
        )


def _count_peers(rows: Sequence[Row]) -> str:
    return counted(len(split(rows, "dst_device")), "peer")


def health(rows: Sequence[Row]) -> Iterator[Block]:
    """Give each GPU's host link a line, and show a matrix of the links between GPUs."""
    host_links = [row for row in rows if row["mode"] != "copy"]
    gpus = sorted(split(host_links, "executor_device"), key=lambda own: own[0]["dst_rank"])
    lines = map(_host_link_line, gpus)
    yield from digest(host_links) if gpus[MAX_LINES:] else filled_table(lines, ("host", "memory"))
    copies = (row for row in rows if row["mode"] == "copy")
    if peers := [row for row in copies if row["src_device"] != row["dst_device"]]:
        yield from all_at_once(peers)


def _host_link_line(rows: Sequence[Row]) -> dict[str, str]:
    """A stopped or damaged run may lack any of the GPU's three steps."""
    first = rows[0]
    line = {
        "GPU": first["executor_device"],
        "host": first["src_host"],
        "memory": first["src_device" if first["mode"] == "read" else "dst_device"],
        **dict.fromkeys(("read", "write", "both ways"), "."),
    }
    for step in split(rows, "step_id"):
        line["both ways" if step[1:] else step[0]["mode"]] = cells.result_of(_added(step))
    return line


def scaling(rows: Sequence[Row]) -> Iterator[Block]:
    return _curves(rows, lambda row: f"to {row['dst_device']}")


def schmoo(rows: Sequence[Row]) -> Iterator[Block]:
    def header(row: Row) -> str:
        memory = row["src_device" if row["mode"] == "read" else "dst_device"]
        return f"{'local' if row['src_device'] == row['dst_device'] else memory} {row['mode']}"

    return _curves(rows, header)


def _curves(rows: Sequence[Row], header: Callable[[Row], str]) -> Iterator[Block]:
    """Give each count of blocks or threads a line, and each host a table while they fit."""
    groups, scale = _by_host(rows), Scale.of(rows)
    shown = max(1, MAX_LINES // len(split(rows, "blocks", "threads")))
    for group in groups[:shown]:
        noun = "threads" if group[0]["executor"] == "cpu" else "blocks"
        corner = f"{scale.header}, {noun} of {group[0]['executor_device']}"
        lines: dict[int, dict[str, str]] = defaultdict(dict)
        for name, curve in grouped(group, header).items():
            best = max(curve, key=lambda row: row["speed"] or 0)
            for row in curve:
                mark = "*" if row is best and row["speed"] else ""
                lines[row["blocks"] or row["threads"] or 0][name] = mark + scale.cell(row)
        yield from filled_table({corner: str(count)} | lines[count] for count in sorted(lines))
    yield Text("* is the best of its column.", "aside")
    yield from and_more(len(groups) - shown, "more host", cells.SEE_CSV)


def _for_each_host(rows: Sequence[Row], axes: _Axes, with_sums: bool = False) -> Iterator[Block]:
    """Yield a matrix for each host, or a digest if they do not fit."""
    if not _fits(rows):
        yield from digest(rows)
        return
    groups, scale = _by_host(rows), Scale.of(rows)
    for group in groups:
        host = f"{group[0]['src_host']}, " if groups[1:] else ""
        yield _matrix(group, _labels(group), scale, axes, with_sums, host)
    if any(row.get("has_crossed") for row in rows):
        yield Text(cells.CROSSED, "aside")
    if len(split(rows, "src_device", "dst_device", "rail")) > len(split(rows, *axes[1:])):
        yield _SLOWEST_RAIL


def _matrix(
    rows: Sequence[Row],
    labels: Mapping[str, str],
    scale: Scale,
    axes: _Axes,
    with_sums: bool = False,
    prefix: str = "",
) -> Table:
    """Lay out ops by the labels of their devices. Of those that share a cell, the slowest shows."""
    by_line = grouped(rows, lambda row: labels[row[axes.down]])
    order, used = dict.fromkeys(labels.values()), {labels[row[axes.across]] for row in rows}
    columns = [label for label in order if label in used]
    lines = []
    for label in filter(by_line.__contains__, order):
        found = grouped(by_line[label], lambda row: labels[row[axes.across]])
        figures = (_cell(found[n], scale) if n in found else "." for n in columns)
        lines.append([label, *figures, *[scale.rate(cells.rate_sum(by_line[label]))] * with_sums])
    return Table([f"{prefix}{scale.header}, {axes.caption}", *columns, *["sum"] * with_sums], lines)


def _cell(rows: Sequence[Row], scale: Scale) -> str:
    return "*" * any(row.get("has_crossed") for row in rows) + scale.cell(_shown_in_cell(rows))


def _shown_in_cell(rows: Sequence[Row]) -> Row:
    """Choose the slowest of the ops that share a cell. A skipped one would hide the others."""
    return cells.slowest([row for row in rows if row["status"] != "skipped"] or rows)


def _added(rows: Sequence[Row]) -> Row:
    """Return one row for ops that ran at once, with the sum of their rates or with their fault."""
    return {**rows[0], "value": cells.rate_sum(rows), "status": cells.slowest(rows)["status"]}


def _fits(rows: Sequence[Row]) -> bool:
    counts = [len(_hosts(group)) for group in _by_host(rows)]
    return max(counts) <= MAX_DEVICES and sum(counts) <= MAX_LINES / 2


def _by_host(rows: Sequence[Row]) -> list[list[Row]]:
    """Return a group of rows for each host, or one for all if any op crosses hosts."""
    return [list(rows)] if any(map(is_between_hosts, rows)) else split(rows, "src_host")


def _hosts(rows: Sequence[Row]) -> dict[str, str]:
    """Map each device to its host. R2G0 comes before R10G0, and GPUs before host memory."""
    hosts = {row[f"{end}_device"]: row[f"{end}_host"] for row in rows for end in ("src", "dst")}
    order = sorted(hosts, key=lambda name: ("C" in name, [*map(int, re.findall(r"\d+", name))]))
    return {device: hosts[device] for device in order}


def _labels(rows: Sequence[Row]) -> dict[str, str]:
    """Return each device's label. Between nodes that names its host, alone if it has no other."""
    hosts = _hosts(rows)
    if not any(map(is_between_hosts, rows)):
        return {device: device for device in hosts}
    if len(set(hosts.values())) == len(hosts):
        return hosts
    return {device: f"{host} {device}" for device, host in hosts.items()}
