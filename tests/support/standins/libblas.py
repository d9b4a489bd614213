"""Stands in for cuBLAS and hipBLAS, with the enums of library_types.h and their own headers."""

import ctypes

import numpy as np

from tests.support.standins import device, kernels
from tests.support.standins.device import current, require
from tests.support.standins.host import IS_AMD, write

R_32F, R_64F, R_16F, R_16BF = 0, 1, 2, 14
if IS_AMD:
    NOT_INITIALIZED, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 1, 3, 5, 7
    OP_N, GEMM_DEFAULT, COMPUTE_32F, COMPUTE_32F_FAST_TF32, COMPUTE_64F = 111, 160, 2, None, 7
else:
    NOT_INITIALIZED, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 1, 7, 13, 15
    OP_N, GEMM_DEFAULT, COMPUTE_32F, COMPUTE_32F_FAST_TF32, COMPUTE_64F = 0, -1, 68, 77, 70

_ELEMENTS = {
    (R_64F, COMPUTE_64F): np.float64,
    (R_32F, COMPUTE_32F): np.float32,
    (R_32F, COMPUTE_32F_FAST_TF32): np.float32,
    (R_16F, COMPUTE_32F): np.float16,
    (R_16BF, COMPUTE_32F): np.uint16,
}
_FLOP_PER_NS_AND_SM = 5
"""This is a thousandth of a real GPU's, so that a small GEMM takes a large one's time."""

_gpus, _streams = {}, {}


def create():
    _gpus[handle := 0x6600_0000_0000 + len(_gpus)] = current.gpu
    return handle


def hipblasCreate(handle):
    write(ctypes.c_void_p, handle, create())


def hipblasSetStream(handle, stream):
    require(handle in _gpus, NOT_INITIALIZED, "no such handle")
    _streams[handle] = stream


def hipblasStatusToString(status: int):
    return f"HIPBLAS_STATUS {status}"


def cublasSetSmCountTarget(handle, sms: int):
    require(handle in _gpus, NOT_INITIALIZED, "no such handle")
    require(0 <= sms <= _gpus[handle].facts["sms"], INVALID_VALUE, f"there are not {sms} SMs")


def hipblasGemmEx(
    handle, a_op: int, b_op: int, m: int, n: int, k: int, alpha, a, a_type: int, lda: int,
    b, b_type: int, ldb: int, beta, c, c_type: int, ldc: int, compute_type: int, algorithm: int,
):  # fmt: skip
    stream = device.stream_at(_streams.get(handle, 0))
    is_one_gpu = _gpus.get(handle) is current.gpu is stream.gpu
    require(is_one_gpu, EXECUTION_FAILED, "the handle, the stream and the thread differ in GPU")
    element = _ELEMENTS.get((a_type, compute_type))
    is_plain = a_op == b_op == OP_N and algorithm == GEMM_DEFAULT and a_type == b_type == c_type
    require(element and is_plain, NOT_SUPPORTED, "no such GEMM")
    scalar = ctypes.c_double if a_type == R_64F else ctypes.c_float
    scalars = (scalar.from_address(alpha).value, scalar.from_address(beta).value)
    require((lda, ldb, ldc, *scalars) == (m, k, m, 1, 0), INVALID_VALUE, "that is not C = A B")
    launch = kernels.Launch("", stream, 1, 1)

    def multiply():
        left = kernels.get(launch.array(a, m * k, element)).reshape(k, m)
        right = kernels.get(launch.array(b, k * n, element)).reshape(n, k)
        kernels.put(launch.array(c, m * n, element), (right @ left).ravel())
        slowdown = stream.gpu.facts.get("gemm_slowdown", 1)
        return slowdown * 2 * m * n * k / (_FLOP_PER_NS_AND_SM * stream.sms)

    stream.queue(multiply)
