"""Compute the columns of `results/` that come from the measured times and the samples."""

from collections.abc import Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from linkgauge.orchestrator.driver.rows import overlap
from linkgauge.orchestrator.driver.rows.flags import BITS, StepFlags, flag_names
from linkgauge.orchestrator.driver.rows.outcome import Intervals, Outcome, PackedIntervals
from linkgauge.orchestrator.driver.rows.samples import GpuStates
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import TRIALS
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.results.iterations import STALL_S
from linkgauge.orchestrator.store.columns import Columns
from linkgauge.workers.protocol.ops import (
    TRANSPORTS,
    Chase,
    Collective,
    Compute,
    RoutedOp,
    Transfer,
)

_UNSTABLE_SPREAD = 0.10
_MIN_OVERLAP_WITH_BACKGROUND = 0.9
_MIN_SHARE_OF_POSSIBLE_OVERLAP = 0.75
_MIN_LEAD_OF_LAUNCHES = 2
_NOT_SIDE_BY_SIDE = {"chase", "pingpong", "collective"}
"""It says nothing about these ops how far they ran at the same time as others."""

Mask = NDArray[np.bool_]


class _Work(NamedTuple):
    """These turn an op's time into its rates, or are arrays for many ops. NaN gives no rate."""

    units: Any
    """An iteration has so many transfers, loads, or ways of a ping-pong."""
    size_bytes: Any = nan
    transferred_bytes: Any = nan
    memory_factor: Any = nan
    bus_factor: Any = nan
    flop: Any = nan


def _work_of(routed: RoutedOp) -> _Work:
    op = routed.op
    if isinstance(op, Transfer) and op.only_holds:
        return _Work(op.tuning.sub_iterations)
    if isinstance(op, Transfer):
        units, ends = op.tuning.sub_iterations, len(op.sources) + len(op.destinations)
        return _Work(
            units, op.size_bytes, op.size_bytes * units, nan if routed.path in TRANSPORTS else ends
        )
    if isinstance(op, Collective):
        return _Work(1, op.size_bytes, bus_factor=op.bus_factor)
    if isinstance(op, Compute):
        return _Work(1, flop=op.flop or nan)
    return _Work(op.loads if isinstance(op, Chase) else 2)


def add_figures(
    rows: Columns, step: PlannedStep, outcome: Outcome, states: GpuStates, cluster: Cluster
) -> PackedIntervals:
    """Fill in the rows of the ops that ended well, and return the iterations that they rest on."""
    indices = rows.values("op_index")
    intervals = outcome.intervals
    if step.has_background:
        intervals = _within_background(step, _ops(step, indices), outcome, cluster)
    ran = PackedIntervals.of(intervals, indices)
    work = np.empty((step.ops[-1].index + 1, len(_Work._fields)))
    for alike in step.kinds:
        work[alike.indices] = _work_of(alike.example)
    each = _Work(*work[indices].T)
    if outcome.details:
        _take_chosen_units(rows, each, outcome)
    per_unit = Intervals(ran.starts_ns, ran.seconds / each.units.repeat(ran.counts))
    iterations = PackedIntervals(indices, ran.counts, per_unit) if (each.units > 1).any() else ran
    _add_times(rows, iterations, ran)
    if step.condition in TRIALS:
        return iterations
    bits = _add_states(rows, step, ran, states, cluster)
    bits |= _are_host_bound(step, iterations, outcome) * BITS["host_bound"]
    if step.schedule.rounds:
        rows["span_seconds"] = ran.sums(ran.seconds) / ran.counts
    else:
        _add_rates(rows, each, iterations, ran, outcome.paused_ns)
        bits |= _are_unstable(ran) * BITS["unstable"] | _have_stalled(ran) * BITS["stalled"]
        bits |= _add_overlap(rows, step, ran, outcome) * BITS["not_overlapped"]
    if bits.any():
        rows["flags"] = list(map(flag_names, bits.tolist()))
    if step.condition in ("isolated", "together"):
        by_host = _by_host(_ops(step, indices), outcome, cluster)
        spans_s = {host: float(np.median(overlap.spans_s(own))) for host, own in by_host.items()}
        rows["span_seconds"] = [spans_s[host] for host in rows.values("src_host")]
    return iterations


def _take_chosen_units(rows: Columns, work: _Work, outcome: Outcome) -> None:
    """Over RDMA and NCCL, the worker says how many transfers or calls an iteration has."""
    for place, index in enumerate(rows.values("op_index")):
        for details in outcome.details.get(index, {}).values():
            if units := details.get("sub_iterations"):
                work.transferred_bytes[place] *= units / work.units[place]
                work.units[place] = units
                rows.update(place, sub_iterations=units)


def _are_host_bound(step: PlannedStep, ops: PackedIntervals, outcome: Outcome) -> Mask:
    """Workers report that over RDMA and for Python workloads. For NCCL it is worked out here."""
    found = np.zeros(ops.counts.size, bool)
    examples = [alike.example for alike in step.kinds]
    if any(each.path == "rdma" or isinstance(each.op, Compute) for each in examples):
        found |= [any(f.is_host_bound for f in outcome.flows.get(i, ())) for i in ops.indices]
    if any(each.team and not each.team.launch.is_gated for each in examples):
        # Without a gate, any rank that is slow to make its calls holds up the GPUs of all.
        reports = (own for by_rank in outcome.details.values() for own in by_rank.values())
        launch_s = max((own.get("launch_s", 0.0) for own in reports), default=0.0)
        found |= ops.medians_s < _MIN_LEAD_OF_LAUNCHES * launch_s
    return found


def _ops(step: PlannedStep, indices: Sequence[int]) -> list[RoutedOp]:
    by_index = {routed.index: routed for routed in step.ops}
    return [by_index[index] for index in indices]


