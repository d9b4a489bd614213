"""What came of running one step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from linkgauge.workers.messages import Timing


@dataclass(frozen=True)
class Intervals:
    """When an op ran, on the run's clock."""

    starts_ns: NDArray[np.int64]
    seconds: NDArray[np.float64]

    @staticmethod
    def of(timing: Timing, offset_ns: int) -> "Intervals":
        starts_ns = np.array(timing.starts_ns, np.int64) + offset_ns
        return Intervals(starts_ns, np.array(timing.seconds, np.float64))

    @staticmethod
    def joined(parts: Sequence["Intervals"]) -> "Intervals":
        starts_ns = np.concatenate([part.starts_ns for part in parts])
        return Intervals(starts_ns, np.concatenate([part.seconds for part in parts]))

    @staticmethod
    def none() -> "Intervals":
        return Intervals.of(Timing((), ()), 0)

    @cached_property
    def start_ns(self) -> int:
        return int(self.starts_ns[0])

    @cached_property
    def end_ns(self) -> int:
        return int(self.starts_ns[-1]) + round(float(self.seconds[-1]) * 1e9)


@dataclass(frozen=True)
class RankFailure:
    status: str
    reason: str


@dataclass
class Outcome:
    intervals: dict[int, Intervals] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    """What verification found wrong, by op."""
    failures: dict[int, RankFailure] = field(default_factory=dict)
    cancelled: dict[int, str] = field(default_factory=dict)
    """Ranks that never started, with the failure that was the cause."""
    paused_ns: int = 0
    """Time between iterations that went to verifying them."""
