"""A track has fallen if its last speeds lie below the best level that it ever held."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from linkgauge.orchestrator.judge.history.tracks import Logs, quantiles
from linkgauge.orchestrator.judge.noise import MAX_TOLERANCE, deviation_of
from linkgauge.orchestrator.judge.routes import Mask

Columns = NDArray[np.intp]
Shape = Literal["step", "drift", "recurring"]

TIMES_TO_RECUR = 3
_GAPS_TO_BE_REPAIRED = 3
_CHANCE_OF_NOISE = 1e-5
"""Normal noise passes for a fall with this chance, over all tracks and all their windows."""
_DEVIATIONS_IF_ACCUSED = 3
"""`check` has proved such a track slower than its class, so its past only has to say since when."""
_WINDOW = 7
_TAILS = (1, 2, 3, 7, 15)
_MEDIAN_VARIANCE = 1.5
_CHANCE_OF_DIPS = 1e-4
_LEAST_DISTANCES, _MOST_DISTANCES = 8, 20_000
_RUNS_TO_SHOW_NOISE = 7
_NOISE_PER_DIFFERENCE = {1: 1.4826 / 2**0.5, 2: 1.4826 / 6**0.5}
"""These turn the median size of normal values' first or second differences into their deviation."""


class Limits(NamedTuple):
    """A logarithm must fall by `least` if several runs show it, and by `lone` if only one does."""

    least: float
    lone: float


@dataclass(frozen=True)
class Fall:
    row: int
    shape: Shape
    before: Columns
    """The track was at its level in these runs, which came just before it fell."""
    since: int
    now: Columns
    """These runs show how far it has fallen."""
    times: int = 1


@dataclass(frozen=True)
class Falls:
    falls: list[Fall]
    doubted: list[int]
    """These tracks fell only of late, as like ones have done for a while and then recovered."""
    recovered: list[int]
    shortfall: NDArray[np.float64]
    """Each track ends this far below its level, or has NaN if it was measured only once."""
    noticed: NDArray[np.float64]
    """Each track would be named for a lasting fall of this size."""

    @property
    def is_too_noisy(self) -> Mask:
        return self.noticed > -math.log(1 - MAX_TOLERANCE)


def is_still_recurring(times: int, span: int, since_last: int) -> bool:
    """A fault that came so many times within a span of runs is over after a long enough pause."""
    return times >= TIMES_TO_RECUR and since_last <= _GAPS_TO_BE_REPAIRED * span / (times - 1)


def falls_of(logs: Logs, errors: Logs, limits: Limits, is_accused: Mask | bool = False) -> Falls:
    is_known, shared_noise = ~np.isnan(logs), _noise_between_runs(logs)
    counts = is_known.sum(axis=1)
    most = -NormalDist().inv_cdf(_CHANCE_OF_NOISE / logs.size)
    deviations = np.where(is_accused, _DEVIATIONS_IF_ACCUSED, np.full(len(logs), most))
    shortfall, noticed, level, noise = np.full((4, len(logs)), np.nan)
    has_fallen, is_low = np.zeros(len(logs), bool), np.zeros_like(is_known)
    for count in np.unique(counts[counts > 1]):
        rows = np.flatnonzero(counts == count)
        values, own = (each[rows][is_known[rows]].reshape(-1, count) for each in (logs, errors))
        own = np.maximum(own, shared_noise)
        noises = np.maximum(own, _own_noise(values)[:, None])
        found = _last_levels(values, noises * deviations[rows, None], limits)
        has_fallen[rows], level[rows], shortfall[rows], noticed[rows] = found
        noise[rows] = np.median(noises, axis=1)
        # A track that keeps dipping has much noise of its own, so only that of its like counts.
        depth = np.maximum(2 * limits.lone, most * np.median(own, axis=1))
        is_low[rows] = logs[rows] < (quantiles(values, 0.75) - depth)[:, None]
    low_rows = np.flatnonzero(is_low.any(axis=1)).tolist()
    dips = {row: _dips(is_low[row], is_known[row]) for row in low_rows}
    ended = np.zeros(logs.shape[1])  # So many dips began in each run, and have ended since.
    for row, own_dips in dips.items():
        columns = np.flatnonzero(is_known[row])
        ended[[columns[dip[0]] for dip in own_dips if dip[-1] < -1]] += 1
    falls, doubted, per_run = [], [], is_known.sum(axis=0)
    for row in np.flatnonzero(has_fallen | is_low.any(axis=1)).tolist():
        columns, own_dips = np.flatnonzero(is_known[row]), dips.get(row, [])
        # What dipped together with the track may have the same cause, and is no sign of chance.
        others = ended[~is_low[row]]
        is_common = np.count_nonzero(others) >= TIMES_TO_RECUR
        rate = others.sum() / per_run[~is_low[row]].sum() if is_common else 0.0
        has_settled = has_fallen[row] and own_dips and own_dips[-1].size >= _WINDOW
        if not has_settled and _recurs(own_dips, rate * counts[row], len(logs)):
            first, normal = columns[own_dips[0][0]], np.flatnonzero(is_known[row] & ~is_low[row])
            before = normal[: max(1, np.count_nonzero(normal < first))][-_WINDOW:]
            falls.append(
                Fall(row, "recurring", before, first, columns[own_dips[-1]], len(own_dips))
            )
        elif has_fallen[row]:
            fall = _shaped(row, logs[row, columns], columns, level[row], noise[row])
            if rate ** np.count_nonzero(columns >= fall.since) * len(logs) > _CHANCE_OF_DIPS:
                doubted.append(row)
            else:
                falls.append(fall)
    named = {*doubted, *(fall.row for fall in falls)}
    recovered = [row for row, own in dips.items() if own[-1][-1] < -1 and row not in named]
    return Falls(falls, doubted, recovered, shortfall, noticed)


