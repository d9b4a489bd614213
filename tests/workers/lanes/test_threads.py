"""The timing loop of CPU threads keeps to its schedule."""

import os
import time

import pytest

from linkgauge.workers.lanes.base import Recording
from linkgauge.workers.lanes.threads import ThreadLane, ThreadRunner
from linkgauge.workers.protocol.tasks import Schedule


def run_lanes(schedule, *lanes):
    """Each lane is (calls, background)."""
    pairs = [
        (ThreadLane(calls, tuple(os.sched_getaffinity(0))), Recording(schedule, background))
        for calls, background in lanes
    ]
    runner = ThreadRunner(pairs)
    runner.warm_up(schedule.warmups)
    start_ns = time.monotonic_ns() + 20_000_000
    for _, recording in pairs:
        recording.begin(start_ns)
    runner.start(start_ns)
    runner.wait(background=False)
    for _, recording in pairs:
        recording.stop()
    runner.wait(background=True)
    return start_ns, [recording.timing() for _, recording in pairs]


def test_an_iteration_lasts_until_its_slowest_thread_has_ended():
    calls = []
    lane = [lambda: calls.append(1), lambda: time.sleep(0.01)]
    start_ns, (timing,) = run_lanes(Schedule(warmups=2, iterations=3), (lane, False))
    assert (len(calls), len(timing.seconds)) == (5, 3)
    assert min(timing.seconds) >= 0.01
    assert timing.starts_ns[0] >= start_ns


def test_background_covers_the_settling_and_the_duration():
    nap = [lambda: time.sleep(0.002)]
    schedule = Schedule(0, 1, duration_s=0.05, settle_s=0.2)
    start_ns, (measured, background) = run_lanes(schedule, (nap, False), (nap, True))
    assert background.starts_ns[0] < start_ns + 0.2e9 <= measured.starts_ns[0]
    assert measured.starts_ns[-1] + measured.seconds[-1] * 1e9 - measured.starts_ns[0] >= 0.0499e9


def test_an_error_on_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_lanes(Schedule(0, 1), ([lambda: 1 / 0, lambda: None], False))
