"""Launches transfer.cu: for one op, or for all of a GPU's ops in a single stream."""

import ctypes
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from linkgauge.workers.backends.base import Work, checksum_fault
from linkgauge.workers.backends.gpu.memory import GpuBuffer, content_argument
from linkgauge.workers.host.gpu.context import GpuContext
from linkgauge.workers.kernels import MAX_ENDS
from linkgauge.workers.kernels.content import Content
from linkgauge.workers.kernels.shapes import LaunchShape
from linkgauge.workers.lanes.streams import MAX_QUEUED, StreamLane
from linkgauge.workers.protocol.ops import Transfer

_JOB = np.dtype(
    [
        ("sources", "u8", MAX_ENDS),
        ("destinations", "u8", MAX_ENDS),
        *((name, "u8") for name in ("size_bytes", "checksums")),
        *((name, "u4") for name in ("head_bytes", "fill_word", "blocks", "repeats", "form")),
        ("paced_ticks", "f4"),
    ]
)


class KernelJob:
    """A job holds the `Job` struct of transfer.cu, and for a read the blocks' checksums."""

    def __init__(
        self,
        gpu: GpuContext,
        op: Transfer,
        addresses: Sequence[int],
        content: Content,
        resources: ExitStack,
    ) -> None:
        self.op = op
        self._gpu, self._content = gpu, content
        (self.blocks,) = LaunchShape.of([op], gpu.limits).blocks
        # A block that repeats its share while others wait for an SM would find it in the cache.
        is_resident = self.blocks <= gpu.limits.sm_count or op.tuning.kernel.single_stream
        self.repeats = op.tuning.sub_iterations if is_resident else 1
        self._sums: GpuBuffer | None = None
        if not op.destinations:
            self._sums = resources.enter_context(closing(GpuBuffer.allocate(gpu, 4 * self.blocks)))
            self._sums.poison()
        self.record = record = np.zeros(1, _JOB)
        record["sources"][0, : len(op.sources)] = addresses[: len(op.sources)]
        record["destinations"][0, : len(op.destinations)] = addresses[len(op.sources) :]
        record["size_bytes"] = size_bytes = 0 if op.only_holds else op.size_bytes
        record["paced_ticks"] = op.paced_s * gpu.clock_hz
        record["checksums"] = self._sums.address if self._sums else 0
        record["head_bytes"] = min(size_bytes, -addresses[0] % 16)
        record["fill_word"] = content.fill_byte * 0x01010101
        record["blocks"], record["repeats"] = self.blocks, self.repeats

    def work(self, lane: StreamLane) -> Work:
        return Work(lane, self._verify_read, self._sums.poison) if self._sums else Work(lane)

    def _verify_read(self) -> str | None:
        assert self._sums
        kernel = self._gpu.kernel("buffer.cu", "expected_checksum")
        size_bytes = np.uint64(self.op.size_bytes)
        contents = map(self._content.source, range(len(self.op.sources)))
        expected = sum(
            self._gpu.reduce(kernel, size_bytes, content_argument(content), initial=0)
            for content in contents
        )
        found = np.empty(self.blocks, np.uint32)
        runtime.memcpy(found.ctypes.data, self._sums.address, found.nbytes, runtime.memcpyDefault)
        return checksum_fault(int(found.sum(dtype=np.uint32)), expected * self.repeats % 2**32)


def _launcher(
    gpu: GpuContext, shape: LaunchShape, stream: Any
) -> Callable[[tuple[object, ...]], None]:
    kernel = gpu.kernel("transfer.cu", "transfer", shape.options)
    if shape.shared_bytes:
        gpu.allow_all_shared_memory(kernel)
    grid, block = (sum(shape.blocks),), (shape.threads,)
    return partial(kernel, grid, block, shared_mem=shape.shared_bytes, stream=stream)


def own_stream(gpu: GpuContext, job: KernelJob, stream: Any) -> StreamLane:
    launch = partial(_launcher(gpu, LaunchShape.of([job.op], gpu.limits), stream), (job.record,))
    return StreamLane(gpu, stream, launch, job.op.tuning.sub_iterations // job.repeats)


class SingleStream:
    """One launch runs an iteration of every job. Each block notes when it started and ended."""

    def __init__(self, gpu: GpuContext, stream: Any, resources: ExitStack) -> None:
        self._gpu, self._stream, self._resources = gpu, stream, resources
        self._jobs: list[KernelJob] = []
        self.launches = 0

    def join(self, job: KernelJob) -> StreamLane:
        self._jobs.append(job)
        return StreamLane(self._gpu, self._stream, self._launch, shared=self)

    def load(self) -> None:
        gpu = self._gpu
        shape = LaunchShape.of([job.op for job in self._jobs], gpu.limits)
        records = np.concatenate([job.record for job in self._jobs])
        records["form"] = shape.forms
        places = [(job, block) for job, count in enumerate(shape.blocks) for block in range(count)]
        order = self._jobs[0].op.tuning.kernel.block_order
        if order == "interleaved":
            places.sort(key=lambda place: place[1])
        elif order == "random":
            random.Random(0).shuffle(places)
        self._owners = np.array([job for job, _ in places])
        self._tables = (self._upload(records), self._upload(np.array(places, np.uint32)))
        words = MAX_QUEUED * len(places) * 2
        address = gpu.allocate_signals(8 * words)
        self._resources.callback(runtime.freeHost, address)
        stamps = np.ctypeslib.as_array((ctypes.c_int64 * words).from_address(address))
        self._stamps = stamps.reshape(MAX_QUEUED, len(places), 2)
        self._kernel = _launcher(gpu, shape, self._stream)

    def spans_s(self, launch: int) -> list[tuple[float, float]]:
        starts, ends = self._stamps[launch % MAX_QUEUED].T
        spans = []
        for job in range(len(self._jobs)):
            own = self._owners == job
            start, end = int(starts[own].min()), int(ends[own].max())
            hertz = self._gpu.clock_hz
            spans.append(((start - int(starts.min())) / hertz, (end - start) / hertz))
        return spans

    def _launch(self) -> None:
        stamps = self._stamps[self.launches % MAX_QUEUED].ctypes.data
        self._kernel((*self._tables, np.uint64(stamps)))
        self.launches += 1

    def _upload(self, table: NDArray[Any]) -> np.uint64:
        buffer = self._resources.enter_context(closing(GpuBuffer.allocate(self._gpu, table.nbytes)))
        runtime.memcpy(buffer.address, table.ctypes.data, table.nbytes, runtime.memcpyDefault)
        runtime.deviceSynchronize()
        return np.uint64(buffer.address)
