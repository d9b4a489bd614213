"""A rail joins one device of each node, and may be held to one NIC of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from linkgauge.orchestrator.model.bound_paths import BoundPath, bound_path
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.nic_choice import AUTO, NicChoice
from linkgauge.orchestrator.model.nic_rails import NicRail, joined
from linkgauge.orchestrator.model.rdma_ports import nearness
from linkgauge.orchestrator.patterns.groups import DeviceChoice
from linkgauge.workers.protocol.ops import Device, Network

Ends = Sequence[Device | None]
"""These are one device of each node, or None where a node has no part."""
RouteNeed = Literal["none", "traced", "known"]
"""A test asks nothing of its routes, traces those of its TCP ops, or prefers the paths whose
routes can be known."""


@dataclass(frozen=True)
class Rail:
    ends: Ends
    nics: NicRail | None = None
    """Its ops cross these NICs, and are skipped where one of them is down or missing."""
    path: BoundPath | None = None
    """Its ops take this path, and are bound to those NICs."""

    @property
    def has_gpus(self) -> bool:
        return any(end and end.is_gpu for end in self.ends)


def rails_between_hosts(
    cluster: Cluster,
    choice: DeviceChoice,
    network: Network,
    nics: NicChoice | None,
    routes: RouteNeed,
) -> list[list[Rail]]:
    """Return the rails in sets. Two sets never run at once, since they may share a NIC."""
    path, networks = bound_path(network), cluster.networks
    if network.interface and path:
        nics = NicChoice.parse(network.interface)
    if nics and nics != AUTO:
        return [_of_choice(cluster, choice, nics, path or "tcp")]
    own = [Rail(ends) for ends in _by_device(cluster, choice)]
    is_free = nics and not choice.devices and choice.memory != "gpu"
    if path == "rdma":
        own = [_through_nearest_nics(cluster, rail.ends) for rail in own]
        if not (is_free and (chosen := networks.chosen(AUTO, path))):
            return [own]
        # Host memory tests every NIC, whether or not GPUDirect can be had.
        return [own] * own[0].has_gpus + [_by_nic(cluster, chosen, path)]
    if not is_free or network.transport not in (None, "tcp"):
        return [own]
    if networks.over_rdma and not path:
        return _preferring_rdma(cluster, own, routes)
    return _covering_every_nic(cluster, own, network, routes)


def _of_choice(
    cluster: Cluster, choice: DeviceChoice, nics: NicChoice, path: BoundPath
) -> list[Rail]:
    """Give each chosen NIC a rail, or one for each device if the test names those."""
    by_device = _by_device(cluster, choice.on_host_if(True))
    if not cluster.networks.are_known:
        return [Rail(ends, path=path) for ends in by_device]
    chosen = cluster.networks.chosen(nics, path)
    if choice.devices:
        return [Rail(_on(rail, ends, cluster), rail, path) for ends in by_device for rail in chosen]
    return (_by_nic_from_gpus if choice.memory == "gpu" else _by_nic)(cluster, chosen, path)


def _preferring_rdma(cluster: Cluster, own: list[Rail], routes: RouteNeed) -> list[list[Rail]]:
    """Take `rdma` where it exists, and `tcp` on the other data NICs and where it is traced."""
    networks, over_rdma = cluster.networks, cluster.networks.over_rdma
    # Only TCP's flows can be traced and steered, and so name the cables of a routed network.
    is_wanted = routes == "known" or (routes == "traced" and not own[0].has_gpus)
    is_traced = is_wanted and bool(cluster.switch_graph.addresses)
    over_tcp = [
        rail
        for rail in networks.chosen(AUTO)
        if rail not in over_rdma or (is_traced and rail.usual.link_layer != "InfiniBand")
    ]
    # MPI may cross what no rail does: other RDMA NICs, and racks that have a network each.
    reaches_more = networks.rdma_only.keys() - networks.taken_over_rdma
    needs_mpi = cluster.mpi and (reaches_more or len(joined(over_rdma)) < len(over_rdma))
    sets = [
        own if own[0].has_gpus or needs_mpi else [],
        _by_nic(cluster, over_rdma, "rdma"),
        _by_nic(cluster, over_tcp, "tcp"),
    ]
    return list(filter(None, sets))


def _covering_every_nic(
    cluster: Cluster, own: list[Rail], network: Network, routes: RouteNeed
) -> list[list[Rail]]:
    """Keep a test's own rails where they cross the data NICs, and give the others one each."""
    networks, graph = cluster.networks, cluster.switch_graph
    if not (data := networks.chosen(AUTO)):
        return [own]
    must_steer = routes == "known" and bool(graph.addresses)  # MPI and NCCL cannot be steered.
    # Racks may have a network each, between which no route is to be seen.
    as_one = joined(data) if data[1:] else data
    # MPI and NCCL prefer RDMA, but their sockets may well take a management network.
    has_rdma = any(nic.rdma_device for nic in as_one[0].nics.values())
    is_preferred = networks.data_rails == networks.rails or has_rdma
    is_only_way = len(as_one) == 1 and is_preferred and not networks.rdma_only
    if own[0].has_gpus:
        taken = networks.taken_by_nccl
        if routes == "known" and graph.forwarding:
            taken = {(host, nic) for (host, _), nic in networks.nic_of_gpu.items()}

        def is_crossed(rail: NicRail) -> bool:
            keys = ((host, nic.name) for host, nic in rail.nics.items())
            return rail.is_whole and (is_only_way or taken.issuperset(keys))

        others = [rail for rail in data if must_steer or not is_crossed(rail)]
        return [own, _by_nic(cluster, others, "tcp")] if others else [own]
    takes_mpi = cluster.mpi and not network.implies_tcp
    if takes_mpi and networks.rdma_only:
        return [own, _by_nic(cluster, data, "tcp")]
    if is_only_way if takes_mpi else len(as_one) == 1 and _is_default(as_one[0], cluster):
        # Without RDMA, MPI would take TCP too, and its flows could not be traced.
        is_traced = routes == "traced" and bool(graph.addresses) and not has_rdma
        return [[Rail(own[0].ends, as_one[0], "tcp" if must_steer or is_traced else None)]]
    return [_by_nic(cluster, data, "tcp")]


