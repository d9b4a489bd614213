"""Runs a workload and its traffic in rounds, as a program that overlaps the two would.

A round has one iteration of every lane, and ends when all have ended. On GPUs the streams wait for
each other, so rounds follow without a pause and the GPU stays as hot as in a real job.
"""

from collections import deque
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any

from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.lanes.base import Recording, Runner, sleep_until

_ROUNDS_AHEAD = 2

_Ends = list[tuple[Any, int]]
"""Each GPU comes with the event that follows its part of a round."""


class RoundLoop:
    lead_s = 1e-3

    def __init__(self, sides: Sequence[Sequence[Runner]], recording: Recording) -> None:
        """The sides are launched in this order, and the recording gets the time of each round."""
        runners = [runner for side in sides for runner in side]
        self._turns = sides if recording.schedule.rounds == "in_turn" else [runners]
        self._recording = recording
        self._has_host_lanes = not all(runner.streams for runner in runners)
        self._streams: dict[Any, list[Any]] = {}
        for gpu, stream in (each for runner in runners for each in runner.streams):
            self._streams.setdefault(gpu, []).append(stream)
        self._thread = ThreadGroup()

    def start(self, start_ns: int) -> None:
        self._thread.start(lambda: self._run(start_ns))

    def wait(self, background: bool) -> None:
        self._thread.wait()

    def _run(self, start_ns: int) -> None:
        for gpu in self._streams:
            gpu.align_clock()
        sleep_until(start_ns)
        recording, queued, began_ns = self._recording, deque[_Ends](), monotonic_ns()
        while (goes_on := recording.wants_more(len(queued))) or queued:
            if goes_on:
                queued.append(self._round())
            if not goes_on or self._has_host_lanes or len(queued) > _ROUNDS_AHEAD:
                ended_ns = self._ended_ns(queued.popleft())
                if not recording.settling():
                    recording.add(began_ns, (ended_ns - began_ns) / 1e9)
                began_ns = ended_ns

    def _round(self) -> _Ends:
        for runners in self._turns[:-1]:
            for gpu, event in self._run_at_once(runners):
                gpu.recycle([event])
        return self._run_at_once(self._turns[-1])

    def _run_at_once(self, runners: Sequence[Runner]) -> _Ends:
        """Launch an iteration of each runner, and make whatever follows wait for all of them."""
        for wait in [runner.launch() for runner in runners]:
            wait()
        ends = [(gpu, gpu.join(streams)) for gpu, streams in self._streams.items()]
        for gpu, event in ends if self._has_host_lanes else ():
            gpu.wait_for(event)
        return ends

    def _ended_ns(self, ends: _Ends) -> int:
        times_ns = [monotonic_ns()] if self._has_host_lanes else []
        for gpu, event in ends:
            gpu.wait_for(event)
            times_ns.append(gpu.host_time_ns(event))
            gpu.recycle([event])
        return max(times_ns)
