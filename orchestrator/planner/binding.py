"""An op on a bound path gets its two NICs here, or is skipped for the end that lacks one."""

from collections.abc import Mapping
from dataclasses import replace

from linkgauge.orchestrator.model.bound_paths import (
    BoundPath,
    has_verbs,
    has_verbs_library,
    port_of,
)
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.nic_choice import NicChoice
from linkgauge.orchestrator.model.nic_rails import why_unusable
from linkgauge.orchestrator.model.rdma_ports import guid_of
from linkgauge.orchestrator.planner.skips import NoPath, SkipCode
from linkgauge.workers.protocol.ops import Device, Network, PingPong, Transfer

BoundOp = Transfer | PingPong


def bound_to_nics(op: BoundOp, path: BoundPath, cluster: Cluster) -> BoundOp:
    """Return the op with the NICs that it will take, and on `rdma` with their ports too."""
    network = _with_names(op, path, cluster)
    if network.nics:
        _check_nics(op, network.nics, path, cluster)
        if path == "rdma":
            network = _with_ports(op, network, network.nics, cluster)
    if network is not op.network:
        op = replace(op, network=network)
    _check_answering(op, path, cluster)
    return op


def _with_names(op: BoundOp, path: BoundPath, cluster: Cluster) -> Network:
    """Turn what the op asks for into names of NICs. Of several rails, it takes the first."""
    network, hosts = op.network, (cluster.host(op.src), cluster.host(op.dst))
    needs_names = not network.nics and cluster.networks.are_known
    if needs_names and network.interface:
        choice = NicChoice.parse(network.interface)
        for rail in cluster.networks.chosen(choice, path):
            if None not in map(rail.name_on, hosts):
                return rail.between(*hosts, network)
        raise NoPath(f"{choice} is no network of {' and '.join(dict.fromkeys(hosts))}")
    if needs_names and path == "rdma":
        src, dst = network.verbs.ports or (None, None)
        return replace(network, nics=(_nic_at(op.src, src, cluster), _nic_at(op.dst, dst, cluster)))
    if path == "tcp" and not network.interfaces and hosts[0] == hosts[1]:
        # On the loopback interface, nothing from outside the host can connect.
        return replace(network, interface="lo")
    return network


def _nic_at(end: Device, port: str | None, cluster: Cluster) -> str:
    """Name the NIC of a port, or else the nearest. The name is empty if the host has none."""
    if port:
        nics = sorted(cluster.ranks[end.rank].inventory.nics, key=lambda nic: bool(nic.part_of))
        return next((nic.name for nic in nics if port_of(nic) == port), port)
    if nearest := cluster.nearest_nic(end):
        return nearest.name
    if not any(map(has_verbs, cluster.networks.nics.values())):
        raise NoPath("the rdma path needs an InfiniBand or RoCE port, and no host has one")
    return ""


def _check_nics(op: BoundOp, names: tuple[str, str], path: BoundPath, cluster: Cluster) -> None:
    src, dst = _fault(op.src, names[0], path, cluster), _fault(op.dst, names[1], path, cluster)
    if first := src or dst:
        # A row has one code, so it names only the ends that this code is true of.
        is_library = first[1] == "no_verbs"
        src_name, dst_name = (
            name if fault and (fault[1] == "no_verbs") == is_library else None
            for name, fault in zip(names, (src, dst), strict=True)
        )
        raise NoPath(*first, (src_name, dst_name))


def _fault(
    end: Device, name: str, path: BoundPath, cluster: Cluster
) -> tuple[str, SkipCode] | None:
    if name in cluster.network_ends[end.rank].usable_nics(path):
        return None
    inventory = cluster.ranks[end.rank].inventory
    if not (nic := cluster.networks.nics.get((host := inventory.host, name))):
        like = f"the network of the others' {name}" if name else "this network"
        return f"{host} has no NIC on {like}", "nic_missing"
    if state := why_unusable(nic, path):
        return f"NIC {name} of {host} {state}", "nic_down"
    assert not has_verbs_library(inventory)
    problem = inventory.verbs_problem or "libibverbs did not load"
    return f"{host} cannot use RDMA: {problem}", "no_verbs"


def _with_ports(op: BoundOp, network: Network, names: tuple[str, str], cluster: Cluster) -> Network:
    hosts = cluster.host(op.src), cluster.host(op.dst)
    src, dst = (cluster.networks.nics[key] for key in zip(hosts, names, strict=True))
    both = f"{src.name} of {hosts[0]} and {dst.name} of {hosts[1]}"
    if src.link_layer != dst.link_layer:
        raise NoPath(f"{both} speak {src.link_layer} and {dst.link_layer}: choose NICs of one kind")
    if hosts[0] != hosts[1] and guid_of(src) and guid_of(src) == guid_of(dst):
        raise NoPath(f"{both} are one port, so their bytes would cross no cable")
    verbs = replace(network.verbs, ports=(port_of(src), port_of(dst)))
    return replace(network, verbs=verbs, via=None)


def _check_answering(op: BoundOp, path: BoundPath, cluster: Cluster) -> None:
    if not (cluster.down_nics or cluster.cut_off) or not (nics := cluster.nics_of(op)):
        return

    def reasons(known: Mapping[NicKey, str]) -> list[str | None]:
        return [known.get(nic) if cluster.has_failed_over(path, nic) else None for nic in nics]

    src, dst = reasons(cluster.down_nics)
    if reason := src or dst:
        raise NoPath(reason, "nic_down", (src and nics[0][1], dst and nics[1][1]))
    if len(sides := {*reasons(cluster.cut_off)}) > 1:
        raise NoPath(min(filter(None, sides)), "cut_off")
