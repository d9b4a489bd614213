"""Steers the host memory that a library allocates for the calling thread."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_libc = ctypes.CDLL(None)

_SYS_GET_AND_SET = {"x86_64": (239, 238), "aarch64": (236, 237), "ppc64le": (260, 261)}
_MPOL_BIND = 2
_MAX_NODES = 1024
_Mask = ctypes.c_ulong * (_MAX_NODES // 64)


@contextmanager
def allocating_on(numa_node: int) -> Iterator[None]:
    """Does nothing where the system forbids it, as Docker does, so check the pages afterwards."""
    mode, before, wanted = ctypes.c_int(), _Mask(), _Mask()
    wanted[numa_node // 64] = 1 << numa_node % 64
    get, set_ = _SYS_GET_AND_SET.get(platform.machine(), (0, 0))
    is_bound = (
        get
        and _syscall(get, ctypes.addressof(mode), ctypes.addressof(before), _MAX_NODES + 1, 0, 0)
        and _syscall(set_, _MPOL_BIND, ctypes.addressof(wanted), _MAX_NODES + 1)
    )
    try:
        yield
    finally:
        if is_bound:
            _syscall(set_, mode.value, ctypes.addressof(before), _MAX_NODES + 1)


def _syscall(*call: int) -> bool:
    return bool(_libc.syscall(*map(ctypes.c_ulong, call)) == 0)
