"""The planner chooses how a step's NCCL calls are launched, since all ranks must do it alike."""

from collections import Counter
from collections.abc import Sequence

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.workers.protocol.ops import Collective, Device
from linkgauge.workers.protocol.tasks import Launch, RoutedOp

_MAX_BATCH = 31
_GATED_CALLS = 96
_GATED_PEERS = 256
"""Calls behind a gate stay within the first, and calls times peers within the second. A launch
into a full queue of CUDA's or NCCL's would block, and so open no gate."""
_FEW_PEERS = 16
"""A ring or a tree fills NCCL's queues as so many peers do, however large its team is."""
_WITH_EVERY_PEER = ("all_to_all", "all_to_all_v", "gather", "scatter")

# The event after an iteration takes a microsecond or two. So an iteration of a collective repeats
# its call, as nccl-tests does, until it has moved these bytes or made these calls.
_IN_A_HOST = 512 << 20, 16
_OVER_A_NETWORK = 16 << 20, 4


def launch_of(
    ops: Sequence[RoutedOp], teams: Sequence[Sequence[Device]], is_plain: bool, cluster: Cluster
) -> Launch:
    """Choose for a step's NCCL ops. Unless the step `is_plain`, each launch is timed by itself."""
    collectives = [routed.op for routed in ops if type(routed.op) is Collective]
    calls, is_in_a_host = 1, False
    # Ranks that share a GPU take turns on it, which dwarfs the time of an event.
    take_turns = any(cluster.is_shared_gpu(op.device) and op.participants > 1 for op in collectives)
    if is_plain and len(collectives) == len(ops) and not take_turns:
        is_in_a_host = all(len({nccl_host(d, cluster) for d in team}) == 1 for team in teams)
        enough_bytes, max_calls = _IN_A_HOST if is_in_a_host else _OVER_A_NETWORK
        calls = max(1, min(max_calls, enough_bytes // max(op.size_bytes for op in collectives)))
    room = min(_GATED_CALLS, _GATED_PEERS // _peers(ops, max(map(len, teams))))
    asked = {op.variant.graph for op in collectives}
    # In a graph, each call over a network waits for a callback on the host, which is slower.
    is_better = is_plain and (room < 2 or is_in_a_host)
    is_tried = not cluster.gpu(teams[0][0]).is_amd
    if True in asked or (is_better and is_tried and False not in asked):
        # A graph's launches block behind a gate: over a network at once, and in a host in the end.
        return Launch(calls, _MAX_BATCH, is_gated=False, graph=True)
    if room < 2:
        return Launch(calls, _MAX_BATCH, is_gated=False)
    calls = min(calls, room // 2)  # An untimed iteration leads each batch in.
    return Launch(calls, min(_MAX_BATCH, room // calls - 1))


def nccl_host(device: Device, cluster: Cluster) -> str | int:
    """Return what NCCL takes for a GPU's host. A rank that shares its GPU passes for one."""
    return device.rank if cluster.is_shared_gpu(device) else cluster.host(device)


def _peers(ops: Sequence[RoutedOp], largest_team: int) -> int:
    """Return a bound on the peers that any GPU has in one call."""
    if largest_team <= _FEW_PEERS:
        return largest_team
    if any(isinstance(each.op, Collective) and each.op.kind in _WITH_EVERY_PEER for each in ops):
        return largest_team
    ends = Counter(end for routed in ops for end in (routed.op.src, routed.op.dst))
    return min(largest_team, max(_FEW_PEERS, *ends.values()))
