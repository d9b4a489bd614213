"""The planner knows a step's memory exactly, and its time roughly."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.planner.alike import AlikeOps
from linkgauge.workers.protocol.ops import (
    TRANSPORTS,
    Chase,
    Device,
    Function,
    Network,
    Transfer,
    Workload,
)
from linkgauge.workers.protocol.tasks import RoutedOp, Schedule

# These are round figures for one device of today. They weigh steps for the progress bar and set
# generous deadlines, and no result depends on them.
_GPU_BYTES_PER_S = {"local": 1e12, "peer": 2e11, "ipc": 2e11, "staged": 2e10}
_GPU_HOST_BYTES_PER_S = 3e10
_NETWORK_BYTES_PER_S = {"nccl": 1e10, "mpi": 2e9, "rdma": 1e10}
_OTHER_NETWORK_BYTES_PER_S = 1e9
_NETWORK_LATENCY_S = 5e-5
_NCCL_STEP_S, _NCCL_SETUP_S = 0.02, 1.0
"""A step connects its new peers. Only its deadline allows for building a communicator too, since
most steps reuse one: `SetupTime` adds those to a plan's time."""
_RDMA_CHAIN_S, _RDMA_SETUP_S = 0.002, 0.02
"""An iteration over RDMA repeats its message for so long, after connecting and trying chains."""
_BLOCK_BYTES_PER_S = 4e10
_THREAD_BYTES_PER_S = 8e9
_LOAD_S = 1e-6
_GPU_FLOP_PER_S = {"fp64": 3e13, "fp32": 3e13, "tf32": 2e14, "fp16": 4e14, "bf16": 4e14}
_GPU_FLOP_PER_S["fp8"] = 8e14
_FUNCTION_STEP_S = 0.01
_THREAD_FLOP_PER_S = 4e10
_HOST_SETUP_BYTES_PER_S = 1.5e9
_GPU_SETUP_BYTES_PER_S = 1e11
_STEP_OVERHEAD_S = 0.005
_SEARCH_TRIALS = 14
_SHARE_OF_RATING = 0.9
_SOCKET_BYTES_PER_S = 3e9
DRIVER_S_FOR_AN_OP = 3e-5

_DEADLINE_FLOOR_S = 120.0
_DEADLINE_MARGIN = 200

_Part = tuple[Device, str | None, float]
"""An op takes so many seconds of a device, or of that NIC of its rank."""


def memory_by_device(ops: Iterable[RoutedOp]) -> Counter[Device]:
    needs: dict[Device, int] = defaultdict(int)
    for routed in ops:
        for device, size_bytes in routed.buffers:
            needs[device] += size_bytes
    return Counter(needs)


def memory_by_hardware(
    needs: Counter[Device], cluster: Cluster
) -> dict[tuple[str, str], tuple[Device, int]]:
    """Add up the devices that are the same hardware. Each total comes with one of its devices."""
    totals: dict[tuple[str, str], tuple[Device, int]] = {}
    for device, size_bytes in needs.items():
        identity = cluster.identity(device)
        first, total = totals.get(identity, (device, 0))
        totals[identity] = (first, total + size_bytes)
    return totals


def times_s(kinds: Sequence[AlikeOps], schedule: Schedule, cluster: Cluster) -> tuple[float, float]:
    """Return how long the step should take, and a deadline that only a fault would miss."""
    if not kinds:
        return 0.0, _DEADLINE_FLOOR_S
    ops = [alike.example for alike in kinds]
    iteration_s = _longest_s(kinds, lambda routed: _busy_s(routed, cluster))
    setup_s = _longest_s(kinds, _setup_s)
    has_nccl = any(routed.path == "nccl" for routed in ops)
    setup_s += _RDMA_SETUP_S if any(routed.path == "rdma" for routed in ops) else 0.0
    fixed_s = schedule.settle_s + schedule.head_start_s + _STEP_OVERHEAD_S + _NCCL_STEP_S * has_nccl
    untimed_s, timed_s = setup_s + schedule.warmups * iteration_s, schedule.iterations * iteration_s
    trials = _SEARCH_TRIALS if any(routed.searches for routed in ops) else 0
    checks = schedule.iterations if schedule.one_by_one else 0
    extra_s = (
        (trials + checks * schedule.verify_each) * setup_s
        + (trials + checks) * _STEP_OVERHEAD_S
        + trials * 4 * iteration_s
    )
    estimated_s = fixed_s + extra_s + untimed_s + max(timed_s, schedule.duration_s)
    margin_s = _DEADLINE_MARGIN * (untimed_s + timed_s + _NCCL_SETUP_S * has_nccl)
    return estimated_s, _DEADLINE_FLOOR_S + fixed_s + schedule.duration_s + margin_s


