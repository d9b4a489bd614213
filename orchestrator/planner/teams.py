"""The ops that share a communicator form a team."""

from collections.abc import Sequence

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.grouping import connected_groups, grouped
from linkgauge.orchestrator.planner.abilities import is_older
from linkgauge.orchestrator.planner.launches import launch_of
from linkgauge.orchestrator.planner.skips import SkipCode, SkippedOp
from linkgauge.workers.protocol.collectives import PAIRWISE
from linkgauge.workers.protocol.ops import Collective, Device, Op
from linkgauge.workers.protocol.tasks import Launch, RoutedOp, Team

_FIRST_NCCL_TO_REGISTER = (2, 19)
_SELF_SENDING = ("all_to_all", "all_to_all_v", "sendrecv")
"""On a lone GPU only these run a kernel of NCCL's, because they send to themselves."""


def form_teams(
    ops: Sequence[RoutedOp], cluster: Cluster, is_plain: bool
) -> tuple[Sequence[RoutedOp], list[SkippedOp]]:
    """Return the ops with their teams, and those that are skipped since theirs cannot be formed.

    A team is a collective's participants, or GPUs that NCCL transfers join. Separate pairs get
    separate teams, so that one that fails holds up no other. A step `is_plain` if it only asks how
    fast its ops are, and sets no single launch against another.
    """
    needing = [each for each in ops if each.path == "nccl" or type(each.op) is Collective]
    if not needing:
        return ops, []
    by_index, skipped = {routed.index: routed for routed in ops}, list[SkippedOp]()
    teams = [sorted(devices) for devices in connected_groups(map(_joins, needing))]
    places = {d: (number, p) for number, team in enumerate(teams) for p, d in enumerate(team)}
    launch = Launch()
    if over_nccl := [routed for routed in needing if routed.path == "nccl"]:
        own = [teams[number] for number in {places[routed.op.src][0] for routed in over_nccl}]
        is_alone = len(over_nccl) == len(ops) and not any(each.op.background for each in ops)
        launch = launch_of(over_nccl, own, is_plain and is_alone, cluster)
    for number, members in grouped(needing, lambda routed: places[routed.op.src][0]).items():
        first, devices = members[0], teams[number]
        if problem := _problem(devices, members, cluster):
            skipped += (SkippedOp(r.index, by_index.pop(r.index).op, *problem) for r in members)
            continue
        max_ctas = _max_ctas(members)
        own_launch = launch if first.path == "nccl" else Launch()
        for routed in members:
            src, dst = places[routed.op.src][1], places[routed.op.dst][1]
            team = Team(first.index, len(devices), src, dst, max_ctas, own_launch)
            seed = first.seed if isinstance(routed.op, Collective) else routed.seed
            by_index[routed.index] = RoutedOp(routed.index, routed.op, routed.path, seed, team)
    return list(by_index.values()), skipped


def _max_ctas(ops: Sequence[RoutedOp]) -> int | None:
    """NCCL rounds the channels for sending up to a power of two, so round their limit down."""
    blocks: int = max(getattr(routed.op, "blocks", None) or 0 for routed in ops)
    op = ops[0].op
    if blocks and not (isinstance(op, Collective) and op.kind not in PAIRWISE):
        return 1 << (blocks.bit_length() - 1)
    return blocks or None


def _joins(routed: RoutedOp) -> tuple[Device, ...]:
    op = routed.op
    return (op.root, op.device) if isinstance(op, Collective) else op.devices


def _too_old_to_register(op: Op, devices: Sequence[Device], cluster: Cluster) -> str | None:
    if not (isinstance(op, Collective) and op.variant.register):
        return None
    versions = {cluster.ranks[device.rank].inventory.versions["nccl"] for device in devices}
    return min((v for v in versions if is_older(v, _FIRST_NCCL_TO_REGISTER)), default=None)


def _problem(
    devices: Sequence[Device], ops: Sequence[RoutedOp], cluster: Cluster
) -> tuple[str, SkipCode] | None:
    op, path = ops[0].op, ops[0].path
    if isinstance(op, Collective) and len(ops) < op.participants and cluster.left_out:
        return f"it lacks a participant: {next(iter(cluster.left_out.values()))}", "left_out"
    is_self_send = isinstance(op, Collective) and op.kind in _SELF_SENDING and path == "nccl"
    if len({each.op.sharing.is_late for each in ops}) > 1:
        reason = f"both sides of a study cannot use one device over {path}: set workload_hosts"
    elif isinstance(op, Collective) and [each.path for each in ops] != [path] * op.participants:
        reason = "not all of its participants can take the same path"
    elif len(devices) < 2 and not is_self_send:
        reason = f"{path} needs two devices or more"
    elif path == "nccl" and (version := _too_old_to_register(op, devices, cluster)):
        reason = f"register needs NCCL 2.19 or later, and this is {version}"
    elif path == "mpi" and len({device.rank for device in devices}) < len(devices):
        reason = "an MPI collective takes one device of each rank: start a rank for each GPU"
    elif len({(device.rank, cluster.identity(device)) for device in devices}) < len(devices):
        reason = "NCCL cannot use one GPU twice in a process: give each its own rank with --ranks"
    else:
        return None
    return reason, "unavailable"
