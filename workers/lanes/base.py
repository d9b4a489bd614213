"""Tells every timing loop when to start, how long to go on, and which times to keep."""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from linkgauge.workers.protocol.messages import Timing
from linkgauge.workers.protocol.ops import MAX_ITERATIONS, Schedule

_PR_SET_TIMERSLACK = 29
_MAX_LATE_SHARE = 0.25

_LATE_S = 2e-5
"""A late op waits this long, which lets the first op's blocks take their SMs."""

_BUSY_GAP_NS = 20_000
"""A background op that pauses no longer than this between iterations counts as busy throughout."""


class Loop(Protocol):
    @property
    def lead_s(self) -> float:
        """The caller must call `start` this long before the starting instant."""

    def start(self, start_ns: int) -> None:
        """Set all lanes going at that instant, and return at once."""

    def wait(self, background: bool) -> None:
        """Block until the measured lanes have ended; with `background`, until all have."""


class Runner(Loop, Protocol):
    """A runner is the timing loop for all lanes of one kind."""

    @property
    def streams(self) -> Sequence[tuple[Any, Any]]:
        """List each GPU and stream that has the lanes' work. Lanes of the host have none."""

    def warm_up(self, count: int) -> None:
        """Run exactly so many untimed iterations, and wait. This also happens after timing."""

    def launch(self) -> Callable[[], object]:
        """Begin one untimed iteration, and return a call that waits for all of it but streams."""


class Lane(Protocol):
    @staticmethod
    def runner(lanes: Sequence[tuple[Any, "Recording"]]) -> Runner: ...


class Recording:
    """A recording decides how long one lane goes on, and keeps its times."""

    def __init__(self, schedule: Schedule, background: bool, is_late: bool = False) -> None:
        self.background = background
        self.has_failed = False
        self.delay_s = _LATE_S if is_late else 0.0
        self.reset(schedule)

    def reset(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._timed_from_ns = 0
        self._dropped = 0
        self._stopped = False
        self._starts_ns: list[int] = []
        self._seconds: list[float] = []

    def fix_counts(self, untimed: int, timed: int) -> None:
        """Run exactly so many iterations, whatever the schedule says about time."""
        self.schedule = Schedule(0, untimed + timed)
        self._dropped = untimed

    def begin(self, start_ns: int) -> None:
        if self.schedule.settle_s and not self.background:
            self._timed_from_ns = start_ns + round(self.schedule.settle_s * 1e9)

    @property
    def has_lead_in(self) -> bool:
        """Tell whether untimed iterations bring the ranks into step."""
        return self._dropped > 0

    def stop(self, turns: int = 0) -> None:
        self._stopped = True

    def settling(self) -> bool:
        """Tell whether an iteration that is started now stays untimed."""
        return time.monotonic_ns() < self._timed_from_ns

    def remaining(self, queued: int = 0) -> int:
        """Count the timed iterations that the schedule still asks for, besides those queued."""
        if self.background:
            return 0
        return max(0, self.schedule.iterations - len(self._seconds) - queued)

    def wants_more(self, queued: int = 0, queued_s: float = 0.0) -> bool:
        """Tell whether to start another iteration, given the timed ones that are still queued."""
        if self._stopped:  # A background op that never ran would seem to have delivered wrong data.
            return self.background and not self._seconds and not queued
        if self.background or self.remaining(queued):
            return True
        if len(self._seconds) + queued >= MAX_ITERATIONS:
            return False
        elapsed_s = (self._end_ns() - self._starts_ns[0]) / 1e9 if self._seconds else 0.0
        return elapsed_s + queued_s < self.schedule.duration_s

    def add(self, start_ns: int, seconds: float) -> None:
        if self.background and self._seconds and start_ns - self._end_ns() <= _BUSY_GAP_NS:
            self._seconds[-1] = (start_ns - self._starts_ns[-1]) / 1e9 + seconds
        else:
            self._starts_ns.append(start_ns)
            self._seconds.append(seconds)

    def timing(self) -> Timing:
        return Timing(
            tuple(self._starts_ns[self._dropped :]), tuple(self._seconds[self._dropped :])
        )

    def _end_ns(self) -> int:
        return self._starts_ns[-1] + math.ceil(self._seconds[-1] * 1e9)


@dataclass
class Lateness:
    """This counts how often the NIC or GPU was done before Python was ready for it."""

    late: int = 0
    total: int = 0

    def add(self, is_late: bool) -> None:
        self.late += is_late
        self.total += 1

    @property
    def is_host_bound(self) -> bool:
        return self.late > _MAX_LATE_SHARE * self.total


class LockstepBackground(Recording):
    """All ranks must take a turn that one has begun, so each call of `wants_more` counts one."""

    def reset(self, schedule: Schedule) -> None:
        super().reset(schedule)
        self._turns = 0
        self._is_held = False
        self._last_turn: int | None = None
        self._changed = threading.Condition()

    def hold(self) -> int:
        with self._changed:
            self._is_held = True
            return max(1, self._turns)

    def stop(self, turns: int = 0) -> None:
        with self._changed:
            self._last_turn, self._is_held = turns, False
            self._changed.notify_all()

    def wants_more(self, queued: int = 0, queued_s: float = 0.0) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_held)
            self._turns += 1
            return self._last_turn is None or self._turns <= self._last_turn


def reduce_wakeup_latency() -> None:
    """Make threads wake promptly. Call this once, before the process starts any."""
    # By default Linux may wake a sleeper 50 us late, and a thread may keep the GIL for 5 ms.
    ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)
    sys.setswitchinterval(2e-4)


def sleep_until(instant_ns: int) -> None:
    if (left_ns := instant_ns - time.monotonic_ns()) > 0:
        time.sleep(left_ns / 1e9)
