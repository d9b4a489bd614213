"""The CUDA back end: one GPU's memory, SMs and copy engines."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from cupy.cuda import runtime

from linkgauge.workers.backends.base import (
    Buffer,
    Work,
    checksum_fault,
)
from linkgauge.workers.backends.gpu.context import GpuContext
from linkgauge.workers.backends.gpu.gemm import Blas
from linkgauge.workers.backends.gpu.memory import GpuBuffer, content_argument
from linkgauge.workers.content import Content
from linkgauge.workers.kernels import MAX_ENDS, Shape
from linkgauge.workers.lanes.streams import StreamLane
from linkgauge.workers.ops import Gemm, Transfer

_PORTABLE_AND_MAPPED = 3
_ENDS = np.dtype([("sources", "u8", MAX_ENDS), ("destinations", "u8", MAX_ENDS)])


class GpuBackend:
    """A GPU that is listed twice has two of these, over one `GpuContext`."""

    def __init__(self, ordinal: int) -> None:
        self.gpu = GpuContext.numbered(ordinal)
        self._blas = Blas(self.gpu, lambda size_bytes: self.allocate(size_bytes))

    def allocate(self, size_bytes: int, shared: bool = False) -> GpuBuffer:
        return GpuBuffer.allocate(self.gpu, size_bytes, shared)

    def attach(self, handle: Any, size_bytes: int) -> GpuBuffer:
        return GpuBuffer.attach(self.gpu, handle, size_bytes)

    def address(self, buffer: Buffer, resources: ExitStack) -> int:
        """Where this GPU finds a buffer: through peer access, or by pinning host memory."""
        if isinstance(buffer, GpuBuffer):
            self.gpu.reach(buffer.gpu)
            return buffer.address
        self.gpu.use()
        runtime.hostRegister(buffer.address, buffer.size_bytes, _PORTABLE_AND_MAPPED)
        resources.callback(runtime.hostUnregister, buffer.address)
        return int(runtime.pointerGetAttributes(buffer.address).devicePointer)

    def transfer(
        self,
        op: Transfer,
        sources: Sequence[Buffer],
        destinations: Sequence[Buffer],
        content: Content,
        resources: ExitStack,
    ) -> Work:
        inputs = [self.address(buffer, resources) for buffer in sources]
        outputs = [self.address(buffer, resources) for buffer in destinations]
        stream = resources.enter_context(self.gpu.stream())
        if op.executor == "dma":
            copy = partial(runtime.memcpyAsync, outputs[0], inputs[0])
            copy(1, runtime.memcpyDefault, stream.ptr)  # loads what the driver needs for it
            stream.synchronize()
            launch = partial(copy, op.size_bytes, runtime.memcpyDefault, stream.ptr)
            return Work(StreamLane(self.gpu, stream, launch))

        shape = Shape.of(op, self.gpu.sm_count)
        ends = np.zeros(1, _ENDS)
        ends["sources"][0, : len(inputs)] = inputs
        ends["destinations"][0, : len(outputs)] = outputs
        sums = None
        if not outputs:
            sums = resources.enter_context(closing(self.allocate(4 * shape.blocks)))
            sums.poison()
        arguments = (
            ends,
            np.uint64(op.size_bytes),
            np.uint32(content.fill_byte * 0x01010101),
            np.uint64(sums.address if sums else 0),
        )
        kernel = self.gpu.kernel("transfer.cu", "transfer", shape.options)
        launch = partial(kernel, (shape.blocks,), (shape.threads,), arguments, stream=stream)
        verify = partial(self._verify_read, sums, op.size_bytes, content) if sums else None
        return Work(StreamLane(self.gpu, stream, launch), verify)

    def gemm(self, op: Gemm, seed: int, resources: ExitStack) -> Work:
        return self._blas.gemm(op, seed, resources)

    def _verify_read(self, sums: GpuBuffer, size_bytes: int, content: Content) -> str | None:
        kernel = self.gpu.kernel("buffer.cu", "expected_checksum")
        arguments = (np.uint64(size_bytes), content_argument(content))
        expected = self.gpu.reduce(kernel, *arguments, initial=0)
        found = np.empty(sums.size_bytes // 4, np.uint32)
        runtime.memcpy(found.ctypes.data, sums.address, found.nbytes, runtime.memcpyDeviceToHost)
        return checksum_fault(int(found.sum(dtype=np.uint32)), expected % 2**32)
