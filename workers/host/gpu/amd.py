"""Finds the AMD GPUs that this process can use."""

import os
import re
import shutil
import socket
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from linkgauge.workers.host.gpu import discovery, hip
from linkgauge.workers.host.gpu.discovery import FoundGpus, first_line, install_remedy, nccl_version
from linkgauge.workers.host.topology import ROOT, read_text
from linkgauge.workers.protocol.inventory import Gpu, GpuLinks, WhyUntested
from linkgauge.workers.protocol.messages import WorkError

_MIN_ROCM = 7
"""Older versions ignore memory flags that they do not know, and have other hipBLAS enums."""
_XGMI, _WEIGHT_OF_A_HOP = 11, 15
"""The driver's topology gives an XGMI link this type, and this weight for each hop."""


def find_gpus(root: Path = ROOT) -> FoundGpus:
    if not (driver := root / "dev/kfd").exists():
        return FoundGpus()
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return _unusable(f"CuPy is not installed: {install_remedy('rocm')}")
        cause = error.__cause__ or error  # CuPy wraps the loader's message in a page of advice
        return _unusable(
            f"CuPy does not load ({first_line(cause)}): install ROCm {_MIN_ROCM}, "
            "with rocFFT and roctracer, and put its lib folder in LD_LIBRARY_PATH"
        )
    runtime = cupy.cuda.runtime
    if not runtime.is_hip:
        return _unusable(f"this CuPy is for CUDA: uninstall it, and {install_remedy('rocm')}")
    if not os.access(driver, os.R_OK | os.W_OK):
        return _unusable("this user may not open /dev/kfd: join the group that owns it")
    try:
        uuids = [
            _uuid(hip.runtime().serial(ordinal), runtime.deviceGetPCIBusId(ordinal).lower())
            for ordinal in range(runtime.getDeviceCount())
        ]
        gpus = tuple(_describe(ordinal, uuids, root) for ordinal in range(len(uuids)))
        major, rest = divmod(runtime.runtimeGetVersion(), 10**7)
    except (WorkError, RuntimeError, OSError) as error:
        if getattr(error, "status", None) == discovery.NO_DEVICE:
            return FoundGpus()
        return _unusable(f"HIP does not start ({first_line(error)}); see rocminfo")
    if major < _MIN_ROCM:
        return _unusable(f"HIP is version {major}: install ROCm {_MIN_ROCM}")
    if not shutil.which("hipcc"):
        return _unusable("CuPy needs hipcc to compile kernels: put ROCm's bin folder in PATH")
    versions = {"hip": f"{major}.{rest // 10**5}.{rest % 10**5}", "cupy": cupy.__version__}
    # Only a driver from outside the kernel's tree has a version.
    if driver_version := read_text(root / "sys/module/amdgpu/version").strip():
        versions["amdgpu_driver"] = driver_version
    return FoundGpus(gpus, versions=versions | nccl_version())


def listed_gpus() -> Iterator[Gpu]:
    """Yield the GPUs in ROCr's order, from sysfs. One is busy if a process has memory on it."""
    nodes, processes = _gpu_nodes(ROOT), ROOT / "sys/class/kfd/kfd/proc"
    for node in sorted(nodes, key=lambda node: int(node.name)):
        address, gpu_id = nodes[node], read_text(node / "gpu_id").strip()
        why: WhyUntested | None = None
        if not gpu_id or not processes.is_dir():
            why = "unknown"
        elif any(read_text(own).strip() != "0" for own in processes.glob(f"*/vram_{gpu_id}")):
            why = "busy"
        uuid = _uuid(b"%016x" % _properties(node).get("unique_id", 0), address)
        gpu = discovery.unopened(uuid, address, "AMD GPU", why)
        yield replace(gpu, links=tuple(_xgmi_links(node, nodes)))


def _unusable(cause: str) -> FoundGpus:
    return FoundGpus(problem=f"there is an AMD GPU, but {cause}")


def _describe(ordinal: int, uuids: list[str], root: Path) -> Gpu:
    import cupy

    gpu = discovery.describe(ordinal, uuids, root / "sys/bus/pci/devices")
    others = [(peer, uuid) for peer, uuid in enumerate(uuids) if peer != ordinal]
    links = [(uuid, hip.runtime().xgmi_hops(ordinal, peer)) for peer, uuid in others]
    nodes = _gpu_nodes(root)
    node = next((node for node, address in nodes.items() if address == gpu.pci_address), None)
    # HIP leaves out the Infinity Cache, which is far larger than L2.
    caches_kib = (
        [_properties(cache).get("size", 0) for cache in node.glob("caches/*")] if node else []
    )
    return replace(
        gpu,
        model=gpu.model or f"AMD {gpu.architecture}",
        free_bytes=cupy.cuda.Device(ordinal).mem_info[0],
        cache_bytes=max([gpu.cache_bytes, *(size << 10 for size in caches_kib)]),
        xgmi_hops=tuple((uuid, hops) for uuid, hops in links if hops is not None),
        links=tuple(_xgmi_links(node, nodes)) if node else (),
    )


def _uuid(serial: bytes, address: str) -> str:
    """Write a UUID as rocminfo does. Partitions can share a serial, and some GPUs have none."""
    if not re.fullmatch(rb"[0-9a-f]{16}", serial) or not int(serial, 16):
        return f"GPU-{socket.gethostname()}-{address}"
    function = address.rpartition(".")[2]
    return f"GPU-{serial.decode()}" + ("" if function == "0" else f".{function}")


def _gpu_nodes(root: Path) -> dict[Path, str]:
    """Map the folder of each GPU in the driver's topology to its PCI address."""
    nodes = {}
    for node in (root / "sys/class/kfd/kfd/topology/nodes").glob("*"):
        if (own := _properties(node)).get("simd_count"):
            domain, place = own.get("domain", 0), own.get("location_id", 0)
            nodes[node] = f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
    return nodes


def _xgmi_links(node: Path, nodes: dict[Path, str]) -> Iterator[GpuLinks]:
    """Yield the links to each peer. The driver lists only those that are up.

    Its least bandwidth is that of one link, and its greatest that of all direct links, in MB/s.
    Both are 0 before the MI200, and for a peer to which others forward. Partitions share their
    GPU's links, so they are given no rate.
    """
    is_partitioned = any(not address.endswith(".0") for address in nodes.values())
    for link in map(_properties, sorted(node.glob("io_links/*"))):
        peer = node.with_name(str(link.get("node_to")))
        if link.get("type") != _XGMI or _properties(peer).get("simd_count") == 0:
            continue
        one, together = link.get("min_bandwidth", 0), link.get("max_bandwidth", 0)
        gb_per_s = one / 1000 if one and not is_partitioned else None
        count = together // one if one else int(link.get("weight", 0) <= _WEIGHT_OF_A_HOP)
        yield GpuLinks("xgmi", count, True, nodes.get(peer), gb_per_s)


def _properties(folder: Path) -> dict[str, int]:
    text = read_text(folder / "properties")  # those of another job's GPUs cannot be read
    return {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", text, re.MULTILINE)}