def _by_host(
    ops: Sequence[RoutedOp], outcome: Outcome, cluster: Cluster
) -> dict[str, list[Intervals]]:
    """List the intervals of those ops that ran, under each host that an op touches."""
    by_host: dict[str, list[Intervals]] = {}
    for routed in ops:
        if ran := outcome.intervals.get(routed.index):
            for host in set(map(cluster.host, routed.op.devices)):
                by_host.setdefault(host, []).append(ran)
    return by_host


def _within_background(
    step: PlannedStep, ops: Sequence[RoutedOp], outcome: Outcome, cluster: Cluster
) -> dict[int, Intervals]:
    """Drop the iterations that began before, or ended after, a background op of their hosts.

    An op whose hosts have none goes by those of all hosts.
    """
    by_host = _by_host([routed for routed in step.ops if routed.op.background], outcome, cluster)
    everywhere = [ran for own in by_host.values() for ran in own]
    kept = {}
    for routed in ops:
        hosts = set(map(cluster.host, routed.op.devices))
        background = [ran for host in hosts for ran in by_host.get(host, ())] or everywhere
        kept[routed.index] = overlap.inside(outcome.intervals[routed.index], background)
    return kept


def _add_times(rows: Columns, ops: PackedIntervals, whole: PackedIntervals) -> None:
    """Add the statistics of `ops`, which are per unit, and the windows of `whole` iterations."""
    rows["iterations"] = counts = ops.counts
    rows["seconds"] = ops.medians_s
    rows["mean_seconds"] = ops.sums(ops.seconds) / counts
    rows["min_seconds"] = ops.ranked_s(0)
    # Percentiles go by nearest rank, so each is a time that was measured.
    rows["p90_seconds"] = ops.ranked_s(-(-counts * 90 // 100) - 1)
    rows["p99_seconds"] = ops.ranked_s(-(-counts * 99 // 100) - 1)
    rows["max_seconds"] = ops.ranked_s(counts - 1)
    rows["start_ns"], rows["end_ns"] = whole.windows_ns


def _add_rates(
    rows: Columns, work: _Work, ops: PackedIntervals, whole: PackedIntervals, paused_ns: int
) -> None:
    seconds = np.where(ops.medians_s > 0, ops.medians_s, nan)
    for place in np.flatnonzero(np.isnan(seconds)).tolist():
        rows.update(place, reason="no rate, because an iteration is shorter than the clock's tick")
    rows["gb_per_s"] = rates = work.size_bytes / seconds / 1e9
    rows["memory_gb_per_s"] = rates * work.memory_factor
    rows["bus_gb_per_s"] = rates * work.bus_factor
    rows["tflop_per_s"] = work.flop / seconds / 1e12
    # The step's bytes over its whole window are less than the sum of the rates if ops took turns.
    if (moving := work.transferred_bytes / seconds > 0).any():
        starts_ns, ends_ns = whole.windows_ns
        window_ns = int(ends_ns[moving].max() - starts_ns[moving].min())
        moved_bytes = (work.transferred_bytes * ops.counts)[moving].sum()
        rows["step_gb_per_s"] = np.where(moving, moved_bytes / max(1, window_ns - paused_ns), nan)


def _add_states(
    rows: Columns, step: PlannedStep, ran: PackedIntervals, states: GpuStates, cluster: Cluster
) -> NDArray[np.int64]:
    """Add each GPU's clock and power, and return the flags that come from the ops' devices."""
    flags, bits = StepFlags(step, cluster, states), np.zeros(len(rows), np.int64)
    ops = {
        r.index: r for alike in step.kinds if flags.may_have_any(alike.example) for r in alike.ops
    }
    for place, index in enumerate(ran.indices if ops else ()):
        if routed := ops.get(index):
            own, device = ran[index], routed.op.device
            bits[place] = sum(map(BITS.__getitem__, flags.of(routed, own)))
            if device.is_gpu:
                clock_hz, power_w = (states.mean(device, n, own) for n in ("sm_clock", "gpu_power"))
                rows.update(place, sm_clock_hz=clock_hz, power_w=power_w)
    return bits


def _are_unstable(ops: PackedIntervals) -> Mask:
    counts = ops.counts
    spread_s = ops.ranked_s(counts - 1 - counts // 4) - ops.ranked_s(counts // 4)
    return spread_s > _UNSTABLE_SPREAD * ops.ranked_s(counts // 2)


def _have_stalled(ops: PackedIntervals) -> Mask:
    median_s = ops.ranked_s(ops.counts // 2)
    return ops.ranked_s(ops.counts - 1) - median_s >= STALL_S * np.maximum(median_s, 1.0)


def _add_overlap(rows: Columns, step: PlannedStep, ran: PackedIntervals, outcome: Outcome) -> Mask:
    """Add how far the ops ran together, and return those for which that was not far enough."""
    can_overlap = len(rows) > 1 and not set(rows.values("op")) & _NOT_SIDE_BY_SIDE
    if step.has_background:
        indices = [routed.index for routed in step.ops if routed.op.background]
        never = Intervals(np.empty(0, np.int64), np.empty(0))
        background = {index: outcome.intervals.get(index, never) for index in indices}
        rows["overlap"] = shares = overlap.with_background(
            ran, PackedIntervals.of(background, indices)
        )
        return shares < _MIN_OVERLAP_WITH_BACKGROUND
    if can_overlap and step.condition != "together":
        shares, possible = overlap.with_each_other(ran)
        rows["overlap"] = shares
        return shares < _MIN_SHARE_OF_POSSIBLE_OVERLAP * possible
    return np.zeros(len(rows), bool)
