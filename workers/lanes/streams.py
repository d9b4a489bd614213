"""Runs ops on GPU streams, timed by the GPU.

Iterations are queued in batches, with an event after each. A batch waits behind a gate until all
of it is queued, so the host's cost of launching is in no timed interval.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, Protocol

from cupy.cuda import runtime

from linkgauge.workers.host.gpu.context import GpuContext
from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.lanes.base import Recording
from linkgauge.workers.lanes.gate import Gate

_GATED_PER_GPU = 192
"""Only so many launches wait behind gates: one into a full queue blocks, and opens no gate."""

_MAX_BATCH = 64
MAX_QUEUED = 2 * _MAX_BATCH
"""A lane has at most so many iterations whose times have not been read."""

_BATCH_S = 0.01
"""An open-ended lane keeps two batches of about this length queued."""

_LAUNCH_S = 25e-6
"""One launch and its event take well under this long."""

_IDLE_S = 2e-4


class SharedLaunch(Protocol):
    """One launch runs several lanes, and times each of them itself."""

    launches: int

    def load(self) -> None:
        """Compile and load the kernel, once all lanes have joined."""

    def spans_s(self, launch: int) -> Sequence[tuple[float, float]]:
        """Return each lane's start within a launch and its length, in the order of joining."""


@dataclass(frozen=True)
class StreamLane:
    may_wait_at_gate: ClassVar[bool] = True

    gpu: GpuContext
    stream: Any
    launch: Callable[[], object]
    launches: int = 1
    """One iteration makes so many launches."""
    shared: SharedLaunch | None = None
    calls: int = 1
    """One launch puts so many entries into the GPU's queues."""

    @property
    def entries(self) -> int:
        return self.launches * self.calls

    def iterate(self) -> None:
        for _ in range(self.launches):
            self.launch()

    @staticmethod
    def runner(lanes: Sequence[tuple["StreamLane", Recording]]) -> "StreamRunner":
        return StreamRunner(lanes, Gate.shared("streams"))


class FunctionLane(StreamLane):
    """Python code may take long over a launch or wait for its stream, so it gets no gate.

    Such lanes have a runner of their own, lest they keep the traffic from being launched.
    """

    may_wait_at_gate = False

    @staticmethod
    def runner(lanes: Sequence[tuple[StreamLane, Recording]]) -> "StreamRunner":
        return StreamRunner(lanes, Gate.shared("functions"))


@dataclass(frozen=True)
class _Batch:
    events: list[int]
    timed: bool
    first_launch: int


