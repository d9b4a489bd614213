"""Calls probes at a steady rate."""

import math
import threading
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from linkgauge.workers.counters.base import KEEP_UP_S, Probe
from linkgauge.workers.counters.catalogue import METRICS
from linkgauge.workers.messages import SampleBlock, Series

_GAP_PERIODS = 3
_LEAST_GAP_S = 0.05


def pollers(
    source: str, probes: Iterable[Probe], groups: Sequence[str], rate_hz: float
) -> Iterator["Poller"]:
    """A thread for each device and rate, so that a device that blocks delays no other."""
    alike: dict[tuple[str | None, float], list[Probe]] = {}
    for probe in probes:
        is_wanted = any(METRICS[series.metric].group in groups for series in probe.series)
        if is_wanted and _read(probe) is not None:
            key = (probe.series[0].device, min(rate_hz, probe.most_hz))
            alike.setdefault(key, []).append(probe)
    return (Poller(source, own, groups, hertz) for (_, hertz), own in alike.items())


class Poller:
    passes = 1

    def __init__(
        self, source: str, probes: Sequence[Probe], groups: Sequence[str], rate_hz: float
    ) -> None:
        self._source = source
        self._probes = probes
        self._period_s = 1 / rate_hz
        offered = [series for probe in probes for series in probe.series]
        self._kept = [n for n, item in enumerate(offered) if METRICS[item.metric].group in groups]
        self.series = tuple(offered[n] for n in self._kept)
        self._lock = threading.Lock()
        self._samples = (array("q"), array("d"))
        self._gaps = (array("q"), array("d"))
        self._last_ns = time.monotonic_ns()
        threading.Thread(target=self._poll, daemon=True).start()

    def choose(self, number: int) -> None:
        """It has only one pass, and goes on during the others."""

    def take(self) -> list[SampleBlock]:
        gap = (Series("sample_gap", self.series[0].device),)
        blocks = []
        with self._lock:
            for series, (times, values) in ((self.series, self._samples), (gap, self._gaps)):
                if times:
                    blocks.append(
                        SampleBlock(self._source, series, times.tobytes(), values.tobytes())
                    )
                    del times[:], values[:]
        return blocks

    def _poll(self) -> None:
        keepers = [probe.keep_up for probe in self._probes if probe.keep_up]
        origin = time.monotonic()
        while True:
            self._tick()
            # Ticks that were missed are not made up for.
            now = time.monotonic()
            due = now + self._period_s - (now - origin) % self._period_s
            while keepers and due - time.monotonic() > 1.25 * KEEP_UP_S:
                time.sleep(KEEP_UP_S)
                for keep_up in keepers:
                    with suppress(Exception):  # its next read will tell
                        keep_up()
            time.sleep(max(0.0, due - time.monotonic()))

    def _tick(self) -> None:
        before_ns = time.monotonic_ns()
        values = [
            value
            for probe in self._probes
            for value in _read(probe) or [math.nan] * len(probe.series)
        ]
        after_ns = time.monotonic_ns()
        most_s = max(_LEAST_GAP_S, _GAP_PERIODS * self._period_s)
        if (after_ns - before_ns) / 1e9 > most_s:  # nobody knows when each of them held
            values = [math.nan] * len(values)
        with self._lock:
            self._samples[0].append((before_ns + after_ns) // 2)
            self._samples[1].extend(values[n] for n in self._kept)
            if (gap_s := (after_ns - self._last_ns) / 1e9) > most_s:
                self._gaps[0].append(after_ns)
                self._gaps[1].append(gap_s)
        self._last_ns = after_ns


def _read(probe: Probe) -> Sequence[float] | None:
    try:
        return probe.read()
    except Exception:  # each library has its own way to say "not supported" or "not now"
        return None
