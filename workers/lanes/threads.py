"""Runs ops on CPU threads, timed with the host's clock."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from time import monotonic_ns

from linkgauge.workers.lanes.base import Recording, sleep_until
from linkgauge.workers.ops import Schedule

# Threads are made on demand and kept. No job may ever queue, or lanes would not run together.
POOL = ThreadPoolExecutor(max_workers=1 << 16, thread_name_prefix="lane")


@dataclass(frozen=True)
class ThreadLane:
    calls: Sequence[Callable[[], object]]
    """One iteration is all of these at once, each on its own thread. They release the GIL."""
    cpus: Sequence[int]

    @staticmethod
    def engine(lanes: Sequence[tuple["ThreadLane", Recording]]) -> "ThreadEngine":
        return ThreadEngine(lanes)


class _Team:
    """The threads of one lane, which meet between iterations."""

    def __init__(self, lane: ThreadLane, recording: Recording, start_ns: int) -> None:
        self._lane = lane
        self._recording = recording
        self._start_ns = start_ns
        self._spans: list[tuple[int, int]] = []
        self._timed = False
        self._running = True
        self._barrier = threading.Barrier(len(lane.calls), action=self._between_iterations)
        self.futures = [POOL.submit(self._run, call) for call in lane.calls]

    def _run(self, call: Callable[[], object]) -> None:
        meet = self._barrier.wait if self._barrier.parties > 1 else self._between_iterations
        try:
            os.sched_setaffinity(0, self._lane.cpus)
            sleep_until(self._start_ns)
            meet()
            while self._running:
                begin_ns = monotonic_ns()
                call()
                end_ns = monotonic_ns()
                self._spans.append((begin_ns, end_ns))
                meet()
        except threading.BrokenBarrierError:
            pass  # another thread of the team has the cause
        except BaseException:
            self._barrier.abort()
            raise

    def _between_iterations(self) -> None:
        if self._timed:
            begins, ends = zip(*self._spans, strict=True)
            self._recording.add(min(begins), (max(ends) - min(begins)) / 1e9)
        self._spans.clear()
        self._timed = not self._recording.settling()
        self._running = self._recording.wants_more()


class ThreadEngine:
    lead_s = 0.0

    def __init__(self, lanes: Sequence[tuple[ThreadLane, Recording]]) -> None:
        self._lanes = lanes
        self._measured: list[Future[None]] = []
        self._background: list[Future[None]] = []

    def warm_up(self, count: int) -> None:
        if count:
            schedule = Schedule(warmups=0, iterations=count)
            teams = [_Team(lane, Recording(schedule, False), 0) for lane, _ in self._lanes]
            _finish([future for team in teams for future in team.futures])

    def start(self, start_ns: int) -> None:
        for lane, recording in self._lanes:
            futures = self._background if recording.background else self._measured
            futures += _Team(lane, recording, start_ns).futures

    def wait(self, background: bool) -> None:
        _finish(self._measured + self._background if background else self._measured)


def _finish(futures: Sequence[Future[None]]) -> None:
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
