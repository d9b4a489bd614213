"""Runs ops as non-blocking MPI requests, timed with the host's clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic_ns

from mpi4py import MPI

from linkgauge.workers.lanes.base import Recording
from linkgauge.workers.lanes.progress import ProgressRunner, ProgressThread, Routine
from linkgauge.workers.protocol.tasks import Schedule


def until_complete(requests: Sequence[MPI.Request]) -> Routine:
    """Wait for requests that have just been started."""
    yield True
    while not MPI.Request.Testall(requests):
        yield False


@dataclass(frozen=True)
class RequestLane:
    progress: ProgressThread
    begin: Callable[[], Sequence[MPI.Request]]
    """This call starts one iteration, which lasts until the returned requests are complete."""

    @staticmethod
    def runner(lanes: Sequence[tuple["RequestLane", Recording]]) -> ProgressRunner:
        return ProgressRunner(lanes)

    def warm_up(self, count: int) -> Routine:
        return self.run(Recording(Schedule(0, count), background=False))

    def run(self, recording: Recording) -> Routine:
        while recording.wants_more():
            timed = not recording.settling()
            begin_ns = monotonic_ns()
            yield from until_complete(self.begin())
            if timed:
                recording.add(begin_ns, (monotonic_ns() - begin_ns) / 1e9)
