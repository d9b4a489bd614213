"""Each suspect is measured again until it is cleared, or slow beyond doubt."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations, islice, permutations

import numpy as np

from linkgauge.orchestrator.judge.check.between.diagnosis import (
    CHANCE_OF_RETESTS,
    Diagnosis,
    Suspect,
)
from linkgauge.orchestrator.judge.check.between.rail import RECEIVE, SEND, Rail
from linkgauge.orchestrator.judge.check.between.slow_classes import is_far_from_rating
from linkgauge.orchestrator.judge.routes import Positions

_CHANCE_ON_A_RAIL = 1e-5
_MAX_RETESTS_OF_A_SUSPECT = 16
_MEETINGS_IN_A_PASS = 2
_LINKS_IN_A_PASS = 6
_ENDS_FOR_A_PROBE = 16
_MIN_ENDS_TO_SHARE = 6
_NOISE_WORTH_PROBING = 2
_PROBES_OF_NOISE = 6
_ENDS_TO_SHOW_A_LEVEL = 3
_TRIES_UNDER_LOAD = 2
_MAX_ENDS_FOR_ALL_PAIRS = 13
"""Two fast ends among more than these would not be taken for the healthy ones."""

Pair = tuple[int, int]


@dataclass
class Wanted:
    """These pairs of a rail's ends should be measured, each from its first end to its second."""

    unloaded: list[Pair] = field(default_factory=list)
    """A slow result would count against these, so as little as possible should run beside them."""
    together: list[Pair] = field(default_factory=list)
    """These are few, or matter only if they stay on one switch, so they may all run at once."""


def wanted_retests(diagnosis: Diagnosis, seed: int, is_below_its_like: bool) -> Wanted:
    """The seed is the number of the pass, so rails choose the same partners wherever they can."""
    wanted = Wanted() if diagnosis.rail.is_retest.any() else _samples(diagnosis)
    suspects, ends = diagnosis.suspects, len(diagnosis.rail.ends)
    fastest = diagnosis.above_level[:_ENDS_TO_SHOW_A_LEVEL]
    wanted.unloaded += _not_run_alone(diagnosis.rail, permutations(fastest, 2))
    for suspect in suspects:
        is_in_doubt = (
            suspect.chance_of_retests > CHANCE_OF_RETESTS
            or suspect.chance * ends > _CHANCE_ON_A_RAIL
            or not (suspect.is_beyond_noise and diagnosis.is_borne_out(suspect))
        )
        has_room = suspect.retests < _MAX_RETESTS_OF_A_SUSPECT
        if is_in_doubt and has_room and diagnosis.is_worth_retesting(suspect):
            wanted.unloaded += _with_good_partners(diagnosis, suspect, seed)
        if suspect.retests:
            for other in diagnosis.still_to_meet(suspect)[:_MEETINGS_IN_A_PASS]:
                first, second = suspect.ends[0], other.ends[0]
                wanted.together += [(first, second), (second, first)]
    for rows in links_to_retest(diagnosis):
        src, dst = diagnosis.rail.sides[:, rows[0]].tolist()
        wanted.unloaded.append((src, dst))
    seems_slow = is_below_its_like or is_far_from_rating(diagnosis)
    if seems_slow and ends <= _MAX_ENDS_FOR_ALL_PAIRS and not (wanted.unloaded or wanted.together):
        # One direction will do, since a pair that is above the level is then measured both ways.
        wanted.unloaded += _not_run_alone(diagnosis.rail, combinations(range(ends), 2))
    return wanted


