"""Fill the columns of `results/` that are known before a step runs."""

from functools import lru_cache
from itertools import repeat
from typing import Any

from linkgauge.orchestrator.model.bound_paths import BOUND_PATHS
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import FOR_CABLES, RETESTS
from linkgauge.orchestrator.planner.alike import AlikeOps
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.store.columns import Columns
from linkgauge.orchestrator.store.schema import USUAL_COLLECTIVE, WORK_COLUMNS
from linkgauge.workers.protocol.collectives import REDUCING
from linkgauge.workers.protocol.ops import (
    Chase,
    Collective,
    Device,
    Op,
    PingPong,
    Transfer,
    Workload,
)

DraftRow = dict[str, Any]
"""A draft row of `results/` is not stored yet, and may still be filled in."""


def describe_step(step: PlannedStep, cluster: Cluster) -> Columns:
    """Return a row for each measured op, by rising index. Those not skipped start as ok."""

    def describe(index: int, op: Op, **columns: object) -> DraftRow:
        row: DraftRow = {"op_index": index, "role": _role(index, step), **columns}
        _add_work(row, op)
        _add_ends(row, op, cluster)
        if step.rails and row["src_host"] != row["dst_host"]:
            row["rail"] = step.rails[index]
        return row

    parts = []
    for alike in step.kinds:
        if not (routed := alike.example).op.background:
            row = describe(routed.index, routed.op, status="ok", path=routed.path)
            row["team"] = routed.rendezvous_id if isinstance(routed.op, Collective) else None
            own = _differences(alike, step, cluster) if len(alike.ops) > 1 else {}
            parts.append(Columns(len(alike.ops), row, own))
    for skip in step.skipped:
        row = describe(
            skip.index, skip.op, status="skipped", reason=skip.reason, skip_code=skip.code
        )
        if names := skip.broken_nics or _asked_nics(skip.op):
            for end, name in zip(("src", "dst"), names, strict=True):
                row[f"{end}_nics"] = None if name is None else [name] * bool(name)
        if skip.broken_nics:
            row["faulty_ends"] = [end for end in ("src", "dst") if row[f"{end}_nics"] is not None]
        parts.append(Columns(1, row))
    rows = Columns.joined(parts, order="op_index")
    rows.share(
        step_id=step.step_id,
        test=step.test.name,
        test_index=step.test.index,
        sweep=step.test.sweep,
        pattern=step.test.pattern,
        condition=step.condition,
        repeat=step.study.repeat if step.study else None,
        setting=step.study.setting if step.study else None,
        params=step.test.params_json,
        flags=(),
    )
    return rows


def _differences(alike: AlikeOps, step: PlannedStep, cluster: Cluster) -> dict[str, list[Any]]:
    """Return the columns in which ops of one kind differ from their example."""
    op, ends = alike.example.op, cluster.network_ends
    columns: dict[str, list[Any]] = {"op_index": alike.indices}
    for side, device in (("src", op.src), ("dst", op.dst)):
        ranks, names = alike.ranks_of(device), _names(len(ends), device.kind, device.index)
        columns[f"{side}_rank"] = ranks
        columns[f"{side}_host"] = [ends[rank][0] for rank in ranks]
        columns[f"{side}_device"] = [names[rank] for rank in ranks]
    srcs, dsts = columns["src_device"], columns["dst_device"]
    columns["executor_device"] = executors = srcs if op.device == op.src else dsts
    assert isinstance(op, Transfer)
    read, written = srcs if op.sources else repeat("N"), dsts if op.destinations else repeat("N")
    columns["description"] = list(map("->".join, zip(read, executors, written, strict=False)))
    if step.rails:
        columns["rail"] = [step.rails[index] for index in alike.indices]
    return columns


@lru_cache
def _names(rank_count: int, kind: Any, index: int) -> list[str]:
    """Name the same device of every rank."""
    return [str(Device(rank, kind, index)) for rank in range(rank_count)]


