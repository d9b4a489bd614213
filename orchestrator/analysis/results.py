"""The rows of `results/` and `iterations/` for one step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from linkgauge.orchestrator.analysis import overlap
from linkgauge.orchestrator.analysis.flags import Doubts
from linkgauge.orchestrator.analysis.outcome import Intervals, Outcome
from linkgauge.orchestrator.analysis.samples import GpuStates, HostSamples
from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.workers.ops import (
    TRANSPORTS,
    Chase,
    Collective,
    Gemm,
    Op,
    PingPong,
    RoutedOp,
    Transfer,
)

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
    """Takes a run's steps in order. `first_index` is the `step_index` of the first."""

    def __init__(self, run_id: str, cluster: Cluster, first_index: int = 0) -> None:
        self._run_id = run_id
        self._cluster = cluster
        self._step_index = first_index - 1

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
            if routed.path == "tcp":
                rows[routed.index]["interface"] = self._interface(routed.op)
        good = [routed for routed in measured if rows[routed.index]["status"] == "ok"]
        if step.has_background:
            outcome = self._within_background(step, outcome, good)
        iterations = {routed.index: _iterations(routed, outcome) for routed in good}
        if good:
            states = GpuStates(samples, self._cluster)
            doubts = Doubts(step, self._cluster, states)
            for routed in good:
                intervals = iterations[routed.index]
                whole = outcome.intervals[routed.index]
                rows[routed.index] |= _figures(routed, intervals)
                rows[routed.index] |= {"start_ns": whole.start_ns, "end_ns": whole.end_ns}
                if routed.op.device.is_gpu:
                    for column, metric in (("sm_clock_hz", "sm_clock"), ("power_w", "gpu_power")):
                        rows[routed.index][column] = states.mean(routed.op.device, metric, whole)
                rows[routed.index]["flags"] = list(doubts.of(routed, whole))
            if step.condition in ("isolated", "together"):
                self._add_spans(good, outcome, rows)
            _add_overlap(step, outcome, good, rows)
            _add_aggregate([rows[routed.index] for routed in good], outcome.paused_ns)
        return StepRows([rows[index] for index in sorted(rows)], iterations)

    def _row(self, step: PlannedStep, index: int, op: Op, status: str, reason: str | None) -> Row:
        src, dst = op.src, op.dst
        row: Row = {
            "run_id": self._run_id,
            "step_id": step.step_id,
            "step_index": self._step_index,
            "test": step.test.name,
            "test_index": step.test.index,
            "sweep": step.test.sweep,
            "pattern": step.test.pattern,
            "op": op.name,
            "op_index": index,
            "description": str(op),
            "condition": step.condition,
            "repeat": step.study.repeat if step.study else None,
            "src_rank": src.rank,
            "src_host": self._cluster.host(src),
            "src_device": str(src),
            "dst_rank": dst.rank,
            "dst_host": self._cluster.host(dst),
            "dst_device": str(dst),
            "executor": op.executor,
            "executor_device": str(op.device),
            "threads": getattr(op, "threads", 1) if op.executor == "cpu" else None,
            "status": status,
            "reason": reason,
            "flags": [],
            "params": step.test.params_json,
        }
        if isinstance(op, Transfer):
            ends = op.ends
            row |= {
                "mode": op.mode,
                "blocks": op.blocks,
                "src_memory": ends[0][1] if op.sources else None,
                "dst_memory": ends[len(op.sources)][1] if op.destinations else None,
                "sub_iterations": op.tuning.sub_iterations,
            }
        elif isinstance(op, Chase):
            row |= {"src_memory": op.memory, "sub_iterations": op.loads}
        if step.rails and row["src_host"] != row["dst_host"]:
            row["rail"] = step.rails[index]
        if isinstance(op, Collective):
            row |= {"collective": op.kind, "participants": op.participants, "blocks": op.blocks}
        if not isinstance(op, Gemm):
            row["size_bytes"] = op.size_bytes
        return row

    def _within_background(
        self, step: PlannedStep, outcome: Outcome, good: Sequence[RoutedOp]
    ) -> Outcome:
        """Without the iterations that began before, or ended after, a background op of the host."""
        windows: dict[str, list[Intervals]] = {}
        for routed in step.ops:
            if routed.op.background and (ran := outcome.intervals.get(routed.index)):
                for host in {self._cluster.host(device) for device in routed.op.devices}:
                    windows.setdefault(host, []).append(ran)
        intervals = dict(outcome.intervals)
        for routed in good:
            hosts = {self._cluster.host(device) for device in routed.op.devices}
            company = [ran for host in hosts for ran in windows.get(host, ())]
            intervals[routed.index] = overlap.inside(intervals[routed.index], company)
        return replace(outcome, intervals=intervals)

    def _add_spans(self, good: Sequence[RoutedOp], outcome: Outcome, rows: dict[int, Row]) -> None:
        """For each host, how long one launch of all its ops took."""
        by_host: dict[str, list[Intervals]] = {}
        for routed in good:
            for host in {self._cluster.host(device) for device in routed.op.devices}:
                by_host.setdefault(host, []).append(outcome.intervals[routed.index])
        spans_s = {host: overlap.median_span_s(ops) for host, ops in by_host.items()}
        for routed in good:
            rows[routed.index]["span_seconds"] = spans_s[rows[routed.index]["src_host"]]

    def _interface(self, op: Op) -> str | None:
        assert isinstance(op, Transfer | PingPong)
        interfaces = self._cluster.ranks[op.dst.rank].inventory.interfaces
        return op.network.interface or next(iter(interfaces), None)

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
        if cause := outcome.cancelled.get(routed.op.device.rank):
            return "failed", f"cancelled because of {cause}"
        host = self._cluster.host(routed.op.device)
        if fault := outcome.faults.get(routed.index) or corrupt_background.get(host):
            return "corrupt", fault
        return "ok", None


