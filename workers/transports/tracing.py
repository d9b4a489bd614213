"""Traces the routes of TCP flows hop by hop, many flows side by side on one thread.

No answer to a probe may mean a lost packet, a switch that limits its answers or gives none, an
answer that was lost on its own way back, or a flow that gets no further. Probes are therefore
repeated, and a flow is a dead end only if those without a limit on their hops fail too.
"""

import select
import socket
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress

from linkgauge.workers.protocol.messages import Trace
from linkgauge.workers.transports.probes import Probe, Target

_WAITS_S = (0.03, 0.06, 0.12, 0.25)
"""A hop gets a probe for each of these. The last outlasts full queues."""
_QUICK_TRIES = 2
_PATIENT_WAITS_S = (0.6, 1.0, 0.25)
"""By default, a switch that runs Linux answers each host once a second, after a burst of six."""
_MAX_HOPS = 16
_MAX_SILENT_HOPS = 3
"""A flow that does not arrive is followed through so many silent switches in a row."""
_SILENCES_TO_LEARN = 2

_Place = tuple[str, int, str | None]
"""A hop is known beforehand by the NIC, by its distance, and by the hop before it."""
_silences: Counter[_Place] = Counter()
"""So many flows in a row have arrived without an answer from each place."""
_has_answered: set[_Place] = set()


class TracedFlow:
    """A traced flow has one source port. `probe` is the one that it is waiting for, until it ends.

    After each hop, `goes_on` says whether the rest of the route is of interest.
    """

    def __init__(
        self,
        target: Target,
        first_hops: Sequence[str | None],
        goes_on: Callable[["TracedFlow"], bool] = lambda _: True,
        is_patient: bool = False,
    ) -> None:
        self.target, self.hops = target, list(first_hops)
        self.has_arrived = self.is_stalled = self.is_in_doubt = False
        """It is stalled once a probe goes unanswered, and in doubt once it has failed to arrive."""
        self.trace: Trace | None = None
        """This is set if it was followed to its end."""
        self.probe: Probe | None = None
        self._last: Probe | None = None
        self._goes_on, self._is_patient = goes_on, is_patient
        self._probes = self._follow()
        self.advance()

    def advance(self) -> None:
        """A flow whose port cannot be had ends without a trace."""
        self.probe = None
        with suppress(OSError):
            self.probe = next(self._probes, None)

    def connection(self) -> socket.socket | None:
        """Take the connection that its last probe has made."""
        return self._last.connection() if self._last and self._last.is_connected else None

    def close(self) -> None:
        self.probe = None
        if self._last:
            self._last.socket.close()

    def _follow(self) -> Generator[Probe, None, None]:
        is_lost, silent = False, 0
        while len(self.hops) < _MAX_HOPS and not (is_lost and silent == _MAX_SILENT_HOPS):
            limit = len(self.hops) + 1
            place = self.target.nic, limit, self.hops[-1] if self.hops else None
            is_mute = _silences[place] >= _SILENCES_TO_LEARN
            probe = yield from self._ask(limit, _WAITS_S[: 1 if is_mute else _QUICK_TRIES])
            if not (probe.is_answered or self.has_arrived or is_lost):
                is_lost = not (yield from self._arrives())
                if not (is_lost or self._goes_on(self)):
                    return
            if not (probe.is_answered or is_mute or silent):
                is_limited = self._is_patient and not is_lost and place in _has_answered
                waits_s = _WAITS_S[_QUICK_TRIES:] + _PATIENT_WAITS_S * is_limited
                probe = yield from self._ask(limit, waits_s)
            if probe.has_arrived:
                self.trace = Trace(tuple(self.hops))
                return
            self.hops.append(probe.hop)
            silent = 0 if probe.has_expired else silent + 1
            if probe.has_expired:
                _has_answered.add(place)
            if probe.has_expired or not is_lost:
                _silences[place] = (_silences[place] + 1) * (not probe.has_expired)
            if not (is_lost or self._goes_on(self)):
                return
        # A last try tells a dead end from a short outage.
        if (yield from self._ask(None, _WAITS_S[-1:])).has_arrived:
            self.trace = None if is_lost else Trace(tuple(self.hops))
        elif not self.has_arrived:
            while self.hops and self.hops[-1] is None:
                self.hops.pop()
            self.trace = Trace(tuple(self.hops), has_arrived=False)

    def _arrives(self) -> Generator[Probe, None, bool]:
        for wait_s in _WAITS_S:
            self.has_arrived = (yield from self._ask(None, [wait_s])).has_arrived
            self.is_in_doubt = not self.has_arrived
            if self.has_arrived:
                break
        return self.has_arrived

    def _ask(self, hops: int | None, waits_s: Sequence[float]) -> Generator[Probe, None, Probe]:
        for wait_s in waits_s:
            self.close()
            probe = Probe(self.target, self._last.source_port if self._last else 0, hops, wait_s)
            self._last = probe
            yield probe
            if probe.is_answered:
                break
            self.is_stalled = True
        return probe


def advance(flows: Sequence[TracedFlow]) -> None:
    """Wait until a probe is answered or overdue, and send the next one of each such flow."""
    waiting = [(flow, flow.probe) for flow in flows if flow.probe]
    if len(waiting) < len(flows) or not flows:
        return
    poll = select.poll()
    for _, probe in waiting:
        if probe.socket.fileno() >= 0:
            poll.register(probe.socket, select.POLLOUT)
    # The time is taken first, so that a process which was held up still finds what has come.
    now = time.monotonic()
    wait_s = max(0.0, min(probe.deadline for _, probe in waiting) - now)
    ready = {descriptor for descriptor, _ in poll.poll(1000 * wait_s)}
    for probe in [probe for _, probe in waiting if probe.socket.fileno() in ready]:
        probe.read()
    for flow, probe in waiting:
        if probe.is_answered or probe.deadline <= now:
            flow.advance()
