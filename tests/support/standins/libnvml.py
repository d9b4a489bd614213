"""Stands in for libnvidia-ml, under NVIDIA's own binding, which gives its structs and constants.

A GPU's `errors_per_s` maps a field's name, without `NVML_FI_DEV_`, to how fast it rises on link 0.
Its `ecc` counts corrected and uncorrected errors, and `rows` is what the row remapper tells.
It may also have `processes`, `used_bytes`, `is_mig` and `is_lost`.
"""

import ctypes
import time
from ctypes import c_uint, c_ulonglong, c_void_p

import pynvml as nv

from tests.support.standins.host import CLUSTER, HOST, ROOT, Refused, write

_ALL_LINKS = 0xFFFFFFFF
_FIELDS = {value: name[12:] for name, value in vars(nv).items() if name.startswith("NVML_FI_DEV_")}
_BEFORE_BLACKWELL = range(nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, nv.NVML_FI_DEV_NVLINK_GET_SPEED)
_SINCE_BLACKWELL = range(
    nv.NVML_FI_DEV_NVLINK_COUNT_XMIT_PACKETS, nv.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER + 1
)
_initialised = 0


def unsupported():
    return nv.NVML_ERROR_NOT_SUPPORTED


def _need(condition, status=nv.NVML_ERROR_NOT_SUPPORTED):
    if not condition:
        raise Refused(status)
    return condition


def _gpu(handle):
    _need(_initialised, nv.NVML_ERROR_UNINITIALIZED)
    _need(1 <= handle <= len(HOST["gpus"]), nv.NVML_ERROR_INVALID_ARGUMENT)
    _need(not HOST["gpus"][handle - 1].get("is_lost"), nv.NVML_ERROR_GPU_IS_LOST)
    return HOST["gpus"][handle - 1]


def _write_text(address, text):
    ctypes.memmove(address, text.encode() + b"\0", len(text) + 1)


def _getter(read, kind=c_uint):
    return lambda handle, value: write(kind, value, read(_gpu(handle)))


def nvmlInitWithFlags(flags: int):
    global _initialised
    _initialised += 1


def nvmlShutdown():
    global _initialised
    _initialised = _need(_initialised, nv.NVML_ERROR_UNINITIALIZED) - 1


def nvmlErrorString(status: int):
    return f"NVML error {status}"


def nvmlSystemGetDriverVersion(version):
    _write_text(version, "580.95.05")


def nvmlDeviceGetCount_v2(count):
    _need(_initialised, nv.NVML_ERROR_UNINITIALIZED)
    write(c_uint, count, len(HOST["gpus"]))


def nvmlDeviceGetHandleByIndex_v2(index: int, handle):
    _gpu(index + 1)
    write(c_void_p, handle, index + 1)


def _find(key, wanted, handle):
    known = [gpu[key] for gpu in HOST["gpus"]]
    _need(wanted in known, nv.NVML_ERROR_NOT_FOUND)
    nvmlDeviceGetHandleByIndex_v2(known.index(wanted), handle)


def nvmlDeviceGetHandleByUUID(uuid, handle):
    _find("uuid", ctypes.string_at(uuid).decode().removeprefix("GPU-"), handle)


def nvmlDeviceGetHandleByPciBusId_v2(address, handle):
    _find("address", ctypes.string_at(address).decode().lower()[-12:], handle)


def nvmlDeviceGetName(handle, name):
    _write_text(name, _gpu(handle)["model"])


def nvmlDeviceGetUUID(handle, uuid):
    _write_text(uuid, f"GPU-{_gpu(handle)['uuid']}")


def nvmlDeviceGetPciInfo_v3(handle, address):
    info, own = nv.nvmlPciInfo_t.from_address(address), _gpu(handle)["address"].upper()
    info.busIdLegacy, info.busId = own, f"0000{own}"
    info.domain, info.bus = int(own[:4], 16), int(own[5:7], 16)


def nvmlDeviceGetMemoryInfo(handle, address):
    memory = nv.c_nvmlMemory_t.from_address(address)
    memory.total = memory.free = _gpu(handle)["memory_bytes"]