def _iterations(routed: RoutedOp, outcome: Outcome) -> Intervals:
    """With the time of one transfer, one load, or one way of a ping-pong."""
    intervals = outcome.intervals[routed.index]
    match routed.op:
        case PingPong():
            parts = 2
        case Chase(loads=parts):
            pass
        case Transfer(tuning=tuning) if tuning.sub_iterations > 1:
            parts = tuning.sub_iterations
        case _:
            return intervals
    return Intervals(intervals.starts_ns, intervals.seconds / parts)


def _figures(routed: RoutedOp, intervals: Intervals) -> Row:
    op, ordered = routed.op, sorted(intervals.seconds.tolist())
    count = len(ordered)
    seconds = (ordered[count // 2] + ordered[(count - 1) // 2]) / 2
    row: Row = {
        "iterations": count,
        "seconds": seconds,
        "mean_seconds": sum(ordered) / count,
        "min_seconds": ordered[0],
        # By nearest rank, so each is a time that was measured.
        "p90_seconds": ordered[-(-count * 90 // 100) - 1],
        "p99_seconds": ordered[-(-count * 99 // 100) - 1],
        "max_seconds": ordered[-1],
    }
    if seconds <= 0:
        row["reason"] = "no rate, because an iteration is shorter than the clock's tick"
    elif isinstance(op, Gemm):
        row["tflop_per_s"] = op.flop / seconds / 1e12
    elif not isinstance(op, PingPong | Chase):
        row["gb_per_s"] = op.size_bytes / seconds / 1e9
        if isinstance(op, Collective):
            row["bus_gb_per_s"] = row["gb_per_s"] * op.bus_factor
        elif routed.path not in TRANSPORTS:
            row["memory_gb_per_s"] = row["gb_per_s"] * len(op.buffers)
    return row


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
    elif (
        len(own) > 1
        and step.condition != "together"
        and all(isinstance(r.op, Transfer | Gemm) for r in good)
    ):
        shares, possible = overlap.with_each_other(own)
        enough = shares >= _LEAST_SHARE_OF_POSSIBLE_OVERLAP * possible
    else:
        return
    for routed, share, is_enough in zip(good, shares.tolist(), enough.tolist(), strict=True):
        rows[routed.index]["overlap"] = share
        if not is_enough:
            rows[routed.index]["flags"].append("not_overlapped")


def _add_aggregate(rows: Sequence[Row], paused_ns: int) -> None:
    """The step's bytes over its whole window, which is less than the sum if ops took turns."""
    transfers = [row for row in rows if row["op"] == Transfer.name and row.get("gb_per_s")]
    if transfers:
        first_ns = min(row["start_ns"] for row in transfers)
        window_ns = max(row["end_ns"] for row in transfers) - first_ns - paused_ns
        moved_bytes = sum(
            row["size_bytes"] * row["iterations"] * row["sub_iterations"] for row in transfers
        )
        for row in transfers:
            row["step_gb_per_s"] = moved_bytes / max(1, window_ns)
