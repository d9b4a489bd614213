"""GPU memory, private or shared between the ranks of a node."""

from collections.abc import Callable

import numpy as np
from cupy.cuda import runtime

from linkgauge.workers.backends.gpu.context import NOTHING, GpuContext
from linkgauge.workers.content import POISON_BYTE, Content
from linkgauge.workers.kernels import MAX_ENDS
from linkgauge.workers.serving import WorkError

_OUT_OF_MEMORY = 2
_IPC_GRANULE_BYTES = 2 << 20
"""An IPC handle shares a whole granule, so a shared buffer gets granules of its own."""

_CONTENT = np.dtype(
    [("seeds", "u4", MAX_ENDS), ("sources", "u4"), ("fill_word", "u4"), ("weights", "u4", 2)]
)


def content_argument(content: Content) -> object:
    """The `Content` of content.cuh. CuPy passes an array of one struct by value."""
    seeds = (*content.seeds, *[0] * (MAX_ENDS - len(content.seeds)))
    fill_word = content.fill_byte * 0x01010101
    return np.array([(seeds, len(content.seeds), fill_word, content.weights or (0, 0))], _CONTENT)


class GpuBuffer:
    def __init__(
        self, gpu: GpuContext, address: int, size_bytes: int, free: Callable[[int], None]
    ) -> None:
        self.gpu = gpu
        self.address = address
        self.size_bytes = size_bytes
        self._free = free

    @staticmethod
    def allocate(gpu: GpuContext, size_bytes: int, shared: bool) -> "GpuBuffer":
        gpu.use()
        padding = -size_bytes % _IPC_GRANULE_BYTES if shared else 0
        try:
            return GpuBuffer(gpu, runtime.malloc(size_bytes + padding), size_bytes, runtime.free)
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise WorkError(
                f"cannot allocate {size_bytes:,} bytes on GPU {gpu.ordinal}, "
                f"which has {runtime.memGetInfo()[0]:,} free"
            ) from error

    @staticmethod
    def attach(gpu: GpuContext, handle: bytes, size_bytes: int) -> "GpuBuffer":
        """Map another process's buffer for `gpu`, whichever GPU holds it."""
        gpu.use()
        address = runtime.ipcOpenMemHandle(handle)
        return GpuBuffer(gpu, address, size_bytes, runtime.ipcCloseMemHandle)

    def view(self, offset: int, size_bytes: int) -> "GpuBuffer":
        return GpuBuffer(self.gpu, self.address + offset, size_bytes, lambda _: None)

    def fill(self, content: Content) -> None:
        self.gpu.run(self.gpu.kernel("buffer.cu", "fill"), *self._span(), content_argument(content))

    def poison(self) -> None:
        self.gpu.use()
        runtime.memset(self.address, POISON_BYTE, self.size_bytes)
        runtime.deviceSynchronize()

    def first_mismatch(self, content: Content) -> int | None:
        kernel = self.gpu.kernel("buffer.cu", "find_mismatch")
        offset = self.gpu.reduce(kernel, *self._span(), content_argument(content), initial=NOTHING)
        return None if offset == NOTHING else offset

    def export(self) -> bytes:
        self.gpu.use()
        return bytes(runtime.ipcGetMemHandle(self.address))

    def close(self) -> None:
        self.gpu.use()
        self._free(self.address)

    def _span(self) -> tuple[np.uint64, np.uint64]:
        return np.uint64(self.address), np.uint64(self.size_bytes)
