"""Lists a host's GPUs from their kernel driver, and hides from CUDA and HIP those to leave alone.

A thread that has chosen no device works on the first, so only a GPU that is hidden is safe.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pynvml

from linkgauge.workers.host.gpu import amd, nvidia, nvml
from linkgauge.workers.host.gpu.discovery import FoundGpus, unopened
from linkgauge.workers.host.gpu_vendor import is_amd_host, is_nvidia_host
from linkgauge.workers.host.pci import short_address
from linkgauge.workers.protocol.inventory import Gpu, WhyUntested

_CUDA, _HIP, _ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))
_MAX_IDLE_BYTES = 128 << 20
"""An idle GPU has a few MiB in use, and a context takes several hundred."""


def find_idle_gpus(find_gpus: Callable[[], FoundGpus]) -> FoundGpus:
    """Return all of the host's GPUs in its driver's order, of which only the idle ones are open."""
    problem = None
    try:
        listed = list(amd.listed_gpus() if is_amd_host() else _listed_by_nvml())
    except pynvml.NVMLError as error:
        listed = []
        if is_nvidia_host():
            problem = f"NVML cannot tell which GPUs are in use ({error}); see nvidia-smi"
    given = _given(listed)
    listed = [
        gpu if gpu in given or gpu.why_untested == "lost" else replace(gpu, why_untested="hidden")
        for gpu in listed
    ]
    idle = {number: gpu for number, gpu in enumerate(listed) if not gpu.why_untested}
    visibility: dict[str, str | None] = {_CUDA: ",".join(gpu.uuid for gpu in idle.values())}
    if is_amd_host():
        visibility = {_ROCR: ",".join(map(str, idle)), _HIP: None, _CUDA: None}
    show_only(visibility)
    found = find_gpus() if idle else FoundGpus(problem=problem)
    opened = {gpu.pci_address: gpu for gpu in found.gpus}
    why: WhyUntested = "lost" if found.is_broken else "unusable"
    gpus = (
        gpu if gpu.why_untested else opened.get(gpu.pci_address, replace(gpu, why_untested=why))
        for gpu in listed
    )
    return replace(found, gpus=tuple(gpus), visibility=visibility)


def show_only(visibility: Mapping[str, str | None]) -> None:
    """Set or remove variables, which must be done before CUDA or HIP starts in this process."""
    for name, value in visibility.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _given(gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    """Return the GPUs that the environment names, by their numbers or the starts of their UUIDs."""
    names = [_CUDA]
    if is_amd_host():  # HIP chooses among those of ROCr. Slurm gives CUDA's variable ROCr's value.
        names = [name for name in (_ROCR, _HIP) if name in os.environ] or names
    for text in (os.environ[name] for name in names if name in os.environ):
        chosen = []
        for term in map(str.strip, text.split(",")):
            named = [gpu for n, gpu in enumerate(gpus) if term == str(n)]
            named += [gpu for gpu in gpus if term.startswith("GPU-") and gpu.uuid.startswith(term)]
            if len(named) != 1:
                break  # CUDA too ignores all that follows a term that it cannot use.
            chosen += named
        gpus = chosen
    return gpus


def _listed_by_nvml() -> Iterator[Gpu]:
    pynvml.nvmlInit()
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            address = short_address(pynvml.nvmlDeviceGetPciInfo(handle).busId)
            uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
            gpu = unopened(uuid, address, model, _why_not_idle(handle))
            yield nvidia.with_links(gpu, handle)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # CUDA does not count that one.
                yield unopened(f"lost-{index}", None, "NVIDIA GPU", "lost")


def _why_not_idle(handle: Any) -> WhyUntested | None:
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return "mig"
    try:
        if pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
            return "busy"
        used_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used
    except pynvml.NVMLError as error:
        return "lost" if error.value == pynvml.NVML_ERROR_GPU_IS_LOST else "unknown"
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle):
            return "busy"
    # In a container, the processes of others may not be listed. Beside a Grace CPU, Linux keeps
    # pages of its own in the GPU's memory.
    return "busy" if used_bytes > _MAX_IDLE_BYTES and not nvml.c2c_states(handle) else None
