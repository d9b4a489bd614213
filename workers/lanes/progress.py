"""Drives all of a rank's non-blocking ops of one library from one thread.

A thread for each op would fight the others for the GIL and for the library's locks, and a blocking
call could not be given up.
"""

import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from queue import SimpleQueue
from time import monotonic_ns
from typing import Protocol

from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.lanes.base import Recording
from linkgauge.workers.protocol.messages import WorkError

Routine = Generator[bool, None, None]
"""A routine never blocks. It yields to give the others a turn, and says whether it has got on."""

_SLEEP_SHARE = 0.005
"""The thread sleeps for this share of the time in which nothing has happened."""
_MIN_SLEEP_S, _MAX_SLEEP_S = 2e-5, 1e-3
_AWAKE_NS = 2_000_000


class ProgressThread:
    """The thread drives routines until it is closed or its worker is abandoned."""

    def __init__(self, abandoned: threading.Event, may_sleep: bool = False) -> None:
        """It may sleep if the library gets on without being called."""
        self._abandoned, self._may_sleep = abandoned, may_sleep
        self._closed = False
        self._new: SimpleQueue[tuple[Routine, threading.Event] | None] = SimpleQueue()
        self._error: BaseException | None = None
        self._thread = ThreadGroup()
        self._thread.start(self._run)

    def add(self, routine: Routine) -> threading.Event:
        ended = threading.Event()
        self._new.put((routine, ended))
        return ended

    def wait(self, endings: Sequence[threading.Event]) -> None:
        for ended in endings:
            while not ended.wait(0.1):
                if self._closed:
                    raise self._error or WorkError("the transfers were given up")

    def close(self) -> None:
        self._closed = True
        self._new.put(None)
        self._thread.wait()

    def _run(self) -> None:
        waiting: dict[Routine, threading.Event] = {}
        active_ns = 0
        try:
            while not self._closed and not self._abandoned.is_set():
                if not waiting or not self._new.empty():
                    if new := self._new.get():
                        waiting[new[0]] = new[1]
                    active_ns = monotonic_ns()
                    continue
                idle = True
                for routine in list(waiting):
                    if (has_got_on := next(routine, None)) is None:
                        waiting.pop(routine).set()
                    idle = idle and not has_got_on
                if not idle:
                    active_ns = monotonic_ns()
                    continue
                sleep_s = _SLEEP_SHARE * (monotonic_ns() - active_ns) / 1e9
                if self._may_sleep and sleep_s > _MIN_SLEEP_S:
                    time.sleep(min(sleep_s, _MAX_SLEEP_S))
                else:
                    os.sched_yield()  # this is free on an idle core, and fair on a shared one
        except Exception as error:
            self._error = error
        finally:
            self._closed = True


class PolledLane(Protocol):
    @property
    def progress(self) -> ProgressThread: ...

    def warm_up(self, count: int) -> Routine: ...

    def run(self, recording: Recording) -> Routine: ...


class ProgressRunner:
    lead_s = 0.0
    streams = ()

    def __init__(self, lanes: Sequence[tuple[PolledLane, Recording]]) -> None:
        self._lanes = lanes
        self._progress = lanes[0][0].progress
        self._endings: list[tuple[threading.Event, bool]] = []

    def warm_up(self, count: int) -> None:
        self.launch(count)()

    def launch(self, count: int = 1) -> Callable[[], None]:
        endings = [self._progress.add(lane.warm_up(count)) for lane, _ in self._lanes]
        return lambda: self._progress.wait(endings)

    def start(self, start_ns: int) -> None:
        self._endings = [
            (self._progress.add(_from(start_ns, lane.run(recording))), recording.background)
            for lane, recording in self._lanes
        ]

    def wait(self, background: bool) -> None:
        self._progress.wait(
            [ended for ended, is_background in self._endings if background or not is_background]
        )


def _from(start_ns: int, routine: Routine) -> Routine:
    while (left_ns := start_ns - monotonic_ns()) > 0:
        yield left_ns < _AWAKE_NS
    yield from routine
