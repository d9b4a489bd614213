"""Many traces are held as arrays of numbers, from which the leaf of each NIC follows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.switch_graph import Hops

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]
_Int = TypeVar("_Int", np.int32, np.int64)

SILENT = 0
"""This is the number of a hop that did not answer, and of each place beyond a trace's end."""


class Traces:
    """Each array has an entry for each trace, and refers to NICs and addresses by their numbers."""

    def __init__(self, nics: Sequence[NicKey]) -> None:
        self.nics = nics
        self.names: dict[str, str] = {}
        """An address has this name by reverse DNS."""
        self.src: Numbers = np.zeros(0, np.int64)
        self.dst, self.lengths = self.src, self.src
        self.has_arrived: Mask = np.zeros(0, bool)
        self.hops: Numbers = np.zeros((0, 2), np.int64)
        self._numbers = _Numbering({None: SILENT})

    @property
    def addresses(self) -> list[str]:
        return [address or "" for address in self._numbers]

    @property
    def numbers(self) -> Mapping[str | None, int]:
        return self._numbers

    def add(self, found: Sequence[tuple[int, int, Hops, bool]]) -> None:
        """Add traces, each with its source, its destination, its hops and whether it arrived."""
        if not found:
            return
        src, dst, hops, has_arrived = zip(*found, strict=True)
        lengths = np.fromiter(map(len, hops), np.int64)
        known, width = self.hops, max(self.hops.shape[1], int(lengths.max()))
        self.hops = np.pad(known, ((0, len(found)), (0, width - known.shape[1])))
        numbers = map(self._numbers.__getitem__, chain.from_iterable(hops))
        self.hops[len(known) :][np.arange(width) < lengths[:, None]] = np.fromiter(
            numbers, np.int64
        )
        self.src, self.dst = np.append(self.src, src), np.append(self.dst, dst)
        self.lengths = np.append(self.lengths, lengths)
        self.has_arrived = np.append(self.has_arrived, has_arrived)

    def keep(self, kept: Mask) -> None:
        self.src, self.dst, self.hops = self.src[kept], self.dst[kept], self.hops[kept]
        self.lengths, self.has_arrived = self.lengths[kept], self.has_arrived[kept]

    def names_joined(self) -> set[tuple[str, str]]:
        """Return the names of the two NICs of each trace that arrived."""
        pairs = tally(self.src[self.has_arrived], self.dst[self.has_arrived])
        return {(self.nics[src][1], self.nics[dst][1]) for src, dst, _ in pairs}

    def from_end(self, place: int) -> Numbers:
        """Return each trace's hop that is so many before the destination's leaf, if it arrived."""
        places = self.lengths - 1 - place
        hops = self.hops[np.arange(len(places)), np.maximum(places, 0)]
        return np.where(self.has_arrived & (places >= 0), hops, SILENT)

    def leaves(self) -> tuple[Numbers, Numbers]:
        """Return a switch for each address and for each NIC. A NIC whose leaf is unknown has 0.

        The first hop from a NIC and the last hop to it are one switch, which goes by the number of
        one of its addresses. Every other address is a switch of its own so far.
        """
        count = len(self._numbers)
        hops, nics = np.append(self.hops[:, 0], self.from_end(0)), np.append(self.src, self.dst)
        heard = hops != SILENT
        switches = joined_groups(
            np.arange(count + len(self.nics)), hops[heard], count + nics[heard]
        )
        return switches[:count], np.where(switches[count:] < count, switches[count:], SILENT)


class _Numbering(dict[str | None, int]):
    def __missing__(self, address: str | None) -> int:
        self[address] = number = len(self)
        return number


def joined_groups(
    groups: NDArray[_Int], some: NDArray[_Int], others: NDArray[_Int]
) -> NDArray[_Int]:
    """Join the groups of each pair of numbers. A group goes by its lowest number."""
    groups = groups.copy()
    while (differ := groups[some] != groups[others]).any():
        some, others = groups[some[differ]], groups[others[differ]]
        groups[np.maximum(some, others)] = np.minimum(some, others)
        while ((lower := groups[groups]) != groups).any():
            groups = lower
    return groups


def tally(*columns: Numbers) -> Iterable[tuple[int, ...]]:
    """Return each different row of up to three columns in order, followed by its count."""
    sizes = [int(column.max(initial=0)) + 1 for column in columns]
    keys, counts = np.unique(np.ravel_multi_index(columns, sizes), return_counts=True)
    return zip(*(own.tolist() for own in (*np.unravel_index(keys, sizes), counts)), strict=True)
