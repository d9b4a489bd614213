"""`pointer_chase` measures how long a GPU waits for one load."""

from collections.abc import Iterator
from typing import Annotated

from linkgauge.orchestrator.model import units
from linkgauge.orchestrator.model.cluster import Cluster, Memory
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.patterns import fields, nodes
from linkgauge.orchestrator.patterns.base import ClusterMismatch, Pattern, Step, beyond_gpu_caches
from linkgauge.orchestrator.patterns.groups import MemoryKinds
from linkgauge.workers.protocol.ops import Chase, Device

_DEFAULT_BYTES = 256 << 20


def _stride(text: str) -> int:
    if (stride_bytes := units.parse_size(text)) % 8:
        raise ValueError(f"{text} is not a multiple of 8, the size of a pointer")
    return stride_bytes


class PointerChase(Pattern):
    """Each GPU in turn follows a chain through each memory of its node."""

    traits = Traits(layout="pairs")
    not_settings = "size memory pairs"
    default_iterations = 128
    can_be_traffic = False

    size: fields.SizeOrAuto = "auto"
    stride: Annotated[int, fields.from_text(_stride, units=units.SIZE_UNITS)] = 128
    loads: Annotated[int, fields.between(1, 2**24)] = 2048
    memory: Memory | None = None
    pairs: fields.Pairs = "all"
    memories: MemoryKinds

    @property
    def size_bytes(self) -> int:
        return _DEFAULT_BYTES if self.size == "auto" else self.size

    def resolved(self, cluster: Cluster, auto_size_bytes: int) -> "PointerChase":
        return super().resolved(cluster, beyond_gpu_caches(_DEFAULT_BYTES, cluster))

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        if self.size_bytes < self.stride:
            cause = f"{self.size_bytes:,} bytes is less than one stride of {self.stride:,}."
            raise ClusterMismatch.of_key("size", cause)
        return nodes.side_by_side(nodes.whole_nodes(cluster), self._rounds, self.size_bytes)

    def _rounds(self, node: nodes.NodeDevices) -> list[nodes.Round]:
        loads = min(self.loads, self.size_bytes // self.stride)
        rounds: list[nodes.Round] = [
            [Chase(memory, gpu, self.size_bytes, self.stride, loads, kind)]
            for gpu in node.gpus
            for memory, kind in map(self.memories.end, node.devices)
            if self.memory in (None, "gpu" if memory.is_gpu else "host")
            and self.pairs in ("all", "local" if _is_local(memory, gpu, node.cluster) else "remote")
        ]
        if rounds:
            return rounds
        if not node.gpus:
            raise nodes.TooFewDevices("a GPU")
        if self.memory == "host":
            raise nodes.TooFewDevices("two NUMA nodes", [node.home])
        raise nodes.TooFewDevices("two GPUs", node.gpus)


def _is_local(memory: Device, gpu: Device, cluster: Cluster) -> bool:
    return memory == gpu if memory.is_gpu else memory.index == cluster.host_memory_near(gpu).index
