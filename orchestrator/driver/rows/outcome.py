"""An outcome holds what came of running one step: when each op ran, and what went wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linkgauge.workers.protocol.messages import Failure, FlowReport, OpFailure, Timing
from linkgauge.workers.protocol.ops import Op


@dataclass(frozen=True)
class Intervals:
    """An op ran in these intervals of the run's clock."""

    starts_ns: NDArray[np.int64]
    seconds: NDArray[np.float64]

    @staticmethod
    def joined(parts: Sequence["Intervals"]) -> "Intervals":
        starts_ns = np.concatenate([part.starts_ns for part in parts])
        return Intervals(starts_ns, np.concatenate([part.seconds for part in parts]))

    @cached_property
    def start_ns(self) -> int:
        return int(self.starts_ns[0])

    @cached_property
    def end_ns(self) -> int:
        return int(self.starts_ns[-1]) + round(float(self.seconds[-1]) * 1e9)


class PackedIntervals(Mapping[int, Intervals]):
    """The intervals of many ops lie end to end here, so that one call of NumPy serves them all.

    The keys are the ops' indices.
    """

    def __init__(self, indices: list[int], counts: NDArray[np.int64], whole: Intervals) -> None:
        self.indices, self.counts = indices, counts
        self.starts_ns, self.seconds = whole.starts_ns, whole.seconds
        self.firsts = counts.cumsum() - counts

    @classmethod
    def of_timings(cls, ranks: Sequence[tuple[Mapping[int, Timing], int]]) -> "PackedIntervals":
        """Move the timings of each rank's ops to the run's clock, by the offset of its host."""
        timings = [timing for own, _ in ranks for timing in own.values()]
        counts = np.array([len(timing.seconds) for timing in timings], np.int64)
        seconds = np.fromiter(chain(*[timing.seconds for timing in timings]), np.float64)
        starts_ns = np.fromiter(chain(*[timing.starts_ns for timing in timings]), np.int64)
        starts_ns += np.array([ns for own, ns in ranks for _ in own], np.int64).repeat(counts)
        return cls([n for own, _ in ranks for n in own], counts, Intervals(starts_ns, seconds))

    @classmethod
    def of(cls, ops: Mapping[int, Intervals], indices: list[int]) -> "PackedIntervals":
        """Pack some of the ops, in this order. There must be at least one."""
        if not isinstance(ops, PackedIntervals):
            chosen = [ops[index] for index in indices]
            counts = np.array([own.seconds.size for own in chosen])
            return cls(indices, counts, Intervals.joined(chosen))
        places = np.array([*map(ops._places.__getitem__, indices)])
        counts = ops.counts[places]
        kept = np.arange(counts.sum()) + (ops.firsts[places] - counts.cumsum() + counts).repeat(
            counts
        )
        return cls(indices, counts, Intervals(ops.starts_ns[kept], ops.seconds[kept]))

    @cached_property
    def _places(self) -> dict[int, int]:
        return dict(zip(self.indices, range(len(self.indices)), strict=True))

    def __getitem__(self, index: int) -> Intervals:
        place = self._places[index]
        own = slice(self.firsts[place], self.firsts[place] + self.counts[place])
        return Intervals(self.starts_ns[own], self.seconds[own])

    def __contains__(self, index: object) -> bool:
        return index in self._places

    def __iter__(self) -> Iterator[int]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def sums(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Sum a value for each interval into one for each op. Every op must have an interval."""
        return np.add.reduceat(values, self.firsts)

    def ranked_s(self, positions: NDArray[np.int64] | int) -> NDArray[np.float64]:
        """Return each op's time at this position, counting from its shortest."""
        found: NDArray[np.float64] = self._ordered_s[self.firsts + positions]
        return found

    @cached_property
    def medians_s(self) -> NDArray[np.float64]:
        return (self.ranked_s(self.counts // 2) + self.ranked_s((self.counts - 1) // 2)) / 2

    @cached_property
    def _ordered_s(self) -> NDArray[np.float64]:
        if (self.counts == self.counts[0]).all():
            return np.sort(self.seconds.reshape(self.counts.size, -1)).ravel()
        return np.concatenate([np.sort(own) for own in np.split(self.seconds, self.firsts[1:])])

    @cached_property
    def windows_ns(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        lasts = self.firsts + self.counts - 1
        lengths_ns = np.rint(self.seconds[lasts] * 1e9).astype(np.int64)
        return self.starts_ns[self.firsts], self.starts_ns[lasts] + lengths_ns


@dataclass
class Outcome:
    intervals: Mapping[int, Intervals] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    """This maps the index of an op to the wrong data that verification found."""
    failures: dict[int, Failure] = field(default_factory=dict)
    """This maps a rank to the way in which it failed. The cause names its host and the phase."""
    cancelled: dict[int, str] = field(default_factory=dict)
    """This maps a rank that never started to the reason of the failure that held it back."""
    details: dict[int, dict[int, dict[str, Any]]] = field(default_factory=dict)
    """This maps the index of an op, and then a rank, to what that rank learnt of the op's path."""
    flows: dict[int, list[FlowReport]] = field(default_factory=dict)
    """This maps the index of an op to what its ends saw of its bytes on the network."""
    op_failures: dict[int, OpFailure] = field(default_factory=dict)
    """This maps the index of an op that failed by itself, while its ranks went on, to the cause."""
    faulty_ends: dict[tuple[int, str], set[str]] = field(default_factory=dict)
    """This maps the index of such an op, and a code, to the ends at which the fault lies."""
    paused_ns: int = 0
    """This much time passed between the batches of iterations."""

    @property
    def has_faults(self) -> bool:
        return bool(self.failures or self.op_failures or self.faults)

    def failure_of(self, op: Op) -> Failure | None:
        """Return the failure of the first of the op's ranks that failed, if any did."""
        return next(filter(None, (self.failures.get(device.rank) for device in op.devices)), None)
