"""Chooses the GIDs and the MTU of the path between two ports."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from linkgauge.workers.host.rdma import MAX_GID_INDEX
from linkgauge.workers.host.verbs.devices import Gid, Port
from linkgauge.workers.host.verbs.layouts import Ibv
from linkgauge.workers.host.verbs.library import Unusable
from linkgauge.workers.protocol.connections import PortAddress
from linkgauge.workers.protocol.ops import Verbs
from linkgauge.workers.transports import binding

GID_TYPES: dict[int, str] = {
    Ibv.GID_TYPE_IB: "InfiniBand",
    Ibv.GID_TYPE_ROCE_V1: "RoCE v1",
    Ibv.GID_TYPE_ROCE_V2: "RoCE v2",
}
_MTUS = [128 << code for code in range(Ibv.MTU_256, Ibv.MTU_4096 + 1)]


@dataclass(frozen=True)
class Path:
    """This is the path as one of its ends sees it."""

    mtu_bytes: int
    is_global: bool
    """Its packets have a global route header, and so go by the GIDs."""
    gid_type: int
    gid_index: int
    gid: bytes
    peer_gid: bytes


def address_of(port: Port, interface: str, verbs: Verbs) -> PortAddress:
    """Describe a port to the other end, with its best GID of each sort."""
    if verbs.mtu and verbs.mtu not in (fitting := [mtu for mtu in _MTUS if mtu <= port.mtu_bytes]):
        choices = ", ".join(map(str, fitting))
        raise Unusable(f"mtu is {verbs.mtu}, but {port} takes only {choices}. Choose one of those")
    gids = [gid for gid in port.gids() if gid.index <= MAX_GID_INDEX]
    if verbs.gid_index is not None:
        listed = ", ".join(f"{gid.index} ({_described(gid.kind, gid.raw)})" for gid in gids)
        if not (gids := [gid for gid in gids if gid.index == verbs.gid_index]):
            raise Unusable(
                f"gid_index is {verbs.gid_index}, but {port} has only {listed or 'empty entries'}. "
                "Choose one of those, or leave gid_index out"
            )
    if not gids:
        raise Unusable(f"{port} has no GID. Give its interface an address")
    best: dict[object, Gid] = {}
    for gid in _best_first(gids, interface) if port.is_ethernet else gids[:1]:
        best.setdefault(_sort_of(gid.kind, gid.raw), gid)
    return PortAddress(
        str(port),
        port.is_ethernet,
        port.needs_gid,
        port.lid,
        verbs.mtu or port.mtu_bytes,
        tuple((gid.kind, gid.raw, gid.index) for gid in best.values()),
    )


def path_between(own: PortAddress, peer: PortAddress, verbs: Verbs) -> Path:
    """Both ends come to the same choice, each from its own side."""
    if own.is_ethernet != peer.is_ethernet:
        roce, other = (own, peer) if own.is_ethernet else (peer, own)
        raise Unusable(
            f"{roce.name} speaks RoCE, and {other.name} InfiniBand. Choose like ports with nics"
        )
    pairs = [
        (place + peer_place, _sort_of(kind, raw), kind, index, raw, peer_raw)
        for place, (kind, raw, index) in enumerate(own.gids)
        for peer_place, (peer_kind, peer_raw, _) in enumerate(peer.gids)
        if _sort_of(kind, raw) == _sort_of(peer_kind, peer_raw) or not own.is_ethernet
    ]
    if not pairs:
        has = (" and ".join(_described(*gid[:2]) for gid in end.gids) for end in (own, peer))
        raise Unusable(
            f"{own.name} has the GID {next(has)}, and the other end's {peer.name} has {next(has)}. "
            "Give both an address of one family, or leave gid_index out"
        )
    _, _, kind, index, raw, peer_raw = min(pairs)
    is_asked = verbs.gid_index is not None or verbs.traffic_class > 0
    is_routed = raw[:8] != peer_raw[:8]  # An InfiniBand GID begins with its subnet's prefix.
    is_global = own.needs_gid or peer.needs_gid or is_asked or is_routed
    return Path(min(own.mtu_bytes, peer.mtu_bytes), is_global, kind, index, raw, peer_raw)


def as_address(raw: bytes) -> IPv4Address | IPv6Address:
    whole = IPv6Address(raw)
    return whole.ipv4_mapped or whole


def _sort_of(kind: int, raw: bytes) -> tuple[bool, bool, int]:
    """Two RoCE GIDs reach each other only if they are of one sort. The better sort is less."""
    address = as_address(raw)
    return address.is_link_local, kind != Ibv.GID_TYPE_ROCE_V2, address.version


def _best_first(gids: list[Gid], interface: str) -> list[Gid]:
    """A port also has GIDs for its VLANs and aliases, which may lead to other networks."""
    own_address = own_index = None
    with suppress(KeyError, OSError):
        own_index = socket.if_nametoindex(binding.device_of(interface))
        own_address = ip_address(binding.addresses()[interface])

    def order(gid: Gid) -> tuple[object, ...]:
        is_link_local, is_old, version = _sort_of(gid.kind, gid.raw)
        is_other = (as_address(gid.raw) != own_address, gid.interface_index != own_index)
        return is_link_local, is_old, *is_other, version, gid.index

    return sorted(gids, key=order)


def _described(kind: int, raw: bytes) -> str:
    return f"{GID_TYPES.get(kind, 'unknown')} {as_address(raw)}"
