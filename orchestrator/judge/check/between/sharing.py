"""Ends that can reach their level may still share links under load, which is no fault as such."""

import math
from dataclasses import dataclass

import numpy as np

from linkgauge.orchestrator.judge.check.between.diagnosis import Diagnosis
from linkgauge.orchestrator.judge.levels import top_level
from linkgauge.orchestrator.judge.routes import Mask

_SLOW_SHARE_OF_SHARING = 0.1
"""Fewer slow measurements than this share may be only noise."""
_SHARE_HELD_BACK = 0.75
_CHANCE_OF_NOISE = 1e-4


@dataclass(frozen=True)
class Load:
    """This says how the cleared ends of a rail fared in the planned steps, when all ran at once."""

    typical: float
    """The median measurement reached this share of what its ends can carry."""
    held_back: tuple[int, ...]
    """These ends were slower than that in most of their measurements."""
    held_back_rows: Mask
    unloaded: float
    """Links between the switches allow this share by design, even for a single flow."""
    slow_share: float = 0.0
    """This share of the other measurements was slow."""
    ratio: float | None = None
    """If they share links, then the busiest of those are oversubscribed this many times."""


def load_of(diagnosis: Diagnosis) -> Load:
    rail, share = diagnosis.rail, diagnosis.capacities.share
    unloaded = _unloaded(diagnosis)
    is_planned = diagnosis.is_inside_a_group & ~rail.is_retest
    if (is_known_to_share := diagnosis.fabric.is_shared) is not None:
        is_planned |= is_known_to_share & ~rail.is_retest
    if not is_planned.any():
        return Load(1.0, (), is_planned, unloaded)
    typical = float(np.median(share[is_planned]))
    is_low = is_planned & (share < typical * (1 - diagnosis.capacities.lone_tolerance))
    lows, counts = (rail.totals(rows).sum(axis=0) for rows in (is_low, is_planned))
    is_held_back = lows >= np.maximum(2, _SHARE_HELD_BACK * counts)
    is_held_back &= not diagnosis.is_routed
    if (is_other := is_planned & ~rail.touching(is_held_back)).any():
        usual = max(float(is_low[is_other].mean()), 0.01)
        for end in np.flatnonzero(is_held_back):
            # A pair's two directions meet the same rivals, and count as one trial.
            chance = _chernoff_bound(lows[end] / 2, counts[end] / 2, usual)
            is_held_back[end] = chance * len(rail.ends) < _CHANCE_OF_NOISE
    is_own = rail.touching(is_held_back)
    others = share[is_planned & ~is_own]
    slow = others[others < 1 - diagnosis.capacities.lone_tolerance]
    slow_share = slow.size / max(1, others.size)
    ratio = None
    if slow_share >= _SLOW_SHARE_OF_SHARING and slow.size > 2:
        # The flows on a full link all get the same share, which tells them from chance delays.
        agreeing = max(3, others.size // 100)
        ratio = top_level(1 / slow, diagnosis.capacities.row_tolerance, agreeing).speed
    held_back = tuple(np.flatnonzero(is_held_back).tolist())
    if unloaded < 1 - diagnosis.capacities.lone_tolerance:
        slow_share, ratio = diagnosis.slow_share, 1 / unloaded
    return Load(typical, held_back, is_low & is_own, unloaded, slow_share, ratio)


def _unloaded(diagnosis: Diagnosis) -> float:
    """If most ends are in groups that are slow to each other, then that is the design."""
    shares = [each.share for each in diagnosis.suspects if each.is_group and each.rows.size]
    is_usual = len(shares) > 1 and 2 * diagnosis.is_in_main_group.sum() < len(diagnosis.rail.ends)
    return float(np.median(shares)) if is_usual else diagnosis.fabric.unloaded


def _chernoff_bound(hits: float, trials: float, chance: float) -> float:
    """Bound the chance of at least so many hits. The counts need not be whole numbers."""
    if (seen := hits / trials) <= chance:
        return 1.0
    shares = ((seen, chance), (1 - seen, 1 - chance))
    return math.exp(-trials * sum(own * math.log(own / usual) for own, usual in shares if own))
