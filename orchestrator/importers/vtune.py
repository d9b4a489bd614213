"""VTune's GPU reports: a row for each computing task, summed over its instances."""

import re
from collections import Counter
from dataclasses import replace
from decimal import Decimal

from linkgauge.orchestrator.importers.base import Export, Reading
from linkgauge.orchestrator.importers.numbers import Pending, resolve
from linkgauge.orchestrator.importers.table import Row, Table, find_table, key
from linkgauge.orchestrator.importers.units import in_base_units, named

_TASKS = ("computing task", "computing task (gpu)", "source computing task", "gpu computing task")
_LABEL = re.compile(r"|work size.*|.*(purpose|usage type)|gpu (adapter|stack)|module|.*\bid")
_UNIT = re.compile(r"\((%|[mun]?s|sec|[KMG]?B|[MG]?Hz)\)|, ?([KMG]?B/s(?:ec)?|[MG]Hz)\b", re.I)
_SPELLINGS = {unit.lower(): unit for unit in ("GB/s", "GB/sec", "s", "sec", "MHz", "GHz")}
_IMPLIED_UNITS = {r"\btime\b": "s", r"(transfer|transferred|memory).size": "B", r"count$": "1"}
_METRICS = {
    "computing task total time": "task_seconds",
    "computing task instance count": "task_instances",
    "transfer size host to device": "task_host_to_gpu_bytes",
    "transfer size device to host": "task_gpu_to_host_bytes",
    "xve array active": "xve_active",
    "xve array stalled": "xve_stalled",
    "xve array idle": "xve_idle",
    "xve threads occupancy": "xve_occupancy",
    "gpu core frequency": "sm_clock",
} | {
    spelling: f"{name}_{way}_rate"
    for part, name in {
        "gpu memory": "gpu_memory",
        "gpu l3": "l3",
        "host to gpu memory": "host_to_gpu_memory",
        "system memory": "system_memory",
    }.items()
    for way in ("read", "write")
    for spelling in (
        f"{part} bandwidth {way}",
        f"{part} average bandwidth {way}",
        f"{part} {way} bandwidth",
    )
}


def read(export: Export) -> list[Reading] | None:
    table = find_table(
        export, "Computing Task", lambda keys: len(keys) > 1 and bool(keys & {*_TASKS})
    )
    if table is None:
        return None
    table = _with_whole_names(table)
    task, adapter = table.index(*_TASKS) or 0, table.index("GPU Adapter")
    labels = [
        n
        for n, name in enumerate(table.header)
        if _LABEL.fullmatch(key(name)) or key(name) in _TASKS
    ]
    columns = {n: _column(name) for n, name in enumerate(table.header) if n not in labels}
    rows = [_with_whole_task(table, row, task) for row in table.rows("war:|vtune:")]
    if added := [row for row in rows if row.label(task) in ("", "Total")]:
        export.warnings.append(f"left out rows that name no task, from line {added[0].line}.")
        rows = [row for row in rows if row.label(task) not in ("", "Total")]
    # Empty cells at the end of a row would hide that it has slipped, but not its length.
    widest = max(len(table.header), min((len(row.texts) for row in rows), default=0))
    pending = []
    for row, link in zip(rows, _links(rows, task, labels), strict=True):
        is_cut = row is rows[-1] and not export.text.endswith("\n")
        table.check_width(row, least=len(table.header) if is_cut else 2)
        if table.delimiter == "," and len(row.texts) > widest:
            raise table.too_wide(row, len(table.header))
        for n, (name, unit, scale) in columns.items():
            reading = Reading(name, None, unit, link, row.label(adapter) or None)
            pending.append(Pending(reading, row.cell(n), scale, may_be_text=unit == "raw"))
    return resolve(export, pending)


def _column(name: str) -> tuple[str, str, Decimal]:
    words = " ".join(re.findall(r"[a-z0-9]+", _UNIT.sub(" ", name).lower()))
    if stated := _UNIT.search(name):
        written = stated[1] or stated[2]
        written = _SPELLINGS.get(written.lower(), written)
    else:
        written = next((u for form, u in _IMPLIED_UNITS.items() if re.search(form, words)), "raw")
    scale, unit = in_base_units(written)
    if scale != 1:  # or the name would state a unit that the values are no longer in
        name = _UNIT.sub("", name).strip()
    return *named(name, unit, _METRICS.get(re.sub(r"\beu\b", "xve", words))), scale


def _with_whole_names(table: Table) -> Table:
    """Columns' names hold commas and colons, with or without quotes."""
    if table.delimiter == ":" and not any(":" in name for name in table.header):
        raise table.export.error(
            table.line,
            1,
            "colons part both the cells and their names, so the columns cannot be told apart. "
            "Export with -csv-delimiter tab.",
        )
    header: list[str] = []
    for name in table.header:
        if header and table.delimiter == "," and _UNIT.match(f",{name}"):
            header[-1] += f", {name}"
        else:
            header.append(name)
    return replace(table, header=header)


def _with_whole_task(table: Table, row: Row, task: int) -> Row:
    """Without quotes, a name such as gemm<float, 4> falls apart inside its brackets."""
    texts = list(row.texts)
    while len(texts) > len(table.header) and (
        sum(map(texts[task].count, "<(")) > sum(map(texts[task].count, ">)"))
    ):
        joint = ", " if table.delimiter == "," else table.delimiter
        texts[task : task + 2] = [joint.join(texts[task : task + 2])]
    return Row(row.line, texts)


def _links(rows: list[Row], task: int, labels: list[int]) -> list[str]:
    """A task has a row for each of its work sizes."""
    tasks = Counter(row.label(task) for row in rows)
    seen: Counter[str] = Counter()
    links = []
    for row in rows:
        link = row.label(task)
        more = "; ".join(filter(None, (row.label(n) for n in labels if n != task)))
        if tasks[link] > 1 and more:
            link += f" [{more}]"
        seen[link] += 1
        links.append(link if seen[link] == 1 else f"{link} #{seen[link]}")
    return links
