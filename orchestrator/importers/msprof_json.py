"""The PCIe layer of Ascend msprof's timeline, msprof_*.json."""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from linkgauge.orchestrator.importers.base import Export, Reading
from linkgauge.orchestrator.importers.units import in_base_units

_LATENCY = "PCIe_nonpost_latency"
_METRICS = {
    (f"PCIe_{short}", way): (f"pcie_{way.lower()}_{kind}_rate", "MiB/s")
    for short, kind in {"post": "posted", "nonpost": "nonposted", "cpl": "completion"}.items()
    for way in ("Tx", "Rx")
} | {(_LATENCY, "Tx"): ("pcie_nonposted_latency", "us")}

Event = dict[str, Any]


def read(export: Export) -> list[Reading] | None:
    if not re.match(r'\s*(\[\s*[{\]]|\{\s*")', export.text):
        return None
    if (events := _events(export)) is None:
        return None
    devices = {
        str(event.get("pid")): re.sub(r"^NPU\s*", "npu", str(event["args"].get("labels")))
        for event in events
        if event.get("name") == "process_labels" and "labels" in event["args"]
    }
    counters = [event for event in events if _is_pcie(event)]
    if not counters:
        raise export.error_at(
            0, "this JSON has no PCIe layer. Run msprof with --sys-interconnection-profiling=on."
        )
    pids = {str(event.get("pid")) for event in counters}
    if len(pids) > 1:
        devices = {pid: f"pid {pid}" for pid in pids} | devices
    readings: list[Reading] = []
    for n, event in enumerate(counters):
        try:
            readings += _readings(event, devices.get(str(event.get("pid"))))
        except ValueError as error:
            names = re.finditer(r'"name"\s*:\s*"PCIe_', export.text)
            at = next((match.start() for match in islice(names, n, None)), 0)
            raise export.error_at(at, f"in this event, {error}. Export it again.") from None
    return readings


def _events(export: Export) -> list[Event] | None:
    def keep(item: Event) -> Event | None:  # the other layers are most of a large file
        return item if item.get("ph", "M") == "M" or _is_pcie(item) else None

    try:
        # A float cannot hold the nanoseconds of a time since 1970.
        document = json.loads(export.text, parse_float=Decimal, object_hook=keep)
    except json.JSONDecodeError as error:
        if '"ph"' not in export.text:
            return None  # the profiled program's own output, perhaps, above a table
        message = f"the JSON is broken or cut short ({error.msg}). Export it again."
        raise export.error(error.lineno, error.colno, message) from None
    except (ValueError, ArithmeticError, RecursionError):
        return None
    events = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(events, list):
        return None
    return [
        event
        for event in events
        if isinstance(event, dict) and (_is_pcie(event) or isinstance(event.get("args"), dict))
    ]


def _is_pcie(event: Event) -> bool:
    return event.get("ph") == "C" and str(event.get("name")).startswith("PCIe_")


def _readings(event: Event, device: str | None) -> Iterator[Reading]:
    if not 0 <= (time_ns := round(_number("ts", event.get("ts")) * 1000)) < 1 << 63:
        raise ValueError("ts is not a time in microseconds since 1970")
    if not isinstance(event.get("args"), dict):
        raise ValueError("args is missing")
    for way, written in event["args"].items():
        if (event["name"], way) == (_LATENCY, "Rx"):
            continue  # always 0, and not a measurement
        metric, unit = _METRICS.get((event["name"], way), (f"{event['name']}:{way}", "raw"))
        scale, unit = in_base_units(unit)
        value = None if written in (None, "N/A") else float(_number(way, written) * scale)
        yield Reading(metric, value, unit, device=device, time_ns=time_ns)


def _number(name: str, written: object) -> Decimal:
    text = str(written).strip()
    if not re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d\d?)?", text) or math.isinf(float(text)):
        raise ValueError(f'{name} is "{text:.40}", which is not a number')
    return Decimal(text)
