"""Tells from the kernel's counters which NICs carried a task's bytes, and how many were lost."""

import socket
import struct
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

import psutil

from linkgauge.workers.host import rdma
from linkgauge.workers.host.topology import ROOT, read_text
from linkgauge.workers.transports import binding
from linkgauge.workers.transports.base import TaskContext

Way = Literal["sent", "received"]
ByteCounts = dict[Way, dict[str, int]]

_COUNTER_LAG_S = 2.5
"""Some drivers fetch their counters from the adapter only every second or two."""
_POLL_S = 0.05
_MAX_OVERHEAD = 1.25
"""Headers, acknowledgements and resent packets make a NIC count up to this times the payload."""
_MIN_SHARE = 0.1
"""A NIC that counted less than this share of a payload carried only other traffic."""
_RDMA_COUNTERS: dict[Way, tuple[tuple[str, int], ...]] = {
    "sent": (("counters/port_xmit_data", 4), ("hw_counters/tx_bytes", 1)),
    "received": (("counters/port_rcv_data", 4), ("hw_counters/rx_bytes", 1)),
}
"""A port has one of these files, each of which counts in units of so many bytes."""
_TCP_INFO = struct.Struct("=100xI52xI56xI")
"""These are tcpi_total_retrans, tcpi_data_segs_out and tcpi_dsack_dups of linux/tcp.h."""


class Segments(NamedTuple):
    sent: int
    resent: int
    """A segment that the receiver reports as a duplicate was late and not lost, and is left out."""


def segments_of(connections: Iterable[socket.socket]) -> Segments | None:
    """Return None where the kernel does not count them, as before Linux 4.6."""
    sent = resent = 0
    for connection in connections:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        again, total, duplicates = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
        sent, resent = sent + total, resent + max(0, again - duplicates)
    return Segments(sent, resent) if sent else None


class InterfaceMeter:
    """A meter counts what each interface has carried since a task was prepared."""

    def __init__(self, _: TaskContext) -> None:
        self._before = _interface_bytes()
        self._moved: ByteCounts | None = None
        self._deadline = 0.0

    def moved(self, way: Way) -> dict[str, int]:
        """The first call ends the count, so that all of a task's ops share one reading."""
        if self._moved is None:
            self._moved = _growth(self._before, _interface_bytes())
            self._deadline = time.monotonic() + _COUNTER_LAG_S
        return self._moved[way]

    def has_carried(self, nic: str, way: Way, payload_bytes: int) -> bool:
        """Tell whether an interface has counted at least this much, or has no counters."""
        device = binding.device_of(nic)
        while self.moved(way).get(device, payload_bytes) < payload_bytes:
            if time.monotonic() > self._deadline:
                return False
            time.sleep(_POLL_S)
            self._moved = _growth(self._before, _interface_bytes())
        return True

    def carriers(self, way: Way, payload_bytes: int) -> tuple[str, ...]:
        """Leave out the interfaces without an address, since a bond's ports count its bytes too."""
        moved = self.moved(way)
        nics = set(map(binding.device_of, binding.addresses())) - {"lo"}
        return _carriers({nic: moved.get(nic, 0) for nic in nics}, payload_bytes)


class HostMeter:
    """A library keeps its connections to itself, so this meter counts for the whole host."""

    def __init__(self, context: TaskContext) -> None:
        self._interfaces = context.singleton(InterfaceMeter)
        self._rdma_before, self._tcp_before = _rdma_bytes(), _tcp_counts()

    def carriers(self, way: Way, payload_bytes: int) -> tuple[str, ...]:
        """Name the NICs whose counts add up to the payload. An RDMA port counts IP traffic too."""
        return self._interfaces.carriers(way, payload_bytes) or _carriers(
            _growth(self._rdma_before, _rdma_bytes())[way], payload_bytes
        )

    def segments(self, payload_bytes: int) -> Segments | None:
        """Return the host's TCP segments, if this payload was nearly all that it sent."""
        if not self._interfaces.carriers("sent", payload_bytes):
            return None
        grown = {name: n - self._tcp_before.get(name, n) for name, n in _tcp_counts().items()}
        first, again = grown.get("TCPOrigDataSent", 0), grown.get("RetransSegs", 0)
        duplicates = grown.get("TCPDSACKRecvSegs", grown.get("TCPDSACKRecv", 0))
        # No segment is this large, so the bytes went by another protocol, such as UDP.
        if first << 16 < payload_bytes:
            return None
        return Segments(first + again, max(0, again - duplicates))


def _carriers(moved: Mapping[str, int], payload_bytes: int) -> tuple[str, ...]:
    busy = {nic: count for nic, count in moved.items() if count >= _MIN_SHARE * payload_bytes}
    is_explained = payload_bytes <= sum(busy.values()) <= _MAX_OVERHEAD * payload_bytes
    return tuple(sorted(busy)) if is_explained else ()


def _growth(before: ByteCounts, after: ByteCounts) -> ByteCounts:
    """Leave out a counter that has wrapped or was reset, since it tells nothing."""
    return {
        way: {
            nic: now - then for nic, then in own.items() if (now := after[way].get(nic, -1)) >= then
        }
        for way, own in before.items()
    }


def _interface_bytes() -> ByteCounts:
    counts = {}
    with suppress(OSError):
        counts = psutil.net_io_counters(pernic=True, nowrap=False)
    return {
        "sent": {nic: own.bytes_sent for nic, own in counts.items()},
        "received": {nic: own.bytes_recv for nic, own in counts.items()},
    }


@cache
def _rdma_ports() -> list[rdma.RdmaPort]:
    return [port for port in rdma.ports(ROOT) if port.is_active]


def _rdma_bytes() -> ByteCounts:
    counts: ByteCounts = {"sent": {}, "received": {}}
    for port in _rdma_ports():
        for way, files in _RDMA_COUNTERS.items():
            for name, unit_bytes in files:
                if (text := read_text(port.folder / name).strip()).isdigit():
                    own = counts[way]
                    own[port.device] = own.get(port.device, 0) + int(text) * unit_bytes
                    break
    return counts


def _tcp_counts() -> dict[str, int]:
    """Each of the two files has a line of names, and below it a line of values."""
    counts: dict[str, int] = {}
    for file, prefix in (("snmp", "Tcp:"), ("netstat", "TcpExt:")):
        lines = read_text(ROOT / "proc/net" / file).splitlines()
        if len(own := [line.split()[1:] for line in lines if line.startswith(prefix)]) == 2:
            counts.update(zip(own[0], map(int, own[1]), strict=False))
    return counts
