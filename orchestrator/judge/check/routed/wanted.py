"""These links want another probe, and each is to be offered so much."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np

from linkgauge.orchestrator.judge.check.routed.diagnosis import FabricDiagnosis
from linkgauge.orchestrator.judge.check.routed.links import both_ways
from linkgauge.orchestrator.judge.check.routed.loads import Loads
from linkgauge.orchestrator.judge.check.routed.lone_flows import LoneFlows
from linkgauge.orchestrator.model.networks import NicKey

GIVEN_UP = 32
"""A link counts as tried so often if no flow can show more of it."""

_TRIES_OF_A_SUSPECT, _TRIES_TO_TELL_APART, _TRIES_TO_CLEAR, _TRIES_TO_FILL = 12, 3, 2, 4
_FEW_LINKS, _SMALL_SHARE = 64, 0.25
"""Except in a cover, links that no flow has crossed are probed only if they are so few."""
_TOLERANCES_ABOVE_THE_BEST = 3
_CABLES_FOR_A_LEVEL, _LINKS_TO_RAISE = 3, 16
_ONE_FLOW = 1e-9

Offers = Iterator[tuple[int, float]]


def wanted(found: FabricDiagnosis, contested: Collection[NicKey], tries: Counter[int]) -> Offers:
    """Yield the most urgent links first. Count a link's try before asking for the next link."""
    if found.lone_flows:
        yield from _lone_flows(found.lone_flows, tries)
        return
    loads = found.loads
    nics = {found.links.part_of_nic[nic] for nic in contested if loads.is_routed}
    nics &= loads.leaf_of.keys()
    yield from _suspects(found, nics, tries)
    taken = {link for culprit in found.culprits for link in both_ways(culprit.parts)}
    has_loads = loads.is_routed and loads.rows["is_load"].any()
    for link, offer in chain(
        _uncleared(loads, nics, tries, has_loads), _never_full(loads, tries) if has_loads else ()
    ):
        if link not in taken:
            taken.add(link)
            yield link, offer


def _lone_flows(found: LoneFlows, tries: Counter[int]) -> Offers:
    """A flow counts for the set that it leaves and for the one that it enters."""
    counts = found.wanted()
    for turn in range(max(counts.values(), default=0)):
        links = (2 * part + turn % 2 for part, count in counts.items() if 2 * turn < count)
        yield from ((link, _ONE_FLOW) for link in links if tries[link] < GIVEN_UP)


def _suspects(found: FabricDiagnosis, nics: set[int], tries: Counter[int]) -> Offers:
    loads = found.loads
    for culprit in found.culprits:
        is_one = len(culprit.switches or culprit.parts) == 1
        limit = _TRIES_OF_A_SUSPECT
        if found.is_proved(culprit):
            limit = 1 if is_one else _TRIES_TO_TELL_APART
        parts = [
            p for p in culprit.parts if not found.is_end(p) or (p in nics and not culprit.switches)
        ]
        for link in both_ways(parts):
            if loads.is_accused[link] and tries[link] < limit:
                more = loads.best[link] * (1 + _TOLERANCES_ABOVE_THE_BEST * loads.tolerance)
                yield link, min(loads.level[link], max(more, loads.needed[link]))


def _uncleared(loads: Loads, nics: set[int], tries: Counter[int], is_cover: bool) -> Offers:
    cables = np.arange(2 * loads.links.first_set if loads.is_routed else 0)
    uncleared = cables[~loads.is_cleared[cables]]
    is_crossed = loads.best[uncleared] > 0
    if not is_cover and (~is_crossed).sum() > max(_FEW_LINKS, _SMALL_SHARE * cables.size):
        uncleared = uncleared[is_crossed]
    for link in (*uncleared.tolist(), *both_ways(sorted(nics))):
        if not loads.is_cleared[link] and tries[link] < _TRIES_TO_CLEAR:
            yield link, loads.needed[link]


def _never_full(loads: Loads, tries: Counter[int]) -> Offers:
    """A cable may be faster than the flows that it got, and be slow for its class all the same.

    So a few links of a class get ever more, until one is full. Then the others get as much.
    """
    for own in loads.classes:
        top = own[~loads.is_below[own]]
        is_highest = loads.best[top].max() * (1 - loads.tolerance) <= loads.level[own[0]]
        rising: set[int] = set()
        if not is_highest or np.unique(top[loads.was_full[top]] >> 1).size < 2:
            for link in top[np.argsort(-loads.best[top], kind="stable")][:_LINKS_TO_RAISE].tolist():
                if (
                    tries[link] < _TRIES_TO_FILL
                    and link >> 1 not in rising
                    and len(rising) < _CABLES_FOR_A_LEVEL
                ):
                    yield link, 2 * loads.best[link]
                    if tries[link] < GIVEN_UP:
                        rising.add(link >> 1)
        if not rising:
            below = own[loads.is_below[own] & loads.is_cleared[own]].tolist()
            yield from ((n, loads.level[n]) for n in below if tries[n] < _TRIES_TO_FILL)
