"""Reads NVIDIA GPUs through NVML, with only those calls that do not wait out an interval."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pynvml

from linkgauge.workers.counters.base import CounterSelection, Probe, Unavailable
from linkgauge.workers.counters.totals import WrappingCounters
from linkgauge.workers.host.gpu.nvml import c2c_states, nvlink_states, read_fields
from linkgauge.workers.host.pci import TRANSFERS_PER_S
from linkgauge.workers.protocol.messages import SeriesKey

# The bits are power cap, hardware slowdown, software and hardware thermal slowdown, power brake.
_THROTTLE_REASONS = 0x4 | 0x8 | 0x20 | 0x40 | 0x80
_MEMORY_TEMPERATURE, _POWER_NOW = 82, 186
_PCIE_BYTES = (197, 198)
_NVLINK_KIB = {138: "nvlink_tx_bytes", 139: "nvlink_rx_bytes"}
_NVLINK_ERRORS = {
    161: "nvlink_replay_errors",
    162: "nvlink_recovery_errors",
    163: "nvlink_crc_errors",
    # Blackwell has these instead. Its field 213 is only 215 less 214.
    206: "nvlink_malformed_errors",
    207: "nvlink_overrun_errors",
    208: "nvlink_receive_errors",
    209: "nvlink_remote_errors",
    210: "nvlink_header_errors",
    211: "nvlink_integrity_errors",
    212: "nvlink_discard_errors",
    214: "nvlink_failed_recovery_errors",
    215: "nvlink_recovery_errors",
    219: "nvlink_effective_errors",
    221: "nvlink_symbol_errors",
}
_C2C_ERRORS = {231: "c2c_crc_errors", 232: "c2c_replay_errors", 233: "c2c_repeated_replay_errors"}
_LINK_READS = (
    (nvlink_states, _NVLINK_KIB, 1024, math.inf),
    (nvlink_states, _NVLINK_ERRORS, 1, 2.0),
    (c2c_states, _C2C_ERRORS, 1, 2.0),
)
"""Each read has the links that it covers, its fields, their scale, and its highest rate in Hz."""


def _busy(gpu: Any) -> Sequence[float]:
    rates = pynvml.nvmlDeviceGetUtilizationRates(gpu)
    return [rates.gpu, rates.memory]


def _power(gpu: Any) -> Sequence[float]:
    # From Ampere on, the plain call gives a mean over one second, which is longer than most steps.
    with suppress(pynvml.NVMLError):
        return read_fields(gpu, [_POWER_NOW], 1e-3)
    return [pynvml.nvmlDeviceGetPowerUsage(gpu) / 1e3]


def _clocks(gpu: Any) -> Sequence[float]:
    kinds = (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
    return [pynvml.nvmlDeviceGetClockInfo(gpu, kind) * 1e6 for kind in kinds]


def _throttled(gpu: Any) -> Sequence[float]:
    reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
    return [bool(reasons & _THROTTLE_REASONS), reasons]


_READS: dict[tuple[str, ...], Callable[[Any], Sequence[float]]] = {
    ("gpu_busy", "gpu_memory_busy"): _busy,
    ("gpu_temperature",): lambda gpu: [
        pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU)
    ],
    ("gpu_memory_temperature",): lambda gpu: [
        read_fields(gpu, [_MEMORY_TEMPERATURE])[0] or math.nan
    ],
    ("gpu_power",): _power,
    ("gpu_memory_used",): lambda gpu: [
        pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2).used
    ],
    ("sm_clock", "memory_clock"): _clocks,
    ("throttled", "throttle_reasons"): _throttled,
    ("pcie_width",): lambda gpu: [pynvml.nvmlDeviceGetCurrPcieLinkWidth(gpu)],
    ("pcie_speed",): lambda gpu: [TRANSFERS_PER_S[pynvml.nvmlDeviceGetCurrPcieLinkGeneration(gpu)]],
    ("pcie_replays",): lambda gpu: [pynvml.nvmlDeviceGetPcieReplayCounter(gpu)],
}


def _ecc_errors(gpu: Any) -> Sequence[float]:
    """The volatile counts start anew whenever the driver loads, which may be for every job."""
    kinds = (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
    return [pynvml.nvmlDeviceGetTotalEccErrors(gpu, k, pynvml.NVML_AGGREGATE_ECC) for k in kinds]


def _remapped_rows(gpu: Any) -> Sequence[float]:
    corrected, uncorrected, is_pending, has_failed = pynvml.nvmlDeviceGetRemappedRows(gpu)
    return [corrected + uncorrected, bool(is_pending), bool(has_failed)]


_ECC_HZ = 2.0
_ECC_READS = {
    ("ecc_corrected_errors", "ecc_uncorrected_errors"): _ecc_errors,
    ("remapped_rows", "row_remap_pending", "row_remap_failed"): _remapped_rows,
}


def probes(wanted: CounterSelection) -> Iterator[Probe]:
    for device, _, gpu in wanted_gpus(wanted):
        with suppress(pynvml.NVMLError, KeyError):
            lanes = pynvml.nvmlDeviceGetMaxPcieLinkWidth(gpu)
            max_per_s = lanes * TRANSFERS_PER_S[pynvml.nvmlDeviceGetMaxPcieLinkGeneration(gpu)] / 8
            totals = WrappingCounters(partial(read_fields, gpu, _PCIE_BYTES), max_per_s)
            series = [SeriesKey("pcie_tx_bytes", device), SeriesKey("pcie_rx_bytes", device)]
            yield Probe(series, totals.read, keep_up=totals.keep_up)
        for metrics, read in _READS.items():
            yield Probe([SeriesKey(metric, device) for metric in metrics], partial(read, gpu))
        for metrics, read in _ECC_READS.items():
            yield Probe([SeriesKey(name, device) for name in metrics], partial(read, gpu), _ECC_HZ)
        yield from _link_probes(gpu, device)


def _link_probes(gpu: Any, device: str) -> Iterator[Probe]:
    """Read the fields that this GPU has, on each of its links that is up."""
    for states, metrics, scale, hertz in _LINK_READS:
        if not (links := [link for link, is_up in states(gpu).items() if is_up]):
            continue
        with suppress(pynvml.NVMLError):
            first = read_fields(gpu, [(field, links[0]) for field in metrics])
            known = zip(metrics.items(), first, strict=True)
            fields = {name: field for (field, name), value in known if not math.isnan(value)}
            series = [SeriesKey(name, device, str(link)) for link in links for name in fields]
            ids = [(field, link) for link in links for field in fields.values()]
            yield Probe(series, partial(read_fields, gpu, ids, scale), hertz)


def wanted_gpus(wanted: CounterSelection) -> list[tuple[str, str, Any]]:
    """List each GPU's name, PCI address and handle. NVML ignores CUDA_VISIBLE_DEVICES."""
    if wanted.gpus == ():
        raise Unavailable("no GPU is in use")
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise Unavailable(f"NVIDIA's driver does not answer: {error}") from error
    found = []
    for index in range(count):
        with suppress(pynvml.NVMLError):  # the GPU is lost, or belongs to another job
            gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
            address = pynvml.nvmlDeviceGetPciInfo(gpu).busId
            model, uuid = pynvml.nvmlDeviceGetName(gpu), pynvml.nvmlDeviceGetUUID(gpu)
            if device := wanted.name(address, model, uuid):
                found.append((device, address, gpu))
    if not found:
        raise Unavailable("no NVIDIA GPU is in use")
    return found
