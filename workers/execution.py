"""Takes one task through its phases."""

from contextlib import ExitStack
from typing import Any

from linkgauge.workers.backends import Backends
from linkgauge.workers.lanes.base import Engine, Lane, Recording
from linkgauge.workers.messages import Offers, Timing
from linkgauge.workers.ops import Task
from linkgauge.workers.transports import PARTS
from linkgauge.workers.transports.base import Context


class Execution:
    """Creating one is the prepare phase."""

    def __init__(self, task: Task, backends: Backends) -> None:
        self._task = task
        self._context = Context(backends, owned=ExitStack(), borrowed=ExitStack())
        self._parts = {
            routed.index: PARTS[type(routed.op), routed.path](routed, self._context)
            for routed in task.ops
        }
        self._recordings: dict[int, Recording] = {}
        self._engines: list[Engine] = []

    def offers(self) -> dict[int, Any]:
        offers = {index: part.offer() for index, part in self._parts.items()}
        return {index: offer for index, offer in offers.items() if offer}

    def warm_up(self, offers: Offers) -> float:
        """Returns the notice that `go` needs, in seconds."""
        by_kind: dict[type[Lane], list[tuple[Lane, Recording]]] = {}
        for routed in self._task.ops:
            lane = self._parts[routed.index].connect(offers.get(routed.index, {}))
            if lane is not None:
                recording = Recording(self._task.schedule, routed.op.background)
                self._recordings[routed.index] = recording
                by_kind.setdefault(type(lane), []).append((lane, recording))
        self._engines = [kind.engine(lanes) for kind, lanes in by_kind.items()]
        for engine in self._engines:
            engine.warm_up(self._task.schedule.warmups)
        return sum(engine.lead_s for engine in self._engines)

    def go(self, start_ns: int) -> dict[int, Timing]:
        for recording in self._recordings.values():
            recording.begin(start_ns)
        for engine in self._engines:
            engine.start(start_ns)
        for engine in self._engines:
            engine.wait(background=False)
        return self._timings(background=False)

    def stop(self) -> dict[int, Timing]:
        for recording in self._recordings.values():
            recording.stop()
        for engine in self._engines:
            engine.wait(background=True)
        return self._timings(background=True)

    def verify(self) -> dict[int, str]:
        self.stop()
        faults = {index: part.verify() for index, part in self._parts.items()}
        self._context.borrowed.close()
        return {index: fault for index, fault in faults.items() if fault}

    def release(self) -> None:
        self.stop()
        self._context.borrowed.close()
        self._context.owned.close()

    def _timings(self, background: bool) -> dict[int, Timing]:
        return {
            index: recording.timing()
            for index, recording in self._recordings.items()
            if recording.background == background
        }
