"""Takes the inventory of a rank's host."""

import platform
import socket
from dataclasses import replace
from importlib.metadata import version

import psutil

from linkgauge.version import __version__
from linkgauge.workers.host import identity, memlock, network, nics, rdma, topology
from linkgauge.workers.host.gpu import amd, census, direct, nvidia
from linkgauge.workers.host.gpu.discovery import FoundGpus
from linkgauge.workers.host.verbs import devices, library
from linkgauge.workers.protocol.inventory import Inventory


def find_gpus() -> FoundGpus:
    """One CuPy serves one vendor, so at most one search finds any."""
    if (first := nvidia.find_gpus()).gpus:
        return first
    second = amd.find_gpus()
    return first if first.problem and not second.gpus else second


def _find_verbs() -> tuple[dict[str, str], str | None]:
    """Return the version of libibverbs, or else its problem. Without a device it has neither."""
    if all(port.link_layer == "Slingshot" for port in rdma.ports()):
        return {}, None
    try:
        devices.require_any_device()
    except library.Unusable as error:
        return {}, str(error)
    return {"libibverbs": library.version()}, None


def discover(use_gpus: bool, leaves_busy_gpus: bool = False) -> Inventory:
    found = FoundGpus()
    if use_gpus:
        found = census.find_idle_gpus(find_gpus) if leaves_busy_gpus else find_gpus()
    verbs_version, verbs_problem = _find_verbs()
    return Inventory(
        host=socket.gethostname(),
        cpu_model=topology.cpu_model(),
        cpus=topology.allowed_cpus(),
        numa_nodes=topology.numa_nodes(),
        free_bytes=min([psutil.virtual_memory().available, *topology.cgroup_room_bytes()]),
        gpus=tuple(
            gpu if gpu.why_untested else replace(gpu, gpudirect=direct.first_way(gpu))
            for gpu in found.gpus
        ),
        gpu_problem=found.problem,
        versions={
            "linkgauge": __version__,
            "python": platform.python_version(),
            "linux": platform.release(),
            "numpy": version("numpy"),
            **found.versions,
            **verbs_version,
        },
        interfaces=network.interfaces(),
        slurm_name=identity.slurm_name(),
        rdma_devices=rdma.active_devices(),
        nics=nics.find_nics([gpu.pci_address for gpu in found.gpus if gpu.pci_address]),
        verbs_problem=verbs_problem,
        memlock_bytes=memlock.limit_bytes(),
        visibility=found.visibility,
        boot_id=identity.boot_id(),
    )
