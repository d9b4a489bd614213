"""The host's own counters."""

import math
from collections.abc import Iterator, Mapping, Sequence

import psutil

from linkgauge.workers.counters.base import Probe
from linkgauge.workers.messages import Series


def probes(gpus: Mapping[str, str]) -> Iterator[Probe]:
    yield Probe([Series("cpu_busy")], _CpuLoad().read)
    yield Probe([Series("host_memory_used")], _memory_used)
    names = sorted(psutil.net_io_counters(pernic=True))

    def network() -> Sequence[float]:
        counters = psutil.net_io_counters(pernic=True, nowrap=False)
        values: list[float] = []
        for name in names:
            nic = counters.get(name)
            values += (nic.bytes_sent, nic.bytes_recv) if nic else (math.nan, math.nan)
        return values

    metrics = ("net_tx_bytes", "net_rx_bytes")
    yield Probe([Series(metric, link=name) for name in names for metric in metrics], network)


def _memory_used() -> Sequence[float]:
    memory = psutil.virtual_memory()
    return [memory.total - memory.available]


class _CpuLoad:
    def __init__(self) -> None:
        self._busy_s, self._idle_s = self._totals()

    def read(self) -> Sequence[float]:
        busy_s, idle_s = self._totals()
        busy, idle = max(0.0, busy_s - self._busy_s), max(0.0, idle_s - self._idle_s)
        self._busy_s, self._idle_s = busy_s, idle_s
        # Linux counts in hundredths of a second, so two quick reads can be the same.
        return [100 * busy / (busy + idle) if busy + idle else math.nan]

    @staticmethod
    def _totals() -> tuple[float, float]:
        t = psutil.cpu_times()
        return t.user + t.nice + t.system + t.irq + t.softirq + t.steal, t.idle + t.iowait
