"""The slow measurements of a rail are put down to ends, boundaries, single links or sharing.

A slow measurement only accuses. Each suspect has the `chance` that a healthy component would look
as bad, which follows from how often the measurements between cleared ends are slow too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linkgauge.orchestrator.fabric.traces import joined_groups
from linkgauge.orchestrator.judge.check.between.capacities import Capacities
from linkgauge.orchestrator.judge.check.between.rail import RECEIVE, SEND, Numbers, Speeds
from linkgauge.orchestrator.judge.routes import Mask, Positions

CHANCE_OF_RETESTS = 1e-4
"""This takes three retests at least, and more where healthy retests are often slow."""
LEAST_CHANCE_IN_A_RETEST = 0.03
GROSS_DEFICIT = 0.2
"""Where a suspect cannot be retested as it ran, it must fall short by this much."""

_CHANCE_ON_A_RAIL = 0.005
_CHANCE_TO_NAME = 0.1
_MOST_PRESUMED_IN_A_RETEST = 0.25
_RETESTS_OUT_OF_REACH = 2
_DEVIATIONS_TO_CONVICT = 5
_LIKE_SUSPECTS_TO_MEET = 7
_MAX_LINKS = 48


@dataclass(frozen=True, eq=False)
class Suspect:
    """One end has not been cleared, or a group of ends has never been fast with the rest."""

    ends: tuple[int, ...]
    directions: tuple[int, ...]
    rows: Positions
    """These are its measurements with partners that are known to be good."""
    speed: float
    share: float
    """Its speed is this share of what it should be."""
    retests: int
    chance_of_retests: float
    chance: float
    is_beyond_noise: bool = True

    @property
    def is_group(self) -> bool:
        return len(self.ends) > 1


@dataclass(frozen=True)
class FabricEvidence:
    """The routes of a rail's measurements tell this much about them."""

    is_limited: Mask
    """A cable or a switch may have slowed these, so they accuse no end."""
    is_shared: Mask | None = None
    """These of them were limited by healthy cables, which is known only where routes are."""
    leaves: Numbers | None = None
    """Where routes are known, each end has its switch, or else -1."""
    unloaded: float = 1.0
    """A lone flow over healthy cables is known to reach only this share of what its ends can."""
    fastest_flow: Speeds | float = 0.0
    """Each end has had a flow this fast, counting those that were sent only to test cables."""


