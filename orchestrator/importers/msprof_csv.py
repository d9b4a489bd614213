"""Ascend msprof's pcie_*.csv: each kind of PCIe traffic, over the whole profile."""

import re

from linkgauge.orchestrator.importers.base import Export, Reading
from linkgauge.orchestrator.importers.numbers import Pending, resolve
from linkgauge.orchestrator.importers.table import find_table, key
from linkgauge.orchestrator.importers.units import in_base_units, named

_METRICS = {
    f"{way}_{short}_avg": f"pcie_{way}_{kind}_rate"
    for way in ("tx", "rx")
    for short, kind in {"p": "posted", "np": "nonposted", "cpl": "completion"}.items()
} | {"tx_latency_avg": "pcie_nonposted_latency"}
_STATISTICS = ("Avg", "Min", "Max")


def read(export: Export) -> list[Reading] | None:
    table = find_table(export, "Mode", lambda keys: {"mode", "min", "max", "avg"} <= keys)
    if table is None:
        return None
    mode_column, device_column = table.index("Mode") or 0, table.index("Device_id", "Device ID")
    columns = {name: table.index(name) or 0 for name in _STATISTICS}
    columns |= {
        name: n
        for n, name in enumerate(table.header)
        if name and n not in (mode_column, device_column, *columns.values())
    }
    pending = []
    for row in table.rows():
        table.check_width(row, least=1 + max(columns[name] for name in _STATISTICS))
        mode = row.cell(mode_column)
        if not (parts := re.fullmatch(r"([^(]+)\((.+)\)", mode.text)):
            raise export.error(
                mode.line,
                mode.column,
                f'"{mode.text:.40}" is not a mode with a unit, such as Tx_p_avg(MB/s). '
                "Correct or delete the line.",
            )
        # msprof divides by 1024 twice, and calls that MB.
        scale, base = in_base_units("MiB/s" if key(parts[2]) == "mb/s" else parts[2])
        device = f"npu{row.label(device_column)}" if row.text(device_column) else None
        for statistic, n in columns.items():
            metric = _METRICS.get(key(parts[1])) if statistic == "Avg" else None
            is_known = statistic in _STATISTICS
            name, unit = named(
                f"{parts[1].strip()}:{statistic}", base if is_known else "raw", metric
            )
            reading = Reading(name, None, unit, device=device)
            pending.append(Pending(reading, row.cell(n), scale ** int(is_known), not is_known))
    # msprof itself writes commas between cells, and decimal points in every locale.
    is_own = table.delimiter == "," and not any("," in item.cell.text for item in pending)
    return resolve(export, pending, "." if is_own else None)
