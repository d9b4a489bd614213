"""The sampler process. It is apart from the worker because vendors' libraries block and crash."""

import math
import os
import threading
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence

from linkgauge.workers import messages as m
from linkgauge.workers.child import join_parent
from linkgauge.workers.counters import host, nvml
from linkgauge.workers.counters.base import Probe, Unavailable
from linkgauge.workers.counters.catalogue import METRICS
from linkgauge.workers.serving import WorkError, serve

SOURCES: dict[str, Callable[[Mapping[str, str]], Iterator[Probe]]] = {
    "host": host.probes,
    "nvml": nvml.probes,
}


class Poller:
    """Reads one source on a thread of its own, so that a source that blocks delays no other."""

    def __init__(self, source: str, probes: Sequence[Probe], rate_hz: float) -> None:
        self._source = source
        self._probes = probes
        self._period_s = 1 / rate_hz
        self.series = tuple(series for probe in probes for series in probe.series)
        self._lock = threading.Lock()
        self._times_ns = array("q")
        self._values = array("d")
        threading.Thread(target=self._poll, daemon=True).start()

    def take(self) -> m.SampleBlock:
        with self._lock:
            times, values = self._times_ns.tobytes(), self._values.tobytes()
            del self._times_ns[:], self._values[:]
        return m.SampleBlock(self._source, self.series, times, values)

    def _poll(self) -> None:
        origin = time.monotonic()
        while True:
            before_ns = time.monotonic_ns()
            values = [
                value
                for probe in self._probes
                for value in _read(probe) or [math.nan] * len(probe.series)
            ]
            with self._lock:
                self._times_ns.append((before_ns + time.monotonic_ns()) // 2)
                self._values.extend(values)
            # Ticks that were missed are not made up for.
            time.sleep(self._period_s - (time.monotonic() - origin) % self._period_s)


def _read(probe: Probe) -> Sequence[float] | None:
    try:
        return probe.read()
    except Exception:  # each library has its own way to say "not supported" or "not now"
        return None


class Sampler:
    def __init__(self) -> None:
        self._pollers: dict[str, Poller] = {}

    def handle(self, request: object) -> object:
        match request:
            case m.StartSampling():
                return self._start(request)
            case m.Collect():
                return m.Samples(tuple(poller.take() for poller in self._pollers.values()))
        raise WorkError(f"the sampler cannot answer {type(request).__name__}")

    def _start(self, request: m.StartSampling) -> m.Sampling:
        problems = {}
        for source, find_probes in SOURCES.items():
            try:
                probes = [
                    probe
                    for probe in find_probes(request.gpus)
                    if any(
                        METRICS[series.metric].group in request.groups for series in probe.series
                    )
                    and _read(probe) is not None
                ]
            except (Unavailable, OSError) as error:
                problems[source] = str(error)
                continue
            if probes:
                self._pollers[source] = Poller(source, probes, request.rate_hz)
        metrics = {
            source: tuple(dict.fromkeys(series.metric for series in poller.series))
            for source, poller in self._pollers.items()
        }
        return m.Sampling(metrics, problems)


if __name__ == "__main__":
    serve(join_parent(), Sampler().handle)
    os._exit(0)
