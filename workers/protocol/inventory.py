"""Describes what one rank finds on its host.

A run's roster file holds these records, so keep their names and add fields only at the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from linkgauge.workers.protocol.wire import record

SWITCH, HOST = "switch", "host"

WhyUntested = Literal["busy", "hidden", "mig", "unknown", "unusable", "lost"]
WHY_UNTESTED: dict[WhyUntested, str] = {
    "busy": "is in use",
    "hidden": "was not given to this run",
    "mig": "is split by MIG",
    "unknown": "may be in use, which its driver does not tell",
    "unusable": "cannot be used by this installation",
    "lost": "does not answer its driver",
}
NO_ORDINAL = -1
"""A GPU has this ordinal if it is hidden from the process's runtime."""


@record
class PcieLink:
    address: str
    speed_gt_per_s: float
    """The link can go this fast. Its present speed says little, since an idle link slows down."""
    width: int
    """So many lanes are in use."""
    max_width: int


def narrowest_link(chain: Sequence[PcieLink]) -> PcieLink | None:
    return min(chain, key=lambda link: link.speed_gt_per_s * link.width, default=None)


@record
class GpuLinks:
    """These links of a GPU have the same kind, state, far end and speed."""

    kind: str
    """This is `nvlink`, `xgmi` or `c2c`."""
    count: int
    """It is 0 for a peer on XGMI to which other GPUs forward."""
    is_up: bool
    far_end: str | None
    """This is `SWITCH`, `HOST` or a GPU's PCI address, if it is known."""
    gb_per_s: float | None
    """One link signals at this rate in each direction."""


@record
class Gpu:
    ordinal: int
    """The process that found the GPU gives it this number. Another rank may use another."""
    uuid: str
    pci_address: str | None
    model: str
    memory_bytes: int | None
    free_bytes: int | None
    cache_bytes: int
    sm_count: int
    numa_node: int | None
    peers: tuple[str, ...]
    """The GPU can address the memory of the GPUs with these UUIDs."""
    pcie_chain: tuple[PcieLink, ...] = ()
    """The links lead from the GPU up to the root port."""
    architecture: str = "sm_90"
    """The compiler knows the GPU by this name, such as `sm_90` or `gfx90a`."""
    wave_size: int = 32
    shared_bytes: int = 227 << 10
    """One block can have at most this much shared memory."""
    xgmi_hops: tuple[tuple[str, int], ...] = ()
    """Each pair gives the UUID of a peer on XGMI, and the hops to it."""
    nvlink_domain: str | None = None
    """GPUs of different hosts reach each other over NVLink if they have the same domain."""
    links: tuple[GpuLinks, ...] = ()
    gpudirect: str | None = None
    """A NIC would first try to reach its memory by `dmabuf` or `peermem`, if by either."""
    why_untested: WhyUntested | None = None
    """No op may use it, for this reason, and it is known only as its kernel driver describes it."""

    @property
    def is_amd(self) -> bool:
        return self.architecture.startswith("gfx")

    @property
    def narrowest_link(self) -> PcieLink | None:
        return narrowest_link(self.pcie_chain)


@record
class NumaNode:
    index: int
    cpus: tuple[int, ...]
    """The rank may use these cores of the node."""
    memory_bytes: int | None
    free_bytes: int | None
    cache_bytes: int


@record
class Nic:
    """A NIC is one port of a network adapter, or what stands for one, such as a bond."""

    name: str
    """This is its interface, or its RDMA device if it has no interface."""
    addresses: tuple[str, ...] = ()
    """Each has the length of its prefix, as in `10.1.0.7/24`."""
    routes: tuple[str, ...] = ()
    """The main routing table sends these subnets through it, by way of a gateway.

    A default route is `0.0.0.0/0` or `::/0`.
    """
    is_up: bool = True
    """It is switched on, and has a carrier."""
    is_physical: bool = True
    """It is a device, and not software or a hypervisor's stand-in, so its speed is a rating."""
    gbit_per_s: float | None = None
    """The link has negotiated this speed."""
    max_gbit_per_s: float | None = None
    model: str | None = None
    rdma_device: str | None = None
    hardware_address: str | None = None
    """This is its port's GUID on InfiniBand, and otherwise its MAC address."""
    driver: str | None = None
    firmware: str | None = None
    mtu: int | None = None
    pci_address: str | None = None
    pcie_chain: tuple[PcieLink, ...] = ()
    """The links lead from the NIC up to the root port."""
    numa_node: int | None = None
    nearest_gpus: tuple[str, ...] = ()
    """No GPU is nearer to it in the PCIe tree than those with these PCI addresses."""
    not_for_data: str | None = None
    """Its own host shows that it carries no data between nodes, for this reason."""
    part_of: str | None = None
    """The NIC of this name stands for it, as a bond does for its members."""
    rdma_port: int | None = None
    link_layer: str | None = None
    """Its RDMA port speaks `InfiniBand`, `Ethernet`, `iWARP`, `usNIC`, `EFA` or `Slingshot`."""


@record
class Inventory:
    host: str
    cpu_model: str
    cpus: tuple[int, ...]
    numa_nodes: tuple[NumaNode, ...]
    """The rank may allocate on these nodes."""
    free_bytes: int | None
    """The job may still take this much host memory, within its cgroup's limit."""
    gpus: tuple[Gpu, ...] = ()
    gpu_problem: str | None = None
    """GPUs that are present cannot be used for this reason."""
    versions: dict[str, str] = field(default_factory=dict)
    interfaces: dict[str, str] = field(default_factory=dict)
    """Each interface that is up maps to its address. The first is the default for `tcp`."""
    slurm_name: str | None = None
    hostname: str | None = None
    """The machine calls itself this, where the run knows it as `host` by another name."""
    rdma_devices: tuple[str, ...] = ()
    """These RDMA devices have a port that is active."""
    nics: tuple[Nic, ...] = ()
    """Loopback is not among them."""
    verbs_problem: str | None = None
    """RDMA devices that are present cannot be used through libibverbs for this reason."""
    memlock_bytes: int | None = None
    """A worker may pin this much memory, or any amount if it is None."""
    visibility: dict[str, str | None] = field(default_factory=dict)
    """A worker sets these variables, or removes those that are None, to hide the untested GPUs."""
    boot_id: str | None = None


@dataclass(frozen=True, slots=True)
class MpiSupport:
    threads: bool
    """Several threads may call MPI at once, as the agent and its worker do."""
    gpu_memory: bool
