"""Take one step through its phases, on all of its ranks. Each phase has its own deadline."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from linkgauge.orchestrator.driver.agents import START_TIMEOUT_S, Agents, Requests
from linkgauge.orchestrator.driver.clock import Clock
from linkgauge.orchestrator.driver.communicators import KeptCommunicators
from linkgauge.orchestrator.driver.rows.outcome import Intervals, Outcome, PackedIntervals
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.grouping import connected_groups
from linkgauge.orchestrator.model.units import format_seconds
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.ops import Attention, Function
from linkgauge.workers.protocol.tasks import MAX_ITERATIONS, Schedule, Task
from linkgauge.workers.protocol.wire import GAP, enclose_each, encode_each, encode_fields

_PATIENCE_WITH_CONGESTION = 4
"""Where flows compete for a link, as in an incast, a healthy one can be starved for seconds."""
_MIN_OUTAGE_S = 2.0
_MAX_GROWTH = 16
"""A batch has at most this many iterations for each earlier one. Those may all have fallen into one
pause of the background, and then say nothing of how long the next will take."""


class StepRunner:
    """A runner takes one step at a time, and holds that step's state while it runs."""

    def __init__(
        self, agents: Agents, clock: Clock, cluster: Cluster, warn: Callable[[str], None]
    ) -> None:
        self._agents, self._clock, self._cluster = agents, clock, cluster
        self._communicators = KeptCommunicators(agents, cluster, warn)
        self._start_delay_s = 0.005
        """A step's start is set this far ahead, so that every rank hears of it in time."""
        self._keeping: dict[bool, set[int]] = defaultdict(set)
        """These ranks may keep a Python workload: in their worker, or if True in their agent."""

    def run(self, step: PlannedStep) -> Outcome:
        self._step, self._tasks, self._outcome = step, step.tasks(), Outcome()
        self._ranks = set[int]().union(*self._tasks.values())
        if not step.ops:
            return self._outcome
        over_mpi = (alike for alike in step.kinds if alike.example.path == "mpi")
        self._in_agent = set[int]().union(*(r for alike in over_mpi for r in alike.ranks.values()))
        for op in (alike.example.op for alike in step.kinds):
            if isinstance(op, Function | Attention):
                self._keeping[op.device.rank in self._in_agent].add(op.device.rank)
        ready = self._warm_up(self._prepare())
        needs_count = any(reply.iteration_s for reply in ready)
        if step.schedule.one_by_one or (step.schedule.may_be_congested and needs_count):
            self._measure_in_batches(ready)
        else:
            self._outcome.intervals = self._measure(step.schedule, ready)
        # CUDA forbids freeing memory that another process still has open.
        release = all(alike.example.path not in ("ipc", "staged") for alike in step.kinds)
        self._verify(m.Verify(release))
        if failed := self._outcome.op_failures:
            ran = self._outcome.intervals
            self._outcome.intervals = {index: ran[index] for index in ran if index not in failed}
        holding = self._outcome.cancelled.keys() if release else self._ranks
        self._ask("release", Requests.to_all(holding - self._outcome.failures.keys(), m.Release()))
        if self._outcome.failures:
            self._communicators.invalidate()
        return self._outcome

    def forget_workloads(self) -> set[int]:
        """Have the workers free the Python workloads that they keep, and return those that fail."""
        failed = set[int]()
        while self._keeping:
            is_in_agent, ranks = self._keeping.popitem()
            requests = dict.fromkeys(ranks - self._cluster.left_out.keys(), m.ForgetWorkloads())
            replies = self._agents.ask(requests, START_TIMEOUT_S, ranks if is_in_agent else set())
            failed.update(rank for rank, reply in replies.items() if type(reply) is m.Failure)
        return failed

    def _prepare(self) -> m.Offers:
        """Give each rank its task, and return what the ranks offer each other."""
        ops: dict[int, bytes] = {}
        for alike in self._step.kinds:
            ops.update(zip(alike.indices, alike.encoded(), strict=True))
        use = self._communicators.before(self._step, self._in_agent)
        last = (use,) if use != "build" else ()  # A frame leaves out a default at its end.
        form = encode_fields(m.Prepare, Task(GAP, self._step.schedule), self._outage_s(), *last)
        requests = enclose_each(form, ([*map(ops.__getitem__, task)] for task in self._tasks))
        offers: m.Offers = defaultdict(dict)
        for rank, reply in self._ask("prepare", self._by_task(requests)).items():
            for meeting, offer in reply.offers.items():
                offers[meeting][rank] = offer
        self._cancel()
        return offers

    def _warm_up(self, offers: m.Offers) -> Collection[m.Ready]:
        meetings: Iterable[Iterable[int]] = self._tasks
        if any(alike.example.team for alike in self._step.kinds):
            ids = {routed.index: routed.rendezvous_id for routed in self._step.ops}
            meetings = ([ids[index] for index in task] for task in self._tasks)
        own = ({key: offers[key] for key in keys if key in offers} for keys in meetings)
        if any(alike.example.path == "rdma" for alike in self._step.kinds):
            self._ask("warm up", self._by_task(encode_each(encode_fields(m.Connect, GAP), own)))
            self._cancel()
            own = ({} for _ in self._tasks)
        ready = self._ask("warm up", self._by_task(encode_each(encode_fields(m.WarmUp, GAP), own)))
        for rank in [rank for rank, reply in ready.items() if reply.details]:
            for index, details in ready[rank].details.items():
                self._outcome.details.setdefault(index, {})[rank] = details
        self._cancel()
        return ready.values()

    def _outage_s(self) -> float:
        """An op gives up before its step's deadline, which would cost the worker's other ops."""
        step, outage_s = self._step, self._agents.liveness.outage_s
        if not step.test.traits.independent_links:
            outage_s *= _PATIENCE_WITH_CONGESTION
        return min(outage_s, max(_MIN_OUTAGE_S, step.timeout_s / 2))

    def _cancel(self) -> None:
        """Cancel the ranks that depend on one that failed before the start. Other pairs go on."""
        for rank, failure in self._outcome.failures.items():
            if rank not in self._outcome.cancelled:
                ranks = self._step.entangled([rank], self._cluster) & self._ranks
                self._outcome.cancelled |= dict.fromkeys(ranks, failure.cause)

    def _measure(self, schedule: Schedule, ready: Collection[m.Ready]) -> PackedIntervals:
        """Start all ranks at one instant, and return the intervals in which each op ran."""
        counts = _lockstep_counts(schedule, ready)
        ranks, offsets_ns = self._active(), self._clock.rank_offsets_ns
        sent_ns = self._clock.now_ns()
        lead_s = max([reply.lead_s for reply in ready], default=0.0)
        start_ns = sent_ns + round((self._start_delay_s + lead_s) * 1e9)
        go = encode_each(
            encode_fields(m.Go, GAP, counts), [start_ns - offsets_ns[r] for r in ranks]
        )
        replies = self._ask("go", Requests(ranks, go, [*zip(ranks, strict=True)]))
        if replies:
            received_ns = max([reply.received_ns + offsets_ns[r] for r, reply in replies.items()])
            self._adjust_start_delay(max(0, received_ns - sent_ns) / 1e9)
        stopped = self._stop_background() if self._step.has_background else {}
        by_rank = (*replies.items(), *stopped.items())
        return PackedIntervals.of_timings(
            [(own.by_op, offsets_ns[r]) for r, own in by_rank if own.by_op]
        )

    def _adjust_start_delay(self, took_s: float) -> None:
        """Follow how late the last rank got its `Go`: quickly up, and slowly down."""
        change_s = min(1.0, 1.25 * took_s + 1e-4) - self._start_delay_s
        self._start_delay_s += change_s * (0.5 if change_s > 0 else 0.25)

    def _stop_background(self) -> dict[int, m.Timings]:
        """Stop the background ops. Ranks in lockstep first agree to go as far as the furthest."""
        joined = [
            [("team", routed.rendezvous_id), *(device.rank for device in routed.op.devices)]
            for routed in self._step.ops
            if routed.op.background and routed.in_lockstep
        ]
        held = self._ask("stop", self._to_all(m.Hold())) if joined else {}
        turns: dict[object, int] = {}
        for group in connected_groups(joined):
            furthest = max((held[rank].turns for rank in group if rank in held), default=0)
            turns |= dict.fromkeys(group, furthest)
        return self._ask("stop", Requests.of({r: m.Stop(turns.get(r, 0)) for r in self._active()}))

    def _measure_in_batches(self, ready: Collection[m.Ready]) -> None:
        """Give each batch a start of its own, and verify in between if the schedule asks."""
        whole, outcome = self._step.schedule, self._outcome
        measured = [routed.index for routed in self._step.ops if not routed.op.background]
        batches: dict[int, list[Intervals]] = {}
        count = busy_ns = end_ns = 0
        while count < whole.iterations or (
            busy_ns < whole.duration_s * 1e9 and count < MAX_ITERATIONS
        ):
            size = _next_batch_size(whole, count, busy_ns / 1e9)
            batch = replace(
                whole, iterations=size, duration_s=0, settle_s=0 if count else whole.settle_s
            )
            again = m.Reschedule(batch, verify=whole.verify_each and count > 0)
            self._verify(again, f"after iteration {count}, ")
            found = self._measure(again.schedule, ready)
            for index, intervals in found.items():
                batches.setdefault(index, []).append(intervals)
            if timed := [found[index] for index in measured if index in found]:
                start_ns = min(intervals.start_ns for intervals in timed)
                outcome.paused_ns += start_ns - end_ns if count else 0
                end_ns = max(intervals.end_ns for intervals in timed)
                busy_ns += end_ns - start_ns
            if not timed or outcome.failures.keys() - outcome.cancelled.keys():
                break
            count += size
        outcome.intervals = {index: Intervals.joined(parts) for index, parts in batches.items()}

    def _verify(self, request: m.Verify | m.Reschedule, when: str = "") -> None:
        """Record what the ranks report of their ops. An op keeps its first fault."""
        outcome = self._outcome
        for rank, reply in self._ask("verify", self._to_all(request)).items():
            if not (reply.faults or reply.flows or reply.failures):
                continue
            for index, fault in reply.faults.items():
                outcome.faults.setdefault(index, when + fault)
            for index, flow in reply.flows.items():
                outcome.flows.setdefault(index, []).append(flow)
            for index, failure in reply.failures.items():
                if failure.end:
                    outcome.faulty_ends.setdefault((index, failure.code), set()).add(failure.end)
                # Any other fault of one end is also why the other end cannot reach it.
                if index not in outcome.op_failures or failure.code != "unreachable":
                    cause = f"{self._agents.name(rank)}: {failure.cause}"
                    outcome.op_failures[index] = replace(failure, cause=cause)

    def _active(self) -> set[int]:
        """Return the ranks that have neither failed nor been cancelled."""
        out = self._outcome.failures.keys() | self._outcome.cancelled.keys()
        return self._ranks - out if out else self._ranks

    def _to_all(self, request: object) -> Requests:
        return Requests.to_all(self._active(), request)

    def _by_task(self, bodies: Sequence[bytes]) -> Requests:
        return Requests(self._active(), bodies, self._tasks.values())

    def _ask(self, phase: str, requests: Requests) -> dict[int, Any]:
        """Send the requests, record the failures in the outcome, and return the other replies."""
        agents, timeout_s = self._agents, self._step.timeout_s
        dependents = partial(self._step.entangled, cluster=self._cluster)
        replies = agents.ask(requests, timeout_s, self._in_agent, dependents=dependents)
        for rank in sorted([rank for rank, reply in replies.items() if type(reply) is m.Failure]):
            failure = replies.pop(rank)
            reason = f"{agents.name(rank)}, in phase {phase}: {failure.cause}"
            if failure.status == "timeout":
                reason += f" (timeout: {format_seconds(timeout_s)})"
            self._outcome.failures[rank] = replace(failure, cause=reason)
        return replies


def _next_batch_size(schedule: Schedule, done: int, busy_s: float) -> int:
    """Return how many iterations follow those that are done, which took so long."""
    if schedule.one_by_one:
        return 1
    if not done:
        return schedule.iterations
    # Aim beyond the duration, since each further batch waits for the queues to fill again.
    needed = math.ceil(done * (1.5 * schedule.duration_s / max(busy_s, 1e-9) - 1))
    return min(needed, _MAX_GROWTH * done, MAX_ITERATIONS - done)


def _lockstep_counts(schedule: Schedule, ready: Iterable[m.Ready]) -> tuple[int, int]:
    """Return the numbers of untimed and timed iterations for ops whose ranks must agree on them.

    One untimed iteration absorbs the wait for the last rank to start, unless a launch is timed.
    """
    iteration_s = max([reply.iteration_s for reply in ready], default=0.0) or math.inf
    untimed, timed = (
        min(MAX_ITERATIONS, math.ceil(seconds / iteration_s))
        for seconds in (schedule.settle_s, schedule.duration_s)
    )
    is_one_launch = schedule.one_by_one and not schedule.verify_each
    return (not is_one_launch) + untimed, max(timed, schedule.iterations)
