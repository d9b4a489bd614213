"""Runs ops as chains of requests that a NIC works off, timed with the host's clock.

A chain repeats the op's message, and one call posts it. An iteration of a transfer is one chain.
"""

import math
from collections.abc import Sequence
from time import monotonic_ns
from typing import Protocol

from linkgauge.workers.lanes.base import Lateness, Recording
from linkgauge.workers.lanes.progress import ProgressRunner, ProgressThread, Routine
from linkgauge.workers.lanes.threads import LaneFailed
from linkgauge.workers.protocol.ops import Schedule

SENT_CHAINS = 2
"""So many chains are posted at a time, so that the NIC has work while Python is elsewhere."""
RECEIVED_CHAINS = 4
"""A receiver keeps more chains posted than its sender does, so that no message is turned away."""

_CHAIN_NS = 2_000_000
"""A chain should last this long, which is hundreds of times what Python spends on it."""
_MAX_CHAIN_NS = 25 * _CHAIN_NS
_MAX_TRIALS, _MAX_GUESSED_GROWTH = 8, 4
_MAX_BLUR = 0.02
"""The instant at which an iteration ended must be known to within this share of its time."""


class Chains(Protocol):
    """One queue of a connection takes chains, and completes them in order."""

    queued: int
    """So many chains have been posted, and not yet seen to be complete."""
    messages: int
    max_messages: int

    def resize(self, messages: int) -> None: ...

    def post(self) -> None:
        """Post one more chain. This and `poll` raise `LaneFailed` once the connection is broken."""

    def post_empty(self) -> None:
        """Post a chain that moves no bytes, and fails if the other end does not answer."""

    def poll(self) -> int:
        """Return how many more chains are complete."""


def drained(chains: Chains) -> Routine:
    while chains.queued:
        yield chains.poll() > 0


def receive(chains: Chains, lateness: Lateness) -> Routine:
    """Replace the chains of receive requests as they complete, until the task ends."""
    try:
        while True:
            while not chains.poll():
                yield False
            lateness.add(not chains.queued)
            while chains.queued < RECEIVED_CHAINS:
                chains.post()
            yield True
    except LaneFailed:
        return


class ChainLane:
    def __init__(
        self, progress: ProgressThread, chains: Chains, min_messages: int, lateness: Lateness
    ) -> None:
        self.progress = progress
        self._chains, self._min_messages, self._lateness = chains, min_messages, lateness
        self._is_sized = False

    @staticmethod
    def runner(lanes: Sequence[tuple["ChainLane", Recording]]) -> ProgressRunner:
        return ProgressRunner(lanes)

    def warm_up(self, count: int) -> Routine:
        try:
            if not self._is_sized:
                self._is_sized = True
                yield from self._choose_length()
            yield from self._stream(Recording(Schedule(0, count), background=False), Lateness())
        except LaneFailed:
            return

    def run(self, recording: Recording) -> Routine:
        try:
            while recording.settling() and recording.wants_more():
                self._chains.post()
                yield from drained(self._chains)
            yield from self._stream(recording, self._lateness)
        except LaneFailed:
            recording.has_failed = True

    def _choose_length(self) -> Routine:
        """Lengthen the chain until it lasts long enough twice in a row, as a first may be slow.

        A busy host sees the end late, so only a poll in vain proves that the chain took long.
        """
        chains, was_long = self._chains, False
        chains.resize(min(self._min_messages, chains.max_messages))
        for _ in range(_MAX_TRIALS):
            if chains.messages == chains.max_messages:
                return
            begin_ns, least_ns = monotonic_ns(), 1
            chains.post()
            while True:
                waited_ns = monotonic_ns() - begin_ns
                if chains.poll():
                    break
                least_ns = waited_ns
                yield False
            most_ns = monotonic_ns() - begin_ns
            is_long = least_ns >= 0.9 * _CHAIN_NS
            if (is_long and was_long) or least_ns >= _MAX_CHAIN_NS:
                return
            was_long = is_long
            guess = min(_CHAIN_NS / least_ns, _MAX_GUESSED_GROWTH, _MAX_CHAIN_NS / most_ns)
            growth = 1 if is_long else max(1, _CHAIN_NS / most_ns, guess)
            chains.resize(min(math.ceil(growth * chains.messages), chains.max_messages))

    def _stream(self, recording: Recording, lateness: Lateness) -> Routine:
        """Keep the NIC busy. An iteration lasts from the end of the one before to its own.

        An end that is seen late would make the next iteration seem too short. So it is not used,
        and the iterations between two ends that were seen in time share that time evenly.
        """
        chains, poll = self._chains, self._chains.poll
        begin_ns = now_ns = monotonic_ns()
        unrecorded, shortest_ns = 0, math.inf

        def wants_more() -> bool:
            return recording.wants_more(chains.queued + unrecorded, (now_ns - begin_ns) / 1e9)

        while True:
            while chains.queued < SENT_CHAINS and wants_more():
                chains.post()
            if not chains.queued:
                return
            # The chain ended between the last poll in vain, or the one before, and the present.
            looked_ns, has_waited = now_ns, False
            now_ns = monotonic_ns()
            while not (done := poll()):
                looked_ns, has_waited = now_ns, True
                yield False
                now_ns = monotonic_ns()
            now_ns = monotonic_ns()
            unrecorded += done
            lateness.add(not has_waited or done == SENT_CHAINS)
            each_ns = (now_ns - begin_ns) / unrecorded
            if not chains.queued or now_ns - looked_ns <= _MAX_BLUR * each_ns:
                shortest_ns = min(shortest_ns, each_ns)
                latest_ns = looked_ns + round(_MAX_BLUR * shortest_ns)
                end_ns = min(now_ns, latest_ns) if chains.queued else now_ns
                each_ns = (end_ns - begin_ns) / unrecorded
                for number in range(unrecorded):
                    recording.add(begin_ns + round(number * each_ns), each_ns / 1e9)
                begin_ns, unrecorded = end_ns, 0
            if not has_waited:
                yield True
