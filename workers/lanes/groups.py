"""Runs NCCL ops, timed by their GPUs.

NCCL wants the calls of one iteration made as a group, on all of a rank's GPUs at once. The ops of
one GPU become one kernel, and so they share its time.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any

from cupy.cuda import runtime

from linkgauge.workers.host.gpu import nccl
from linkgauge.workers.host.gpu.context import GpuContext
from linkgauge.workers.host.gpu.graph import captured
from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.lanes.base import Recording, sleep_until
from linkgauge.workers.lanes.gate import Gate
from linkgauge.workers.protocol.tasks import Launch

_BACKGROUND_BATCH = 4
_PAUSE_SHARE = 0.05
_MAX_PAUSE_S = 5e-4
"""Between two looks at the GPUs, a wait sleeps for a share of its time so far, up to this."""

_Events = dict[int, list[int]]
"""The `id` of each member maps to its events."""


@dataclass(frozen=True)
class NcclMember:
    """A member is one GPU's end of a communicator."""

    gpu: GpuContext
    stream: Any
    communicator: nccl.Communicator


@dataclass
class GroupLane:
    groups: Sequence[Sequence[Callable[[], object]]]
    """One iteration makes these groups of calls, in order."""
    members: Sequence[NcclMember]
    """These members make the calls, and the first one's time counts."""
    launch: Launch
    resources: ExitStack
    """Closing this stack destroys the lane's graphs."""
    launch_s: float = math.inf
    """The host has needed at least this long to make the calls of all of the rank's lanes once."""

    def details(self) -> dict[str, Any]:
        """Say how the calls are launched. Without a gate, the GPU may have to wait for them."""
        found: dict[str, Any] = {"graph": self.launch.graph}
        if self.launch.calls > 1:
            found["sub_iterations"] = self.launch.calls
        if not self.launch.is_gated:
            found["launch_s"] = self.launch_s
        return found

    @staticmethod
    def runner(lanes: Sequence[tuple["GroupLane", Recording]]) -> "GroupRunner":
        return GroupRunner(lanes)


class GroupRunner:
    def __init__(self, lanes: Sequence[tuple[GroupLane, Recording]]) -> None:
        self._lanes = lanes
        self._recording = lanes[0][1]
        """The first recording decides for all lanes, since they run as one."""
        self._members = list({id(m): m for lane, _ in lanes for m in lane.members}.values())
        self._groups = [
            [call for calls in group for call in calls]
            for group in zip_longest(*(lane.groups for lane, _ in lanes), fillvalue=())
        ]
        self.streams = [(member.gpu, member.stream) for member in self._members]
        self._launch = lanes[0][0].launch
        self._gate = Gate.shared("groups")
        self._thread = ThreadGroup()
        for member in self._members:
            Gate.load(member.gpu)
        self._calls_ahead = 0
        self.warm_up(1)  # NCCL connects and loads its kernels at the first call
        self._iterate: Callable[[], None] = self._call_repeatedly
        if self._launch.graph:
            self._iterate = captured(self.streams, self._call_repeatedly, lanes[0][0].resources)
            for _ in range(2):  # the first replay also uploads the graph
                self._timed(self._iterate, self._launch.calls)
                self.warm_up(0)
        self._calls_ahead = 1
        """That first call counts as one of the schedule's warm-ups."""

    @property
    def lead_s(self) -> float:
        launch, schedule, members = self._launch, self._recording.schedule, len(self._members)
        is_counted = not (schedule.duration_s or schedule.settle_s)
        batch = min(launch.batch, schedule.iterations + 1) if is_counted else launch.batch
        calls = sum(map(len, self._groups)) + 25 * members * len(self._groups)
        return launch.is_gated * (batch + 1) * calls * launch.calls * 2e-6 + 1e-3

    def warm_up(self, count: int) -> None:
        """Make the calls so many times, and wait for them. An op in place is verified by one."""
        count, self._calls_ahead = count - self._calls_ahead, 0
        for _ in range(count):
            self._timed(self._call)
        events = self._queue(0)
        self._wait_for(events)
        self._recycle(events)

    def launch(self) -> Callable[[], None]:
        self._iterate()
        return self._check

    def start(self, start_ns: int) -> None:
        run = self._run_in_background if self._recording.background else self._run
        self._thread.start(lambda: run(start_ns))

    def wait(self, background: bool) -> None:
        if background or not self._recording.background:
            self._thread.wait()

    def _timed(self, launch: Callable[[], None], calls: int = 1) -> None:
        """Launch so many calls, and keep the least time that the host has needed for one."""
        began_s = time.monotonic()
        launch()
        took_s = (time.monotonic() - began_s) / calls
        for lane, _ in self._lanes:
            lane.launch_s = min(lane.launch_s, took_s)

    def _call_repeatedly(self) -> None:
        for _ in range(self._launch.calls):
            self._call()

    def _call(self) -> None:
        for calls in self._groups:
            with nccl.group():
                for call in calls:
                    call()

    def _record(self, events: _Events) -> None:
        for member in self._members:
            member.gpu.use(member.stream)
            events.setdefault(id(member), []).append(member.gpu.record(member.stream))

    def _queue(self, iterations: int) -> _Events:
        events: _Events = {}
        self._record(events)
        for _ in range(iterations):
            self._iterate()
            self._record(events)
        return events

    def _run(self, start_ns: int) -> None:
        for member in self._members:
            member.gpu.align_clock()
        needs_lead_in = False  # the first batch begins with an untimed iteration anyway
        while remaining := self._recording.remaining():
            try:
                if not self._launch.is_gated:
                    sleep_until(start_ns)
                for member in self._members if self._launch.is_gated else ():
                    member.gpu.use(member.stream)
                    self._gate.queue(member.gpu, member.stream, self._recording.delay_s)
                if needs_lead_in:
                    self._iterate()  # it holds the wait for the rank that opens its gate last
                events = self._queue(min(remaining, self._launch.batch))
                self._gate.open_at(start_ns)
            finally:
                self._gate.open()
            self._collect(events)
            self._gate.check()
            needs_lead_in = self._recording.has_lead_in

    def _run_in_background(self, start_ns: int) -> None:
        """Run without a gate, and stay a batch ahead so that the traffic never pauses."""
        for member in self._members:
            member.gpu.align_clock()
        sleep_until(start_ns + round(self._recording.delay_s * 1e9))
        queued: deque[_Events] = deque()
        while self._recording.wants_more():
            queued.append(self._queue(_BACKGROUND_BATCH))
            if len(queued) > 2:
                self._collect(queued.popleft())
        while queued:
            self._collect(queued.popleft())

    def _wait_for(self, events: _Events) -> None:
        """Poll, because after an error of the network NCCL's kernels would run for ever."""
        began_s = time.monotonic()
        for member in self._members:
            while not member.gpu.reached(events[id(member)][-1]):
                self._check()
                time.sleep(min(_MAX_PAUSE_S, _PAUSE_SHARE * (time.monotonic() - began_s)))
        self._check()

    def _check(self) -> None:
        for member in self._members:
            member.communicator.check()

    def _collect(self, events: _Events) -> None:
        self._wait_for(events)
        for lane, recording in self._lanes:
            member = lane.members[0]
            for begin, end in pairwise(events[id(member)]):
                seconds = runtime.eventElapsedTime(begin, end) / 1e3
                recording.add(member.gpu.host_time_ns(begin), seconds)
        self._recycle(events)

    def _recycle(self, events: _Events) -> None:
        for member in self._members:
            member.gpu.recycle(events[id(member)])
