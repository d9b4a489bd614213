"""Find a job's dead nodes: between launches, and beside a launch that seems to be in trouble."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Event

from linkgauge.orchestrator.model.errors import Stopped
from linkgauge.orchestrator.model.interrupts import INTERRUPTED
from linkgauge.slurm.allocation import Allocation

_PAUSE_S = 4.0
"""A probe starts once trouble has lasted this long, or this long after the last probe."""
_FIRST_FACTOR = 1.5
"""A job's first step may have to wait for the node's prolog."""
_PATIENT_FACTOR = 3.0


class NodeWatch:
    def __init__(self, allocation: Allocation, timeout_s: float, stop: Event) -> None:
        self.alive = list(allocation.nodes)
        """These nodes are not known to be dead, and are in the allocation's order."""
        self.silent: set[str] = set()
        """These nodes did not answer during the launch's present trouble."""
        self._allocation, self._stop = allocation, stop
        self._min_timeout_s, self._timeout_s = timeout_s, _FIRST_FACTOR * timeout_s
        self._pool = ThreadPoolExecutor(1)
        self._running: Future[set[str]] | None = None
        self._called_off = Event()
        self._next_probe = 0.0

    @property
    def dead(self) -> set[str]:
        return set(self._allocation.nodes).difference(self.alive)

    def probe(self) -> set[str]:
        """Return the nodes that do not answer. One that has just been found silent is not asked."""
        while self._running and not self._stop.wait(0.1):
            self._take_result()
        silent = self.silent
        self.call_off()
        nodes = [node for node in self.alive if node not in silent]
        before = time.monotonic()
        answers = self._allocation.probe(nodes, self._timeout_s, self._stop)
        took_s = time.monotonic() - before if len(answers) == len(nodes) else 0.0
        if 2 * len(answers) < len(nodes):  # It is more likely that Slurm or a file system is slow.
            late = [node for node in nodes if node not in answers]
            answers |= self._allocation.probe(late, _PATIENT_FACTOR * self._timeout_s, self._stop)
        if self._stop.is_set():
            raise Stopped(INTERRUPTED)
        self._timeout_s = max(self._min_timeout_s, _PATIENT_FACTOR * took_s)
        return set(self.alive) - answers

    def look_into_trouble(self) -> None:
        """Call this again and again while a launch is in trouble, and then read `silent`."""
        if self._running:
            self._take_result()
        elif not self._next_probe:
            self._next_probe = time.monotonic() + _PAUSE_S
        elif time.monotonic() > self._next_probe and not self.silent:
            self._called_off = Event()
            self._running = self._pool.submit(self._ask, self.alive, self._called_off)

    def forget(self, dead: set[str]) -> None:
        """Probe these nodes no more, and do not wait for a probe that they would hold up."""
        self.call_off()
        self.alive = [node for node in self.alive if node not in dead]

    def call_off(self) -> None:
        """End the search, and forget what it has found."""
        self._called_off.set()
        self._running, self._next_probe, self.silent = None, 0.0, set()

    def _ask(self, nodes: Sequence[str], called_off: Event) -> set[str]:
        with suppress(Stopped):
            return self._allocation.probe(nodes, self._timeout_s, called_off)
        return set()

    def _take_result(self) -> None:
        if self._running and self._running.done():
            silent = set(self.alive) - self._running.result()
            self.silent = silent if 2 * len(silent) <= len(self.alive) else set()
            self._running, self._next_probe = None, 0.0
