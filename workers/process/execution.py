"""Takes one task through its phases."""

import time
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from linkgauge.workers.lanes.base import Lane, LockstepBackground, Loop, Recording, Runner
from linkgauge.workers.lanes.rounds import RoundLoop
from linkgauge.workers.protocol.messages import Go, Offers, Ready, Timing, Verified
from linkgauge.workers.protocol.ops import RoutedOp, Schedule, Task
from linkgauge.workers.transports import part_for
from linkgauge.workers.transports.base import TaskContext

_PACING_ITERATIONS = 3

# Single launches rest in between. Otherwise those of a GEMM alone would follow each other closely
# enough to reach the power cap, and seem slower than a GEMM with company.
_REST_SHARE = 4
_MAX_REST_S = 0.05

_Kind = tuple[bool, type[Lane]]
"""Lanes of one class share a runner. In rounds, those that are launched late have another."""


class Execution:
    """The constructor is the prepare phase, and each later phase is a method."""

    def __init__(self, task: Task, context: TaskContext) -> None:
        self._schedule = task.schedule
        self._context = context
        self._parts = [(routed, part_for(routed, context)) for routed in task.ops]
        self._recordings: list[tuple[RoutedOp, Recording]] = []
        self._runners: list[Runner] = []
        self._loops: Sequence[Loop] = ()
        self._overwriting: list[Runner] = []
        """These runners have a lane whose part overwrites its input."""
        self._is_connected = False
        self._last_go_s = 0.0

    def offers(self) -> dict[int, Any]:
        return {
            routed.rendezvous_id: offer for routed, part in self._parts if (offer := part.offer())
        }

    def connect(self, offers: Offers) -> None:
        self._is_connected = True
        by_kind: dict[_Kind, list[tuple[Lane, Recording]]] = {}
        overwriting = set[_Kind]()
        of_rounds = Recording(self._schedule, background=False) if self._schedule.rounds else None
        # Connecting may wait for the other ranks, so all go in one order.
        for routed, part in sorted(self._parts, key=lambda pair: pair[0].rendezvous_id):
            if (lane := part.connect(offers.get(routed.rendezvous_id, {}))) is not None:
                op = routed.op
                make = LockstepBackground if routed.in_lockstep and op.background else Recording
                recording = of_rounds or make(self._schedule, op.background, op.sharing.is_late)
                self._recordings.append((routed, recording))
                kind = bool(of_rounds and op.sharing.is_late), type(lane)
                by_kind.setdefault(kind, []).append((lane, recording))
                if part.overwrites_input:
                    overwriting.add(kind)
        for _, part in self._parts:
            part.wait_until_connected()
        # Every rank needs the same order, or two could wait for each other in different runners.
        kinds = sorted(by_kind, key=lambda kind: (kind[0], kind[1].__name__))
        runners = {kind: kind[1].runner(by_kind[kind]) for kind in kinds}
        self._loops = self._runners = list(runners.values())
        self._overwriting = [runners[kind] for kind in kinds if kind in overwriting]
        if of_rounds and kinds:
            sides = [[runners[kind] for kind in own] for _, own in groupby(kinds, itemgetter(0))]
            self._loops = [RoundLoop(sides, of_rounds)]

    def warm_up(self, offers: Offers) -> Ready:
        if not self._is_connected:
            self.connect(offers)
        self._run_untimed(self._schedule.warmups)
        iteration_s = 0.0
        in_seconds = self._schedule.duration_s or self._schedule.settle_s
        if in_seconds and any(r.in_lockstep and not r.op.background for r, _ in self._recordings):
            self._run_untimed(1)  # ranks end this together, however far apart they came to it
            iteration_s = self._run_untimed(_PACING_ITERATIONS) / _PACING_ITERATIONS
            # An untimed iteration makes a collective's call once, and a timed one may repeat it.
            iteration_s *= max(r.team.launch.calls if r.team else 1 for r, _ in self._recordings)
        details = {routed.index: own for routed, part in self._parts if (own := part.details())}
        return Ready(sum(loop.lead_s for loop in self._loops), iteration_s, details)

    def go(self, go: Go) -> dict[int, Timing]:
        start_ns = go.start_ns
        if not any(routed.op.background for routed, _ in self._parts):
            start_ns += round(self._schedule.head_start_s * 1e9)
        for routed, recording in self._recordings:
            if routed.in_lockstep and not recording.background:
                recording.fix_counts(*go.lockstep_counts)
        for _, recording in self._recordings:  # In rounds they are one, whose count is now fixed.
            recording.begin(start_ns)
        for loop in self._loops:
            loop.start(start_ns)
        for loop in self._loops:
            loop.wait(background=False)
        self._last_go_s = max(0, time.monotonic_ns() - start_ns) / 1e9
        return self._timings(background=False)

    def abandon(self) -> None:
        """Tell every lane to end after its present iteration."""
        for _, recording in self._recordings:
            recording.stop()

    def hold(self) -> int:
        held = (each for _, each in self._recordings if isinstance(each, LockstepBackground))
        return max((recording.hold() for recording in held), default=0)

    def stop(self, turns: int = 0) -> dict[int, Timing]:
        for _, recording in self._recordings:
            recording.stop(turns)
        for loop in self._loops:
            loop.wait(background=True)
        return self._timings(background=True)

    def reschedule(self, schedule: Schedule, verify: bool) -> dict[int, str]:
        self.stop()
        faults = self._faults() if verify else {}
        for poison in self._context.poisons if schedule.verify_each else ():
            poison()
        for _, recording in self._recordings:
            recording.reset(schedule)
        if not schedule.verify_each:
            time.sleep(min(_MAX_REST_S, _REST_SHARE * self._last_go_s))
        return faults

    def verify(self) -> Verified:
        """Read the counters first, since checking the data takes long enough for other traffic."""
        iterations = self._schedule.warmups + self._schedule.iterations
        failures = {routed.index: own for routed, part in self._parts if (own := part.failure())}
        flows = {r.index: flow for r, part in self._parts if (flow := part.flow(iterations))}
        verified = Verified(self._faults(), flows, failures)
        self._context.borrowed.close()
        return verified

    def release(self) -> None:
        self.stop()
        self._context.borrowed.close()
        self._context.owned.close()

    def _faults(self) -> dict[int, str]:
        """Check what the timed iterations left, and then repeat the ops that work in place.

        Their runners repeat them, since all GPUs of a rank must make a collective call together.
        """
        faults = {r.index: part.verify() for r, part in self._parts if not part.overwrites_input}
        repeated = {r.index: part for r, part in self._parts if part.overwrites_input}
        for part in repeated.values():
            part.restore_input()
        for runner in self._overwriting:
            runner.warm_up(1)
        faults |= {index: part.verify() for index, part in repeated.items()}
        return {index: fault for index, fault in faults.items() if fault}

    def _run_untimed(self, count: int) -> float:
        before = time.monotonic()
        for runner in self._runners:
            runner.warm_up(count)
        return time.monotonic() - before

    def _timings(self, background: bool) -> dict[int, Timing]:
        return {
            routed.index: recording.timing()
            for routed, recording in self._recordings
            if recording.background == background and routed.timed_by == self._context.backends.rank
            if not recording.has_failed
        }
