"""Keeps one GPU's kernels, streams, events and clock."""

import ctypes
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from linkgauge.workers import kernels
from linkgauge.workers.host.gpu import hip
from linkgauge.workers.host.gpu.green import green_stream
from linkgauge.workers.kernels.shapes import GpuLimits
from linkgauge.workers.protocol.tuning import Sharing

NOT_FOUND = 2**64 - 1
"""A search kernel leaves this value when it finds nothing."""

_PORTABLE_AND_MAPPED = 3
_UNSHARED = Sharing()
_HIGH_PRIORITY = -1
_MAX_DYNAMIC_SHARED_BYTES = 8
_NOT_READY = 600
_ANCHOR_LIFE_NS = 100_000_000
"""The two clocks drift apart by a microsecond at most in this time."""
_PEER_ACCESS_ALREADY_ENABLED = 704


@cache
def _binary(file: str, options: tuple[str, ...], architecture: str) -> bytes:
    """Compile for the current GPU and all like it. CuPy's RawModule would compile for each."""
    flush = "-fcuda-flush-denormals-to-zero" if runtime.is_hip else "-ftz=true"
    source, flags = kernels.source(file, options), ("--std=c++17", flush)
    return bytes(cupy.cuda.compiler.compile_using_nvrtc(source, flags, cache_in_memory=True)[0])


@dataclass(frozen=True)
class _ForeignStream:
    """CuPy adopts a stream that it did not make in this form."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class GpuContext:
    """Streams and events are kept between steps: making them is slow, and can block."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.use()
        self.limits = GpuLimits.of(runtime.getDeviceProperties(ordinal), runtime.is_hip)
        self.clock_hz = hip.runtime().clock_hz(ordinal) if runtime.is_hip else 10**9
        """The clock that kernels read ticks at this rate."""
        self._scratch = runtime.malloc(8)
        self._modules: dict[tuple[str, tuple[str, ...]], Any] = {}
        self._kernels: dict[tuple[str, str, tuple[str, ...]], Any] = {}
        self._streams: dict[object, list[Any]] = {}
        self._events: list[int] = []
        self._peers = {ordinal}
        self._anchor = (runtime.eventCreate(), 0)
        self._anchor_lock = threading.Lock()
        """The threads of a workload and of its traffic both move the anchor, and both read it."""
        self._clock_stream = cupy.cuda.Stream(non_blocking=True)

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
            if (file, options) not in self._modules:
                module = cupy.cuda.Module()
                module.load(_binary(file, options, self.limits.architecture))
                self._modules[file, options] = module
            self._kernels[key] = self._modules[file, options].get_function(name)
        return self._kernels[key]

    def allow_all_shared_memory(self, kernel: Any) -> None:
        """CUDA gives a kernel more than 48 KiB only if it is asked to. HIP needs no asking."""
        if not runtime.is_hip:
            self.use()
            limit_bytes = self.limits.dynamic_shared_bytes
            cupy.cuda.driver.funcSetAttribute(kernel.ptr, _MAX_DYNAMIC_SHARED_BYTES, limit_bytes)

    def run(self, kernel: Any, *arguments: object) -> None:
        """Run an untimed kernel over the whole GPU, to its end."""
        self.use()
        kernel((8 * self.limits.sm_count,), (256,), arguments)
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
    def pinned(self, address: int, size_bytes: int) -> Iterator[int]:
        """Pin host memory, and yield the address at which the GPU finds it."""
        self.use()
        if runtime.is_hip:
            with hip.runtime().pinned(address, size_bytes) as mapped:
                yield mapped
            return
        runtime.hostRegister(address, size_bytes, _PORTABLE_AND_MAPPED)
        try:
            yield int(runtime.pointerGetAttributes(address).devicePointer)
        finally:
            runtime.hostUnregister(address)

    @staticmethod
    def allocate_signals(size_bytes: int) -> int:
        """Allocate host memory in which every GPU and the host see each other's writes at once."""
        flags = hip.SIGNAL_FLAGS if runtime.is_hip else _PORTABLE_AND_MAPPED
        return int(runtime.hostAlloc(size_bytes, flags))

    @contextmanager
    def stream(self, sharing: Sharing = _UNSHARED, cu_mask: Sequence[int] = ()) -> Iterator[Any]:
        self.use()
        if sharing.split and runtime.is_hip:
            count, is_first_part = sharing.split
            cu_mask = range(count) if is_first_part else range(count, self.limits.sm_count)
        if cu_mask:
            with hip.runtime().masked_stream(cu_mask, self.ordinal, self.limits.sm_count) as masked:
                yield cupy.cuda.Stream.from_external(_ForeignStream(masked))
            return
        kept = self._streams.setdefault((sharing.has_priority, sharing.split), [])
        stream = kept.pop() if kept else self._new_stream(sharing)
        try:
            yield stream
        finally:
            kept.append(stream)

    def _new_stream(self, sharing: Sharing) -> Any:
        priority = _HIGH_PRIORITY if sharing.has_priority else 0
        if sharing.split:
            green = green_stream(self.ordinal, *sharing.split, priority)
            return cupy.cuda.Stream.from_external(_ForeignStream(green))
        return cupy.cuda.Stream(non_blocking=True, priority=priority)

    def record(self, stream: Any) -> int:
        try:
            event = self._events.pop()
        except IndexError:  # asking first would race with another thread
            event = runtime.eventCreate()
        runtime.eventRecord(event, stream.ptr)
        return event

    def reached(self, event: int) -> bool:
        if runtime.eventQuery(event) == _NOT_READY:
            return False
        runtime.eventSynchronize(event)  # this raises an error that the query only returns
        return True

    def wait_for(self, event: int) -> None:
        runtime.eventSynchronize(event)

    def join(self, streams: Sequence[Any]) -> int:
        """Make some streams of this GPU wait for each other, and return an event after them all."""
        first, *others = streams
        self.use()
        for stream in others:
            runtime.streamWaitEvent(first.ptr, event := self.record(stream))
            self.recycle([event])
        joined = self.record(first)
        for stream in others:
            runtime.streamWaitEvent(stream.ptr, joined)
        return joined

    def recycle(self, events: Iterable[int]) -> None:
        self._events.extend(events)

    def align_clock(self) -> None:
        """Tie an event to the host's clock, to within the few microseconds of a round trip."""
        self.use()
        with self._anchor_lock:
            event, anchor_ns = self._anchor
            if time.monotonic_ns() - anchor_ns < _ANCHOR_LIFE_NS:
                return
            best_ns = None
            for attempt in range(20):
                before_ns = time.monotonic_ns()
                runtime.eventRecord(event, self._clock_stream.ptr)
                runtime.eventSynchronize(event)
                trip_ns = time.monotonic_ns() - before_ns
                self._anchor = (event, before_ns + trip_ns // 2)
                best_ns = min(trip_ns, best_ns or trip_ns)
                if attempt >= 2 and trip_ns <= 1.5 * best_ns:
                    return

    def host_time_ns(self, event: int) -> int:
        with self._anchor_lock:
            anchor, anchor_ns = self._anchor
            return anchor_ns + round(float(runtime.eventElapsedTime(anchor, event)) * 1e6)
