"""A lane of chains runs on a model NIC, by a clock that only the test moves."""

import random
from collections import deque

import pytest

from linkgauge.workers.lanes import chains
from linkgauge.workers.lanes.base import Recording
from linkgauge.workers.protocol.tasks import Schedule

TURN_NS = 2_000


class Nic:
    """It takes `message_ns` for each message, and a call takes the host a microsecond."""

    def __init__(self, message_ns, max_messages=1):
        self.message_ns, self.max_messages, self.messages = message_ns, max_messages, max_messages
        self.now_ns = self.queued = self.free_ns = 0
        self._ends_ns = deque()

    def resize(self, messages):
        self.messages = messages

    def post(self):
        self.now_ns += 1_000
        self.free_ns = max(self.now_ns, self.free_ns) + self.messages * self.message_ns
        self._ends_ns.append(self.free_ns)
        self.queued += 1

    def poll(self):
        self.now_ns += 1_000
        before = self.queued
        while self._ends_ns and self._ends_ns[0] <= self.now_ns:
            self._ends_ns.popleft()
            self.queued -= 1
        return before - self.queued


@pytest.fixture
def measure(monkeypatch):
    def run(nic, away_ns=lambda: TURN_NS, iterations=40, min_messages=1):
        """The thread is elsewhere for `away_ns` between two turns of the lane."""
        monkeypatch.setattr(chains, "monotonic_ns", lambda: nic.now_ns)
        lateness, recording = chains.Lateness(), Recording(Schedule(0, iterations), False)
        lane = chains.ChainLane(None, nic, min_messages, lateness)
        for routine in (lane.warm_up(1), lane.run(recording)):
            for _ in routine:
                nic.now_ns += away_ns()
        assert len(recording.timing().seconds) == iterations
        each_ns = [seconds * 1e9 / nic.messages for seconds in recording.timing().seconds]
        return each_ns, lateness.is_host_bound

    return run


@pytest.mark.parametrize(
    ("message_ns", "messages"), [(10_000, 200), (500_000, 4), (9_000_000, 1), (1_000, 1024)]
)
def test_a_chain_grows_to_two_milliseconds_and_no_python_is_in_its_time(
    measure, message_ns, messages
):
    nic = Nic(message_ns, max_messages=1024)
    each_ns, is_host_bound = measure(nic, iterations=10)
    assert nic.messages == pytest.approx(messages, rel=0.26)
    assert each_ns == pytest.approx([message_ns] * 10, rel=0.005)
    assert not is_host_bound


def test_a_chain_is_no_shorter_than_was_asked(measure):
    measure(nic := Nic(1_000_000, max_messages=64), iterations=1, min_messages=10)
    assert nic.messages == 10


def test_a_busy_host_does_not_make_a_short_chain_pass_for_a_long_one(measure):
    measure(nic := Nic(10_000, max_messages=256), away_ns=lambda: 3_000_000)
    assert nic.messages == 256


@pytest.mark.parametrize("seed", range(5))
def test_an_end_that_is_seen_late_never_makes_an_iteration_seem_quick(measure, seed):
    """The thread loses its core now and then, for up to nine tenths of an iteration."""
    chance = random.Random(seed)

    def away_ns():
        return chance.randrange(1_800_000) if chance.random() < 0.004 else TURN_NS

    each_ns, _ = measure(Nic(2_000_000), away_ns)
    assert min(each_ns) >= 0.97 * 2_000_000
    assert sum(each_ns) / 40 == pytest.approx(2_000_000, rel=0.03)


def test_other_lanes_python_costs_a_lane_nothing_until_its_nic_runs_dry(measure):
    each_ns, is_host_bound = measure(Nic(2_000_000), away_ns=lambda: 300_000)
    assert (sum(each_ns) / 40, is_host_bound) == (pytest.approx(2_000_000, rel=0.005), False)
    each_ns, is_host_bound = measure(Nic(2_000_000), away_ns=lambda: 5_000_000)
    assert (min(each_ns) > 2_400_000, is_host_bound) == (True, True)
