"""Finds the ways in which a NIC can reach a GPU's memory, and exports that memory as a dma-buf."""

import ctypes
import mmap
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_uint64

from linkgauge.workers.host.gpu import hip
from linkgauge.workers.host.gpu.discovery import cuda_error_name
from linkgauge.workers.host.topology import ROOT
from linkgauge.workers.protocol.inventory import Gpu

_DMA_BUF_SUPPORTED = 124
_HANDLE_TYPE_DMA_BUF_FD = 1
_NVIDIA_PEER_MEMORY = ("module/nvidia_peermem", "module/nv_peer_mem")
_AMD_PEER_MEMORY = ("kernel/mm/memory_peers/amdkfd", "kernel/memory_peers/amdkfd")


class NoDmaBuf(Exception):
    """The message says why a GPU's memory cannot be exported."""


def first_way(gpu: Gpu) -> str | None:
    """Name the way that a registration tries first. The NIC's driver may still refuse it."""
    with suppress(NoDmaBuf):
        _hsa() if gpu.is_amd else _cuda(gpu.ordinal)
        return "dmabuf"
    folders = _AMD_PEER_MEMORY if gpu.is_amd else _NVIDIA_PEER_MEMORY
    return "peermem" if any((ROOT / "sys" / folder).exists() for folder in folders) else None


def export_dmabuf(ordinal: int, is_amd: bool, address: int, size_bytes: int) -> tuple[int, int]:
    """Return a new descriptor, and the offset of `address` in it. The GPU must be the current one.

    Whole pages are exported, so the allocation must include them.
    """
    lead_bytes = address % mmap.PAGESIZE
    whole_bytes = lead_bytes + size_bytes + -(address + size_bytes) % mmap.PAGESIZE
    pages = (c_uint64(address - lead_bytes), c_size_t(whole_bytes))
    descriptor, offset = c_int(-1), c_uint64()
    if is_amd:
        if status := _hsa().hsa_amd_portable_export_dmabuf(
            *pages, *map(byref, (descriptor, offset))
        ):
            raise NoDmaBuf(f"hsa_amd_portable_export_dmabuf gave status {status:#x}")
    else:
        driver, kind = _cuda(ordinal), (_HANDLE_TYPE_DMA_BUF_FD, c_uint64(0))
        if status := driver.cuMemGetHandleForAddressRange(byref(descriptor), *pages, *kind):
            raise NoDmaBuf(f"cuMemGetHandleForAddressRange gave {cuda_error_name(driver, status)}")
    return descriptor.value, offset.value + lead_bytes


def _cuda(ordinal: int) -> ctypes.CDLL:
    driver, device, is_supported = ctypes.CDLL("libcuda.so.1"), c_int(), c_int()
    driver.cuDeviceGet(byref(device), ordinal)
    driver.cuDeviceGetAttribute(byref(is_supported), _DMA_BUF_SUPPORTED, device)
    if not is_supported.value:
        raise NoDmaBuf("the GPU's driver has none")
    return driver


def _hsa() -> ctypes.CDLL:
    """HIP links to the HSA runtime, whose call also gives the memory's offset in the dma-buf."""
    libraries = hip.linked_by("cupy_backends.cuda.api.runtime")
    if not hasattr(libraries, "hsa_amd_portable_export_dmabuf"):
        raise NoDmaBuf("this version of ROCm has none")
    return libraries
