"""A whole run: from a plan and a dispatcher to a run directory."""

import math
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from linkgauge.orchestrator import roster
from linkgauge.orchestrator.analysis.outcome import Outcome
from linkgauge.orchestrator.analysis.results import ResultBuilder, Row, StepRows
from linkgauge.orchestrator.analysis.samples import HostSamples, StepWindow, counter_rows
from linkgauge.orchestrator.analysis.study import conclude
from linkgauge.orchestrator.check.links import Link, by_end, links_of
from linkgauge.orchestrator.check.retest import pairs_to_retest
from linkgauge.orchestrator.dispatch.base import Dispatcher
from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.clock import Clock
from linkgauge.orchestrator.driver.phases import StepRunner
from linkgauge.orchestrator.driver.sampling import Samplers
from linkgauge.orchestrator.driver.search import run_best
from linkgauge.orchestrator.driver.startup import discover, set_up
from linkgauge.orchestrator.errors import Stopped
from linkgauge.orchestrator.patterns.fabric import InRounds
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.planner.outline import Outline, outline
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_retests, plan_tests
from linkgauge.orchestrator.store import manifest
from linkgauge.orchestrator.store.devices import device_rows
from linkgauge.orchestrator.store.writer import RunWriter, check_free


class Listener(Protocol):
    def warn(self, text: str) -> None: ...

    def run_started(self, outline: Outline, dispatcher: str, directory: Path) -> None: ...

    def step_started(self, step: PlannedStep) -> None: ...

    def step_finished(self, step: PlannedStep, rows: StepRows) -> None: ...


@dataclass(frozen=True)
class Options:
    directory: Path
    ranks: int | None = None
    gpus: tuple[int, ...] | None = None
    """None is all of them, and an empty one is none."""


def run(
    plan: Plan,
    dispatcher: Dispatcher,
    options: Options,
    listener: Listener,
    interrupt: threading.Event,
) -> None:
    """Raises `InputError` before anything is written, and `Stopped` after keeping what was done."""
    check_free(options.directory)
    agents = Agents(dispatcher, interrupt)
    cluster = discover(agents, options.ranks, options.gpus)
    fitted = outline(plan, cluster, agents.check_interrupt)
    secret = secrets.token_bytes(32)
    set_up(agents, cluster, range(len(cluster.ranks)), secret)
    clock = Clock(agents, cluster)
    record = manifest.describe(fitted, dispatcher.name, dispatcher.versions)
    with closing(RunWriter(options.directory, record)) as writer:
        listener.run_started(fitted, dispatcher.name, options.directory)
        try:
            _Run(fitted, agents, clock, writer, listener, secret).run()
        except Stopped as stop:
            writer.manifest["stopped_because"] = str(stop)
            raise


class _Run:
    def __init__(
        self,
        fitted: Outline,
        agents: Agents,
        clock: Clock,
        writer: RunWriter,
        listener: Listener,
        secret: bytes,
    ) -> None:
        self._secret = secret
        self._plan, self._cluster = fitted.plan, fitted.cluster
        self._agents = agents
        self._clock = clock
        self._writer = writer
        self._listener = listener
        self._unstored: list[tuple[PlannedStep, StepRows]] = []
        self._runner = StepRunner(agents, clock, self._cluster)
        self._builder = ResultBuilder(writer.manifest["run_id"], self._cluster)

    def run(self) -> None:
        cluster, clock, writer = self._cluster, self._clock, self._writer
        for text in (*self._plan.warnings, *roster.warnings(cluster)):
            self._warn(text)
        devices = device_rows(cluster)
        writer.add("devices", devices)
        hardware = by_end(devices.to_pylist())
        samplers = Samplers(self._agents, cluster, clock, self._plan.counters, self._warn)
        manifest.add_hosts(writer.manifest, clock.offsets, samplers.sources)
        writer.flush()
        for test, steps in plan_tests(self._plan.tests, cluster):
            may_retest = isinstance(test.params, InRounds) and test.params.retests > 0
            links: list[Link] = []
            deadline = time.monotonic() + (test.params.time_limit or math.inf)
            step = None
            for step in steps:
                rows = self._run_step(step, samplers)
                if may_retest:
                    links += links_of(rows, hardware)
                if time.monotonic() > deadline and not self._unstored:
                    self._warn(
                        f"{test.title} reached its time_limit, and any later steps were left."
                    )
                    break
            if step and (pairs := pairs_to_retest(test.pattern, links)):
                for retest in plan_retests(test, pairs, step.step_id, cluster):
                    self._run_step(retest, samplers)
        self._add_samples(samplers.collect())
        writer.manifest["status"] = "complete"

    def _run_step(self, step: PlannedStep, samplers: Samplers) -> list[Row]:
        self._writer.flush_if_due(step.estimated_s)
        self._listener.step_started(step)
        self._clock.keep_synced()
        start_ns = self._clock.now_ns()
        if step.searches:
            step, outcome = run_best(step, self._cluster, self._runner.run)
        else:
            outcome = self._runner.run(step)
        samples: list[HostSamples] = []
        try:
            whole = StepWindow(step.step_id, start_ns, self._clock.now_ns())
            # Once is enough for a study.
            is_profiled = samplers.profiles and not (step.study and step.study.repeat != 0)
            timed = _timed_window(step, outcome) if is_profiled else None
            samples = samplers.after_step(whole, timed)
        finally:  # the step is done, and is kept even if the run stops here
            rows = self._builder.build(step, outcome, samples)
            self._add_samples(samples)
            self._store(step, rows)
        self._listener.step_finished(step, rows)
        set_up(self._agents, self._cluster, outcome.failures, self._secret)
        if timed:
            self._repeat_for_counters(step, samplers)
        return rows.results

    def _store(self, step: PlannedStep, rows: StepRows) -> None:
        """A study's rows depend on each other, so they land together once it has ended."""
        self._unstored.append((step, rows))
        if step.study:
            if not step.study.is_last:
                return
            conclude([(each, own.results) for each, own in self._unstored], self._cluster)
        for _, own in self._unstored:
            self._writer.add_step(own.results, own.iterations)
        self._unstored.clear()

    def _repeat_for_counters(self, step: PlannedStep, samplers: Samplers) -> None:
        """The other passes of the profiler. They leave counters, and no results."""
        for number in range(1, samplers.passes):
            outcome = self._runner.run(step)
            timed = _timed_window(step, outcome)
            next_pass = (number + 1) % samplers.passes if timed else 0
            self._add_samples(samplers.collect(timed, next_pass))
            set_up(self._agents, self._cluster, outcome.failures, self._secret)
            if not timed:
                self._warn(f"{step.test.title} failed when it was repeated for the l2 counters.")
                return

    def _add_samples(self, samples: Sequence[HostSamples]) -> None:
        for host_samples in samples:
            self._writer.add("counters", counter_rows(host_samples))

    def _warn(self, text: str) -> None:
        self._writer.manifest["warnings"].append(text)
        self._listener.warn(text)


def _timed_window(step: PlannedStep, outcome: Outcome) -> StepWindow | None:
    if outcome.failures or outcome.faults or not step.ops:
        return None
    measured = [outcome.intervals[r.index] for r in step.ops if not r.op.background]
    start_ns = min(intervals.start_ns for intervals in measured)
    return StepWindow(step.step_id, start_ns, max(intervals.end_ns for intervals in measured))