def nvmlDeviceGetMemoryInfo_v2(handle, address):
    memory = nv.c_nvmlMemory_v2_t.from_address(address)
    _need(memory.version == nv.nvmlMemory_v2, nv.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    memory.total, memory.used = _gpu(handle)["memory_bytes"], _gpu(handle).get("used_bytes", 0)
    memory.free = memory.total - memory.used


def nvmlDeviceGetComputeRunningProcesses_v3(handle, count, address):
    pids = _gpu(handle).get("processes", ())
    _need(pids is not None)
    room = c_uint.from_address(count).value
    write(c_uint, count, len(pids))
    _need(room >= len(pids), nv.NVML_ERROR_INSUFFICIENT_SIZE)
    for info, pid in zip((nv.c_nvmlProcessInfo_t * room).from_address(address), pids, strict=False):
        info.pid = pid


def nvmlDeviceGetMigMode(handle, current, pending):
    for address in (current, pending):
        write(c_uint, address, _gpu(handle).get("is_mig", False))


def nvmlDeviceGetTotalEccErrors(handle, kind: int, lifetime: int, count):
    gpu = _gpu(handle)
    _need("GeForce" not in gpu["model"])
    name = "ECC_DBE" if kind == nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED else "ECC_SBE"
    rise = gpu.get("errors_per_s", {}).get(name, 0) * (time.time() - CLUSTER["booted_s"])
    before = gpu.get("ecc", (0, 0))[kind] if lifetime == nv.NVML_AGGREGATE_ECC else 0
    write(c_ulonglong, count, before + int(rise))


def nvmlDeviceGetRemappedRows(handle, corrected, uncorrected, is_pending, has_failed):
    _need("GeForce" not in _gpu(handle)["model"])
    rows = _gpu(handle).get("rows", (0, 0, 0, 0))
    for address, value in zip((corrected, uncorrected, is_pending, has_failed), rows, strict=True):
        write(c_uint, address, value)


def nvmlDeviceGetUtilizationRates(handle, address):
    rates = nv.c_nvmlUtilization_t.from_address(address)
    rates.gpu, rates.memory = 100, 40


def nvmlDeviceGetTemperature(handle, sensor: int, celsius):
    write(c_uint, celsius, 45)


def nvmlDeviceGetClockInfo(handle, kind: int, megahertz):
    write(c_uint, megahertz, 2619 if kind == nv.NVML_CLOCK_MEM else 1980)


nvmlDeviceGetPowerUsage = _getter(lambda gpu: 120_000)
nvmlDeviceGetCurrentClocksEventReasons = _getter(lambda gpu: 0, c_ulonglong)
nvmlDeviceGetPcieReplayCounter = _getter(lambda gpu: 0)
nvmlDeviceGetCurrPcieLinkWidth = _getter(lambda gpu: gpu["pcie"]["width"])
nvmlDeviceGetMaxPcieLinkWidth = _getter(lambda gpu: gpu["pcie"]["max_width"])
nvmlDeviceGetCurrPcieLinkGeneration = _getter(lambda gpu: gpu["pcie"]["generation"])
nvmlDeviceGetMaxPcieLinkGeneration = nvmlDeviceGetCurrPcieLinkGeneration
nvmlDeviceGetGpuMaxPcieLinkGeneration = nvmlDeviceGetCurrPcieLinkGeneration
nvmlDeviceGetNumaNodeId = _getter(lambda gpu: _need(gpu.get("own_numa_node")))
nvmlDeviceGetC2cModeInfoV = _getter(lambda gpu: int("c2c" in gpu))


def _link(gpu, kind, link):
    """Return a kind of link of a GPU, and whether this one is up."""
    links = _need(gpu.get(kind))
    _need(0 <= link < links["links"], nv.NVML_ERROR_INVALID_ARGUMENT)
    return links, link < links["up"]


def nvmlDeviceGetNvLinkState(handle, link: int, state):
    write(c_uint, state, int(_link(_gpu(handle), "nvlink", link)[1]))


def nvmlDeviceGetNvLinkVersion(handle, link: int, version):
    links, _ = _link(_gpu(handle), "nvlink", link)
    write(c_uint, version, getattr(nv, f"NVML_NVLINK_VERSION_{links['version']}"))


def nvmlDeviceGetNvLinkRemoteDeviceType(handle, link: int, kind):
    _need(_link(_gpu(handle), "nvlink", link)[1])
    write(c_uint, kind, nv.NVML_NVLINK_DEVICE_TYPE_SWITCH)


def _describe_fabric(gpu, info):
    if fabric := gpu.get("fabric"):
        info.state, info.status = nv.NVML_GPU_FABRIC_STATE_COMPLETED, nv.NVML_SUCCESS
        info.clusterUuid[:], info.cliqueId = [fabric["cluster"]] * 16, fabric["clique"]
    else:
        info.state = nv.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED


def nvmlDeviceGetGpuFabricInfo(handle, address):
    _describe_fabric(_gpu(handle), nv.c_nvmlGpuFabricInfo_t.from_address(address))


def nvmlDeviceGetGpuFabricInfoV(handle, address):
    info = nv.c_nvmlGpuFabricInfo_v2_t.from_address(address)
    is_known = info.version in (nv.nvmlGpuFabricInfo_v2, nv.nvmlGpuFabricInfo_v3)
    _need(is_known, nv.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    _describe_fabric(_gpu(handle), info)


def _field(gpu, moved, number, scope):
    host_tx, host_rx, peer_tx, peer_rx = moved
    name = _FIELDS.get(number, "")
    rise = gpu.get("errors_per_s", {}).get(name, 0) * (time.time() - CLUSTER["booted_s"])
    errors = int(rise) if scope in (0, _ALL_LINKS) else 0
    match name:
        case "MEMORY_TEMP":
            return 50
        case "POWER_INSTANT":
            return 120_000
        case "PCIE_COUNT_TX_BYTES" | "PCIE_COUNT_RX_BYTES":
            return 0 if "c2c" in gpu else (host_tx if "TX" in name else host_rx) % 2**32
        case "NVLINK_LINK_COUNT":
            return gpu.get("nvlink", {"links": 0})["links"]
        case "C2C_LINK_COUNT":
            return _need(gpu.get("c2c"))["links"]
    kind = _need(name.startswith(("NVLINK", "C2C")) and name.partition("_")[0].lower())
    links, is_up = _link(gpu, kind, 0 if scope == _ALL_LINKS else scope)
    match name:
        case "NVLINK_GET_STATE" | "C2C_LINK_GET_STATUS":
            return int(is_up)
        case "NVLINK_GET_VERSION":
            return getattr(nv, f"NVML_NVLINK_VERSION_{links['version']}")
    _need(is_up)
    is_blackwell = gpu["architecture"] == "sm_100"
    match name:
        case "NVLINK_GET_SPEED" | "NVLINK_SPEED_MBPS_COMMON" | "C2C_LINK_GET_MAX_BW":
            return links["mb_per_s"]
        case "NVLINK_THROUGHPUT_DATA_TX" | "NVLINK_THROUGHPUT_DATA_RX":
            sharers = 1 if scope == _ALL_LINKS else links["up"]
            return (peer_tx if name.endswith("TX") else peer_rx) // 1024 // sharers
    own_errors = _SINCE_BLACKWELL if is_blackwell else _BEFORE_BLACKWELL
    _need(number in own_errors or (is_blackwell and name.startswith("C2C_LINK_ERROR")))
    return errors


def nvmlDeviceGetFieldValues(handle, count: int, address):
    gpu = _gpu(handle)
    with open(f"{ROOT}/traffic", "rb") as file:  # noqa: PTH123
        moved = memoryview(file.read()).cast("q")[4 * handle - 4 : 4 * handle]
    for field in (nv.c_nvmlFieldValue_t * count).from_address(address):
        try:
            field.value.ullVal = _field(gpu, moved, field.fieldId, field.scopeId)
            field.valueType, field.nvmlReturn = nv.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG, 0
        except Refused as refusal:
            field.nvmlReturn = refusal.status
