"""Finds the host's RDMA ports: InfiniBand, RoCE, EFA and Slingshot."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from linkgauge.workers.host.topology import ROOT, read_text

RETRY_COUNTERS = (
    *("local_ack_timeout_err", "packet_seq_err", "implied_nak_seq_err", "roce_adp_retrans"),  # mlx5
    *("to_retransmits", "seq_err_naks_rcvd"),  # bnxt_re
    "retrans_pkts",  # efa
    *("completer_retry_err", "rcvd_seq_err"),  # rxe
)
"""These files of a port's `hw_counters` count the times that it has sent again."""
MAX_GID_INDEX = 255
"""A connection names its GID in one byte, though a port may have more slots."""
_OTHER_NODE_TYPES = {"4": "iWARP", "5": "usNIC", "6": "usNIC"}
"""These devices have Ethernet ports, and do not speak RoCE."""


@dataclass(frozen=True)
class RdmaPort:
    device: str
    number: str
    state: str
    gbit_per_s: float | None
    link_layer: str
    folder: Path

    @property
    def is_active(self) -> bool:
        return self.state == "active"

    @property
    def adapter(self) -> Path:
        """This is the folder of the RDMA device, whose `device` leads to the PCI function."""
        return self.folder.parents[1] if self.folder.parent.name == "ports" else self.folder

    @property
    def guid(self) -> str | None:
        """A port's first GID ends with its GUID."""
        gid = read_text(self.folder / "gids/0").strip()
        return "0x" + gid.replace(":", "")[16:] if gid else None

    def gid_addresses(self) -> set[IPv4Address | IPv6Address]:
        """RoCE makes a GID of each address that the port's interfaces have."""
        found: set[IPv4Address | IPv6Address] = set()
        for text in set(self._gids()):  # Most slots are empty, and so alike.
            with suppress(ValueError):
                gid = IPv6Address(text.decode().strip())
                found.add(gid.ipv4_mapped or gid)
        return found

    def _gids(self) -> Iterator[bytes]:
        """There are hundreds, so these are read without Python's file objects."""
        folder = str(self.folder / "gids")
        for index in range(MAX_GID_INDEX + 1):
            with suppress(OSError):
                file = os.open(f"{folder}/{index}", os.O_RDONLY)
                try:
                    yield os.read(file, 64)
                finally:
                    os.close(file)


def ports(root: Path = ROOT) -> list[RdmaPort]:
    verbs = sorted((root / "sys/class/infiniband").glob("*/ports/*"))
    slingshot = sorted((root / "sys/class/cxi").glob("cxi*"))
    return [*map(_verbs_port, verbs), *map(_slingshot_port, slingshot)]


def retries(port: str) -> int | None:
    """Return how often a port such as `mlx5_0:1` has sent again, if its driver counts that."""
    device, _, number = port.rpartition(":")
    folder = ROOT / "sys/class/infiniband" / device / "ports" / number / "hw_counters"
    texts = (read_text(folder / name).strip() for name in RETRY_COUNTERS)
    counts = [int(text) for text in texts if text.isdigit()]
    return sum(counts) if counts else None


def active_devices(root: Path = ROOT) -> tuple[str, ...]:
    return tuple(dict.fromkeys(port.device for port in ports(root) if port.is_active))


def _verbs_port(folder: Path) -> RdmaPort:
    """Linux writes a state as `4: ACTIVE`, and a rate as `400 Gb/sec (4X NDR)`."""
    device = folder.parents[1]
    state = read_text(folder / "state").rpartition(":")[2].strip().lower()
    is_efa = device.name.startswith("efa") or (device / "device/driver").resolve().name == "efa"
    layer = "EFA" if is_efa else read_text(folder / "link_layer").strip()
    layer = _OTHER_NODE_TYPES.get(read_text(device / "node_type").partition(":")[0], layer)
    rate = _first_number(folder / "rate")
    return RdmaPort(device.name, folder.name, state or "unknown", rate, layer or "unknown", folder)


def _slingshot_port(folder: Path) -> RdmaPort:
    """A NIC has one port. Without the driver's own word on it, its Ethernet interface tells."""
    own = folder / "device/properties"
    interfaces = sorted(folder.glob("device/net/*"))
    states = (own / "link", *(interface / "operstate" for interface in interfaces))
    state = next(filter(None, (read_text(path).strip() for path in states)), None)
    state = "unknown" if state is None else "active" if state in ("1", "up") else "down"
    speeds = (_first_number(place / "speed") for place in (own, *interfaces))
    mbit_per_s = next(filter(None, speeds), None)
    return RdmaPort(folder.name, "1", state, mbit_per_s and mbit_per_s / 1000, "Slingshot", folder)


def _first_number(path: Path) -> float | None:
    try:
        return max(0, float(read_text(path).split()[0])) or None
    except (ValueError, IndexError):
        return None
