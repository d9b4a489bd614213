"""Run a plan's steps on ranks that are ready, from the start or from where a run stopped."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Protocol

from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.clock import Clock
from linkgauge.orchestrator.driver.cut_trials import cut_trials
from linkgauge.orchestrator.driver.health import Health
from linkgauge.orchestrator.driver.isolation import FaultIsolator
from linkgauge.orchestrator.driver.loss_trials import loss_trials
from linkgauge.orchestrator.driver.manifest import device_rows, nic_rows
from linkgauge.orchestrator.driver.phases import StepRunner
from linkgauge.orchestrator.driver.rows.builder import (
    StepRows,
    build_rows,
    iteration_rows,
    result_rows,
)
from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.driver.rows.samples import HostSamples, StepWindow, counter_rows
from linkgauge.orchestrator.driver.sampling import Samplers
from linkgauge.orchestrator.driver.search import run_best
from linkgauge.orchestrator.driver.studies import OpenStudy
from linkgauge.orchestrator.driver.topology import dead_end_rows, dead_ends
from linkgauge.orchestrator.driver.without_faulty import reruns_without_faulty
from linkgauge.orchestrator.judge.check.retests import RetestChooser
from linkgauge.orchestrator.model.conditions import UNPLANNED
from linkgauge.orchestrator.plan.model import Plan, Test
from linkgauge.orchestrator.planner.outline import Outline
from linkgauge.orchestrator.planner.retests import RetestPlanner
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_tests
from linkgauge.orchestrator.results.query import DeviceIndex, Results, open_results
from linkgauge.orchestrator.store.columns import Columns
from linkgauge.orchestrator.store.resuming import StoredProgress
from linkgauge.orchestrator.store.writer import RunWriter
from linkgauge.workers.protocol.messages import Failure, Setup


class RunListener(Protocol):
    """A listener hears of a run's progress, for example to show it."""

    def warn(self, text: str) -> None: ...

    def run_started(self, outline: Outline, dispatcher: str, directory: Path, done: int) -> None:
        """The run has started. If it was resumed, `done` of its steps had run before."""

    def step_started(self, step: PlannedStep) -> None: ...

    def step_finished(self, step: PlannedStep, rows: StepRows) -> None: ...


