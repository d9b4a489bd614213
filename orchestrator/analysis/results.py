"""The rows of `results/` and `iterations/` for one step."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from linkgauge.orchestrator.analysis import overlap
from linkgauge.orchestrator.analysis.flags import Doubts
from linkgauge.orchestrator.analysis.outcome import Intervals, Outcome
from linkgauge.orchestrator.analysis.samples import HostSamples
from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.workers.ops import Gemm, Op, RoutedOp, Transfer

Row = dict[str, Any]

_LEAST_OVERLAP_WITH_BACKGROUND = 0.9
_LEAST_SHARE_OF_POSSIBLE_OVERLAP = 0.75


@dataclass(frozen=True)
class StepRows:
    results: list[Row]
    iterations: dict[int, Intervals]
    """By op, for those whose status is ok."""

    @property
    def problems(self) -> list[str]:
        bad = (row for row in self.results if row["status"] not in ("ok", "skipped"))
        return list(dict.fromkeys(f"{row['status']}: {row['reason']}" for row in bad))


class ResultBuilder:
    """Takes a run's steps in order, and remembers how each op did alone."""

    def __init__(self, run_id: str, cluster: Cluster) -> None:
        self._run_id = run_id
        self._cluster = cluster
        self._step_index = -1
        self._alone_s: dict[Op, float | None] = {}

    def build(
        self, step: PlannedStep, outcome: Outcome, samples: Sequence[HostSamples]
    ) -> StepRows:
        self._step_index += 1
        rows = {
            skip.index: self._row(step, skip.index, skip.op, "skipped", skip.reason)
            for skip in step.skipped
        }
        measured = [routed for routed in step.ops if not routed.op.background]
        corrupt_background = self._corrupt_background(step, outcome)
        for routed in measured:
            status, reason = self._status(routed, outcome, corrupt_background)
            rows[routed.index] = self._row(step, routed.index, routed.op, status, reason)
            rows[routed.index]["path"] = routed.path
        good = [routed for routed in measured if rows[routed.index]["status"] == "ok"]
        if good:
            doubts = Doubts(step, self._cluster, samples)
            for routed in good:
                intervals = outcome.intervals[routed.index]
                rows[routed.index] |= _figures(routed.op, intervals)
                rows[routed.index]["flags"] = list(doubts.of(routed.op, intervals))
            _add_overlap(step, outcome, good, rows)
            _add_aggregate([rows[routed.index] for routed in good])
        for routed in measured:
            self._compare(step, routed.op, rows[routed.index])
        iterations = {routed.index: outcome.intervals[routed.index] for routed in good}
        return StepRows([rows[index] for index in sorted(rows)], iterations)

    def _row(self, step: PlannedStep, index: int, op: Op, status: str, reason: str | None) -> Row:
        src, dst = (op.src, op.dst) if isinstance(op, Transfer) else (op.device, op.device)
        row: Row = {
            "run_id": self._run_id,
            "step_id": step.step_id,
            "step_index": self._step_index,
            "test": step.test.name,
            "test_index": step.test.index,
            "sweep": step.test.sweep,
            "pattern": step.test.pattern,
            "op": "transfer" if isinstance(op, Transfer) else "gemm",
            "op_index": index,
            "description": str(op),
            "condition": step.condition,
            "src_rank": src.rank,
            "src_host": self._cluster.host(src),
            "src_device": str(src),
            "dst_rank": dst.rank,
            "dst_host": self._cluster.host(dst),
            "dst_device": str(dst),
            "executor": op.executor,
            "executor_device": str(op.device),
            "threads": op.threads if op.executor == "cpu" else None,
            "status": status,
            "reason": reason,
            "flags": [],
            "params": step.test.params_json,
        }
        if isinstance(op, Transfer):
            row |= {"mode": op.mode, "size_bytes": op.size_bytes, "blocks": op.blocks}
        return row

    def _corrupt_background(self, step: PlannedStep, outcome: Outcome) -> dict[str, str]:
        """A background op has no row, so the measured ops of its hosts report its fault."""
        return {
            self._cluster.host(device): f"in the background, {outcome.faults[routed.index]}"
            for routed in step.ops
            if routed.op.background and routed.index in outcome.faults
            for device in routed.op.devices
            if not any(other.rank in outcome.failures for other in routed.op.devices)
        }

    def _status(
        self, routed: RoutedOp, outcome: Outcome, corrupt_background: dict[str, str]
    ) -> tuple[str, str | None]:
        for device in routed.op.devices:
            if failure := outcome.failures.get(device.rank):
                return failure.status, failure.reason
        if not outcome.started:
            return "failed", f"cancelled because of {next(iter(outcome.failures.values())).reason}"
        host = self._cluster.host(routed.op.device)
        if fault := outcome.faults.get(routed.index) or corrupt_background.get(host):
            return "corrupt", fault
        return "ok", None

    def _compare(self, step: PlannedStep, op: Op, row: Row) -> None:
        if step.condition == "alone":
            self._alone_s[op] = row.get("seconds")
        elif step.condition == "concurrent" and row["status"] == "ok":
            if "not_overlapped" in row["flags"]:
                row["reason"] = "no slowdown, because the background did not run beside it"
            elif alone_s := self._alone_s.get(op):
                row["slowdown"] = row["seconds"] / alone_s
            else:
                row["reason"] = "no slowdown, because it was not measured alone"


def _figures(op: Op, intervals: Intervals) -> Row:
    seconds = statistics.median(intervals.seconds.tolist())
    row: Row = {
        "iterations": intervals.seconds.size,
        "seconds": seconds,
        "start_ns": intervals.start_ns,
        "end_ns": intervals.end_ns,
    }
    if seconds <= 0:
        return row | {"reason": "no rate, because an iteration is shorter than the clock's tick"}
    if isinstance(op, Gemm):
        return row | {"tflop_per_s": op.flop / seconds / 1e12}
    rate = op.size_bytes / seconds / 1e9
    return row | {"gb_per_s": rate, "memory_gb_per_s": rate * len(op.buffers)}


def _add_overlap(
    step: PlannedStep, outcome: Outcome, good: Sequence[RoutedOp], rows: dict[int, Row]
) -> None:
    own = [outcome.intervals[routed.index] for routed in good]
    if step.has_background:
        background = [
            outcome.intervals.get(routed.index, Intervals.none())
            for routed in step.ops
            if routed.op.background
        ]
        shares = overlap.with_background(own, background)
        enough = shares >= _LEAST_OVERLAP_WITH_BACKGROUND
    elif len(own) > 1:
        shares, possible = overlap.with_each_other(own)
        enough = shares >= _LEAST_SHARE_OF_POSSIBLE_OVERLAP * possible
    else:
        return
    for routed, share, is_enough in zip(good, shares.tolist(), enough.tolist(), strict=True):
        rows[routed.index]["overlap"] = share
        if not is_enough:
            rows[routed.index]["flags"].append("not_overlapped")


def _add_aggregate(rows: Sequence[Row]) -> None:
    """The step's bytes over its whole window, which is less than the sum if ops took turns."""
    transfers = [row for row in rows if row.get("gb_per_s")]
    if transfers:
        first_ns = min(row["start_ns"] for row in transfers)
        window_ns = max(row["end_ns"] for row in transfers) - first_ns
        moved_bytes = sum(row["size_bytes"] * row["iterations"] for row in transfers)
        for row in transfers:
            row["step_gb_per_s"] = moved_bytes / max(1, window_ns)
