"""Calls hipBLAS directly, because CuPy's wrapper ends the process when it is given bf16."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int64, c_void_p

from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import Gemm

# Each pair is a hipDataType and a hipblasComputeType_t. 16-bit types accumulate in fp32, as they
# do in training. The planner refuses the other types on an AMD GPU.
_TYPES = {"fp64": (1, 7), "fp32": (0, 2), "fp16": (2, 2), "bf16": (14, 2)}
_NOT_TRANSPOSED = 111
_DEFAULT_ALGORITHM = 160


class HipBlas:
    """A hipBLAS handle belongs to the GPU that is current when it is made."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.hipblasStatusToString.restype = ctypes.c_char_p
        self._handle = c_void_p()
        self._call("hipblasCreate", byref(self._handle))

    def product(self, op: Gemm, a: int, b: int, c: int, stream: int) -> Callable[[], None]:
        """Return a call that queues C = A B on the stream."""
        data_type, compute_type = _TYPES[op.dtype]
        scalar = c_double if op.dtype == "fp64" else c_float
        is_batch = op.batch > 1

        def matrix(address: int, rows: int, columns: int) -> list[object]:
            return [c_void_p(address), data_type, rows, *[c_int64(rows * columns)] * is_batch]

        function = "hipblasGemmStridedBatchedEx" if is_batch else "hipblasGemmEx"
        arguments = (
            *(self._handle, _NOT_TRANSPOSED, _NOT_TRANSPOSED, op.m, op.n, op.k),
            *(byref(scalar(1)), *matrix(a, op.m, op.k), *matrix(b, op.k, op.n)),
            *(byref(scalar(0)), *matrix(c, op.m, op.n), *[op.batch] * is_batch),
            *(compute_type, _DEFAULT_ALGORITHM),
        )

        def launch() -> None:
            self._call("hipblasSetStream", self._handle, c_void_p(stream))
            self._call(function, *arguments)

        return launch

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = self._library.hipblasStatusToString(status).decode()
            raise WorkError(f"cannot run the GEMM: {function} gave {name}")
