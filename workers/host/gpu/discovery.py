"""Finds any vendor's GPUs and libraries, without making a context on a GPU."""

import ctypes
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from linkgauge.workers.host.topology import PCI_DEVICES, numa_node_of, pcie_chain
from linkgauge.workers.kernels.shapes import GpuLimits
from linkgauge.workers.protocol.inventory import NO_ORDINAL, Gpu, WhyUntested
from linkgauge.workers.protocol.messages import WorkError

NO_DEVICE = 100
"""CUDA and HIP both give this status when the process can see no GPU."""


@dataclass(frozen=True)
class FoundGpus:
    gpus: tuple[Gpu, ...] = ()
    problem: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    is_broken: bool = False
    """The problem lies in this host's hardware, and not in what is installed."""
    visibility: dict[str, str | None] = field(default_factory=dict)


def describe(ordinal: int, uuids: list[str], pci_devices: Path = PCI_DEVICES) -> Gpu:
    """Describe a GPU as far as CuPy and sysfs do for every vendor. All its memory seems free."""
    from cupy.cuda import runtime

    properties = runtime.getDeviceProperties(ordinal)
    address = runtime.deviceGetPCIBusId(ordinal).lower()
    slot = _slot(address, pci_devices)
    return Gpu(
        ordinal=ordinal,
        uuid=uuids[ordinal],
        pci_address=address,
        model=properties["name"].decode(),
        memory_bytes=properties["totalGlobalMem"],
        free_bytes=properties["totalGlobalMem"],
        cache_bytes=properties["l2CacheSize"],
        numa_node=numa_node_of(slot, pci_devices),
        peers=tuple(
            uuid
            for peer, uuid in enumerate(uuids)
            if peer != ordinal and runtime.deviceCanAccessPeer(ordinal, peer)
        ),
        pcie_chain=pcie_chain(slot, pci_devices),
        **asdict(GpuLimits.of(properties, runtime.is_hip)),
    )


def unopened(uuid: str, address: str | None, model: str, why: WhyUntested | None) -> Gpu:
    """Describe a GPU without its runtime, which alone knows its cache and SMs."""
    slot = address and _slot(address, PCI_DEVICES)
    return Gpu(
        ordinal=NO_ORDINAL,
        uuid=uuid,
        pci_address=address,
        model=model,
        memory_bytes=None,
        free_bytes=None,
        cache_bytes=0,
        sm_count=0,
        numa_node=numa_node_of(slot, PCI_DEVICES) if slot else None,
        peers=(),
        pcie_chain=pcie_chain(slot, PCI_DEVICES) if slot else (),
        architecture="",
        why_untested=why,
    )


def _slot(address: str, pci_devices: Path) -> str:
    """The partitions of a GPU have function numbers that sysfs does not know."""
    return address if (pci_devices / address).exists() else f"{address[:-1]}0"


def install_remedy(extra: str) -> str:
    return f'in linkgauge\'s source folder, run pip install ".[{extra}]"'


def cuda_error_name(driver: ctypes.CDLL, status: int) -> str:
    name = ctypes.c_char_p()
    driver.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"error {status}"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


@cache
def loaded(*names: str) -> ctypes.CDLL:
    """Open the copy of a library that is in this process, since a machine often has several."""
    maps = Path("/proc/self/maps").read_text()
    if not (found := re.search(rf" (/.*/lib(?:{'|'.join(names)})\.so\S*)$", maps, re.MULTILINE)):
        raise WorkError(f"CuPy has not loaded lib{names[0]}")
    return ctypes.CDLL(found[1])


def nccl_version() -> dict[str, str]:
    """Return NCCL's version if it loads. RCCL goes by NCCL's name and numbers."""
    with suppress(ImportError):
        from cupy_backends.cuda.libs import nccl

        code = nccl.get_version()
        return {"nccl": f"{code // 10000}.{code // 100 % 100}.{code % 100}"}
    return {}