def _is_default(rail: NicRail, cluster: Cluster) -> bool:
    """Tell whether `tcp` takes this rail when it is given no interface."""
    return all(
        rail.name_on(host) == next(iter(ranks[0].inventory.interfaces), None)
        for host, ranks in cluster.hosts.items()
    )


def _by_nic(cluster: Cluster, chosen: Sequence[NicRail], path: BoundPath) -> list[Rail]:
    """Give each NIC host memory on its own NUMA node, from the rank with the fewest NICs yet."""
    loads: Counter[int] = Counter()

    def memory(host: str, rail: NicRail) -> Device | None:
        if rail.name_on(host) is None:
            return None
        ranks, node = cluster.hosts[host], rail.nics[host].numa_node if host in rail.nics else None
        near = [r for r in ranks if node in r.numa_nodes and r.numa_nodes[node].cpus]
        rank = min(
            near or ranks, key=lambda r: (loads[r.index], bool(near) and r.home_node != node)
        )
        loads[rank.index] += 1
        return Device(rank.index, "C", node) if node in rank.numa_nodes else rank.home

    return [Rail([memory(host, rail) for host in cluster.hosts], rail, path) for rail in chosen]


def _by_nic_from_gpus(cluster: Cluster, chosen: Sequence[NicRail], path: BoundPath) -> list[Rail]:
    """Give each NIC its nearest GPU, and of those the one with the fewest NICs yet."""
    loads: Counter[Device] = Counter()

    def gpu(host: str, rail: NicRail) -> Device | None:
        gpus = [device for rank in cluster.hosts[host] for device in rank.gpu_devices]
        if rail.name_on(host) is None or not gpus:
            return None
        nic = rail.nics.get(host, rail.usual)
        nearest = max(gpus, key=lambda each: (nearness(cluster.gpu(each), nic), -loads[each]))
        loads[nearest] += 1
        return nearest

    return [Rail([gpu(host, rail) for host in cluster.hosts], rail, path) for rail in chosen]


def _through_nearest_nics(cluster: Cluster, ends: Ends) -> Rail:
    """Bind devices to their nearest RDMA NICs. A host that has lost that NIC takes no other."""
    nearest = {cluster.host(end): cluster.nearest_nic(end) for end in ends if end}
    if not (nics := {host: nic for host, nic in nearest.items() if nic}):
        return Rail(ends, path="rdma")
    rail = NicRail("", nics, dict.fromkeys(nearest.keys() - nics.keys(), ""))
    for like in cluster.networks.chosen(AUTO, "rdma"):
        if 2 * sum(like.nics.get(host) is nic for host, nic in nics.items()) > len(nics):
            rail.missing |= like.missing
            rail.nics = {host: nic for host, nic in nics.items() if host not in like.missing}
    return Rail(ends, rail, "rdma")


def _on(rail: NicRail, ends: Ends, cluster: Cluster) -> Ends:
    return [end if end and rail.name_on(cluster.host(end)) is not None else None for end in ends]


def _by_device(cluster: Cluster, choice: DeviceChoice) -> list[Ends]:
    """GPU i of each node talks to GPU i of the others. Without GPUs, there is one rail."""
    (devices,) = choice.groups(cluster, "cluster")
    if not choice.devices and sum(device.is_gpu for device in devices) < 2:
        firsts = {cluster.host(d): d for d in reversed(devices) if not d.is_gpu}
        return [[firsts.get(host) for host in cluster.hosts]]
    by_host = grouped(devices, cluster.host)
    columns = [by_host.get(host, []) for host in cluster.hosts]
    fullest = max(columns, key=len)
    return list(zip(*(_aligned(own, fullest, cluster) for own in columns), strict=True))


def _aligned(own: Sequence[Device], full: Sequence[Device], cluster: Cluster) -> Ends:
    """Keep GPUs on their rails by PCI address, since a missing one renumbers those after it."""
    if len(own) < len(full) and all(device.is_gpu for device in (*own, *full)):
        by_address = {cluster.gpu(device).pci_address: device for device in own}
        ends = [by_address.pop(cluster.gpu(device).pci_address, None) for device in full]
        if sum(device is not None for device in ends) == len(own):
            return ends
    return padded(own, len(full))


def padded(devices: Ends, length: int) -> Ends:
    return [*devices, *[None] * (length - len(devices))]
