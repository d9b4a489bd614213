"""Runs a ping-pong on a connection whose chains have one message each."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic_ns

from linkgauge.workers.lanes.base import Lateness, Recording
from linkgauge.workers.lanes.chains import Chains, drained
from linkgauge.workers.lanes.progress import ProgressRunner, ProgressThread, Routine
from linkgauge.workers.lanes.threads import LaneFailed
from linkgauge.workers.protocol.ops import Schedule

_EAGER_POLLS = 200
_MIN_POLLS = 50
"""Python's work on a lap, at both ends, takes about as long as a tenth of so many polls."""
_KEEP_ALIVE_NS = 1_000_000_000


@dataclass(frozen=True)
class LapLane:
    progress: ProgressThread
    sends: Chains
    receives: Chains
    lateness: Lateness
    is_alone: bool
    """The rank has no other end of a ping-pong, so this may keep the thread while it polls."""

    @staticmethod
    def runner(lanes: Sequence[tuple["LapLane", Recording]]) -> ProgressRunner:
        return ProgressRunner(lanes)

    def warm_up(self, count: int) -> Routine:
        return self._ping(Recording(Schedule(0, count), background=False), Lateness())

    def run(self, recording: Recording) -> Routine:
        return self._ping(recording, self.lateness)

    def answer(self) -> Routine:
        """Send back each message until the task ends."""
        post, poll = self.sends.post, self.receives.poll
        eager = range(_EAGER_POLLS if self.is_alone else 0)
        try:
            while True:
                for _ in eager:
                    if poll():
                        break
                else:
                    while not poll():
                        yield False
                post()
                self.receives.post()
                yield True
                yield from drained(self.sends)
        except LaneFailed:
            return

    def _ping(self, recording: Recording, lateness: Lateness) -> Routine:
        post, poll = self.sends.post, self.receives.poll
        eager = range(_EAGER_POLLS if self.is_alone else 0)
        try:
            while recording.wants_more():
                timed = not recording.settling()
                begin_ns = asked_ns = monotonic_ns()
                post()
                for polls in eager:  # noqa: B007
                    if poll():
                        break
                else:
                    polls = len(eager)
                    while not poll():
                        polls += 1
                        if (now_ns := monotonic_ns()) - asked_ns > _KEEP_ALIVE_NS:
                            asked_ns = now_ns
                            self._keep_alive()
                        yield False
                end_ns = monotonic_ns()
                if timed:
                    recording.add(begin_ns, (end_ns - begin_ns) / 1e9)
                    lateness.add(polls < _MIN_POLLS)
                self.receives.post()
                yield from drained(self.sends)
        except LaneFailed:
            recording.has_failed = True

    def _keep_alive(self) -> None:
        """Once the message has arrived nothing is in flight, and no cut would be noticed."""
        self.sends.poll()
        if not self.sends.queued:
            self.sends.post_empty()
