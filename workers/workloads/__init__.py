"""A workload is the computation that a contention study protects. It stays on one device."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from linkgauge.workers.backends import Backends
from linkgauge.workers.backends.base import Work
from linkgauge.workers.protocol.ops import Attention, Function, Gemm
from linkgauge.workers.workloads import functions, gemm

WORKLOADS: dict[type, Callable[[Any, Backends, int, ExitStack], Work]] = {
    Gemm: gemm.prepare,
    Attention: functions.prepare,
    Function: functions.prepare,
}
"""Each class of op maps to the function that prepares it, given a seed for its data."""
