"""A signal that asks a run to stop only sets an event, so that none cuts a write short."""

import signal
import threading
import time
from collections.abc import Callable

from linkgauge.orchestrator.model.units import format_seconds

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
INTERRUPTED = "interrupted"
"""The manifest has this as `stopped_because` after a signal."""

_SECOND_CTRL_C_AFTER_S = 5.0


class Interrupt(threading.Event):
    """This event asks a run to stop, because of a signal or of the plan's deadline."""

    cause = INTERRUPTED

    def set_for_deadline(self, seconds: float) -> None:
        if not self.is_set():
            self.cause = missed_deadline(seconds)
            self.set()

    @property
    def is_from_signal(self) -> bool:
        return self.is_set() and self.cause == INTERRUPTED


def missed_deadline(seconds: float) -> str:
    return f"it could not finish within its deadline of {format_seconds(seconds)}"


def handler_that_sets(interrupt: Interrupt) -> Callable[[int, object], None]:
    """Return a handler that sets the event. A second Ctrl-C, five seconds later, raises."""
    first_s: float | None = None

    def on_signal(number: int, _: object) -> None:
        nonlocal first_s
        if first_s is None:
            first_s = time.monotonic()
            interrupt.set()
        elif number == signal.SIGINT and time.monotonic() - first_s > _SECOND_CTRL_C_AFTER_S:
            raise KeyboardInterrupt  # The run is stuck in a library, and the user insists.

    return on_signal


def catch_signals() -> Interrupt:
    """Catch the stop signals for the rest of the process's life, and return their event."""
    interrupt = Interrupt()
    handler = handler_that_sets(interrupt)
    for number in STOP_SIGNALS:
        is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, handler)
    return interrupt
