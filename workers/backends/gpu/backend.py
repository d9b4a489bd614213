"""Allocates the memory of one GPU, and runs transfers and chases on its SMs and copy engines."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from cupy.cuda import runtime

from linkgauge.workers.backends.base import Buffer, Work
from linkgauge.workers.backends.cpu.backend import split
from linkgauge.workers.backends.gpu.memory import GpuBuffer
from linkgauge.workers.backends.gpu.transfer import KernelJob, SingleStream, own_stream
from linkgauge.workers.backends.pool import BufferPool
from linkgauge.workers.host.gpu.context import GpuContext
from linkgauge.workers.kernels.content import Content
from linkgauge.workers.lanes.base import sleep_until
from linkgauge.workers.lanes.pacing import PacedCall, piece_count
from linkgauge.workers.lanes.streams import StreamLane
from linkgauge.workers.lanes.threads import ThreadLane
from linkgauge.workers.protocol.ops import Chase, Transfer
from linkgauge.workers.protocol.tuning import MemoryKind

_GOLDEN_SECTION = 0.382
_DMA_PIECE_S = 2.5e-4
_MAX_POOLED_BUFFERS = 16
_POOL_GRANULE_BYTES = 256 << 10
"""A pooled buffer is a multiple of this, so that the small sizes of a sweep share it."""


class GpuBackend:
    """A GPU that is listed twice has two back ends, which share one `GpuContext`."""

    def __init__(self, ordinal: int) -> None:
        self.gpu = GpuContext.numbered(ordinal)
        self.pool = BufferPool[GpuBuffer](_MAX_POOLED_BUFFERS)
        """Every new allocation empties the pool first, so what it keeps never starves a step."""
        self._single_stream: SingleStream | None = None

    def allocate(
        self, size_bytes: int, shared: bool = False, kind: MemoryKind = "plain"
    ) -> GpuBuffer:
        self.pool.clear()
        return GpuBuffer.allocate(self.gpu, size_bytes, shared, kind)

    def allocate_pooled(self, size_bytes: int) -> GpuBuffer:
        """Return a buffer that a later step can have too, once this one has closed it."""
        whole_bytes = size_bytes + -size_bytes % _POOL_GRANULE_BYTES
        return self.pool.take(None, size_bytes, whole_bytes, self.allocate)

    def attach(self, handle: Any, size_bytes: int) -> GpuBuffer:
        return GpuBuffer.attach(self.gpu, handle, size_bytes)

    def transfer(
        self,
        op: Transfer,
        sources: Sequence[Buffer],
        destinations: Sequence[Buffer],
        content: Content,
        resources: ExitStack,
    ) -> Work:
        addresses = [
            self._address(buffer, kind, resources)
            for buffer, (_, kind) in zip((*sources, *destinations), op.ends, strict=True)
        ]
        if op.executor == "dma":
            return self._dma(op, addresses, resources)
        job = KernelJob(self.gpu, op, addresses, content, resources)
        new_stream = self.gpu.stream(op.sharing, op.tuning.kernel.cu_mask)
        if not op.tuning.kernel.single_stream:
            return job.work(own_stream(self.gpu, job, resources.enter_context(new_stream)))
        if self._single_stream is None:
            stream = resources.enter_context(new_stream)
            self._single_stream = SingleStream(self.gpu, stream, resources)
            resources.callback(setattr, self, "_single_stream", None)
        return job.work(self._single_stream.join(job))

    def chase(self, op: Chase, buffer: Buffer, resources: ExitStack) -> Work:
        gpu, chain = self.gpu, self._address(buffer, op.memory, resources)
        links, sms = op.size_bytes // op.stride_bytes, gpu.limits.sm_count
        layout = map(np.uint64, (chain, links, op.stride_bytes))
        gpu.run(gpu.kernel("chase.cu", "link_chain"), *layout)
        position = resources.enter_context(closing(GpuBuffer.allocate(gpu, 8)))
        position.poison(0)
        kernel = gpu.kernel("chase.cu", "chase")
        stream = resources.enter_context(gpu.stream(op.sharing))
        arguments = (np.uint64(chain), np.uint64(position.address), np.uint32(op.loads))
        # This hop reaches every SM in the end, and SMs that are far apart within a few launches.
        hop = next(n for n in count(round(sms * _GOLDEN_SECTION)) if math.gcd(n, sms) == 1)
        launches = 0

        def launch() -> None:
            nonlocal launches
            kernel((sms,), (1,), (*arguments, np.uint32(launches * hop % sms)), stream=stream)
            launches += 1

        def verify() -> str | None:
            gpu.use()
            found = ctypes.c_uint64()
            runtime.memcpy(ctypes.addressof(found), position.address, 8, runtime.memcpyDefault)
            expected = launches * op.loads % links * op.stride_bytes
            if found.value == expected:
                return None
            return f"the chase through {op.src} ended at byte offset {found.value}, not {expected}"

        return Work(StreamLane(gpu, stream, launch), verify)

    def _address(self, buffer: Buffer, kind: MemoryKind, resources: ExitStack) -> int:
        """Return where this GPU finds a buffer, after enabling peer access or pinning it."""
        if isinstance(buffer, GpuBuffer):
            self.gpu.reach(buffer.gpu)
            if kind == "managed":
                buffer.lend_to(self.gpu)
            return buffer.address
        if kind != "plain":  # it is to stay unpinned, or the runtime made it
            return buffer.address
        return resources.enter_context(self.gpu.pinned(buffer.address, buffer.size_bytes))

    def _dma(self, op: Transfer, addresses: Sequence[int], resources: ExitStack) -> Work:
        stream = resources.enter_context(self.gpu.stream(op.sharing))
        copy = partial(runtime.memcpyAsync, addresses[1], addresses[0])
        copy(1, runtime.memcpyDefault, stream.ptr)  # this loads what the driver needs for it
        stream.synchronize()
        if op.paced_s:
            return Work(self._paced_dma(op, addresses, stream))
        launch = partial(copy, op.size_bytes, runtime.memcpyDefault, stream.ptr)
        lane = StreamLane(self.gpu, stream, launch, op.tuning.sub_iterations)
        if "unpinned" not in op.memories:
            return Work(lane)

        def copy_and_wait() -> None:
            """The calling thread stages unpinned memory, so it is part of what is timed."""
            self.gpu.use(stream)
            lane.iterate()
            stream.synchronize()

        return Work(ThreadLane([copy_and_wait], cpus=()))

    def _paced_dma(self, op: Transfer, addresses: Sequence[int], stream: Any) -> ThreadLane:
        """The host launches each piece when it is due. A kernel that waited would need an SM."""
        source, destination = addresses
        pieces = [
            partial(
                runtime.memcpyAsync,
                *(destination + span.start, source + span.start, span.stop - span.start),
                *(runtime.memcpyDefault, stream.ptr),
            )
            for span in split(op.size_bytes, piece_count(op, _DMA_PIECE_S))
        ]
        call = PacedCall(op, pieces, sleep_until, stream.synchronize)
        return ThreadLane([call], cpus=(), select_device=self.gpu.use)