@dataclass
class _StreamFeeder:
    """A feeder queues the batches of one lane, or of the lanes that share a launch."""

    lane: StreamLane
    recordings: list[Recording]
    room: int = _GATED_PER_GPU
    """The feeder may put so many launches behind a gate."""
    iteration_s: float = 1e-3
    batches: deque[_Batch] = field(default_factory=deque)

    @property
    def recording(self) -> Recording:
        return self.recordings[0]

    @property
    def max_batch(self) -> int:
        return max(1, min(_MAX_BATCH, self.room // self.lane.entries))

    @property
    def is_gated(self) -> bool:
        """An iteration of more launches than a gate can hold is timed with their cost."""
        return self.lane.may_wait_at_gate and self.lane.entries <= self.room

    @property
    def active(self) -> bool:
        return bool(self.batches) or self.recording.wants_more()

    def queue(self, gate: Gate, delay_s: float = 0.0) -> bool:
        """Queue a batch if one is due. The caller opens the gate."""
        queued = sum(len(batch.events) - 1 for batch in self.batches if batch.timed)
        if len(self.batches) > 1:
            return False
        if not self.recording.wants_more(queued, queued * self.iteration_s):
            return False
        timed = not self.recording.settling()
        remaining = self.recording.remaining(queued) if timed else 0
        count = min(self.max_batch, remaining or max(1, round(_BATCH_S / self.iteration_s)))
        gpu, stream = self.lane.gpu, self.lane.stream
        gpu.use(stream)
        # Behind long work the host stays ahead anyway. There a gate would do harm: it would wait
        # for a free SM in the op's stead, and hide that wait from the op's time.
        is_short = self.iteration_s < 4 * _LAUNCH_S * self.lane.entries
        if self.is_gated and (is_short or not self.batches):
            gate.queue(gpu, stream, delay_s)
        first_launch = self.lane.shared.launches if self.lane.shared else 0
        events = [gpu.record(stream)]
        for _ in range(count):
            self.lane.iterate()
            events.append(gpu.record(stream))
        self.batches.append(_Batch(events, timed, first_launch))
        return True

    def collect(self) -> bool:
        """Record the times of the oldest batch if it has ended, and tell whether it has."""
        gpu = self.lane.gpu
        if not self.batches or not gpu.reached(self.batches[0].events[-1]):
            return False
        batch = self.batches.popleft()
        seconds = [runtime.eventElapsedTime(*pair) / 1e3 for pair in pairwise(batch.events)]
        self.iteration_s = max(1e-6, sum(seconds) / len(seconds))
        if batch.timed:
            start_ns = gpu.host_time_ns(batch.events[0])
            shared = self.lane.shared
            for launch, iteration_s in enumerate(seconds, batch.first_launch):
                spans_s = shared.spans_s(launch) if shared else [(0.0, iteration_s)]
                for recording, (after_s, own_s) in zip(self.recordings, spans_s, strict=True):
                    recording.add(start_ns + round(after_s * 1e9), own_s)
                start_ns += round(iteration_s * 1e9)
        gpu.recycle(batch.events)
        return True


class StreamRunner:
    """One thread feeds every stream of a rank, so one write opens all their gates."""

    def __init__(self, lanes: Sequence[tuple[StreamLane, Recording]], gate: Gate) -> None:
        feeds: dict[int, _StreamFeeder] = {}
        for lane, recording in lanes:
            feed = feeds.setdefault(id(lane.shared or lane), _StreamFeeder(lane, []))
            feed.recordings.append(recording)
        self._feeds = list(feeds.values())
        self.streams = [(feed.lane.gpu, feed.lane.stream) for feed in self._feeds]
        per_gpu = Counter(feed.lane.gpu for feed in self._feeds)
        for feed in self._feeds:
            feed.room = max(1, _GATED_PER_GPU // per_gpu[feed.lane.gpu])
            if feed.lane.shared:
                feed.lane.shared.load()
        self._gpus = {lane.gpu for lane, _ in lanes}
        for gpu in self._gpus:
            Gate.load(gpu)
        self._gate = gate
        self._measured = threading.Event()
        self._failed = False
        self._feeder: ThreadGroup | None = None

    @property
    def lead_s(self) -> float:
        launches = sum(
            min(feed.max_batch, feed.recording.remaining() or feed.max_batch) * feed.lane.entries
            + 2
            for feed in self._feeds
            if feed.is_gated
        )
        return launches * _LAUNCH_S + len(self._gpus) * 2e-4

    def warm_up(self, count: int) -> None:
        marks = []
        for feed in self._feeds:
            gpu, stream = feed.lane.gpu, feed.lane.stream
            gpu.use(stream)
            begin = gpu.record(stream)
            for _ in range(count):
                feed.lane.iterate()
            marks.append([begin, gpu.record(stream)])
        for feed, events in zip(self._feeds, marks, strict=True):
            runtime.eventSynchronize(events[-1])
            if count:
                feed.iteration_s = max(1e-6, runtime.eventElapsedTime(*events) / 1e3 / count)
            feed.lane.gpu.recycle(events)

    def launch(self) -> Callable[[], None]:
        for feed in self._feeds:
            feed.lane.gpu.use(feed.lane.stream)
            feed.lane.iterate()
        return lambda: None

    def start(self, start_ns: int) -> None:
        self._measured.clear()
        self._feeder = ThreadGroup()
        self._feeder.start(lambda: self._feed(start_ns))

    def wait(self, background: bool) -> None:
        if self._feeder is None:
            return
        self._measured.wait()
        if background or self._failed:
            self._feeder.wait()

    def _feed(self, start_ns: int) -> None:
        try:
            for gpu in self._gpus:
                gpu.align_clock()
            for feed in self._feeds:
                if feed.is_gated:
                    feed.queue(self._gate, feed.recording.delay_s)
            self._gate.open_at(start_ns)
            while active := [feed for feed in self._feeds if feed.active]:
                self._gate.check()
                if all(feed.recording.background for feed in active):
                    self._measured.set()
                if not self._advance(active):
                    time.sleep(_IDLE_S)
            self._gate.check()
        except BaseException:
            self._failed = True
            raise
        finally:
            self._gate.open()
            self._measured.set()

    def _advance(self, feeds: Sequence[_StreamFeeder]) -> bool:
        moved = False
        for feed in feeds:
            moved |= feed.collect()
            if feed.queue(self._gate):
                self._gate.open()
                moved = True
        return moved
