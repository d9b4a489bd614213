"""Paces a transfer that a thread of the host moves or launches piece by piece."""

import zlib
from collections.abc import Callable, Sequence
from time import monotonic_ns

from linkgauge.workers.lanes.base import sleep_until
from linkgauge.workers.protocol.ops import Transfer

_MIN_PIECE_BYTES = 64 << 10
_MAX_OVERRUN_NS = 300_000
"""An iteration that ends up to this late makes the next one as much shorter."""
_BUSY_WORK = bytes(128 << 10)
"""Its checksum keeps a core busy for well under that time, from the cache and without the GIL."""


def piece_count(op: Transfer, piece_s: float) -> int:
    """Return how many pieces each thread cuts its share into, for each to take about so long."""
    if op.tuning.rate is None:
        return 1
    most = op.size_bytes // (_MIN_PIECE_BYTES * (op.threads if op.executor == "cpu" else 1))
    return max(1, min(most, round(op.paced_s / piece_s)))


def spin_until(instant_ns: int) -> None:
    """Wait without giving up the core, as a paced block keeps its SM."""
    while instant_ns - monotonic_ns() > _MAX_OVERRUN_NS:
        zlib.crc32(_BUSY_WORK)
    sleep_until(instant_ns)


class PacedCall:
    """A call starts its pieces at even intervals, and lasts at least the op's paced time."""

    def __init__(
        self,
        op: Transfer,
        pieces: Sequence[Callable[[], object]],
        wait_until: Callable[[int], None],
        finish: Callable[[], object] = lambda: None,
    ) -> None:
        repeats = op.tuning.sub_iterations
        self._pieces = [] if op.only_holds else [*pieces] * repeats
        self._length_ns = round(op.paced_s * repeats * 1e9)
        self._wait_until, self._finish = wait_until, finish
        self._overrun_ns = 0

    def __call__(self) -> None:
        start_ns = monotonic_ns() - self._overrun_ns
        for number, piece in enumerate(self._pieces):
            self._wait_until(start_ns + self._length_ns * number // len(self._pieces))
            piece()
        self._finish()
        self._wait_until(end_ns := start_ns + self._length_ns)
        self._overrun_ns = min(_MAX_OVERRUN_NS, monotonic_ns() - end_ns)
