"""How devices and transfers are written: `R1G0`, `G0->D0->C0`."""

import re
from dataclasses import dataclass
from typing import Literal

from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.units import counted
from linkgauge.workers.kernels import MAX_ENDS
from linkgauge.workers.ops import Device, Executor

_NAME = r"(?:R(\d{1,6}))?([A-Z])(\d{1,4})"
_EXECUTORS: dict[str, Executor] = {"G": "kernel", "D": "dma", "C": "cpu"}


@dataclass(frozen=True)
class DeviceName:
    """A device whose rank may be left open."""

    rank: int | None
    kind: Literal["G", "C"]
    index: int

    def on(self, rank: int) -> Device:
        return Device(rank if self.rank is None else self.rank, self.kind, self.index)

    def __str__(self) -> str:
        return f"{'' if self.rank is None else f'R{self.rank}'}{self.kind}{self.index}"


@dataclass(frozen=True)
class TransferName:
    text: str
    sources: tuple[DeviceName, ...]
    executor: Executor
    device: DeviceName
    destinations: tuple[DeviceName, ...]

    def ranks(self, cluster: Cluster) -> range:
        """The ranks that fill its open ones: all if it names none, else the first it names."""
        for name in (self.device, *self.sources, *self.destinations):
            if name.rank is not None:
                return range(name.rank, name.rank + 1)
        return range(len(cluster.ranks))

    def __str__(self) -> str:
        return self.text


def parse_device(text: str) -> DeviceName:
    match = re.fullmatch(_NAME, text.upper(), re.ASCII)
    if not match or match[2] not in "GC":
        raise ValueError(
            f'"{text}" is not a device. Write G0 for a GPU, C0 for the host memory of a NUMA node, '
            "or R1G0 for a GPU of rank 1"
        )
    return _device(match)


def parse_transfer(text: str) -> TransferName:
    parts = [part.strip() for part in text.strip("() ").upper().split("->")]
    if len(parts) != 3:
        raise ValueError(f'"{text}" is not SOURCE->EXECUTOR->DESTINATION, such as "G0->G0->G1"')
    executor = re.fullmatch(_NAME, parts[1], re.ASCII)
    if not executor or executor[2] not in _EXECUTORS:
        raise ValueError(
            f'"{parts[1]}" in "{text}" is not an executor. Write G0 for a kernel on GPU 0, D0 for '
            "its copy engine, or C0 for threads on NUMA node 0"
        )
    sources, destinations = _ends(parts[0], text), _ends(parts[2], text)
    name = TransferName(text, sources, _EXECUTORS[executor[2]], _device(executor), destinations)
    if not sources and not destinations:
        raise ValueError(f'"{text}" has neither a source nor a destination')
    if name.executor == "dma" and (len(sources), len(destinations)) != (1, 1):
        raise ValueError(f'"{text}" uses a copy engine, which needs one source and one destination')
    if name.executor == "cpu" and any(end.kind == "G" for end in sources + destinations):
        raise ValueError(f'"{text}" uses CPU threads, which cannot reach GPU memory. Use G or D')
    return name


def absence(device: Device, cluster: Cluster) -> str | None:
    """Completes "... needs", if the cluster has no such device."""
    if device.rank >= len(cluster.ranks):
        ranks = counted(len(cluster.ranks), "rank")
        return f"rank {device.rank}, but the run has {ranks}. Ask for more with --ranks"
    rank = cluster.ranks[device.rank]
    if rank.has(device):
        return None
    where = f"rank {rank.index} on {rank.host}"
    if not device.is_gpu:
        nodes = ", ".join(map(str, rank.numa_nodes))
        return f"NUMA node {device.index}, but {where} has only {nodes}"
    count = len(rank.gpus)
    has = {0: "no GPU", 1: "only GPU 0"}.get(count, f"GPUs 0-{count - 1}")
    remedy = rank.inventory.gpu_problem or "See linkgauge doctor, --gpus and --ranks"
    return f"GPU {device.index}, but {where} has {has}. {remedy[0].upper()}{remedy[1:]}"


def _device(match: re.Match[str]) -> DeviceName:
    rank = None if match[1] is None else int(match[1])
    return DeviceName(rank, "C" if match[2] == "C" else "G", int(match[3]))


def _ends(part: str, text: str) -> tuple[DeviceName, ...]:
    if part in ("N", "N0"):
        return ()
    matches = list(re.finditer(_NAME, part, re.ASCII))
    spelled = "".join(match[0] for match in matches if match[2] in "GC")
    if not part or spelled != part.replace(" ", ""):
        raise ValueError(
            f'"{part}" in "{text}" is not memory. Write G0 for a GPU\'s, C0 for a NUMA node\'s, '
            "or N for none"
        )
    if len(matches) > MAX_ENDS:
        raise ValueError(f'"{text}" has over {MAX_ENDS} sources or destinations')
    return tuple(map(_device, matches))