def _samples(diagnosis: Diagnosis) -> Wanted:
    """Before anything else, show what a few ends of each class do without load.

    All pairs of a sample may have shared links. What looks like noise may be only sharing, or among
    few ends one that is slow in one direction.
    """
    rail, found = diagnosis.rail, diagnosis.capacities
    if rail.is_latency or rail.is_over_nvlink:
        return Wanted()
    if found.row_tolerance > _NOISE_WORTH_PROBING * found.min_tolerance:
        stride = math.ceil(len(rail.ends) / _PROBES_OF_NOISE)
        return Wanted(unloaded=_both_ways(rail, range(0, len(rail.ends), stride)))
    if len(rail.ends) < _MIN_ENDS_TO_SHARE:
        return Wanted()
    if diagnosis.is_routed and (diagnosis.is_between_cleared & diagnosis.is_on_one_leaf).any():
        return Wanted()
    if len(rail.partners(0)) < np.count_nonzero(rail.within_reach(0)[1:]):
        firsts = [end for members in rail.classes for end in members[::_ENDS_FOR_A_PROBE]]
        return Wanted(together=_both_ways(rail, firsts))
    return Wanted()


def _not_run_alone(rail: Rail, pairs: Iterable[Pair]) -> list[Pair]:
    """Keep the pairs that have not met, which come first, and those that may have shared a link.

    A whole rail seems slow if its few healthy ends are such a pair.
    """

    def is_wanted(src: int, dst: int) -> bool:
        own = rail.from_to(src, dst)
        is_settled = rail.ran_alone[own].any() or rail.is_retest[own].sum() >= _TRIES_UNDER_LOAD
        return rail.within_reach(src)[dst] and not is_settled

    left = [pair for pair in pairs if is_wanted(*pair)]
    return sorted(left, key=lambda pair: pair[1] in rail.partners(pair[0]))


def _both_ways(rail: Rail, firsts: Iterable[int]) -> list[Pair]:
    """Pair each of these ends with the next one of its class."""
    pairs = []
    for first in firsts:
        members = next(own for own in rail.classes if first in own)
        is_reached = rail.within_reach(first)
        for second in islice((end for end in members if end > first and is_reached[end]), 1):
            pairs += [(first, second), (second, first)]
    return pairs


def _with_good_partners(diagnosis: Diagnosis, suspect: Suspect, seed: int) -> list[Pair]:
    """Pair a suspect, in each of its directions, with a cleared end that is fast enough."""
    rail, found, pairs = diagnosis.rail, diagnosis.capacities, []
    own = suspect.ends[seed % len(suspect.ends)]
    count = len(rail.ends)
    # The partners of different hosts lie far apart, and change from one pass to the next.
    order = np.roll(np.arange(count), (own + 1) * 7919 + seed * (count // 3 + 1))
    is_able = found.level >= found.level[own] * (1 - found.tolerance[own])
    is_able &= rail.within_reach(own)
    is_able[[*suspect.ends]] = False
    earlier = np.bincount(
        rail.sides[:, suspect.rows[rail.is_retest[suspect.rows]]].ravel(), None, count
    )
    leaves = diagnosis.fabric.leaves
    is_near = diagnosis.is_in_main_group if leaves is None else leaves == leaves[own]
    if leaves is not None and suspect.retests and diagnosis.count_partners(suspect) < 2:
        is_near = is_near & (earlier == 0)
    for direction in suspect.directions:
        is_good = found.is_cleared[RECEIVE if direction == SEND else SEND]
        # With no good end in the main group, another suspect could still clear both.
        ranks = is_able * (1 + is_good + (is_good & is_near))
        ranks = ranks * (2 * _MAX_RETESTS_OF_A_SUSPECT) - is_able * earlier
        if ranks.any():
            partner = int(order[ranks[order].argmax()])
            pairs.append((own, partner) if direction == SEND else (partner, own))
    return pairs


def links_to_retest(diagnosis: Diagnosis) -> list[Positions]:
    """Return the rows of the slowest links, and of more only if one of them has proved slow."""
    rail = diagnosis.rail
    links = [(rows, diagnosis.chance_of_link(rows)) for rows in diagnosis.suspect_links()]
    in_doubt = [rows for rows, chance in links if chance > CHANCE_OF_RETESTS]
    begun = [
        rows for rows in in_doubt if 0 < rail.is_retest[rows].sum() < _MAX_RETESTS_OF_A_SUSPECT
    ]
    new = [rows for rows in in_doubt if not rail.is_retest[rows].any()]
    takes_more = len(in_doubt) < len(links) or not rail.is_retest.any()
    return begun + new[: _LINKS_IN_A_PASS if takes_more else 0]
