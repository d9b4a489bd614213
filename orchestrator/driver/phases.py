"""Takes one step through its phases, on all of its ranks."""

import time
from collections.abc import Mapping
from typing import Any

from linkgauge.orchestrator.analysis.outcome import Intervals, Outcome, RankFailure
from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.clock import Clock
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.units import format_seconds
from linkgauge.workers import messages as m

_LEAST_CLEANUP_S = 30.0


class StepRunner:
    def __init__(self, agents: Agents, clock: Clock) -> None:
        self._agents = agents
        self._clock = clock
        self._notice = Notice()

    def run(self, step: PlannedStep) -> Outcome:
        outcome = Outcome()
        if step.ops:
            _Phases(step, outcome, self._agents, self._clock, self._notice).run()
        return outcome


class Notice:
    """How far ahead to set the start so that every rank hears of it in time.

    It follows how late the last rank got its `Go`: quickly up, and slowly down.
    """

    def __init__(self) -> None:
        self.seconds = 0.005

    def learn(self, took_s: float) -> None:
        wanted_s = min(1.0, 1.25 * took_s + 1e-4)
        self.seconds += (wanted_s - self.seconds) * (0.5 if wanted_s > self.seconds else 0.25)


class _Phases:
    def __init__(
        self, step: PlannedStep, outcome: Outcome, agents: Agents, clock: Clock, notice: Notice
    ) -> None:
        self._step = step
        self._outcome = outcome
        self._agents = agents
        self._clock = clock
        self._notice = notice
        self._tasks = step.tasks()
        self._deadline = time.monotonic() + step.timeout_s

    def run(self) -> None:
        # A failure before the start cancels the step: the rest would run under a lighter load.
        prepared = self._ask("prepare", {r: m.Prepare(task) for r, task in self._tasks.items()})
        if not self._outcome.failures:
            ready = self._ask("warm up", self._warm_ups(prepared))
            if not self._outcome.failures:
                self._measure(max(reply.lead_s for reply in ready.values()))
                # CUDA forbids freeing memory that another process still has open.
                release = all(routed.path != "ipc" for routed in self._step.ops)
                for reply in self._clean_up("verify", m.Verify(release)).values():
                    for index, fault in reply.faults.items():
                        self._outcome.faults.setdefault(index, fault)
                if release:
                    return
        self._clean_up("release", m.Release())

    def _warm_ups(self, prepared: Mapping[int, m.Prepared]) -> dict[int, m.WarmUp]:
        offers: m.Offers = {}
        for rank, reply in prepared.items():
            for index, offer in reply.offers.items():
                offers.setdefault(index, {})[rank] = offer
        return {
            rank: m.WarmUp({op.index: offers[op.index] for op in task.ops if op.index in offers})
            for rank, task in self._tasks.items()
        }

    def _measure(self, lead_s: float) -> None:
        self._outcome.started = True
        sent_ns = self._clock.now_ns()
        start_ns = sent_ns + round((self._notice.seconds + lead_s) * 1e9)
        goes = {rank: m.Go(start_ns - self._clock.offset_ns(rank)) for rank in self._tasks}
        replies = self._ask("go", goes)
        self._keep_timings(replies)
        if replies:
            heard_ns = max(
                reply.heard_ns + self._clock.offset_ns(r) for r, reply in replies.items()
            )
            self._notice.learn(max(0, heard_ns - sent_ns) / 1e9)
        if self._step.has_background:
            self._keep_timings(self._clean_up("stop", m.Stop()))

    def _keep_timings(self, replies: Mapping[int, m.Timings]) -> None:
        for rank, reply in replies.items():
            for index, timing in reply.by_op.items():
                self._outcome.intervals[index] = Intervals.of(timing, self._clock.offset_ns(rank))

    def _clean_up(self, phase: str, request: object) -> dict[int, Any]:
        """With a deadline of its own, so that a rank that timed out costs no other its result."""
        healthy = [rank for rank in self._tasks if rank not in self._outcome.failures]
        self._deadline = time.monotonic() + max(self._step.timeout_s, _LEAST_CLEANUP_S)
        return self._ask(phase, dict.fromkeys(healthy, request))

    def _ask(self, phase: str, requests: Mapping[int, object]) -> dict[int, Any]:
        """The replies that are no failures."""
        replies = self._agents.ask(requests, max(0.0, self._deadline - time.monotonic()))
        for rank, reply in sorted(replies.items()):
            if isinstance(reply, m.Failure):
                reason = f"{self._agents.name(rank)}, in phase {phase}: {reply.cause}"
                if reply.status == "timeout":
                    reason += f" (timeout: {format_seconds(self._step.timeout_s)})"
                self._outcome.failures[rank] = RankFailure(reply.status, reason)
                del replies[rank]
        return replies
