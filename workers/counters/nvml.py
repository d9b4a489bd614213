"""NVIDIA GPUs, through NVML. Only calls that answer in well under a millisecond are used."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pynvml

from linkgauge.workers.counters.base import Probe, Unavailable
from linkgauge.workers.messages import Series

# Power cap, hardware slowdown, software and hardware thermal slowdown, power brake.
_THROTTLE_REASONS = 0x4 | 0x8 | 0x20 | 0x40 | 0x80
_NVLINK_DATA_FIELDS = (138, 139)
_ALL_LINKS = 0xFFFFFFFF


def _busy(gpu: Any) -> Sequence[float]:
    rates = pynvml.nvmlDeviceGetUtilizationRates(gpu)
    return [rates.gpu, rates.memory]


def _power(gpu: Any) -> Sequence[float]:
    # From Ampere on, the plain call gives a mean over one second, which is longer than most steps.
    (field,) = pynvml.nvmlDeviceGetFieldValues(gpu, [pynvml.NVML_FI_DEV_POWER_INSTANT])
    milliwatts = pynvml.nvmlDeviceGetPowerUsage(gpu) if field.nvmlReturn else field.value.uiVal
    return [milliwatts / 1e3]


def _clocks(gpu: Any) -> Sequence[float]:
    kinds = (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
    return [pynvml.nvmlDeviceGetClockInfo(gpu, kind) * 1e6 for kind in kinds]


def _throttled(gpu: Any) -> Sequence[float]:
    return [bool(pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu) & _THROTTLE_REASONS)]


def _nvlink(gpu: Any) -> Sequence[float]:
    fields = pynvml.nvmlDeviceGetFieldValues(gpu, [(id, _ALL_LINKS) for id in _NVLINK_DATA_FIELDS])
    for field in fields:
        if field.nvmlReturn:
            raise pynvml.NVMLError(field.nvmlReturn)
    return [field.value.ullVal * 1024 for field in fields]


_READS: dict[tuple[str, ...], Callable[[Any], Sequence[float]]] = {
    ("gpu_busy", "gpu_memory_busy"): _busy,
    ("gpu_temperature",): lambda gpu: [
        pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU)
    ],
    ("gpu_power",): _power,
    ("gpu_memory_used",): lambda gpu: [
        pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2).used
    ],
    ("sm_clock", "memory_clock"): _clocks,
    ("throttled",): _throttled,
    ("pcie_width",): lambda gpu: [pynvml.nvmlDeviceGetCurrPcieLinkWidth(gpu)],
    ("pcie_generation",): lambda gpu: [pynvml.nvmlDeviceGetCurrPcieLinkGeneration(gpu)],
    ("pcie_replays",): lambda gpu: [pynvml.nvmlDeviceGetPcieReplayCounter(gpu)],
    ("nvlink_tx_bytes", "nvlink_rx_bytes"): _nvlink,
}


def probes(gpus: Mapping[str, str]) -> Iterator[Probe]:
    if not gpus:
        raise Unavailable("no NVIDIA GPU is in use")
    try:
        pynvml.nvmlInit()
        # By UUID: NVML numbers GPUs its own way, and ignores CUDA_VISIBLE_DEVICES.
        handles = {device: pynvml.nvmlDeviceGetHandleByUUID(uuid) for uuid, device in gpus.items()}
    except pynvml.NVMLError as error:
        raise Unavailable(f"NVML: {error}") from error
    for device, handle in handles.items():
        for metrics, read in _READS.items():
            yield Probe([Series(metric, device) for metric in metrics], partial(read, handle))
