"""Calls cuBLASLt directly, for what CuPy's cuBLAS lacks: FP8, and batches."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_double, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from functools import partial

from linkgauge.workers.host.gpu.discovery import loaded
from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import Dtype, Gemm

CUBLAS_TYPES: dict[Dtype, tuple[int, int]] = {
    "fp64": (1, 70),
    "fp32": (0, 68),
    "tf32": (0, 77),
    "fp16": (2, 68),
    "bf16": (14, 68),
    "fp8": (28, 68),
}
"""Each pair is a cudaDataType and a cublasComputeType_t. Narrow types accumulate in fp32, as they
do in training."""
WORKSPACE_BYTES = 32 << 20

_TRANSPOSE_A, _SM_COUNT_TARGET = 3, 15
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_TRANSPOSED = 1


def product(
    op: Gemm, matrices: list[int], workspace: int, sms: int, stream: int, resources: ExitStack
) -> Callable[[], None]:
    """Return a call that queues C = A B on so many SMs. For FP8, A must be stored transposed."""
    data_type, compute_type = CUBLAS_TYPES[op.dtype]
    scalar, scalar_type = (c_double, 1) if op.dtype == "fp64" else (c_float, 0)

    def made(kind: str, *arguments: object) -> c_void_p:
        _call(f"{kind}Create", byref(handle := c_void_p()), *arguments)
        resources.callback(_call, f"{kind}Destroy", handle)
        return handle

    def layout(element: int, rows: int, columns: int) -> c_void_p:
        own = made("MatrixLayout", element, c_uint64(rows), c_uint64(columns), c_int64(rows))
        _set("MatrixLayout", own, _BATCH_COUNT, c_int32(op.batch))
        _set("MatrixLayout", own, _BATCH_STRIDE, c_int64(rows * columns))
        return own

    matmul = made("MatmulDesc", compute_type, scalar_type)
    _set("MatmulDesc", matmul, _SM_COUNT_TARGET, c_int32(sms))
    if is_fp8 := op.dtype == "fp8":
        _set("MatmulDesc", matmul, _TRANSPOSE_A, c_int32(_TRANSPOSED))
    a, b, c = map(c_void_p, matrices)
    of_a = layout(data_type, *((op.k, op.m) if is_fp8 else (op.m, op.k)))
    of_b = layout(data_type, op.k, op.n)
    of_c = layout(CUBLAS_TYPES[op.product_dtype][0], op.m, op.n)
    return partial(
        _call,
        *("Matmul", made(""), matmul, byref(scalar(1)), a, of_a, b, of_b, byref(scalar(0))),
        *(c, of_c, c, of_c, None, c_void_p(workspace), c_size_t(WORKSPACE_BYTES), c_void_p(stream)),
    )


def _set(kind: str, handle: c_void_p, attribute: int, value: c_int32 | c_int64) -> None:
    _call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


def _call(name: str, *arguments: object) -> None:
    library = loaded("cublasLt")
    if status := getattr(library, f"cublasLt{name}")(*arguments):
        library.cublasLtGetStatusName.restype = ctypes.c_char_p
        cause = library.cublasLtGetStatusName(status).decode()
        raise WorkError(f"cannot run the GEMM: cublasLt{name} gave {cause}")
