"""Works out from NCCL's log which way an op's bytes go. No call of NCCL's tells that."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from linkgauge.workers.protocol.networks import outermost

_INFO = re.compile(r"\[(?P<gpu>\d+)\] NCCL INFO (?P<text>.*)")
_CONNECTION = re.compile(
    r"(?:Channel|CollNet) \d+(?:/(?P<index>\d+))? : "
    # The brackets hold a GPU's number, or its PCI address in RCCL and before NCCL 2.18.
    r"(?:(?P<src>\d+)\[\w+\] -> (?P<dst>\d+)\[\w+\]|\d+) (?:\[(?P<verb>send|receive)\] )?"
    r"via (?P<transport>\w+)/(?P<name>[^/]+)"
    # Under PXN, the rank that lends its NIC follows in parentheses.
    r"(?:/(?P<nic>\d+)(?:\(\d+\))?(?P<gpudirect>/GDRDMA)?)?"
)
_NIC = re.compile(r"NET/(.+) : GPU Direct RDMA \w+ for HCA (\d+) '(.+)'")
_NIC_LIST = re.compile(r"NET/(\w+) : Using( .*)")
_LISTED_NIC = re.compile(r" \[(\d+)\]([^\s:=]+):")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w+)")
_CHANNELS = re.compile(r"(\d+) coll channels,.* (\d+) p2p channels, (\d+) p2p channels per peer")


@dataclass(frozen=True)
class Connection:
    """A connection is one GPU's end of a channel, in one direction."""

    network: str
    positions: tuple[int, int] | None
    """These are the sender's and the receiver's places in their team. A switch has no place."""
    serves_transfers: bool
    serves_rings: bool
    is_sending: bool
    nics: tuple[str, ...] | None = ()
    """This is None if the log has not named the NIC."""
    gpudirect: bool | None = None


@dataclass
class GpuPaths:
    """The log says this about one GPU's communicator."""

    connections: set[Connection] = field(default_factory=set)
    has_nvls: bool = False
    collective_channels: int | None = None
    transfer_channels: int | None = None
    channels_per_peer: int | None = None

    def of_pair(self, ways: Collection[tuple[int, int]]) -> dict[str, Any]:
        """Describe the GPU's end of an op that sends between these positions."""
        own = [c for c in self.connections if c.serves_transfers and c.positions in ways]
        return _describe(own, self.channels_per_peer, self.transfer_channels)

    def of_collective(
        self, is_made_of_transfers: bool, ways: Collection[tuple[int, int]]
    ) -> dict[str, Any]:
        """Describe the GPU's part in a collective. It sends as `src`, and receives as `dst`.

        Earlier steps may have made other connections, so transfers count only along `ways`.
        """
        if is_made_of_transfers:
            own = [c for c in self.connections if c.serves_transfers and c.positions in ways]
            whole = _describe(own, self.channels_per_peer, self.transfer_channels)
        else:
            own = [c for c in self.connections if c.serves_rings]
            whole = _describe(own, self.collective_channels, self.collective_channels)
            whole["network"] = whole["network"] or ("NVLS" if self.has_nvls else None)
        if whole["network"] is None:
            return {"src": whole, "dst": whole}
        return {
            side: whole | {"nics": _nics([c for c in own if c.is_sending == (side == "src")])}
            for side in ("src", "dst")
        }


def _describe(own: list[Connection], channels: int | None, ctas: int | None) -> dict[str, Any]:
    """Describe one end of an op. Whatever the log has not told is None."""
    direct = [each.gpudirect for each in own if each.gpudirect is not None]
    return {
        "network": outermost(each.network for each in own),
        "nics": _nics(own) if own else None,
        "gpudirect": all(direct) if direct else None,
        "channels": channels,
        "ctas": ctas,
    }


def _nics(connections: list[Connection]) -> list[str] | None:
    if any(each.nics is None for each in connections):
        return None
    return sorted({nic for each in connections for nic in each.nics or ()})


class Paths:
    """It reads the log of one process. A GPU has one communicator at a time."""

    def __init__(self) -> None:
        self._nic_names: dict[tuple[str, str], str] = {}
        self._provider = ""
        self._gpus: dict[int, GpuPaths] = {}
        self.network: str | None = None
        """NCCL has chosen this network for other hosts, whether or not an op uses it."""

    def of_gpu(self, ordinal: int) -> GpuPaths:
        return self._gpus.setdefault(ordinal, GpuPaths())

    def forget_communicators(self) -> None:
        """Keep only what NCCL says once in the life of a process."""
        self._gpus = {}

    def read(self, lines: Iterable[str]) -> None:
        for line in lines:
            if info := _INFO.search(line):
                self._read(info["text"], self.of_gpu(int(info["gpu"])))

    def _read(self, text: str, gpu: GpuPaths) -> None:
        if found := _CONNECTION.match(text):
            gpu.connections.add(self._connection(found))
        elif found := _CHANNELS.match(text):
            counts = map(int, found.groups())
            gpu.collective_channels, gpu.transfer_channels, gpu.channels_per_peer = counts
        elif found := _NIC.match(text):
            self._nic_names[found[1], found[2]] = found[3]
        elif found := _NIC_LIST.match(text):
            self._nic_names |= {(found[1], n): name for n, name in _LISTED_NIC.findall(found[2])}
        elif found := _PROVIDER.match(text):
            self._provider = found[1]
        elif text.startswith("Using network "):
            self.network = self._with_provider(text.removeprefix("Using network ").strip())
        elif text.startswith("NVLS comm "):
            gpu.has_nvls = True

    def _connection(self, found: re.Match[str]) -> Connection:
        transport, name = found["transport"], found["name"]
        positions = (int(found["src"]), int(found["dst"])) if found["src"] else None
        # Rings and trees have the connections of index 0. Those in shared memory give no index.
        serves_transfers = found["index"] != "0" and positions is not None
        serves_rings = found["index"] != "1" or positions is None
        use = positions, serves_transfers, serves_rings, found["verb"] != "receive"
        if transport not in ("NET", "COLLNET"):
            return Connection("MNNVL" if name.startswith("MNNVL") else transport, *use)
        merged = self._nic_names.get((name, found["nic"]))
        nics = tuple(merged.split("+")) if merged else None
        return Connection(self._with_provider(name), *use, nics, bool(found["gpudirect"]))

    def _with_provider(self, network: str) -> str:
        """Libfabric is only as fast as its provider, which may be plain TCP."""
        is_libfabric = self._provider and re.search("Libfabric|OFI", network)
        return f"{network}/{self._provider}" if is_libfabric else network
