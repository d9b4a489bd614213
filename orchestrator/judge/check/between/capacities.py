"""An end can carry at least the best that has crossed it, since nothing makes a rate too high."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.check.between.rail import RECEIVE, SEND, Rail, Speeds
from linkgauge.orchestrator.judge.levels import top_level
from linkgauge.orchestrator.judge.noise import MAX_TOLERANCE, as_deficit, deviation_of
from linkgauge.orchestrator.judge.routes import Mask

_TOLERANCE = 0.035
_LATENCY_TOLERANCE = 0.5
"""Each further switch adds latency, so only a gross difference is a fault."""
_DEVIATIONS_BELOW_THE_BEST = 4
"""An end's rows that are this near its best one differ from it only by noise."""
_DEVIATIONS_OF_A_CLASS = 4
_BEST_PAIRS = 2
_PAIR = ("low", "high", "is_retest")


@dataclass(frozen=True, eq=False)
class Capacities:
    rail: Rail
    noise: float
    noise_samples: int
    speed: Speeds
    """Each end has shown this speed in each direction, or NaN where it was not measured."""
    support: Speeds
    """So many measurements bear each of those speeds out."""
    level: Speeds
    """Each end's class reaches this speed."""
    tolerance: Speeds
    """Each end may fall short of its level by this share."""

    @property
    def min_tolerance(self) -> float:
        return _min_tolerance(self.rail)

    @cached_property
    def is_judged(self) -> Mask:
        """The end has others of its design to be compared with, or is as fast as the best."""
        is_judged: Mask = self.level >= self.level.max() * (1 - self.tolerance)
        is_judged[[end for members in self.rail.classes if members[1:] for end in members]] = True
        return is_judged

    @cached_property
    def is_cleared(self) -> Mask:
        """This says, by direction and end, whether the end has reached the level of its class."""
        return self.speed >= self.level * (1 - self.tolerance)

    @cached_property
    def is_ever_cleared(self) -> Mask:
        """Each of these ends is cleared in at least one direction."""
        return np.asarray(self.is_cleared.any(axis=0))

    @cached_property
    def expected(self) -> Speeds:
        """Each measurement should reach the level of its slower end."""
        return np.asarray(self.level[self.rail.sides].min(axis=0))

    @cached_property
    def share(self) -> Speeds:
        """Each measurement reached this share of what it should."""
        return self.rail.speed / self.expected

    @cached_property
    def row_tolerance(self) -> float:
        """One measurement scatters more than the sum of an end's, so it may fall short by more."""
        return max(float(self.tolerance.max()), as_deficit(3 * self.noise))

    @cached_property
    def lone_tolerance(self) -> float:
        """No other measurement bears a single link out, so it must fall short by more than this."""
        return max(self.row_tolerance + 0.045, as_deficit(5 * self.noise))

    @property
    def is_too_noisy(self) -> bool:
        return self.row_tolerance > MAX_TOLERANCE

    @cached_property
    def is_slow(self) -> Mask:
        return self.share < 1 - self.row_tolerance


def capacities_of(rail: Rail) -> Capacities:
    noise, noise_samples = _noise(rail)
    logs = np.log(rail.speed)
    best = np.full((2, len(rail.ends)), -np.inf)
    for direction in (SEND, RECEIVE):
        np.maximum.at(best[direction], rail.sides[direction], logs)

    def estimate(counts: Mask) -> Capacities:
        support = rail.totals(counts)
        speed = np.exp(rail.totals(counts, logs) / np.where(support, support, np.nan))
        least_tolerance = max(_min_tolerance(rail), as_deficit(2 * noise))
        levels = _levels(rail, speed, least_tolerance)
        return Capacities(rail, noise, noise_samples, speed, support, *levels)

    is_near_best = logs >= rail.at_ends(best - _DEVIATIONS_BELOW_THE_BEST * noise)
    # A partner that is only a little slow would pull the mean down, so good ones are preferred.
    with_good = is_near_best & rail.at_ends(estimate(is_near_best).is_cleared)[::-1]
    return estimate(np.where(rail.at_ends(rail.totals(with_good) > 0), with_good, is_near_best))


def _min_tolerance(rail: Rail) -> float:
    return _LATENCY_TOLERANCE if rail.is_latency else _TOLERANCE


def _levels(rail: Rail, speed: Speeds, least_tolerance: float) -> tuple[Speeds, Speeds]:
    """Return the level of each end's class, and the tolerance that its scatter calls for."""
    # An end sets a level only with both directions, so that one freak measurement cannot.
    slower, faster = np.fmin(*speed), np.fmax(*speed)
    shown = np.where(slower >= faster * (1 - least_tolerance), (slower + faster) / 2, slower)
    level, tolerance = np.empty_like(shown), np.empty_like(shown)
    for members in rail.classes:
        # In a slower class one end can show the level alone, with partners from a faster one.
        is_slower = shown[members].max() < shown.max() * (1 - least_tolerance)
        found = top_level(shown[members], least_tolerance, min_count=1 if is_slower else 2)
        level[members] = found.speed
        tolerance[members] = max(
            least_tolerance, as_deficit(_DEVIATIONS_OF_A_CLASS * found.scatter)
        )
    return level, tolerance


def _noise(rail: Rail) -> tuple[float, int]:
    """Return the noise of one measurement, and from how many distances it was estimated.

    A link and its retest should agree whatever the fault, and so should a pair's two directions.
    Only each end's best pairs count, since those shared no link, and choosing by the sum does not
    bias the difference.
    """
    src, dst = rail.sides
    rows = rail.rows.select("is_retest", "error", log=pl.col("speed").log())
    rows = rows.with_columns(low=np.minimum(src, dst), high=np.maximum(src, dst), is_up=src < dst)
    log, is_up = pl.col("log"), pl.col("is_up")
    pairs = (
        rows.filter(is_up)
        .unique(_PAIR, keep="last")
        .join(rows.filter(~is_up).unique(_PAIR, keep="last"), on=_PAIR, suffix="_back")
        .select(
            *_PAIR,
            "error",
            total=log + pl.col("log_back"),
            distance=(log - pl.col("log_back")).abs() / 2**0.5,
        )
    )
    if len(pairs) >= 3 and not rail.is_two_way:
        places = (pl.col("total").rank("ordinal", descending=True).over(end) for end in _PAIR[:2])
        best = pairs.sort(_PAIR).filter(pl.min_horizontal(places) <= _BEST_PAIRS)
    else:  # The scatter of the links themselves has to do. The median itself would understate it.
        best = rows.filter(is_up | (not rail.is_two_way))
        middle = log.quantile(0.5, "higher")
        best = best.with_columns(distance=(log - middle).abs()).sort("distance")[1:]
    own_error = best.select(pl.median("error")).item() or 0.0
    distances = np.append(best["distance"].to_numpy(), _distances_of_repeats(rail))
    return max(deviation_of(distances), own_error), distances.size


def _distances_of_repeats(rail: Rail) -> Speeds:
    """Set each retest beside the last measurement of the same link."""
    rows = np.flatnonzero(np.isin(rail.links, rail.links[rail.is_retest]))
    rows = rows[rail.links[rows].argsort(kind="stable")]
    is_repeat = np.diff(rail.links[rows]) == 0
    return np.asarray(np.abs(np.diff(np.log(rail.speed[rows])))[is_repeat] / 2**0.5)
