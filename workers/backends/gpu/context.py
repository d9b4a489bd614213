"""One GPU's kernels, streams, events and clock."""

import ctypes
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from linkgauge.workers import kernels

NOTHING = 2**64 - 1
"""What a search kernel leaves when it finds nothing."""

_NOT_READY = 600
_PEER_ACCESS_ALREADY_ENABLED = 704


@cache
def _module(file: str, options: tuple[str, ...]) -> Any:
    return cupy.RawModule(code=kernels.source(file), options=options)


class GpuContext:
    """Streams and events are kept between steps: making them is slow, and can block."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.use()
        self.sm_count: int = runtime.getDeviceProperties(ordinal)["multiProcessorCount"]
        self._scratch = runtime.malloc(8)
        self._kernels: dict[tuple[str, str, tuple[str, ...]], Any] = {}
        self._streams: list[Any] = []
        self._events: list[int] = []
        self._peers = {ordinal}
        self._anchor = (runtime.eventCreate(), 0)

    @staticmethod
    @cache
    def numbered(ordinal: int) -> "GpuContext":
        return GpuContext(ordinal)

    def use(self, stream: Any = None) -> None:
        """Make this GPU, and a stream of it, the calling thread's current ones."""
        runtime.setDevice(self.ordinal)
        (stream or cupy.cuda.Stream.null).use()

    def kernel(self, file: str, name: str, options: tuple[str, ...] = ()) -> Any:
        """Compile and load now: loading while a gate is closed would wait for the gate."""
        if (key := (file, name, options)) not in self._kernels:
            self.use()
            self._kernels[key] = _module(file, options).get_function(name)
        return self._kernels[key]

    def run(self, kernel: Any, *arguments: object) -> None:
        """Run an untimed kernel over the whole GPU, to its end."""
        self.use()
        kernel((8 * self.sm_count,), (256,), arguments)
        runtime.deviceSynchronize()

    def reduce(self, kernel: Any, *arguments: object, initial: int) -> int:
        """Run a kernel whose last argument points to a 64-bit result."""
        self.use()
        result = ctypes.c_uint64(initial)
        runtime.memcpy(self._scratch, ctypes.addressof(result), 8, runtime.memcpyHostToDevice)
        self.run(kernel, *arguments, np.uint64(self._scratch))
        runtime.memcpy(ctypes.addressof(result), self._scratch, 8, runtime.memcpyDeviceToHost)
        return result.value

    def reach(self, peer: "GpuContext") -> None:
        if peer.ordinal in self._peers:
            return
        self.use()
        try:
            runtime.deviceEnablePeerAccess(peer.ordinal)
        except runtime.CUDARuntimeError as error:
            if error.status != _PEER_ACCESS_ALREADY_ENABLED:  # opening an IPC handle enables it
                raise
        self._peers.add(peer.ordinal)

    @contextmanager
    def stream(self) -> Iterator[Any]:
        self.use()
        stream = self._streams.pop() if self._streams else cupy.cuda.Stream(non_blocking=True)
        try:
            yield stream
        finally:
            self._streams.append(stream)

    def record(self, stream: Any) -> int:
        event: int = self._events.pop() if self._events else runtime.eventCreate()
        runtime.eventRecord(event, stream.ptr)
        return event

    def reached(self, event: int) -> bool:
        if runtime.eventQuery(event) == _NOT_READY:
            return False
        runtime.eventSynchronize(event)  # raises what the query only returns
        return True

    def recycle(self, events: Iterable[int]) -> None:
        self._events.extend(events)

    def align_clock(self) -> None:
        """Tie an event to the host's clock, to within the few microseconds of a round trip."""
        self.use()
        event = self._anchor[0]
        best_ns = None
        for attempt in range(20):
            before_ns = time.monotonic_ns()
            runtime.eventRecord(event, 0)
            runtime.eventSynchronize(event)
            trip_ns = time.monotonic_ns() - before_ns
            self._anchor = (event, before_ns + trip_ns // 2)
            best_ns = min(trip_ns, best_ns or trip_ns)
            if attempt >= 2 and trip_ns <= 1.5 * best_ns:
                return

    def host_time_ns(self, event: int) -> int:
        anchor, anchor_ns = self._anchor
        return anchor_ns + round(float(runtime.eventElapsedTime(anchor, event)) * 1e6)
