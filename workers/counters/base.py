"""What a counter source offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from linkgauge.workers.messages import Series


class Unavailable(Exception):
    """A source has nothing to give on this host. The message says why."""


@dataclass(frozen=True)
class Probe:
    """One call into a library, which gives a value for each of its series."""

    series: Sequence[Series]
    read: Callable[[], Sequence[float]]
