"""Runs a Python workload on a GPU stream of linkgauge's choice, and checks that it stays there."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import cupy
from cupy.cuda import runtime

from linkgauge.workers.backends.base import Work
from linkgauge.workers.host.gpu.context import GpuContext
from linkgauge.workers.host.gpu.graph import captured
from linkgauge.workers.lanes.base import Lateness
from linkgauge.workers.lanes.gate import Gate
from linkgauge.workers.lanes.streams import FunctionLane
from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.tuning import Sharing
from linkgauge.workers.workloads.functions import pytorch
from linkgauge.workers.workloads.functions.built import Built

T = TypeVar("T")

_STEPS_IN_A_ROW = 4
_TRIES = 3
"""A step is at fault only if it shows so many times, since the host may pause at any moment."""
_MIN_STRAY_S, _MIN_STRAY_SHARE = 3e-4, 0.05
_MIN_OTHER_KERNEL_S = 0.05
_MAX_PAUSE_S = 1e-3
"""After a longer pause between two launches, an idle GPU is not the workload's doing."""


class _WatchedLaunch:
    """This launches a step, and notes if the GPU finished the one before it in the meantime."""

    def __init__(self, gpu: GpuContext, stream: Any, launch: Callable[[], object]) -> None:
        self._gpu, self._stream, self._launch = gpu, stream, launch
        self.lateness = Lateness()
        self._last: int | None = None
        self._last_s = 0.0

    def __call__(self) -> None:
        follows_at_once = time.monotonic() - self._last_s < _MAX_PAUSE_S
        self._launch()
        if self._last is not None:
            self.lateness.add(follows_at_once and self._gpu.reached(self._last))
            self._gpu.recycle([self._last])
        self._last, self._last_s = self._gpu.record(self._stream), time.monotonic()


class OnGpu:
    """All of the workload's code runs on one thread, since libraries keep settings for each."""

    def __init__(self, build: Callable[[str], Built], gpu: GpuContext) -> None:
        self._gpu, self._thread = gpu, ThreadPoolExecutor(1)
        with gpu.stream() as stream:
            self._built = self._on(stream, lambda: build(f"cuda:{gpu.ordinal}"))
            runtime.deviceSynchronize()
            self._check_streams(stream)

    def work(self, sharing: Sharing, as_graph: bool, resources: ExitStack) -> Work:
        stream = resources.enter_context(self._gpu.stream(sharing))
        resources.callback(pytorch.empty_cache)
        pytorch.carve_out(sharing.spared_sms, resources)
        step = self._built.step
        self._times_s(stream, step, 1)  # a new stream or carve-out needs new kernels and memory
        if as_graph:
            step = self._on(stream, lambda: self._captured(stream, resources))
            self._times_s(stream, step, 1)  # this uploads the graph
        launch = _WatchedLaunch(self._gpu, stream, lambda: self._on(stream, step))
        return Work(
            FunctionLane(self._gpu, stream, launch),
            lambda: self._on(stream, self._built.verify),
            details={"graph": as_graph},
            lateness=launch.lateness,
        )

    @staticmethod
    def free() -> None:
        pytorch.empty_cache()
        cupy.get_default_memory_pool().free_all_blocks()

    def _on(self, stream: Any, call: Callable[[], T]) -> T:
        """Make a call on the workload's thread, with a stream as its current one."""

        def with_stream() -> T:
            self._gpu.use(stream)
            pytorch.use_stream(self._gpu.ordinal, stream.ptr)
            return call()

        return self._thread.submit(with_stream).result()

    def _captured(self, stream: Any, resources: ExitStack) -> Callable[[], None]:
        if pytorch.in_use():
            return pytorch.captured(self._built.step, resources)
        return captured([(self._gpu, stream)], self._built.step, resources)

    def _times_s(self, stream: Any, step: Callable[[], object], count: int) -> tuple[float, float]:
        """Run steps, and return after how long their stream was idle, and the whole GPU."""
        self._gpu.use()
        began_s = time.monotonic()
        for _ in range(count):
            self._on(stream, step)
        stream.synchronize()
        ended_s = time.monotonic() - began_s
        runtime.deviceSynchronize()
        return ended_s, time.monotonic() - began_s

    def _check_streams(self, stream: Any) -> None:
        """Refuse a step whose time on its stream would not be the time of its work."""
        self._times_s(stream, self._built.step, 1)  # this compiles and loads
        tries = [self._times_s(stream, self._built.step, _STEPS_IN_A_ROW) for _ in range(_TRIES)]
        if all(idle - own > max(_MIN_STRAY_S, _MIN_STRAY_SHARE * own) for own, idle in tries):
            raise WorkError(
                "the step leaves work on another stream, where it cannot be timed. Launch on the "
                "current stream, or make that wait for your own streams at the end of the step"
            )
        other_kernel_s = _MIN_OTHER_KERNEL_S + min(idle for _, idle in tries)
        if all(self._waits_for_others(stream, other_kernel_s) for _ in range(_TRIES)):
            raise WorkError(
                "the step waits for the whole GPU, and so its time would include the traffic's. "
                "Take torch.cuda.synchronize() or the like out of it: linkgauge does the waiting"
            )

    def _waits_for_others(self, stream: Any, other_kernel_s: float) -> bool:
        """Tell whether launching a step outlasts a long kernel on another stream."""
        gpu, gate = self._gpu, Gate.shared("functions")
        with gpu.stream() as other:
            gate.queue(gpu, other, other_kernel_s)
            gate.open()
            event = gpu.record(other)
            self._on(stream, self._built.step)
            has_waited = gpu.reached(event)
            runtime.deviceSynchronize()
        gpu.recycle([event])
        return has_waited
