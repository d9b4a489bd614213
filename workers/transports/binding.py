"""Makes a socket use one NIC, and explains why its packets may arrive by another."""

import os
import socket
from functools import cache
from ipaddress import IPv4Interface

import psutil

from linkgauge.workers.host.network import address_towards, interfaces
from linkgauge.workers.host.topology import ROOT, read_text
from linkgauge.workers.protocol.messages import OpFailure
from linkgauge.workers.transports.base import OpError


@cache
def addresses() -> dict[str, str]:
    """A worker looks once. That is quicker, and a NIC without a carrier keeps its address."""
    return interfaces()


def device_of(interface: str) -> str:
    """Return the interface that an alias belongs to: eth0:1 is a second address of eth0."""
    return interface.partition(":")[0]


def address_of(interface: str) -> str:
    """Return the address of an interface, or with no name that of the host's default."""
    known = addresses()
    if address := known.get(interface or next(iter(known), "")):
        return address
    for entry in psutil.net_if_addrs().get(interface, ()):  # It was down when the worker looked.
        if entry.family in (socket.AF_INET, socket.AF_INET6) and "%" not in entry.address:
            return entry.address
    raise OpError(gone(interface))


def gone(interface: str) -> OpFailure:
    name = f"network interface {interface}" if interface else "the default network interface"
    cause = f"{name} is gone, or has lost its address"
    return OpFailure("failed", "unreachable", cause)


def interface_with(address: str) -> str | None:
    owners = (device_of(name) for name, own in addresses().items() if own == address)
    return next(owners, None)


def leave_by(connection: socket.socket, interface: str, peer: str, port: int = 0) -> None:
    """A source address does not choose the outgoing interface, so bind to the device too."""
    own_address = address_of(interface)
    is_bound = bind_to_device(connection, interface)
    if not is_bound and (routed := address_towards(peer)) != own_address:
        cause = (
            f"bytes for {peer} would leave by the interface of {routed}, and not by {interface}. "
            "Binding a socket to an interface needs Linux 5.7, or the capability CAP_NET_RAW"
        )
        raise OpError(OpFailure("failed", "wrong_nic", cause))
    connection.bind((own_address, port))


def bind_to_device(connection: socket.socket, interface: str) -> bool:
    """Return False if the kernel does not let this user do that."""
    device = device_of(interface)
    try:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(device))
    except PermissionError:
        return False
    return True


def arp_flux(interface: str) -> str | None:
    """Give the cause and the remedy, if another NIC on the subnet answers ARP for this one."""
    subnets = {
        (device_of(name), IPv4Interface(f"{entry.address}/{entry.netmask}").network)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET and entry.netmask
    }
    device = device_of(interface)
    own = {subnet for name, subnet in subnets if name == device}
    for other in sorted({name for name, subnet in subnets if subnet in own} - {device}):
        settings = (
            read_text(ROOT / "proc/sys/net/ipv4/conf" / scope / setting).strip()
            for scope in ("all", other)
            for setting in ("arp_ignore", "arp_filter")
        )
        if set(settings) == {"0"}:
            return (
                f"Packets for {interface} can arrive by {other}, which shares its subnet and "
                "answers ARP for it. Set net.ipv4.conf.all.arp_ignore=1 and arp_announce=2"
            )
    return None
