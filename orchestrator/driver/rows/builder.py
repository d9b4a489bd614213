"""Build one step's rows of `results/` and `iterations/`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from linkgauge.orchestrator.driver.rows.description import DraftRow, describe_step
from linkgauge.orchestrator.driver.rows.figures import add_figures
from linkgauge.orchestrator.driver.rows.networks import add_flows, add_networks, broken_limit
from linkgauge.orchestrator.driver.rows.outcome import Outcome, PackedIntervals
from linkgauge.orchestrator.driver.rows.samples import GpuStates, HostSamples
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.store.columns import Columns, to_frame
from linkgauge.orchestrator.store.schema import FAULTS, SCHEMAS

_Fault = tuple[int, str, str, str | None]
"""This is a measured op's index, and its status, reason and code."""


@dataclass(frozen=True)
class StepRows:
    columns: Columns
    iterations: PackedIntervals
    """Each op that ended well has the iterations that its figures rest on."""

    @cached_property
    def results(self) -> list[DraftRow]:
        """These are the rows of `columns` one by one, which is slow for a large step."""
        return self.columns.rows(SCHEMAS["results"].names)

    @property
    def problems(self) -> list[str]:
        """Each different way in which an op failed gets one line of text."""
        ways = zip(self.columns.values("status"), self.columns.values("reason"), strict=True)
        return [f"{status}: {why}" for status, why in dict.fromkeys(ways) if status in FAULTS]


def result_rows(steps: Sequence[Columns]) -> pl.DataFrame:
    return to_frame("results", steps)


def iteration_rows(steps: Sequence[StepRows]) -> pl.DataFrame:
    parts = []
    for step in steps:
        ops = step.iterations
        own = {
            "op_index": np.repeat(ops.indices, ops.counts),
            "iteration": np.arange(ops.seconds.size) - ops.firsts.repeat(ops.counts),
            "start_ns": ops.starts_ns,
            "seconds": ops.seconds,
        }
        parts.append(Columns(ops.seconds.size, {"step_id": step.columns.values("step_id")[0]}, own))
    return to_frame("iterations", parts)


def build_rows(
    step: PlannedStep, outcome: Outcome, samples: Sequence[HostSamples], cluster: Cluster
) -> StepRows:
    """Return a step's rows. Its place in the run, `run_id` and `step_index`, is left null."""
    rows = describe_step(step, cluster)
    places = dict(zip(rows.values("op_index"), range(len(rows)), strict=True))
    faults = [*_faults(step, outcome, cluster)] or _faults_of_other_hosts(step, outcome, cluster)
    for index, status, reason, code in faults:
        ends = sorted(outcome.faulty_ends.get((index, code or ""), ()), reverse=True) or None
        if code == "no_gpudirect":  # Many GPUs lack it by design.
            rows.update(places[index], status="skipped", skip_code=code)
        else:
            rows.update(places[index], status=status, failure_code=code)
        rows.update(places[index], reason=reason, faulty_ends=ends)
    if outcome.flows:
        add_flows(rows, outcome)
    if outcome.details:
        add_networks(rows, places, step, outcome)
        for index, reason in _beside_broken_limits(step, outcome, cluster):
            if index in places and rows.writable("status")[places[index]] == "ok":
                rows.update(places[index], status="skipped", reason=reason, skip_code="unavailable")
    good, others = rows.split([status == "ok" for status in rows.values("status")])
    if not good:
        return StepRows(rows, PackedIntervals.of_timings([]))
    iterations = add_figures(good, step, outcome, GpuStates(samples, cluster), cluster)
    return StepRows(Columns.joined([good, others], order="op_index"), iterations)


def _beside_broken_limits(
    step: PlannedStep, outcome: Outcome, cluster: Cluster
) -> Iterator[tuple[int, str]]:
    """Yield the ops on the GPUs of each team that took too many CTAs. Their figures mislead."""
    by_team = {
        routed.rendezvous_id: reason
        for routed in step.ops
        if (reason := broken_limit(routed, outcome, cluster))
    }
    reasons = {
        device: by_team[routed.rendezvous_id]
        for routed in step.ops
        if routed.rendezvous_id in by_team
        for device in routed.op.devices
    }
    for routed in step.ops if reasons else ():
        if reason := next(filter(None, map(reasons.get, routed.op.devices)), None):
            yield routed.index, reason


def _faults(step: PlannedStep, outcome: Outcome, cluster: Cluster) -> Iterator[_Fault]:
    """Yield each measured op that did not end well."""
    if not (outcome.has_faults or outcome.cancelled):
        return

    def in_background(causes: Mapping[int, str]) -> dict[str, str]:
        """A background op has no row, so the measured ops of its hosts report for it."""
        return {
            cluster.host(device): f"in the background, {causes[routed.index]}"
            for routed in step.ops
            if routed.op.background and routed.index in causes
            if not outcome.failure_of(routed.op)
            for device in routed.op.devices
        }

    corrupt_hosts = in_background(outcome.faults)
    failures = outcome.op_failures.items()
    failed_hosts = in_background({n: f.cause for n, f in failures if f.code != "no_gpudirect"})
    unfit_hosts = in_background({n: f.cause for n, f in failures if f.code == "no_gpudirect"})
    for routed in step.ops:
        if (op := routed.op).background:
            continue
        host = cluster.host(op.device)
        if failure := outcome.failure_of(op):
            yield routed.index, failure.status, failure.cause, None
        elif cause := outcome.cancelled.get(op.device.rank):
            yield routed.index, "failed", f"cancelled because of {cause}", None
        elif own := outcome.op_failures.get(routed.index):
            yield routed.index, own.status, own.cause, own.code
        elif cause := failed_hosts.get(host):
            yield routed.index, "failed", cause, None
        elif fault := outcome.faults.get(routed.index) or corrupt_hosts.get(host):
            yield routed.index, "corrupt", fault, None
        elif cause := unfit_hosts.get(host):
            yield routed.index, "failed", cause, "no_gpudirect"


def _faults_of_other_hosts(step: PlannedStep, outcome: Outcome, cluster: Cluster) -> list[_Fault]:
    """Fail all measured ops for a fault in the background that no op of its hosts can report.

    Even for wrong data the status is not `corrupt`, which would put the blame on their own hosts.
    """
    for routed in step.ops if step.has_background else ():
        own = outcome.op_failures.get(routed.index)
        if own and own.code == "no_gpudirect":  # That is no fault.
            continue
        failure = outcome.failure_of(routed.op) or own
        if cause := failure.cause if failure else outcome.faults.get(routed.index):
            hosts = host_list(set(map(cluster.host, routed.op.devices)))
            reason = f"in the background on {hosts}, {cause}"
            return [(r.index, "failed", reason, None) for r in step.ops if not r.op.background]
    return []