def _longest_s(kinds: Sequence[AlikeOps], parts: Callable[[RoutedOp], Iterable[_Part]]) -> float:
    """Add up the seconds that the ops take of each device or NIC, and return the greatest sum."""
    by_place: dict[object, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for alike in kinds:
        for device, nic, part_s in parts(alike.example):
            ranks, seconds = by_place[nic or (device.kind, device.index)]
            ranks += alike.ranks_of(device)
            seconds += [part_s] * len(alike.ops)
    sums_s = (np.bincount(ranks, seconds).max() for ranks, seconds in by_place.values())
    return float(max(sums_s, default=0.0))


def _busy_s(routed: RoutedOp, cluster: Cluster) -> Iterable[_Part]:
    op = routed.op
    names = (isinstance(op, Transfer) and op.network.nics) or (None, None)
    seconds = _iteration_s(routed, cluster)
    if isinstance(op, Transfer):
        seconds = max(seconds, op.paced_s * op.tuning.sub_iterations)
    return {(end, name, seconds) for end, name in zip((op.src, op.dst), names, strict=True)}


def _setup_s(routed: RoutedOp) -> Iterable[_Part]:
    for device, size_bytes in routed.buffers:
        rate = _GPU_SETUP_BYTES_PER_S if device.is_gpu else _HOST_SETUP_BYTES_PER_S
        yield device, None, size_bytes / rate


def _network_bytes_per_s(routed: RoutedOp, network: Network, cluster: Cluster) -> float:
    """Go by the source's NIC if it is a device: the one that is asked for, or else the fastest."""
    nics = [
        (nic.gbit_per_s, nic.rdma_device is not None)
        for nic in cluster.ranks[routed.op.src.rank].inventory.nics
        if nic.is_physical and nic.gbit_per_s and (not network.nics or nic.name == network.nics[0])
    ]
    if not nics or len(cluster.hosts) == 1:
        return _NETWORK_BYTES_PER_S.get(routed.path, _OTHER_NETWORK_BYTES_PER_S)
    gbit_per_s, has_rdma = max(nics)
    rate = _SHARE_OF_RATING * gbit_per_s * 1e9 / 8
    is_rdma = has_rdma and routed.path != "tcp"
    return rate if is_rdma else min(rate, _SOCKET_BYTES_PER_S * network.streams)


def _iteration_s(routed: RoutedOp, cluster: Cluster) -> float:
    op = routed.op
    if isinstance(op, Function):
        return _FUNCTION_STEP_S
    if isinstance(op, Workload):
        rate = _GPU_FLOP_PER_S[op.dtype] if op.device.is_gpu else _THREAD_FLOP_PER_S
        return op.flop / rate + 1e-5
    if isinstance(op, Chase):
        return op.loads * _LOAD_S
    if routed.path in TRANSPORTS or not isinstance(op, Transfer):
        seconds = op.size_bytes / _network_bytes_per_s(routed, op.network, cluster)
        if routed.path == "rdma" and isinstance(op, Transfer):
            return max(seconds * op.tuning.sub_iterations, _RDMA_CHAIN_S)
        return (seconds + _NETWORK_LATENCY_S) * (routed.team.launch.calls if routed.team else 1)
    rate = _THREAD_BYTES_PER_S
    if op.device.is_gpu:
        rate = _GPU_BYTES_PER_S.get(routed.path, _GPU_HOST_BYTES_PER_S)
        rate = min(rate, op.blocks * _BLOCK_BYTES_PER_S if op.blocks else rate)
    return (op.size_bytes / rate + 1e-5) * op.tuning.sub_iterations
