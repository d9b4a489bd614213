"""The slow flows are put down to the fewest parts and switches that explain them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linkgauge.orchestrator.judge.check.routed.loads import Loads
from linkgauge.orchestrator.model.switch_graph import DOWN, UP

_NICS_TO_BLAME_A_LEAF = 4
"""If a leaf has so many NICs and all are slow, then the cause is unlikely to be in each of them."""

Accusation = frozenset[int]
"""One of these parts has slowed a flow."""


@dataclass(frozen=True)
class Culprit:
    """Without `switches`, any one of the `parts` would explain the rows.

    With them, any one of the switches would, and the parts are their slow cables and NICs.
    """

    parts: tuple[int, ...]
    switches: tuple[int, ...]
    rows: list[int]


class FabricBlame:
    """This finds a small set of parts that meets every accusation.

    `judge/blame.py` goes by the share of a component's measurements that are bad. That would miss
    a slow cable, which most flows cross at full speed because they do not fill it.
    """

    def __init__(self, loads: Loads) -> None:
        self._loads, self._links = loads, loads.links
        by_row: dict[int, set[int]] = defaultdict(set)
        for row, link in np.column_stack([loads.row, loads.link])[loads.accuses].tolist():
            by_row[row].add(link >> 1)
        self._rows: dict[Accusation, list[int]] = defaultdict(list)
        for row, parts in by_row.items():
            self._rows[frozenset(parts)].append(row)
        self._against: dict[int, list[Accusation]] = defaultdict(list)
        for accusation in self._rows:
            for part in accusation:
                self._against[part].append(accusation)

    @cached_property
    def culprits(self) -> list[Culprit]:
        found = list(self._switches())
        explained = {each for culprit in found for each in self._accusing(culprit.parts)}
        return [*found, *self._parts(explained)]

    def _switches(self) -> Iterator[Culprit]:
        """A switch is blamed only for what no larger one, single part or certain fault explains."""
        suspects = dict(self._suspect_switches())
        against = {switch: self._accusing(parts) for switch, parts in suspects.items()}
        certain = {part for each in self._rows if len(each) == 1 for part in each}
        counts = Counter(each for own in against.values() for each in own)
        for switch in sorted(suspects, key=lambda switch: len(self._rows_of(against[switch]))):
            others = certain.difference(suspects[switch])
            own = [each for each in against[switch] if counts[each] == 1 and not each & others]
            if not own or frozenset.intersection(*own):
                counts.subtract(against[switch])
                continue
            twins = [other for other in suspects if against[other] == against[switch]]
            parts = sorted({part for twin in twins for part in suspects[twin]})
            yield Culprit((*parts,), (*twins,), self._rows_of(against[switch]))

    def _parts(self, explained: set[Accusation]) -> Iterator[Culprit]:
        """Take the parts that are accused alone, then the most accused, and drop the needless."""
        left = {
            part: [each for each in own if each not in explained]
            for part, own in self._against.items()
        }
        counts: Counter[Accusation] = Counter()
        chosen = []

        def merit(part: int) -> tuple[bool, int, int]:
            return frozenset([part]) in self._rows, len(self._rows_of(left[part])), part

        for part in sorted(left, key=merit, reverse=True):
            if not all(counts[each] for each in left[part]):
                counts.update(left[part])
                chosen.append(part)
        for part in reversed(chosen):
            if own := [each for each in left[part] if counts[each] == 1]:
                yield Culprit((*sorted(frozenset.intersection(*own)),), (), self._rows_of(own))
            else:
                counts.subtract(left[part])

    def _suspect_switches(self) -> Iterator[tuple[int, list[int]]]:
        """Yield the switches that are slow on one whole side, with their accused parts."""
        graph, links, loads = self._links.graph, self._links, self._loads
        near = {end for part in self._against if part < links.first_set for end in graph.ends[part]}
        near |= {loads.leaf_of[part] for part in self._against if part in loads.leaf_of}
        # Without routes no probe can tell two slow NICs from their leaf. Slurm's tree is too rough.
        is_by_host = not any(name for _, name in graph.leaves)
        enough = _NICS_TO_BLAME_A_LEAF if loads.is_routed or is_by_host else 2
        for switch in sorted(near):
            sides = [[link >> 1 for link in graph.links_from[switch][way]] for way in (UP, DOWN)]
            accused = [self._accused_on(side) for side in sides]
            cables = [part for own in accused for part in own]
            nics = loads.ends_on.get(switch, [])
            is_slow = any(len(a) >= max(2, len(s) / 2) for a, s in zip(accused, sides, strict=True))
            if not nics or not all(part in self._against for part in nics):
                nics = []
            elif len(nics) >= enough or self._are_equally_slow(nics, sides[UP]):
                is_slow = True
            elif all(each.intersection(nics) for each in self._accusing(cables)):
                # The NICs explain everything, and only a probe can show that they are the limit.
                is_slow &= len(nics) > 1 and not self._were_probed(cables)
            if is_slow:
                yield switch, cables + nics

    def _accused_on(self, side: list[int]) -> list[int]:
        """Return the accused cables of a switch's side, unless another there has carried more.

        Each direction is compared by itself, because static routes use some cables only one way.
        """
        loads, cables = self._loads, {cable for cable in side if cable in self._against}
        for way in (UP, DOWN):
            links = 2 * np.array(side, int) + way
            accused = links[loads.is_accused[links]]
            most, most_accused = (loads.best[own].max(initial=0) for own in (links, accused))
            if most * (1 - loads.tolerance) > most_accused:
                cables.difference_update((accused >> 1).tolist())
        return sorted(cables)

    def _are_equally_slow(self, nics: list[int], uplinks: list[int]) -> bool:
        """Several NICs have one rate, and each uplink has that too, or has lost as much."""
        loads, least = self._loads, 1 - self._loads.tolerance
        best, shares = loads.best.reshape(-1, 2), (loads.best / loads.level).reshape(-1, 2)
        if not (loads.is_routed and nics[1:] and best[nics].min() >= best[nics].max() * least):
            return False
        is_same_rate = np.abs(best[uplinks] / best[nics].mean() - 1) < loads.tolerance
        return bool((is_same_rate | (shares[uplinks] * least <= shares[nics].min())).all())

    def _were_probed(self, cables: list[int]) -> bool:
        return bool(np.isin(self._probed_parts, cables).any())

    @cached_property
    def _probed_parts(self) -> np.ndarray:
        """Several flows of one probe have crossed each of these."""
        loads = self._loads
        is_probe = (loads.rows["is_retest"] & loads.rows["is_for_cables"]).to_numpy()
        return np.unique(loads.link[is_probe[loads.row] & (loads.flows > 1)] >> 1)

    def _accusing(self, parts: Iterable[int]) -> set[Accusation]:
        return {each for part in parts for each in self._against.get(part, ())}

    def _rows_of(self, accusations: Iterable[Accusation]) -> list[int]:
        return sorted(row for each in accusations for row in self._rows[each])