class Diagnosis:
    """This says which ends, groups of ends and links of one rail are suspects, and how surely."""

    def __init__(self, capacities: Capacities, fabric: FabricEvidence | None = None) -> None:
        self.capacities, self.rail = capacities, capacities.rail
        self.fabric = fabric or FabricEvidence(np.zeros_like(self.rail.is_retest))
        self.is_routed = self.fabric.leaves is not None
        self.is_between_cleared: Mask = np.logical_and(*self.rail.at_ends(capacities.is_cleared))
        self.is_between_cleared &= ~self.fabric.is_limited

    @cached_property
    def group_of_end(self) -> Numbers:
        """Ends that fast measurements join, directly or through others, have the same number.

        Where routes are known, cables are judged by themselves, and all cleared ends are one group.
        """
        src, dst = self.rail.sides[:, self.is_between_cleared & ~self.capacities.is_slow]
        groups = np.arange(len(self.rail.ends), dtype=np.int32)
        if self.is_routed:
            is_cleared = self.capacities.is_ever_cleared
            groups[is_cleared] = is_cleared.argmax()
            return groups
        return joined_groups(groups, src, dst)

    @cached_property
    def is_in_main_group(self) -> Mask:
        """The largest group is the main one. On NVLink, each domain has one."""
        groups, rail = self.group_of_end, self.rail
        domains = rail.domains if rail.is_over_nvlink else np.zeros_like(groups)
        mains = [np.bincount(groups[domains == own]).argmax() for own in np.unique(domains)]
        return np.isin(groups, mains)

    @cached_property
    def is_inside_a_group(self) -> Mask:
        """No suspect explains these measurements, so they show what healthy ends are up against."""
        is_same: Mask = np.equal(*self.group_of_end[self.rail.sides])
        return self.is_between_cleared & is_same

    @cached_property
    def is_on_one_leaf(self) -> Mask:
        assert self.fabric.leaves is not None
        return np.asarray(np.equal(*self.fabric.leaves[self.rail.sides]))

    @cached_property
    def slow_share(self) -> float:
        """This share of the planned measurements is slow without a slow end to explain it."""
        rail, is_slow = self.rail, self.capacities.is_slow
        is_slow_both_ways = ~self.capacities.is_ever_cleared & self._has_witness
        is_accused = self._is_witnessed.any(axis=0) | rail.touching(is_slow_both_ways)
        others = is_slow[~rail.is_retest & ~is_accused & ~self.fabric.is_limited]
        return max(float(others.sum()), min(0.5, 0.005 * others.size)) / max(1, others.size) or 0.5

    @cached_property
    def slow_share_of_retests(self) -> float:
        """A link that is slow in every one of several retests is a fault, and is left out here."""
        rows = self.is_inside_a_group & self.rail.is_retest
        link = np.unique(self.rail.links[rows], return_inverse=True)[1]
        counts = np.bincount(link)
        slow = np.bincount(link, self.capacities.is_slow[rows], counts.size)
        is_healthy = (slow < counts) | (counts == 1)
        presumed = min(self.slow_share, _MOST_PRESUMED_IN_A_RETEST)
        share = (slow[is_healthy].sum() + 4 * presumed) / (counts[is_healthy].sum() + 4)
        return max(float(share), LEAST_CHANCE_IN_A_RETEST)

    @cached_property
    def suspects(self) -> list[Suspect]:
        if self.capacities.is_too_noisy:
            return []
        return [*self._uncleared_ends(), *self._separate_groups()]

    def is_proved(self, suspect: Suspect) -> bool:
        return suspect.chance * len(self.rail.ends) <= _CHANCE_ON_A_RAIL

    def is_borne_out(self, suspect: Suspect) -> bool:
        """If only slow partners gave an end its speed, something else limits it with good ones."""
        best = self.rail.speed[suspect.rows].max(initial=0)
        return bool(best >= suspect.speed * (1 - self.capacities.lone_tolerance))

    @cached_property
    def named(self) -> list[Suspect]:
        """These are proved slow, or are ends that stayed slow in the few retests that they had.

        An end that may be behind a slow boundary is not among them.
        """

        has_boundary = any(each.is_group and self.is_proved(each) for each in self.suspects)

        def is_named(suspect: Suspect) -> bool:
            if suspect.is_group:
                return self.is_proved(suspect)
            is_likely = self.is_proved(suspect) or suspect.chance_of_retests <= _CHANCE_TO_NAME
            if not is_likely or (has_boundary and not self.is_borne_out(suspect)):
                return False
            return not any(each.is_group for each in self.still_to_meet(suspect))

        return [each for each in self.suspects if each.is_beyond_noise and is_named(each)]

    @cached_property
    def in_doubt(self) -> list[Suspect]:
        """A good partner has accused each of these, but that could have been chance."""
        named = set(self.named)
        return [each for each in self.suspects if each.rows.size and each not in named]

    @cached_property
    def without_good_partner(self) -> list[int]:
        """These ends were slow, but only with partners that are not cleared either, as in a ring.

        Either end could be the cause, unless the fabric or a named suspect explains it.
        """
        found, rail = self.capacities, self.rail
        is_explained = np.isin(rail.sides, [each.ends[0] for each in self.named]).any(axis=0)
        is_slow = (found.share < 1 - found.lone_tolerance) & ~is_explained & ~self.fabric.is_limited
        was_slow = (~found.is_cleared & (rail.totals(is_slow) > 0)).any(axis=0)
        return [int(end) for end in np.flatnonzero(was_slow & ~self._has_witness)]

    @cached_property
    def best_speed(self) -> Speeds:
        """Each end has reached this speed in one direction at least."""
        return np.asarray(np.fmax(np.fmax(*self.capacities.speed), self.fabric.fastest_flow))

    @cached_property
    def above_level(self) -> list[int]:
        """These ends have been faster than their class, which may be too slow to show its level.

        The fastest come first.
        """
        share = self.capacities.level / self.best_speed
        ends = np.flatnonzero(share < 1 - self.capacities.lone_tolerance)
        return [int(end) for end in ends[share[ends].argsort(kind="stable")]]

    @cached_property
    def out_of_reach(self) -> list[int]:
        """These ends are not cleared, and cables keep all but one good partner from them."""
        has_limit = self.rail.totals(self.fabric.is_limited).sum(axis=0)
        return [
            each.ends[0]
            for each in self.suspects
            if has_limit[each.ends[0]] and not each.is_group and self.count_partners(each) < 2
        ]

    def count_partners(self, suspect: Suspect) -> int:
        return np.setdiff1d(self.rail.sides[:, suspect.rows], suspect.ends).size

    def is_worth_retesting(self, suspect: Suspect) -> bool:
        """Retests are in vain if only cables have limited them."""
        limited = self._limited_retests[[*suspect.ends]].sum()
        return bool(limited < _RETESTS_OUT_OF_REACH * (1 + suspect.retests))

    @cached_property
    def _limited_retests(self) -> Speeds:
        return np.asarray(
            self.rail.totals(self.fabric.is_limited & self.rail.is_retest).sum(axis=0)
        )

    @cached_property
    def _is_witnessed(self) -> Mask:
        """By direction: a measurement's own end is not cleared, and its partner is fast enough."""
        is_cleared = self.rail.at_ends(self.capacities.is_cleared)
        return ~is_cleared & is_cleared[::-1] & self._could_clear

    @cached_property
    def _could_clear(self) -> Mask:
        found = self.capacities
        is_able = found.expected >= (found.level * (1 - found.tolerance))[self.rail.sides]
        return is_able & ~self.fabric.is_limited

    @cached_property
    def _is_accused(self) -> Mask:
        """In a ring no partner is cleared in the right direction, so the other one has to do."""
        rail = self.rail
        in_any: Mask = self.capacities.is_ever_cleared[rail.sides]
        is_unwitnessed = rail.totals(self._is_witnessed) == 0
        is_hinted: Mask = rail.at_ends(is_unwitnessed) & ~in_any & in_any[::-1] & self._could_clear
        return self._is_witnessed | is_hinted

    @cached_property
    def _has_witness(self) -> Mask:
        return np.asarray(self.rail.totals(self._is_accused).any(axis=0))

    def _uncleared_ends(self) -> Iterator[Suspect]:
        found, rail = self.capacities, self.rail
        is_uncleared = ~found.is_cleared & (found.support > 0)
        rows = np.nonzero(self._is_accused)[1].astype(np.uint32)
        owners = rail.sides[self._is_accused]
        by_end = np.split(
            rows[owners.argsort()], np.bincount(owners, None, len(rail.ends)).cumsum()
        )
        # An estimate from few samples may be too low, which would drain a good node.
        noise = found.noise * (1 + 4 / max(1, found.noise_samples))
        level_support = found.support[found.is_cleared].sum() / 2
        for end in np.flatnonzero(is_uncleared.any(axis=0)).tolist():
            directions = tuple(way for way in (SEND, RECEIVE) if is_uncleared[way, end])
            speed = float(found.speed[directions, end].mean())
            share = speed / found.level[end]
            error = noise * math.sqrt(1 / found.support[directions, end].sum() + 1 / level_support)
            is_beyond_noise = -math.log(share) > _DEVIATIONS_TO_CONVICT * error
            chances = self.chances(by_end[end])
            yield Suspect((end,), directions, by_end[end], speed, share, *chances, is_beyond_noise)

    def _separate_groups(self) -> Iterator[Suspect]:
        found, groups = self.capacities, self.group_of_end
        across = np.flatnonzero(self.is_between_cleared & ~self.is_inside_a_group)
        sides = groups[self.rail.sides[:, across]]
        is_separate = np.bincount(groups[~self.is_in_main_group]) > 1
        for group in np.flatnonzero(is_separate).tolist():
            rows = across[(sides == group).any(axis=0)].astype(np.uint32)
            ends = tuple(np.flatnonzero(groups == group).tolist())
            best = rows[
                found.share[rows] >= found.share[rows].max(initial=0) * (1 - found.row_tolerance)
            ]
            figures = (
                np.median(values[best]) if rows.size else 0
                for values in (self.rail.speed, found.share)
            )
            speed, share = map(float, figures)
            yield Suspect(ends, (SEND, RECEIVE), rows, speed, share, *self.chances(rows))

    def chances(self, rows: Positions) -> tuple[int, float, float]:
        """Count the retests among the rows, and return the chance of those and of all the rows."""
        is_retest, is_slow = self.rail.is_retest[rows], self.capacities.is_slow[rows]
        # Retests of one group that ran at once have loaded its uplink, as the rounds did.
        _, step, counts = np.unique(self.rail.steps[rows], return_inverse=True, return_counts=True)
        is_retest &= counts[step] <= self.rail.rows_per_measurement
        copies = self.rail.rows_per_measurement
        of_retests = self.slow_share_of_retests ** ((is_slow & is_retest).sum() / copies)
        of_others = self.slow_share ** ((is_slow & ~is_retest).sum() / copies)
        return int(is_retest.sum()), float(of_retests), float(of_retests * of_others)

    def chance_of_link(self, rows: Positions) -> float:
        """A link meets the same rivals again and again, so only retests that ran alone count."""
        return self.chances(rows[self.rail.ran_alone[rows]])[1]

    def still_to_meet(self, suspect: Suspect) -> list[Suspect]:
        """Return the suspects that could share a slow uplink with this one, the likeliest first.

        One fast measurement between two of them would clear both. The likeliest are as slow as it
        is, and next to it in order.
        """
        if self.is_routed:
            return []
        firsts, least, most, is_group = self._suspect_columns
        own, margin = self._suspect_numbers[suspect], 1 + 2 * self.capacities.row_tolerance
        could_be_equal = (least <= most[own] * margin) & (least[own] <= most * margin)
        could_be_equal &= self.rail.within_reach(firsts[own])[firsts] & (firsts != firsts[own])
        like = np.flatnonzero(could_be_equal)
        differs = np.maximum(least[like], least[own]) > margin * np.minimum(least[like], least[own])
        like = like[np.lexsort([(firsts[like] - firsts[own]) % len(self.rail.ends), differs])]
        met = set().union(*map(self.rail.partners, suspect.ends))
        is_new = np.isin(self.group_of_end[firsts[like]], self.group_of_end[[*met]], invert=True)
        wanted = max(0, _LIKE_SUSPECTS_TO_MEET - np.count_nonzero(~is_new))
        is_needed = (is_new.cumsum() <= wanted) | (is_group[like] & (not suspect.is_group))
        is_needed[:1] |= ~differs.all()
        return [self.suspects[number] for number in like[is_new & is_needed]]

    @cached_property
    def _suspect_numbers(self) -> dict[Suspect, int]:
        return {suspect: number for number, suspect in enumerate(self.suspects)}

    @cached_property
    def _suspect_columns(self) -> tuple[Numbers, Speeds, Speeds, Mask]:
        """Return each suspect's first end, its least and most speed, and whether it is a group."""
        rail, tolerance = self.rail, self.capacities.row_tolerance

        def most(suspect: Suspect) -> float:
            """A speed that varies under load may be far higher without it."""
            if suspect.is_group and not suspect.rows.size:  # Nothing says that it is slow.
                return 0.0
            is_at_speed = rail.speed[suspect.rows] >= suspect.speed * (1 - tolerance)
            is_steady = 4 * is_at_speed.sum() >= 3 * max(1, is_at_speed.size)
            return suspect.speed if is_steady or rail.ran_alone[suspect.rows].any() else math.inf

        return (
            np.array([suspect.ends[0] for suspect in self.suspects]),
            np.array([suspect.speed for suspect in self.suspects]),
            np.array([most(suspect) for suspect in self.suspects]),
            np.array([suspect.is_group for suspect in self.suspects]),
        )

    def suspect_links(self) -> list[Positions]:
        """Return the rows of links between good ends that were never fast, the slowest first.

        A link's directions count apart. Those that were retested come first, and one that was
        measured only beside another's retest does not count.
        """
        share, is_retest = self.capacities.share, self.rail.is_retest
        is_slow = share < 1 - self.capacities.lone_tolerance
        has_no_suspect = ~self.rail.touching(self._has_witness)
        is_unexplained = self.is_inside_a_group | (~self.is_between_cleared & has_no_suspect)
        is_unexplained &= ~self.fabric.is_limited
        if self.capacities.is_too_noisy or not (is_slow & is_unexplained).any():
            return []
        keys = self.rail.links
        rows = np.flatnonzero(is_slow & is_unexplained & ~np.isin(keys, keys[~is_slow]))
        rows = rows[np.isin(keys[rows], keys[rows[~is_retest[rows]]])]
        in_order = keys[rows[np.lexsort([share[rows], ~is_retest[rows]])]]
        firsts = np.sort(np.unique(in_order, return_index=True)[1])
        return [rows[keys[rows] == key].astype(np.uint32) for key in in_order[firsts[:_MAX_LINKS]]]
