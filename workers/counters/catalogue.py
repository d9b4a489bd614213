"""Loads metrics.csv, which gives every metric's group, unit, kind and meaning."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

Kind = Literal["gauge", "cumulative", "rate", "total"]
"""A total is the whole amount for the kernel, range or task in `link`."""


@dataclass(frozen=True)
class MetricInfo:
    group: str | None
    """A metric without a group comes whatever is asked for."""
    unit: str
    kind: Kind
    meaning: str


DEFAULT_GROUPS = ("busy", "temp", "power", "mem_usage", "clocks", "pcie", "xgmi", "nvlink", "net")
"""`l2` needs a privilege and repeats steps, and `ecc` says nothing of a transfer's speed."""
GROUPS = (*DEFAULT_GROUPS, "ecc", "l2")
"""A plan can ask for these groups. No live source gives the group `imported`."""

_LINES = Path(__file__).with_name("metrics.csv").read_text(encoding="utf-8").splitlines()
METRICS = {
    name: MetricInfo(group or None, unit, cast(Kind, kind), meaning)
    for name, group, unit, kind, meaning in csv.reader(_LINES[1:])
}
