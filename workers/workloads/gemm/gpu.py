"""Runs a GEMM on a GPU, with the vendor's BLAS library."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache

import cupy
import numpy as np

from linkgauge.workers.backends.base import Work
from linkgauge.workers.backends.gpu.backend import GpuBackend
from linkgauge.workers.host.gpu import hip
from linkgauge.workers.host.gpu.context import NOT_FOUND
from linkgauge.workers.host.gpu.discovery import loaded
from linkgauge.workers.kernels import GEMM_ELEMENTS
from linkgauge.workers.lanes.streams import StreamLane
from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import ELEMENT_BYTES, Gemm
from linkgauge.workers.workloads.gemm import cublaslt
from linkgauge.workers.workloads.gemm.hipblas import HipBlas
from linkgauge.workers.workloads.tolerance import TOLERANCE, wrong_element

_NOT_TRANSPOSED = 0
_DEFAULT_ALGORITHM = -1


def prepare(op: Gemm, backend: GpuBackend, seed: int, resources: ExitStack) -> Work:
    gpu = backend.gpu
    a, b, c = (resources.enter_context(closing(backend.allocate(size))) for _, size in op.buffers)
    options = (f"-DELEMENT={GEMM_ELEMENTS[op.dtype]}",)
    randomise = gpu.kernel("gemm.cu", "randomise", options)
    for matrix, matrix_seed in ((a, seed), (b, seed ^ 0x5BD1E995)):
        count = matrix.size_bytes // ELEMENT_BYTES[op.dtype]
        gpu.run(randomise, np.uint64(matrix.address), np.uint64(count), np.uint32(matrix_seed))

    def verify() -> str | None:
        for matrix in range(op.batch):
            own = (each.address + matrix * each.size_bytes // op.batch for each in (a, b, c))
            wrong = gpu.reduce(
                gpu.kernel("gemm.cu", "find_wrong", options),
                *map(np.uint64, (*own, op.m, op.n, op.k)),
                np.float64(TOLERANCE[op.dtype]),
                initial=NOT_FOUND,
            )
            if wrong != NOT_FOUND:
                return wrong_element(op, matrix, wrong % op.m, wrong // op.m)
        return None

    stream = resources.enter_context(gpu.stream(op.sharing))
    blas, addresses = _blas(backend), [a.address, b.address, c.address]
    if isinstance(blas, CuBlas) and (op.dtype == "fp8" or op.batch > 1):
        space = resources.enter_context(closing(backend.allocate(cublaslt.WORKSPACE_BYTES)))
        sms = blas.sms_for(op)
        launch = cublaslt.product(op, addresses, space.address, sms, stream.ptr, resources)
    else:
        launch = blas.product(op, a.address, b.address, c.address, stream.ptr)
    # The library loads its kernel at the first call, which must not be behind a gate.
    gpu.use(stream)
    launch()
    stream.synchronize()
    c.poison()
    return Work(StreamLane(gpu, stream, launch), verify)


class CuBlas:
    """A cuBLAS handle belongs to the GPU that is current when it is made."""

    def __init__(self, sm_count: int) -> None:
        self._sm_count = sm_count
        self._handle = int(cupy.cuda.cublas.create())

    def sms_for(self, op: Gemm) -> int:
        """Return the count of SMs to plan for, in which 0 stands for all."""
        return op.sharing.spared_sms and self._sm_count - op.sharing.spared_sms

    def product(self, op: Gemm, a: int, b: int, c: int, stream: int) -> Callable[[], None]:
        """Return a call that queues C = A B. CuPy uses the current stream, so make it `stream`."""
        data_type, compute_type = cublaslt.CUBLAS_TYPES[op.dtype]
        scalars = np.array([1, 0], np.float64 if op.dtype == "fp64" else np.float32)
        handle, sms = self._handle, self.sms_for(op)
        if loaded("cublas").cublasSetSmCountTarget(ctypes.c_void_p(handle), sms):
            raise WorkError(f"cuBLAS cannot plan for {sms} SMs")

        def launch() -> None:
            cupy.cuda.cublas.gemmEx(
                *(handle, _NOT_TRANSPOSED, _NOT_TRANSPOSED, op.m, op.n, op.k),
                *(scalars.ctypes.data, a, data_type, op.m, b, data_type, op.k),
                *(scalars.ctypes.data + scalars.itemsize, c, data_type, op.m),
                *(compute_type, _DEFAULT_ALGORITHM),
            )

        return launch


@cache
def _blas(backend: GpuBackend) -> CuBlas | HipBlas:
    """Keep one handle for each back end, so that a GPU that is listed twice has two."""
    backend.gpu.use()
    if cupy.cuda.runtime.is_hip:
        return HipBlas(hip.linked_by("cupy_backends.cuda.libs.cublas"))
    return CuBlas(backend.gpu.limits.sm_count)