class Session:
    def __init__(
        self,
        plan: Plan,
        agents: Agents,
        setups: Mapping[int, Setup],
        health: Health,
        writer: RunWriter,
        listener: RunListener,
    ) -> None:
        self._plan, self._agents, self._setups = plan, agents, setups
        self._health, self._cluster, self._warn = health, health.cluster, health.warn
        self._writer, self._listener = writer, listener
        self._study = OpenStudy(self._cluster)
        self._replace_workers(setups)
        self._clock = Clock(agents, self._cluster)
        self._runner = StepRunner(agents, self._clock, self._cluster, self._warn)
        lost = writer.manifest.setdefault("lost_counters", [])
        self._samplers = Samplers(
            agents, self._cluster, self._clock, plan.counters, self._warn, lost
        )
        self._devices = DeviceIndex(device_rows(self._cluster), nic_rows(self._cluster))
        for host, offset in self._clock.offsets.items():
            entry, sampling = writer.manifest["hosts"][host], self._samplers.sources.get(host)
            entry |= {"clock_offset_ns": offset.ns, "clock_error_ns": offset.error_ns}
            entry["counters"] = asdict(sampling) if sampling else None
        self._leave_out_lost()
        writer.flush()

    def run(self, progress: StoredProgress) -> None:
        self._step_indices = count(progress.next_step_index)
        for test, steps in plan_tests(self._plan.tests, self._cluster):
            if test.index >= progress.test_index:
                self._run_test(test, steps, progress.step_ids.get(test.index, frozenset()))
        for last_steps in (cut_trials, loss_trials, reruns_without_faulty):
            for step in last_steps(self._plan, self._cluster, self._stored):
                self._run_step(step)
        self._add_samples(self._samplers.collect())
        self._leave_out_lost()
        self._writer.manifest["status"] = "complete"

    def _stored(self) -> Results:
        self._writer.flush()
        return open_results(self._writer.directory.path)

    def _run_test(self, test: Test, steps: Iterator[PlannedStep], done: frozenset[str]) -> None:
        retester, graph = None, self._cluster.switch_graph
        if test.retests:
            retester = RetestChooser(test.traits, self._devices, graph, test.retests)
        if retester and done:
            retester.add_stored(open_results(self._writer.directory.path), test.index)
        isolator = FaultIsolator(self._health, lambda retest: self._run_step(retest)[1])
        deadline = time.monotonic() + (test.params.time_limit or math.inf)

        def run(step: PlannedStep) -> StepRows:
            step, outcome, rows = self._run_step(self._study.unless_given_up(step))
            if retester:
                retester.add_step(rows.columns)
            isolator.after_step(step, outcome)
            return rows

        step = None
        for step in steps:
            if step.step_id in done:
                continue
            run(step)
            if step.study and step.study.is_last:
                self._end_study(step, run)
            if time.monotonic() > deadline and not self._study.steps:
                self._warn(f"{test.title} reached its time_limit, and any later steps were left.")
                break
        if step and retester:
            # The steps are chosen as they are needed, since each result bears on the next ones.
            planner = RetestPlanner(test, self._cluster)
            chosen = retester.steps(self._cluster.first_ranks, planner.fabric.can_send)
            for retest in planner.steps(chosen, step.step_id):
                if retest.step_id in done:
                    retester.add_stored_retest(retest.step_id)
                elif retest.ops:
                    retester.add_step(self._run_step(retest)[2].columns)

    def _run_step(self, step: PlannedStep) -> tuple[PlannedStep, Outcome, StepRows]:
        """Run and store a step. It is returned as it ran, since a search settles its blocks."""
        samplers = self._samplers
        self._writer.flush_if_due(step.estimated_s)
        self._listener.step_started(step)
        self._clock.keep_synced()
        start_ns = self._clock.now_ns()
        if step.searches:
            step, outcome = run_best(step, self._cluster, self._runner.run, self._warn)
        else:
            outcome = self._runner.run(step)
        samples: list[HostSamples] = []
        try:
            whole = StepWindow(step.step_id, start_ns, self._clock.now_ns())
            # A study is profiled in its first repeat only.
            is_later = step.study and (step.study.repeat != 0 or step.condition in UNPLANNED)
            is_profiled = samplers.profiles and not is_later
            timed = _timed_window(step, outcome) if is_profiled else None
            samples = samplers.after_step(whole, timed)
            if timed and (failed := self._repeat_for_counters(step, samples)):
                outcome = failed
        finally:  # The step is done, and is kept even if the run stops here.
            rows = build_rows(step, outcome, samples, self._cluster)
            self._add_samples(samples)
            if lost := dead_ends(step, outcome, self._cluster):
                self._writer.add_later("traces", lost, dead_end_rows, len(lost))
            if step.study or self._study.steps:
                self._study.add(step, outcome, rows)
            else:
                self._store(rows, rows.columns)
        self._listener.step_finished(step, rows)
        self._replace_workers(outcome.failures)
        return step, outcome, rows

    def _end_study(self, last: PlannedStep, run: Callable[[PlannedStep], StepRows]) -> None:
        self._study.finish(last, run)
        for step, rows in self._study.steps:
            self._store(rows, Columns.of_rows(rows.results) if step.study else rows.columns)
        self._study = OpenStudy(self._cluster)
        self._replace_workers(self._runner.forget_workloads())

    def _store(self, rows: StepRows, columns: Columns) -> None:
        columns.share(run_id=self._writer.manifest["run_id"], step_index=next(self._step_indices))
        if rows.iterations:
            self._writer.add_later("iterations", rows, iteration_rows, len(columns))
        self._writer.add_later("results", columns, result_rows, len(columns))

    def _replace_workers(self, ranks: Iterable[int]) -> None:
        """Set up new workers for these ranks."""
        agents, left_out = self._agents, self._cluster.left_out
        requests = {r: self._setups[r] for r in ranks if r not in agents.lost and r not in left_out}
        for rank, reply in agents.ask_to_start(requests).items():
            if isinstance(reply, Failure) and rank not in agents.lost:
                self._health.mark_failed(rank, f"a worker cannot open its devices: {reply.cause}")
        self._leave_out_lost()

    def _leave_out_lost(self) -> None:
        """Leave out the nodes whose agents are lost, and stop the run if too few are left."""
        agents = self._agents
        if agents.lost.keys() - self._cluster.left_out.keys():
            self._health.mark_lost(agents.lost, agents.own_host())
            self._writer.flush()
        self._health.check_enough_left()

    def _repeat_for_counters(self, step: PlannedStep, samples: list[HostSamples]) -> Outcome | None:
        """Repeat a step for the profiler's other passes, and add their samples to the list.

        Return the outcome of a pass that fails, since the step's rows are to show that.
        """
        samplers = self._samplers
        for number in range(1, samplers.passes):
            outcome = self._runner.run(step)
            timed = _timed_window(step, outcome)
            next_pass = (number + 1) % samplers.passes if timed else 0
            samples += samplers.collect(timed, next_pass)
            if not timed:
                return outcome
        return None

    def _add_samples(self, samples: Sequence[HostSamples]) -> None:
        if samples:
            self._writer.add("counters", counter_rows(samples))


def _timed_window(step: PlannedStep, outcome: Outcome) -> StepWindow | None:
    """Return the window of a step's timed iterations, or None unless all its ops ended well."""
    if outcome.has_faults or not step.ops:
        return None
    measured = [outcome.intervals[r.index] for r in step.ops if not r.op.background]
    start_ns = min(intervals.start_ns for intervals in measured)
    return StepWindow(step.step_id, start_ns, max(intervals.end_ns for intervals in measured))
