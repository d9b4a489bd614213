"""A plan's `run.deadline` ends the whole command in time, whatever hangs.

The run is first asked to stop, so that what it has measured is kept and judged. If that takes too
long, a thread ends the process, and its children die with it. If even that thread cannot run, the
kernel's alarm does.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

from linkgauge.orchestrator.model.errors import Stopped
from linkgauge.orchestrator.model.interrupts import Interrupt, missed_deadline

_TO_STOP_S, _TO_EXIT_S, _TO_DIE_S = 4.0, 0.5, 0.1
"""The three steps come so long before the deadline, the first at most a quarter of it."""


class Deadline:
    def __init__(self, interrupt: Interrupt) -> None:
        self._interrupt, self._closed = interrupt, threading.Event()
        self._watcher: threading.Thread | None = None
        self.exit_code: int | None = None
        """The command sets this when it has given its verdict, which a late end does not change."""

    def start(self, seconds: float, report_miss: Callable[[Stopped], None]) -> None:
        """Count from the start of the process, since Python and its libraries take time to load."""
        end_s = time.monotonic() - _age_s() + seconds

        def has_closed_by(margin_s: float) -> bool:
            return self._closed.wait(max(0, end_s - margin_s - time.monotonic()))

        def watch() -> None:
            if has_closed_by(max(_TO_EXIT_S, min(_TO_STOP_S, seconds / 4))):
                return
            self._interrupt.set_for_deadline(seconds)
            if has_closed_by(_TO_EXIT_S):
                return
            try:
                if self.exit_code is None:
                    report_miss(Stopped(missed_deadline(seconds)))
            finally:
                os._exit(Stopped.exit_code if self.exit_code is None else self.exit_code)

        # A deadline that has passed already still gets the time to say so.
        alarm_s = max(end_s - _TO_DIE_S - time.monotonic(), _TO_EXIT_S)
        signal.setitimer(signal.ITIMER_REAL, alarm_s)
        self._watcher = threading.Thread(target=watch, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        if self._watcher:
            self._watcher.join()
            signal.setitimer(signal.ITIMER_REAL, 0)


def _age_s() -> float:
    """The 22nd field of /proc/self/stat counts the ticks from the boot to the process's start."""
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"))
