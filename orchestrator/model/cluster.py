"""A cluster is the ranks of a run, with the devices that each of them owns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from linkgauge.orchestrator.model.bound_paths import BoundPath, has_verbs_library, port_of
from linkgauge.orchestrator.model.errors import option
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.networks import Networks, NicKey
from linkgauge.orchestrator.model.nic_rails import is_usable
from linkgauge.orchestrator.model.rdma_ports import nearest_nics, rdma_devices
from linkgauge.orchestrator.model.switch_graph import SwitchGraph
from linkgauge.orchestrator.model.units import counted
from linkgauge.workers.protocol.inventory import Gpu, Inventory, MpiSupport, Nic, NumaNode
from linkgauge.workers.protocol.ops import Device, Op, PingPong, Transfer

Scope = Literal["node", "cluster"]
Memory = Literal["gpu", "host"]


@dataclass(frozen=True)
class Rank:
    index: int
    inventory: Inventory
    gpus: tuple[Gpu, ...]
    """The rank owns these, of the GPUs that it sees. `G0` is the first."""
    home_node: int
    """This NUMA node stands for the rank's host memory."""

    @cached_property
    def host(self) -> str:
        return self.inventory.host

    @cached_property
    def gpu_devices(self) -> tuple[Device, ...]:
        return tuple(Device(self.index, "G", index) for index in range(len(self.gpus)))

    @cached_property
    def numa_nodes(self) -> dict[int, NumaNode]:
        return {node.index: node for node in self.inventory.numa_nodes}

    @cached_property
    def rdma_devices(self) -> list[Nic]:
        """Each InfiniBand or RoCE device of the host has a NIC here, at its number."""
        return rdma_devices(self.inventory.nics)

    @property
    def has_nccl(self) -> bool:
        return "nccl" in self.inventory.versions

    @property
    def home(self) -> Device:
        return Device(self.index, "C", self.home_node)


class NetworkEnd(NamedTuple):
    """This is what the path of an op between hosts depends on, at one of its ranks."""

    host: str
    interfaces: dict[str, str]
    ports: dict[str, str]
    """The NICs that `tcp` and `rdma` can use map to what those paths call them."""
    defaults: tuple[bool, str]
    """These say whether it has NCCL, and which interface TCP takes unless it is told one."""

    def usable_nics(self, path: BoundPath) -> dict[str, str]:
        return self.interfaces if path == "tcp" else self.ports


