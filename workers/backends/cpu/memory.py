"""Host memory, private or shared between the ranks of a node."""

import ctypes
import mmap
import os
import platform
from contextlib import suppress

import numpy as np

from linkgauge.workers.content import POISON_BYTE, Content
from linkgauge.workers.serving import WorkError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)

_SYS_MBIND = {"x86_64": 237, "aarch64": 235, "ppc64le": 259}
_MPOL_BIND = 2
_MFD_CLOEXEC = 1
_HUGE_PAGE_BYTES = 2 << 20


class HostBuffer:
    """Shared buffers are memfds: with no name in /dev/shm, none can be left behind."""

    def __init__(self, memory: mmap.mmap, descriptor: int | None = None) -> None:
        self._memory = memory
        self._descriptor = descriptor
        self.data = np.frombuffer(memory, np.uint8)
        self.address: int = self.data.ctypes.data
        self.size_bytes = len(memory)

    @staticmethod
    def allocate(size_bytes: int, shared: bool) -> "HostBuffer":
        descriptor = None
        try:
            if shared:
                # Through libc, because conda's Python lacks os.memfd_create.
                descriptor = _libc.memfd_create(b"linkgauge", _MFD_CLOEXEC)
                if descriptor < 0:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
                os.ftruncate(descriptor, size_bytes)
                memory = mmap.mmap(descriptor, size_bytes)
            else:
                memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError as error:
            raise WorkError(
                f"cannot allocate {size_bytes:,} bytes of host memory: {error.strerror}"
            ) from error
        if size_bytes >= _HUGE_PAGE_BYTES:
            with suppress(OSError):  # a kernel without huge pages
                memory.madvise(mmap.MADV_HUGEPAGE)
        return HostBuffer(memory, descriptor)

    @staticmethod
    def attach(handle: str, size_bytes: int) -> "HostBuffer":
        try:
            descriptor = os.open(handle, os.O_RDWR)
        except OSError as error:
            raise WorkError(
                f"cannot map another rank's memory through {handle}: {error.strerror}. "
                "The ranks of a node must share a user and a process namespace"
            ) from error
        try:
            # Populated now, so that no page fault is timed.
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            return HostBuffer(mmap.mmap(descriptor, size_bytes, flags=flags))
        finally:
            os.close(descriptor)

    def bind(self, numa_node: int) -> bool:
        """Have the pages made on that node. False where the system forbids it, as Docker does."""
        if platform.machine() not in _SYS_MBIND:
            return False
        mask = (ctypes.c_ulong * (numa_node // 64 + 1))()
        mask[numa_node // 64] = 1 << (numa_node % 64)
        arguments = (self.address, self.size_bytes, _MPOL_BIND, ctypes.addressof(mask))
        call = (_SYS_MBIND[platform.machine()], *arguments, 64 * len(mask) + 1, 0)
        return bool(_libc.syscall(*map(ctypes.c_ulong, call)) == 0)

    def fill(self, content: Content) -> None:
        for offset, piece in content.rows(self.size_bytes):
            self.data[offset : offset + piece.size] = piece

    def poison(self) -> None:
        ctypes.memset(self.address, POISON_BYTE, self.size_bytes)

    def first_mismatch(self, content: Content) -> int | None:
        for offset, piece in content.rows(self.size_bytes):
            if _libc.memcmp(self.address + offset, piece.ctypes.data, piece.size):
                return offset + int(np.argmax(self.data[offset : offset + piece.size] != piece))
        return None

    def export(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def close(self) -> None:
        # The mapping goes with its last view, so that nothing can be left pointing into it.
        del self.data, self._memory
        if self._descriptor is not None:
            os.close(self._descriptor)