def _asked_nics(op: Op) -> tuple[str, str] | None:
    return op.network.nics if isinstance(op, Transfer | PingPong) else None


def _role(index: int, step: PlannedStep) -> str:
    if step.study:
        return "workload" if index in step.study.workload else "traffic"
    if step.condition is None or step.condition in RETESTS:
        return "retest" if step.condition else "main"
    return "fabric" if step.condition in FOR_CABLES else "traffic"


def _add_work(row: DraftRow, op: Op) -> None:
    """Fill the columns that say what an op does, and with what."""
    row["op"], row["executor"], row["description"] = op.name, op.executor, str(op)
    row["blocks"] = getattr(op, "blocks", None)
    row["threads"] = getattr(op, "threads", 1) if op.executor == "cpu" else None
    if isinstance(op, Workload):
        row["work"] = op.work
        return
    row["size_bytes"] = op.size_bytes
    if isinstance(op, Transfer):
        row["mode"], row["sub_iterations"] = op.mode, op.tuning.sub_iterations
        row["paced_gb_per_s"] = None if op.tuning.rate is None else op.tuning.rate / 1e9
        if op.sources:
            row["src_memory"] = op.memories[0] if op.memories else "plain"
        if op.destinations:
            row["dst_memory"] = op.memories[len(op.sources)] if op.memories else "plain"
    elif isinstance(op, Chase):
        row["src_memory"], row["sub_iterations"] = op.memory, op.loads
    elif isinstance(op, Collective):
        variant = op.variant
        row["collective"], row["participants"] = op.kind, op.participants
        row["dtype"], row["in_place"] = variant.dtype, variant.in_place
        row["reduce"] = variant.reduce if op.kind in REDUCING else None
    if isinstance(op, Transfer | PingPong) and op.network.transport == "rdma":
        verbs = op.network.verbs
        row["queue_pairs"] = verbs.queue_pairs if isinstance(op, Transfer) else 1
        if verbs.verb in ("write", "read"):
            row["mode"] = verbs.verb
        row["service_level"], row["traffic_class"] = verbs.service_level, verbs.traffic_class
    row["work"] = _work_key(op.name, tuple(map(row.get, WORK_COLUMNS)))
    for name, usual in USUAL_COLLECTIVE.items() if isinstance(op, Collective) else ():
        row["work"] += f" {name}={row[name]}" if row[name] not in (None, usual) else ""


@lru_cache
def _work_key(op_name: str, values: tuple[object, ...]) -> str:
    named = zip(WORK_COLUMNS, values, strict=True)
    return " ".join([op_name, *(f"{name}={value}" for name, value in named if value is not None)])


def _add_ends(row: DraftRow, op: Op, cluster: Cluster) -> None:
    src, dst = op.src, op.dst
    row["executor_device"] = str(op.device)
    row["src_rank"], row["src_host"], row["src_device"] = src.rank, cluster.host(src), str(src)
    row["dst_rank"], row["dst_host"], row["dst_device"] = dst.rank, cluster.host(dst), str(dst)
    if isinstance(op, Transfer) and (len(op.sources) > 1 or len(op.destinations) > 1):
        count = len(op.sources)
        for side, ends in (("src", op.ends[:count]), ("dst", op.ends[count:])):
            row[f"{side}_devices"] = [str(device) for device, _ in ends]
            row[f"{side}_memories"] = [memory for _, memory in ends]
    if row.get("path") in BOUND_PATHS:
        assert isinstance(op, Transfer | PingPong)
        if nics := cluster.nics_of(op):
            row["src_nics"], row["dst_nics"] = [nics[0][1]], [nics[1][1]]
            row["interface"] = nics[1][1]
        elif names := op.network.interfaces:
            row["interface"] = names[1]
            if row["path"] == "rdma":  # Inside a host too, its bytes go through both NICs.
                row["src_nics"], row["dst_nics"] = [names[0]], [names[1]]