class Cluster:
    def __init__(self, ranks: Sequence[Rank], mpi: MpiSupport | None = None) -> None:
        self.mpi = mpi
        """This is None unless MPI started the ranks."""
        self.ranks = tuple(ranks)
        self.hosts = grouped(ranks, lambda rank: rank.host)
        self.left_out: dict[int, str] = {}
        """This maps each rank that takes no further part to the reason. Later steps skip it."""
        self.down_nics: dict[NicKey, str] = {}
        """This maps each NIC that has stopped answering to the reason. Later steps skip its ops."""
        self.cut_off: dict[NicKey, str] = {}
        """Each NIC that reaches only its own leaf has the reason, which that leaf's NICs share."""
        self.only_over_rdma: set[NicKey] = set()
        """These are down or cut off over `rdma`, and may still carry `tcp`."""
        self.switch_graph = SwitchGraph()
        """This is what files and traces tell of the fabric. It is set before steps are planned."""
        self._listings = Counter((rank.host, gpu.uuid) for rank in ranks for gpu in rank.gpus)
        self._nearest: dict[str, dict[Device, Nic]] = {}

    @property
    def has_gpus(self) -> bool:
        return bool(self._listings)

    @cached_property
    def has_untested_gpus(self) -> bool:
        return any(gpu.why_untested for rank in self.ranks for gpu in rank.inventory.gpus)

    @cached_property
    def networks(self) -> Networks:
        hosts = self.hosts.items()
        gpus = {host: [gpu for rank in ranks for gpu in rank.gpus] for host, ranks in hosts}
        return Networks({host: ranks[0].inventory for host, ranks in hosts}, gpus)

    @cached_property
    def network_ends(self) -> list[NetworkEnd]:
        ends = []
        for rank in self.ranks:
            own = rank.inventory
            nics = self.hosts[own.host][0].inventory.nics
            usable = dict.fromkeys(own.interfaces, True) | {n.name: is_usable(n) for n in nics}
            interfaces = {name: name for name in usable if usable[name]}
            able = nics if has_verbs_library(own) else ()
            ports = {nic.name: port_of(nic) for nic in able if is_usable(nic, "rdma")}
            defaults = rank.has_nccl, next(iter(own.interfaces), "")
            ends.append(NetworkEnd(own.host, interfaces, ports, defaults))
        return ends

    def nearest_nic(self, device: Device) -> Nic | None:
        """Return the NIC that `rdma` takes for a device unless it is told one."""
        if (host := self.host(device)) not in self._nearest:
            found = self._nearest[host] = {}
            ranks, nics = self.hosts[host], self.networks.rdma_nics(host)
            gpus = [gpu for rank in ranks for gpu in rank.gpu_devices]
            nodes = [Device(rank.index, "C", node) for rank in ranks for node in rank.numa_nodes]
            for own in (gpus, nodes) if nics else ():
                found |= zip(own, nearest_nics([*map(self.hardware, own)], nics), strict=True)
        return self._nearest[host].get(device)

    def first_ranks(self) -> dict[str, int]:
        """Return the lowest rank that still takes part, for each host that has one."""
        present = (rank for rank in reversed(self.ranks) if rank.index not in self.left_out)
        return {rank.host: rank.index for rank in present}

    def host(self, device: Device) -> str:
        return self.ranks[device.rank].host

    def nics_of(self, op: Op) -> tuple[NicKey, ...]:
        """Return the NICs of a bound op between hosts: those that it names, or TCP's defaults."""
        src, dst = self.ranks[op.src.rank].inventory, self.ranks[op.dst.rank].inventory
        if src.host == dst.host or not isinstance(op, Transfer | PingPong):
            return ()
        names = op.network.interfaces or [next(iter(own.interfaces), "") for own in (src, dst)]
        return ((src.host, names[0]), (dst.host, names[1])) if all(names) else ()

    def has_failed_over(self, path: BoundPath, nic: NicKey) -> bool:
        """Tell whether a NIC's entry in `down_nics` or `cut_off`, if any, holds for a path."""
        return path == "rdma" or nic not in self.only_over_rdma

    def gpu(self, device: Device) -> Gpu:
        return self.ranks[device.rank].gpus[device.index]

    def hardware(self, device: Device) -> Gpu | NumaNode:
        rank = self.ranks[device.rank]
        return rank.gpus[device.index] if device.is_gpu else rank.numa_nodes[device.index]

    def identity(self, device: Device) -> tuple[str, str]:
        """Return a key that two devices share exactly when they are the same hardware."""
        name = self.gpu(device).uuid if device.is_gpu else f"NUMA node {device.index}"
        return self.host(device), name

    def is_shared_gpu(self, device: Device) -> bool:
        return device.is_gpu and self._listings[self.identity(device)] > 1

    def xgmi_hops(self, src: Device, dst: Device) -> int | None:
        """Return None unless both devices are GPUs of one host, and XGMI joins them."""
        if not (src.is_gpu and dst.is_gpu) or self.host(src) != self.host(dst):
            return None
        return hops_between(self.gpu(src), self.gpu(dst))

    def host_memory_near(self, gpu: Device) -> Device:
        """Return the GPU's own NUMA node if its rank may use that, and otherwise the rank's."""
        rank, node = self.ranks[gpu.rank], self.gpu(gpu).numa_node
        return Device(rank.index, "C", node) if node in rank.numa_nodes else rank.home

    def absence(self, device: Device) -> str | None:
        """Return None if the device exists, or else the rest of a message "X needs ..."."""
        if device.rank >= len(self.ranks):
            ranks, more = counted(len(self.ranks), "rank"), option("--ranks")
            return f"rank {device.rank}, but the run has {ranks}. Ask for more with {more}"
        rank = self.ranks[device.rank]
        if device.index in (range(len(rank.gpus)) if device.is_gpu else rank.numa_nodes):
            return None
        where = f"rank {rank.index} on {rank.host}"
        if not device.is_gpu:
            nodes = ", ".join(map(str, rank.numa_nodes))
            return f"NUMA node {device.index}, but {where} has only {nodes}"
        count = len(rank.gpus)
        has = {0: "no GPU", 1: "only GPU 0"}.get(count, f"GPUs 0-{count - 1}")
        advice = f"See linkgauge doctor, {option('--gpus')} and {option('--ranks')}"
        remedy = rank.inventory.gpu_problem or advice
        return f"GPU {device.index}, but {where} has {has}. {remedy[0].upper()}{remedy[1:]}"

    def groups(self, scope: Scope | None, memory: Memory | None) -> list[list[Device]]:
        """Return the sets of devices over which a pattern ranges by default, all at once."""
        if scope != "cluster":
            by_node = [_default_devices(ranks, memory) for ranks in self.hosts.values()]
            if scope == "node" or any(len(devices) > 1 for devices in by_node):
                return [devices for devices in by_node if devices]
        return [_default_devices(self.ranks, memory)]


def is_model(written: str | None, gpu_name: str) -> bool:
    """Say whether a plan's `model` starts a word of the name. None stands for every GPU."""
    return bool(re.search(rf"(?<!\w){re.escape(written or '')}", gpu_name, re.IGNORECASE))


def hops_between(own: Gpu, other: Gpu) -> int | None:
    """Count the XGMI hops between two GPUs: 0 for one GPU, and None if XGMI does not join them."""
    return 0 if own.uuid == other.uuid else dict(own.xgmi_hops).get(other.uuid)


def _default_devices(ranks: Sequence[Rank], memory: Memory | None) -> list[Device]:
    """Return the ranks' GPUs. With fewer than two, each rank's host memory joins them."""
    gpus = [device for rank in ranks for device in rank.gpu_devices if memory != "host"]
    if len(gpus) > 1 or memory == "gpu":
        return gpus
    return gpus + [rank.home for rank in ranks]
