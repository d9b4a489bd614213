"""Measurements as links of a graph."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from sys import intern
from typing import Any, NamedTuple

from linkgauge.orchestrator.units import format_seconds

Row = Mapping[str, Any]

UNDISTURBED = (None, "alone", "retest")
"""The conditions in which a rate says something about the hardware."""


class End(NamedTuple):
    host: str
    device: str

    @property
    def is_gpu(self) -> bool:
        return "G" in self.device

    def __str__(self) -> str:
        return f"{self.host} {self.device}" if self.is_gpu else self.host


@dataclass(frozen=True)
class Quantity:
    column: str
    unit: str
    less_is_better: bool = False

    def rate(self, value: float) -> float:
        """More is better. The same function turns a rate back into a value."""
        return 1 / value if self.less_is_better else value

    def text(self, value: float) -> str:
        return format_seconds(value) if self.unit == "s" else f"{value:.4g} {self.unit}".strip()


BANDWIDTH = Quantity("gb_per_s", "GB/s")
LATENCY = Quantity("seconds", "s", less_is_better=True)
COMPUTE = Quantity("tflop_per_s", "TFLOP/s")

# A collective is left out: every link takes part in each of its figures.
_JUDGED = {"transfer": BANDWIDTH, "pingpong": LATENCY, "chase": LATENCY, "gemm": COMPUTE}
_RANK = re.compile(r"R\d+")
_LIKENESS = (
    "op",
    "path",
    "executor",
    "mode",
    "size_bytes",
    "blocks",
    "threads",
    "src_memory",
    "dst_memory",
)


@dataclass(slots=True, eq=False)
class Link:
    src: End
    dst: End
    rate: float
    quantity: Quantity
    likeness: str
    """The same for ops that do the same work in the same way."""
    step: int
    flags: tuple[str, ...]
    is_retest: bool
    error: float
    """The relative standard error of its median, from the spread of its iterations."""
    kind: int
    """Healthy links may differ between kinds: rails, or within and across NUMA nodes."""
    path: str
    place: str = ""
    """Inside a node: its devices without their ranks, and which of them share a NUMA node."""
    expected: float = 0.0
    retest: float | None = None
    """Its rate when it was run again, alone."""

    @property
    def deficit(self) -> float:
        return 1 - self.rate / self.expected

    @property
    def crosses(self) -> bool:
        return self.src.host != self.dst.host


def by_end(devices: Iterable[Row]) -> dict[End, Row]:
    return {End(row["host"], row["device"]): row for row in devices}


def link_of(row: Row, quantity: Quantity, hardware: Mapping[End, Row]) -> Link:
    src = End(intern(row["src_host"]), intern(row["src_device"]))
    dst = End(intern(row["dst_host"]), intern(row["dst_device"]))
    is_inside = src.host == dst.host
    # A CPU's model says little about its node's network.
    models = sorted(hardware[end]["model"] for end in (src, dst) if is_inside or end.is_gpu)
    is_across = hardware[src]["numa_node"] != hardware[dst]["numa_node"]
    # From the least to the 90th percentile is about three standard deviations.
    deviation = math.log(row["p90_seconds"] / (row["min_seconds"] or row["seconds"])) / 3
    return Link(
        src=src,
        dst=dst,
        rate=quantity.rate(row[quantity.column]),
        quantity=quantity,
        likeness=intern(repr([row.get(column) for column in _LIKENESS] + models)),
        step=row["step_index"],
        flags=tuple(row["flags"]),
        is_retest=row["condition"] == "retest",
        error=deviation / math.sqrt(row["iterations"]),
        kind=int(is_across) if is_inside else row.get("rail") or 0,
        path=intern(row["path"]),
        place=_place(row, hardware) if is_inside else "",
    )


def _place(row: Row, hardware: Mapping[End, Row]) -> str:
    devices = (row[f"{role}_device"] for role in ("src", "executor", "dst"))
    # An executor can be on a third host only in an op that was skipped.
    nodes = [hardware[End(row["src_host"], device)]["numa_node"] for device in devices]
    return intern(f"{_RANK.sub('', row['description'])} {[nodes.index(node) for node in nodes]}")


def links_of(rows: Iterable[Row], hardware: Mapping[End, Row]) -> Iterator[Link]:
    for row in rows:
        quantity = _JUDGED.get(row["op"])
        if quantity and row.get(quantity.column) and row["condition"] in UNDISTURBED:
            yield link_of(row, quantity, hardware)
