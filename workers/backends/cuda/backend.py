"""The CUDA back end: one GPU's memory, SMs and copy engines."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from linkgauge.workers.backends.base import (
    GEMM_TOLERANCE,
    Buffer,
    Work,
    checksum_fault,
    gemm_fault,
)
from linkgauge.workers.backends.cuda.gpu import NOTHING, CudaGpu
from linkgauge.workers.backends.cuda.memory import GpuBuffer, content_argument
from linkgauge.workers.content import Content
from linkgauge.workers.kernels import GEMM_ELEMENTS, MAX_ENDS, Shape
from linkgauge.workers.lanes.streams import StreamLane
from linkgauge.workers.ops import ELEMENT_BYTES, Dtype, Gemm, Transfer

_PORTABLE_AND_MAPPED = 3
_ENDS = np.dtype([("sources", "u8", MAX_ENDS), ("destinations", "u8", MAX_ENDS)])

# cudaDataType and cublasComputeType_t. The 16-bit types accumulate in fp32, as in training.
_CUBLAS_TYPES: dict[Dtype, tuple[int, int]] = {
    "fp64": (1, 70),
    "fp32": (0, 68),
    "tf32": (0, 77),
    "fp16": (2, 68),
    "bf16": (14, 68),
}
_NOT_TRANSPOSED = 0
_DEFAULT_ALGORITHM = -1


class CudaBackend:
    """A GPU that is listed twice has two of these, over one `CudaGpu`."""

    def __init__(self, ordinal: int) -> None:
        self.gpu = CudaGpu.numbered(ordinal)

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
        a, b, c = (resources.enter_context(closing(self.allocate(size))) for _, size in op.buffers)
        options = (f"-DELEMENT={GEMM_ELEMENTS[op.dtype]}",)
        randomise = self.gpu.kernel("gemm.cu", "randomise", options)
        for matrix, matrix_seed in ((a, seed), (b, seed ^ 0x5BD1E995)):
            count = matrix.size_bytes // ELEMENT_BYTES[op.dtype]
            address = np.uint64(matrix.address)
            self.gpu.run(randomise, address, np.uint64(count), np.uint32(matrix_seed))
        data_type, compute_type = _CUBLAS_TYPES[op.dtype]
        scalars = np.array([1, 0], np.float64 if op.dtype == "fp64" else np.float32)
        handle = self._cublas

        def launch() -> None:
            cupy.cuda.cublas.gemmEx(
                *(handle, _NOT_TRANSPOSED, _NOT_TRANSPOSED, op.m, op.n, op.k),
                *(scalars.ctypes.data, a.address, data_type, op.m, b.address, data_type, op.k),
                *(scalars.ctypes.data + scalars.itemsize, c.address, data_type, op.m),
                *(compute_type, _DEFAULT_ALGORITHM),
            )

        def verify() -> str | None:
            wrong = self.gpu.reduce(
                self.gpu.kernel("gemm.cu", "find_wrong", options),
                *map(np.uint64, (a.address, b.address, c.address, op.m, op.n, op.k)),
                np.float64(GEMM_TOLERANCE[op.dtype]),
                initial=NOTHING,
            )
            return None if wrong == NOTHING else gemm_fault(op, wrong % op.m, wrong // op.m)

        # cuBLAS loads its kernel at the first call, which must not be behind a gate.
        stream = resources.enter_context(self.gpu.stream())
        self.gpu.use(stream)
        launch()
        stream.synchronize()
        c.poison()
        return Work(StreamLane(self.gpu, stream, launch), verify)

    @cached_property
    def _cublas(self) -> int:
        self.gpu.use()
        return int(cupy.cuda.cublas.create())

    def _verify_read(self, sums: GpuBuffer, size_bytes: int, content: Content) -> str | None:
        kernel = self.gpu.kernel("buffer.cu", "expected_checksum")
        arguments = (np.uint64(size_bytes), content_argument(content))
        expected = self.gpu.reduce(kernel, *arguments, initial=0)
        found = np.empty(sums.size_bytes // 4, np.uint32)
        runtime.memcpy(found.ctypes.data, sums.address, found.nbytes, runtime.memcpyDeviceToHost)
        return checksum_fault(int(found.sum(dtype=np.uint32)), expected % 2**32)
