"""Finds the NVIDIA GPUs that this process can use."""

import ctypes
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pynvml

from linkgauge.workers.host.gpu import discovery, nvml
from linkgauge.workers.host.gpu.discovery import FoundGpus, first_line, install_remedy, nccl_version
from linkgauge.workers.protocol.inventory import Gpu

_STUB_LIBRARY = 34
_BROKEN = (214, 802)
"""The driver has met an uncorrectable ECC error, or the NVSwitch fabric is not ready."""
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_OLDEST_IN_CUDA_13 = 75
"""CUDA 13 dropped the GPUs before this compute capability, such as the V100."""


def find_gpus() -> FoundGpus:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return FoundGpus()
    status = driver.cuInit(0)
    if status in (discovery.NO_DEVICE, _STUB_LIBRARY):
        return FoundGpus()
    if status:
        cause = discovery.cuda_error_name(driver, status)
        problem = f"the NVIDIA driver does not start ({cause}); see nvidia-smi"
        return FoundGpus(problem=problem, is_broken=status in _BROKEN)
    number = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(number))
    major, minor = number.value // 1000, number.value % 1000 // 10
    if major < 12:
        cause = f"its driver is for CUDA {major}.{minor}: install driver 525 or later"
        return FoundGpus(problem=f"there is an NVIDIA GPU, but {cause}")
    remedy = install_remedy(f"cuda{min(newest_cuda(driver, major), 13)}")
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else "does not load"
        return FoundGpus(problem=f"there is an NVIDIA GPU, but CuPy {cause}: {remedy}")
    if cupy.cuda.runtime.is_hip:
        cause = "this CuPy is for ROCm: uninstall it"
        return FoundGpus(problem=f"there is an NVIDIA GPU, but {cause}, and {remedy}")
    versions = {"cuda_driver": f"{major}.{minor}", "cupy": cupy.__version__}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        versions["nvidia_driver"] = pynvml.nvmlSystemGetDriverVersion()
    try:
        compiler = cupy.cuda.nvrtc.getVersion()
        versions["nvrtc"] = "{}.{}".format(*compiler)
        uuids = [_uuid(driver, ordinal) for ordinal in range(cupy.cuda.runtime.getDeviceCount())]
        gpus = tuple(_describe(ordinal, uuids) for ordinal in range(len(uuids)))
    except (RuntimeError, ImportError, OSError) as error:
        return FoundGpus(problem=f"CuPy cannot use the GPUs ({first_line(error)}): {remedy}")
    for gpu in gpus:
        if compiler[0] >= 13 and int(gpu.architecture.removeprefix("sm_")) < _OLDEST_IN_CUDA_13:
            return FoundGpus(
                problem=f"this CuPy is for CUDA {compiler[0]}, which cannot compile for the "
                f"{gpu.model} ({gpu.architecture}): uninstall it, and {install_remedy('cuda12')}"
            )
    return FoundGpus(gpus, versions=versions | nccl_version())


def newest_cuda(driver: ctypes.CDLL, cuda_major: int) -> int:
    """Return the newest major version of CUDA that suits both the driver and all of its GPUs."""
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    driver.cuDeviceGetCount(ctypes.byref(count))
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        if 0 < 10 * major.value + minor.value < _OLDEST_IN_CUDA_13:
            return 12
    return cuda_major


def _uuid(driver: ctypes.CDLL, ordinal: int) -> str:
    """Ask the driver, because CuPy cuts a UUID short at its first zero byte."""
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    status = driver.cuDeviceGet(ctypes.byref(device), ordinal)
    if status := status or driver.cuDeviceGetUuid_v2(raw, device):
        raise RuntimeError(f"GPU {ordinal} gives no UUID: driver error {status}")
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


def _describe(ordinal: int, uuids: list[str]) -> Gpu:
    gpu = discovery.describe(ordinal, uuids)
    with suppress(pynvml.NVMLError):
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        gpu = with_links(gpu, handle)
        return replace(gpu, free_bytes=pynvml.nvmlDeviceGetMemoryInfo(handle).free)
    return gpu


def with_links(gpu: Gpu, handle: Any) -> Gpu:
    gpu = replace(gpu, links=nvml.links(handle), nvlink_domain=nvml.nvlink_domain(handle))
    if slot := nvml.pcie_link(handle, str(gpu.pci_address)):
        with_slot = replace(gpu, pcie_chain=(*gpu.pcie_chain, slot))
        return with_slot if with_slot.narrowest_link is slot else gpu
    return gpu
