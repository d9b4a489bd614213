"""Hosts of one kind have the same paths between nodes, and the same buffers fit them."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache

from linkgauge.orchestrator.model.cluster import Cluster, Rank
from linkgauge.orchestrator.patterns.fabric import Fabric
from linkgauge.orchestrator.planner.skips import SkippedOp

_BUFFERS_FOR_A_RAIL = 2
"""A ping-pong's sender has two, and so has each end of a duplex survey."""


class HostKinds:
    def __init__(self, cluster: Cluster, plenty_bytes: int, parts: Sequence[Hashable] = ()) -> None:
        """Free memory tells hosts apart only below `plenty_bytes`. Each host's part in a test does
        so too, if it is given."""
        self._cluster = cluster
        numbers: dict[Hashable, int] = {}
        self.of_node: list[int] = []
        for node, (ranks, (build, frees, least)) in enumerate(_facts(cluster)):
            tight = least < plenty_bytes and tuple(min(free, plenty_bytes) for free in frees)
            left_out = tuple(cluster.left_out.get(rank.index) for rank in ranks)
            kind = build, tight, left_out, parts[node] if parts else None
            self.of_node.append(numbers.setdefault(kind, len(numbers)))
        self.sizes = Counter(self.of_node)
        self.of_host = dict(zip(cluster.hosts, self.of_node, strict=True))

    @classmethod
    def in_fabric(cls, fabric: Fabric, size_bytes: int) -> "HostKinds":
        """`size_bytes` is the most that a buffer has to fit in, with any headroom."""
        cluster = fabric.cluster
        places = {r.index: n for ranks in cluster.hosts.values() for n, r in enumerate(ranks)}
        rails = (
            [
                e and (places[e.device.rank], e.device.kind, e.device.index, e.is_broken)
                for e in ends
            ]
            for ends in fabric.endpoints
        )
        plenty_bytes = _BUFFERS_FOR_A_RAIL * len(fabric.wiring) * size_bytes
        return cls(cluster, plenty_bytes, list(zip(*rails, strict=True)))

    def reason(self, skip: SkippedOp) -> str:
        """Say why an op is skipped, and whether the host that this names stands for others."""
        words = {word.strip(":,;") for word in skip.reason.split()}
        hosts = ((self._cluster.host(device), str(device)) for device in skip.op.devices)
        if any(self.sizes[self.of_host[own[0]]] > 1 and words & {*own} for own in hosts):
            return f"{skip.reason} (and so on, for hosts like it)"
        return skip.reason


@lru_cache(maxsize=1)
def _facts(cluster: Cluster) -> list[tuple[list[Rank], tuple[int, list[float], float]]]:
    """List each host's ranks with a number that hosts of one design share, the free bytes of each
    of its memories, and the least of those."""
    builds: dict[Hashable, int] = {}
    found = []
    for ranks in cluster.hosts.values():
        uuids: dict[str, int] = {}
        build = tuple(
            (
                tuple(uuids.setdefault(gpu.uuid, len(uuids)) for gpu in rank.gpus),
                tuple(rank.numa_nodes),
                rank.home_node,
                rank.has_nccl,
            )
            for rank in ranks
        )
        known = [rank.inventory.free_bytes for rank in ranks]
        known += (node.free_bytes for rank in ranks for node in rank.inventory.numa_nodes)
        known += (gpu.free_bytes for rank in ranks for gpu in rank.gpus)
        frees = [math.inf if free is None else free for free in known]
        found.append((ranks, (builds.setdefault(build, len(builds)), frees, min(frees))))
    return found