def _noise_between_runs(logs: Logs) -> float:
    """Estimate how unevenly like tracks change from run to run, which holds even if all fall."""
    steps = np.diff(logs[np.random.default_rng(0).permutation(len(logs))[:_MOST_DISTANCES]])
    distances = np.abs(np.diff(steps, axis=0)).ravel() / 2
    distances = distances[~np.isnan(distances)]
    if distances.size < _LEAST_DISTANCES:
        return 0.0
    return deviation_of(distances[:: 1 + distances.size // _MOST_DISTANCES].astype(float))


def _own_noise(values: Logs) -> Logs:
    """A drift inflates first differences, and steps inflate second ones, so the lesser counts."""
    if values.shape[1] < _RUNS_TO_SHOW_NOISE:
        return np.zeros(len(values), np.float32)
    factors = _NOISE_PER_DIFFERENCE.items()
    both = [factor * quantiles(np.abs(np.diff(values, n)), 0.5) for n, factor in factors]
    return np.asarray(np.minimum(*both))


def _last_levels(values: Logs, margins: Logs, limits: Limits) -> tuple[Mask, Logs, Logs, Logs]:
    """Say which tracks have fallen, from which level, how far, and how far would be enough.

    Noise can move each single value by its margin.
    """
    count, rows = values.shape[1], np.arange(len(values))
    levels: dict[int, Logs] = {}
    tried = []
    for tail in (tail for tail in _TAILS if tail == 1 or 2 * tail <= count):
        width = min(_WINDOW, (count - tail + 1) // 2)
        if width not in levels:
            windows = np.sort(sliding_window_view(values, width, axis=1))
            levels[width] = (windows[..., width // 2] + windows[..., (width - 1) // 2]) / 2
        level = levels[width][:, : count - tail - width + 1].max(axis=1)
        shortfall = level - quantiles(values[:, -tail:], 0.5)
        variance = sum(
            quantiles(own, 0.5) ** 2 / size * (_MEDIAN_VARIANCE if size > 2 else 1)
            for own, size in ((margins[:, :-tail], width), (margins[:, -tail:], tail))
        )
        enough = np.maximum(limits.least if tail > 1 else limits.lone, variance**0.5)
        # What the last run shows to be fast again has been repaired.
        is_low = level - values[:, -1] > shortfall / 2
        if tail == 2:  # One low speed of two must not pass for a lasting fall.
            is_low &= level - values[:, -2] > shortfall / 2
        tried.append((np.where(is_low, shortfall / enough, 0), level, shortfall, enough))
    scores, found, shortfalls, enoughs = np.array(tried).transpose(1, 0, 2)
    best = scores.argmax(axis=0)
    return scores[best, rows] > 1, found[best, rows], shortfalls[best, rows], enoughs.min(axis=0)


def _dips(is_low: Mask, is_known: Mask) -> list[Columns]:
    """Return each unbroken stretch of low speeds, by its places from the end of the track."""
    places = np.flatnonzero(is_low[is_known]) - is_known.sum()
    return np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)


def _recurs(dips: list[Columns], usual: float, tracks: int) -> bool:
    """A track recurs if it dips again and again, far more often than its like usually do."""
    if not dips or not is_still_recurring(len(dips), dips[-1][0] - dips[0][0], -1 - dips[-1][-1]):
        return False
    if not usual:
        return True
    # This is Chernoff's bound on the logarithm of the chance.
    surprise = len(dips) * math.log(len(dips) / usual) - len(dips) + usual
    return len(dips) > usual and surprise > math.log(tracks / _CHANCE_OF_DIPS)


def _shaped(row: int, values: Logs, columns: Columns, level: float, noise: float) -> Fall:
    """Fit a step and a slope that begin in each run, and take the one that fits best."""
    margin = min(2 * noise, (level - values[-1]) / 2)
    last_high = np.flatnonzero(values >= level - margin - 1e-6)[-1]
    # A dip that ended before is another matter, and is filled in.
    fitted = np.append(values[:last_high].clip(level - 2 * margin), values[last_high:])
    fitted = fitted - fitted.mean()
    after = np.arange(values.size) - np.arange(values.size - 1)[:, None]
    gains = []
    for shapes in (after.clip(0, 1), after.clip(0)):
        centred = shapes - shapes.mean(axis=1, keepdims=True)
        gains.append((centred @ fitted).clip(None, 0) ** 2 / (centred**2).sum(axis=1))
    of_steps, of_slopes = gains
    of_slopes[-1] = 0  # One run shows no slope.
    is_drift = of_slopes.max() > of_steps.max() + noise**2
    first = int((of_slopes if is_drift else of_steps).argmax()) + 1
    if not is_drift:  # Of several steps, the first counts.
        is_high = values[:first] >= level - max(3 * noise, (level - values[-1]) / 5)
        first = np.flatnonzero(is_high).max(initial=first - 1 if not is_high.any() else 0) + 1
    is_before = values[:first] >= min(level - 3 * noise, values[first - 1])
    now = columns[-1:] if is_drift else columns[first:][-3:]
    shape: Shape = "drift" if is_drift else "step"
    return Fall(row, shape, columns[:first][is_before][-_WINDOW:], columns[first], now)
