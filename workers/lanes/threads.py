"""Runs ops on CPU threads, timed with the host's clock."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic_ns

from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.lanes.base import Recording, sleep_until
from linkgauge.workers.protocol.tasks import Schedule

Call = Callable[[], object]


class LaneFailed(Exception):
    """A call raises this to end its own lane, and no other. Its op knows the cause."""


@dataclass(frozen=True)
class ThreadLane:
    calls: Sequence[Call]
    """One iteration makes all of these calls at once, each on its own thread."""
    cpus: Sequence[int]
    is_short: bool = False
    """An iteration takes less time than waking a thread does."""
    select_device: Call | None = None
    """The thread of a lane with one call makes this call first, outside the timed part."""

    @staticmethod
    def runner(lanes: Sequence[tuple["ThreadLane", Recording]]) -> "ThreadRunner":
        return ThreadRunner(lanes)

    def start(self, threads: ThreadGroup, recording: Recording, start_ns: int) -> None:
        if len(self.calls) == 1:
            threads.start(partial(_run_alone, self, recording, start_ns), self.cpus)
            return
        loop = _BarrierLoop(len(self.calls), recording)
        for call in self.calls:
            threads.start(partial(loop.run, call, start_ns), self.cpus)


def _run_alone(lane: ThreadLane, recording: Recording, start_ns: int) -> None:
    (call,) = lane.calls
    if lane.select_device:
        lane.select_device()
    sleep_until(start_ns)
    try:
        while recording.settling() and recording.wants_more():
            call()
        while recording.wants_more():
            begin_ns = monotonic_ns()
            call()
            end_ns = monotonic_ns()
            recording.add(begin_ns, (end_ns - begin_ns) / 1e9)
    except LaneFailed:
        recording.has_failed = True


class _BarrierLoop:
    """Threads meet between iterations. An iteration lasts from the first start to the last end."""

    def __init__(self, threads: int, recording: Recording) -> None:
        self._recording = recording
        self._spans: list[tuple[int, int]] = []
        self._timed = False
        self._running = True
        self._barrier = threading.Barrier(threads, action=self._between_iterations)

    def run(self, call: Call, start_ns: int) -> None:
        sleep_until(start_ns)
        self._barrier.wait()
        while self._running:
            begin_ns = monotonic_ns()
            try:
                call()
            except LaneFailed:
                self._recording.has_failed = True
            self._spans.append((begin_ns, monotonic_ns()))
            self._barrier.wait()

    def _between_iterations(self) -> None:
        if self._timed:
            begins, ends = zip(*self._spans, strict=True)
            self._recording.add(min(begins), (max(ends) - min(begins)) / 1e9)
        self._spans.clear()
        self._timed = not self._recording.settling()
        self._running = not self._recording.has_failed and self._recording.wants_more()


class ThreadRunner:
    lead_s = 0.0
    streams = ()

    def __init__(self, lanes: Sequence[tuple[ThreadLane, Recording]]) -> None:
        self._lanes = lanes
        self._measured = ThreadGroup()
        self._background = ThreadGroup()

    def warm_up(self, count: int) -> None:
        for lane, _ in self._lanes if count else ():
            if lane.is_short:
                for call in [*lane.calls] * count:
                    call()
            else:
                lane.start(self._measured, Recording(Schedule(0, count), background=False), 0)
        self._measured.wait()

    def launch(self) -> Call:
        for lane, _ in self._lanes:
            lane.start(self._measured, Recording(Schedule(0, 1), background=False), 0)
        return self._measured.wait

    def start(self, start_ns: int) -> None:
        for lane, recording in self._lanes:
            threads = self._background if recording.background else self._measured
            lane.start(threads, recording, start_ns + round(recording.delay_s * 1e9))

    def wait(self, background: bool) -> None:
        self._measured.wait()
        if background:
            self._background.wait()
