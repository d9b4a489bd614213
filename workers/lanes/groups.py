"""Runs NCCL ops, timed by their GPUs.

NCCL wants the calls of one iteration made as a group, on all of a rank's GPUs at once. The ops of
one GPU become one kernel, and so they share its time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any

from cupy.cuda import runtime
from cupy_backends.cuda.libs import nccl

from linkgauge.workers.backends.gpu.context import GpuContext
from linkgauge.workers.backends.gpu.gate import Gate
from linkgauge.workers.lanes.base import Recording, sleep_until
from linkgauge.workers.lanes.jobs import Jobs

_MOST_BATCH = 31
_GATED_PEERS = 256
"""Peers times iterations behind a closed gate. NCCL blocks a launch when its queues are full."""


@dataclass(frozen=True)
class Member:
    """One GPU of a communicator."""

    gpu: GpuContext
    stream: Any
    communicator: Any


@dataclass(frozen=True)
class GroupLane:
    groups: Sequence[Sequence[Callable[[], object]]]
    """One iteration: the op's calls in each group, in order."""
    members: Sequence[Member]
    """Those that make the calls. The first one's time counts."""
    largest_team: int

    @staticmethod
    def engine(lanes: Sequence[tuple["GroupLane", Recording]]) -> "GroupEngine":
        return GroupEngine(lanes)


class GroupEngine:
    def __init__(self, lanes: Sequence[tuple[GroupLane, Recording]]) -> None:
        self._lanes = lanes
        self._members = list({id(m): m for lane, _ in lanes for m in lane.members}.values())
        self._groups = [
            [call for calls in group for call in calls]
            for group in zip_longest(*(lane.groups for lane, _ in lanes), fillvalue=())
        ]
        fitting = _GATED_PEERS // lanes[0][0].largest_team - 1
        self._is_gated = fitting > 0
        self._batch = min(_MOST_BATCH, fitting) if self._is_gated else _MOST_BATCH
        calls = sum(map(len, self._groups)) + 25 * len(self._members) * len(self._groups)
        self.lead_s = (self._batch + 1) * calls * 2e-6 + 1e-3
        self._gate = Gate.shared("groups")
        self._job = Jobs()
        for member in self._members:
            Gate.load(member.gpu)
        self.warm_up(1)  # NCCL connects and loads its kernels at the first call

    def warm_up(self, count: int) -> None:
        for _ in range(count):
            self._launch()
        for member in self._members:
            member.stream.synchronize()

    def start(self, start_ns: int) -> None:
        self._job.start(lambda: self._run(start_ns))

    def wait(self, background: bool) -> None:
        self._job.wait()

    def _launch(self) -> None:
        for calls in self._groups:
            nccl.groupStart()
            for call in calls:
                call()
            nccl.groupEnd()

    def _record(self, events: dict[int, list[int]]) -> None:
        for member in self._members:
            member.gpu.use(member.stream)
            events[id(member)].append(member.gpu.record(member.stream))

    def _run(self, start_ns: int) -> None:
        for member in self._members:
            member.gpu.align_clock()
        while owed := self._lanes[0][1].owed():
            events: dict[int, list[int]] = {id(member): [] for member in self._members}
            try:
                if not self._is_gated:
                    sleep_until(start_ns)
                for member in self._members if self._is_gated else ():
                    member.gpu.use(member.stream)
                    self._gate.queue(member.gpu, member.stream)
                self._launch()  # untimed: it holds the wait for the rank that opens its gate last
                self._record(events)
                for _ in range(min(owed, self._batch)):
                    self._launch()
                    self._record(events)
                sleep_until(start_ns)
            finally:
                self._gate.open()
            for member in self._members:
                member.stream.synchronize()
                member.communicator.check_async_error()
            self._gate.check()
            for lane, recording in self._lanes:
                member = lane.members[0]
                marks = events[id(member)]
                for begin, end in pairwise(marks):
                    seconds = runtime.eventElapsedTime(begin, end) / 1e3
                    recording.add(member.gpu.host_time_ns(begin), seconds)
            for member in self._members:
                member.gpu.recycle(events[id(member)])
