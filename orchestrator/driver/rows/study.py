"""Work out what the steps of one contention study say together, by docs/contention.md."""

import statistics
from collections import Counter
from collections.abc import Sequence

from linkgauge.orchestrator.driver.rows.causes import add_causes
from linkgauge.orchestrator.driver.rows.description import DraftRow
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.results.intervals import geometric_mean
from linkgauge.orchestrator.results.studies import has_mean_power
from linkgauge.workers.protocol.ops import Device, Transfer

_MAX_SHARES_WHEN_TAKING_TURNS = 1.1
"""Two jobs that take turns get shares of their own rates that add up to 1."""

_MIN_SHARE_OF_IDEAL_SPAN = 0.97
_MIN_IDEAL_SPEEDUP = 1.02
_LAUNCHES = ("isolated", "together")


def conclude(steps: Sequence[tuple[PlannedStep, Sequence[DraftRow]]], cluster: Cluster) -> None:
    """Fill in the slowdowns and the speed-ups in the rows of a study's steps."""
    for _, rows in steps:
        for row in rows:
            row["study_id"] = steps[0][0].step_id
    good = [row for _, rows in steps for row in rows if row["status"] == "ok"]
    alone = {(_op(row), row["repeat"]): row for row in good if row["condition"] == "alone"}
    by_op: dict[tuple[bool, int], list[DraftRow]] = {}
    for row in good:
        if row["condition"] == "concurrent":
            baseline = alone.get((_op(row), row["repeat"]))
            if "not_overlapped" in row["flags"]:
                row["reason"] = (
                    "no slowdown, because the background did not run beside it throughout"
                )
            elif baseline and baseline["mean_seconds"] and row["mean_seconds"]:
                row["slowdown"] = row["mean_seconds"] / baseline["mean_seconds"]
                row["p99_slowdown"] = row["p99_seconds"] / baseline["p99_seconds"]
                by_op.setdefault(_op(row), []).append(row)
            else:
                row["reason"] = "no slowdown, because it was not measured alone"
    _drop_turn_taking(by_op, _filled_gpus(steps, cluster))
    for rows in by_op.values():
        figures = geometric_mean([row["slowdown"] for row in rows])
        for row in rows:
            row["mean_slowdown"], row["slowdown_low"], row["slowdown_high"] = figures
    launched = (rows for step, rows in steps if step.condition in _LAUNCHES)
    if all(row["status"] == "ok" for rows in launched for row in rows):
        _add_speedups(good)
    add_causes(good)
    for row in good:
        is_steady = row["condition"] not in _LAUNCHES and has_mean_power([row])
        if row["role"] == "workload" and row["power_w"] and is_steady:
            row["joules"] = row["power_w"] * row["mean_seconds"]


def _op(row: DraftRow) -> tuple[bool, int]:
    """Return an op's key, which holds in every condition since a step's measured ops come first."""
    return row["role"] == "workload", row["op_index"]


def _filled_gpus(steps: Sequence[tuple[PlannedStep, object]], cluster: Cluster) -> set[str]:
    """Return the GPUs on which the traffic's kernels ask for every SM."""
    step = next((step for step, _ in steps if step.has_background), None)
    blocks: Counter[Device] = Counter()
    for routed in step.ops if step else ():
        op = routed.op
        is_confined = op.sharing.split or (isinstance(op, Transfer) and op.tuning.kernel.cu_mask)
        if isinstance(op, Transfer) and op.executor == "kernel" and not is_confined:
            blocks[op.device] += op.blocks or 0
    return {str(gpu) for gpu, count in blocks.items() if count >= cluster.gpu(gpu).sm_count}


def _drop_turn_taking(by_op: dict[tuple[bool, int], list[DraftRow]], filled: set[str]) -> None:
    """Remove the slowdowns on a GPU where the traffic and the workload only took turns.

    A kernel that fills the GPU waits for the other's SMs within its own interval, so the times look
    overlapped. Only the rates tell: the two get no more done than they would one after the other.
    """
    for gpu in filled:
        own = {op: rows for op, rows in by_op.items() if rows[0]["executor_device"] == gpu}
        shares = [
            [1 / row["slowdown"] for op, rows in own.items() if op[0] == side for row in rows]
            for side in (True, False)
        ]
        if all(shares) and sum(map(statistics.fmean, shares)) > _MAX_SHARES_WHEN_TAKING_TURNS:
            continue
        for op in own:
            for row in by_op.pop(op):
                row["flags"].append("not_overlapped")
                row["slowdown"] = row["p99_slowdown"] = row["overlap"] = None
                row["reason"] = "no slowdown, because the traffic fills the GPU and they took turns"


def _add_speedups(rows: Sequence[DraftRow]) -> None:
    isolated = {
        (row["role"], row["src_host"]): row["span_seconds"]
        for row in rows
        if row["condition"] == "isolated"
    }
    for row in rows:
        host = row["src_host"]
        work_s, traffic_s = isolated.get(("workload", host)), isolated.get(("traffic", host))
        if row["condition"] == "together" and work_s and traffic_s and row["span_seconds"]:
            if row["span_seconds"] < _MIN_SHARE_OF_IDEAL_SPAN * max(work_s, traffic_s):
                row["reason"] = "no speed-up, because both took less than one of them did alone"
                continue
            row["speedup"] = (work_s + traffic_s) / row["span_seconds"]
            row["ideal_speedup"] = (work_s + traffic_s) / max(work_s, traffic_s)
            if row["ideal_speedup"] >= _MIN_IDEAL_SPEEDUP:  # Below that, it would be all noise.
                row["ideal_fraction"] = (row["speedup"] - 1) / (row["ideal_speedup"] - 1)
