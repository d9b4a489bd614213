"""Decide which flags a row gets. store/schema.py says what each of them means."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from linkgauge.orchestrator.driver.rows.outcome import Intervals
from linkgauge.orchestrator.driver.rows.samples import GpuStates
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.planner.cost import memory_by_hardware
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.store.schema import FLAGS
from linkgauge.workers.protocol.ops import TRANSPORTS, Chase, Collective, Compute, Device, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp

_LINE_BYTES = 128
_MAX_AMD_L2_BYTES = 32 << 20
"""The eight dies of an MI300 or MI350 have this much L2 between them."""

BITS = {name: 1 << number for number, name in enumerate(FLAGS)}
"""While a step's rows are built, the flags of each are the bits of one number."""


@cache
def flag_names(bits: int) -> tuple[str, ...]:
    return tuple(name for name, bit in BITS.items() if bits & bit)


class StepFlags:
    def __init__(self, step: PlannedStep, cluster: Cluster, states: GpuStates) -> None:
        self._step = step
        self._cluster = cluster
        self._states = states

    def may_have_any(self, routed: RoutedOp) -> bool:
        """Tell whether `of` is worth asking. Host memory sent over a network gets no flag of it."""
        if routed.path not in TRANSPORTS or isinstance(routed.op, Collective):
            return True
        return any(device.is_gpu for device in routed.op.devices)

    def of(self, routed: RoutedOp, intervals: Intervals) -> Iterator[str]:
        """Yield the flags that come from the op's devices."""
        cluster, op = self._cluster, routed.op
        is_mapped = routed.path not in TRANSPORTS
        if self._is_cached(routed):
            yield "fits_in_cache"
        if op.device.is_gpu and self._states.mean(op.device, "throttled", intervals):
            yield "throttled"
        if cluster.has_gpus and any(map(cluster.is_shared_gpu, op.devices)):
            yield "shared_gpu"
        if is_mapped and op.executor == "cpu" and op.device.rank in self._oversubscribed_ranks:
            yield "oversubscribed"

    @cached_property
    def _needed_bytes(self) -> dict[tuple[str, str], int]:
        totals = memory_by_hardware(self._step.memory_bytes, self._cluster)
        return {identity: needed for identity, (_, needed) in totals.items()}

    @cached_property
    def _oversubscribed_ranks(self) -> set[int]:
        """These ranks have threads whose cores are also the only ones for too many others."""
        demand: dict[str, Counter[frozenset[int]]] = {}
        cores_of = {}
        for routed in self._step.ops:
            op, is_mapped = routed.op, routed.path not in TRANSPORTS
            if is_mapped and isinstance(op, Transfer | Compute) and op.executor == "cpu":
                rank = self._cluster.ranks[op.device.rank]
                cores = frozenset(rank.numa_nodes[op.device.index].cpus or rank.inventory.cpus)
                demand.setdefault(rank.host, Counter())[cores] += op.threads
                cores_of[rank.index, op.device.index] = (rank.host, cores)
        return {
            rank
            for (rank, _), (host, cores) in cores_of.items()
            if sum(n for others, n in demand[host].items() if others <= cores) > len(cores)
        }

    def _is_cached(self, routed: RoutedOp) -> bool:
        op = routed.op
        if isinstance(op, Transfer) and op.only_holds:
            return False
        if isinstance(op, Collective):
            return routed.rendezvous_id in self._cached_teams
        if isinstance(op, Transfer) and routed.path == "nccl":
            return self._stay_in_caches(op.devices)
        is_mapped = routed.path not in TRANSPORTS
        return is_mapped and isinstance(op, Transfer | Chase) and self._fits_in_cache(op)

    @cached_property
    def _cached_teams(self) -> set[int]:
        shares = (routed for routed in self._step.ops if isinstance(routed.op, Collective))
        teams = grouped(shares, lambda routed: routed.rendezvous_id).items()
        return {team for team, own in teams if self._stay_in_caches([r.op.device for r in own])}

    def _stay_in_caches(self, devices: Sequence[Device]) -> bool:
        """Tell whether caches serve devices that work in lockstep, and so at the slowest's pace.

        Between hosts the network sets that pace, wherever the bytes come from.
        """
        is_one_host = len(set(map(self._cluster.host, devices))) == 1
        return is_one_host and all(self._holds_its_buffers(each, devices) for each in devices)

    def _holds_its_buffers(self, device: Device, devices: Sequence[Device]) -> bool:
        needed_bytes = self._needed_bytes.get(self._cluster.identity(device), 0)
        return needed_bytes <= self._cache_bytes(device, devices)

    def _fits_in_cache(self, op: Transfer | Chase) -> bool:
        cluster = self._cluster
        if isinstance(op, Transfer) and op.executor == "kernel" and op.tuning.sub_iterations > 1:
            # Within one launch a GPU also caches other devices' memory.
            gpu = cluster.gpu(op.device)
            waiting = (op.blocks or 0) / gpu.sm_count if op.tuning.kernel.single_stream else 1
            if op.size_bytes / max(1, waiting) <= self._cache_bytes(op.device, op.devices):
                return True
        # Otherwise its reads of host memory cross the link, whether or not a CPU has them cached.
        ends = (end for end, _ in op.buffers if end.is_gpu or op.executor == "cpu")
        if isinstance(op, Chase):  # It brings only the lines that it follows into the cache.
            lines_bytes = op.size_bytes // op.stride_bytes * min(op.stride_bytes, _LINE_BYTES)
            return any(lines_bytes <= cluster.gpu(end).cache_bytes for end in ends)
        return any(self._holds_its_buffers(end, op.devices) for end in ends)

    def _cache_bytes(self, device: Device, devices: Sequence[Device]) -> int:
        """Return the size of the device's largest cache that could speed up an op on `devices`.

        AMD's Infinity Cache is part of a GPU's memory, so it spares no link any bytes.
        """
        cluster = self._cluster
        cache_bytes = cluster.hardware(device).cache_bytes
        if not device.is_gpu:  # Memory without cores of its own is cached by the others.
            nodes = cluster.ranks[device.rank].inventory.numa_nodes
            return cache_bytes or sum(node.cache_bytes for node in nodes)
        if cluster.gpu(device).is_amd:
            crosses_a_link = len(set(map(cluster.identity, devices))) > 1
            return min(cache_bytes, _MAX_AMD_L2_BYTES) if crosses_a_link else cache_bytes
        return cache_bytes
