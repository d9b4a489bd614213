"""The noise of a measurement is the standard deviation of its logarithm, which is about a share."""

import math
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

MAX_TOLERANCE = 0.6
"""Measurements whose noise hides a larger deficit than this can clear nothing."""
_DEVIATIONS_FROM_LEAST_TO_P90 = 2.8
"""This holds for ten normal values. More iterations reach further, and so overstate the noise."""
_MEDIAN_OVER_MEAN = 1.25
"""A median scatters this much more than a mean."""
_REFINEMENTS = 4

_MIN_S = pl.when(pl.col("min_seconds") > 0).then("min_seconds").otherwise("seconds")
SPREAD = (
    pl.when(_MIN_S > 0).then((pl.col("p90_seconds") / _MIN_S).log()).fill_null(0)
    / _DEVIATIONS_FROM_LEAST_TO_P90
)
"""This is the noise of one iteration of a row."""


def error_of_median(spread: pl.Expr, iterations: pl.Expr) -> pl.Expr:
    """Return the noise of the median of that many independent iterations."""
    return _MEDIAN_OVER_MEAN * spread / iterations.fill_null(1).clip(1).sqrt()


def as_deficit(log_ratio: float) -> float:
    """Return the share by which a speed falls short, if its logarithm is lower by this much."""
    return 1 - math.exp(-log_ratio)


def deviation_of(distances: NDArray[np.float64]) -> float:
    """Estimate the deviation of normal errors of these sizes, of which most may be far too large.

    The least few give a rough figure. It picks the errors that count, until they no longer change.
    This suits errors between hosts, where shared links may disturb most measurements.
    """
    if not (count := distances.size):
        return 0.0
    ordered, rank = np.sort(distances), max(1, count // 10, min(4, count * 2 // 5))
    deviation = ordered[rank - 1] / _usual_size(rank, count)
    for _ in range(_REFINEMENTS):
        kept = ordered[: max(rank, ordered.searchsorted(3 * deviation * (1 + 2 / rank), "right"))]
        deviation = np.median(kept) / NormalDist().inv_cdf(0.75)
    return float(np.sqrt(np.mean(kept**2)))


def robust_deviations(distances: pl.DataFrame) -> dict[int, float]:
    """Estimate, for each `group`, the deviation of normal errors whose sizes are `distance`.

    Up to half of the distances may be faults. With few of them the estimate is raised, because
    too low a figure would drain a good node.
    """
    rank = (pl.len() * 2 // 5).clip(1)
    found = distances.group_by("group").agg(
        pl.col("distance").sort().get(rank - 1), rank=rank, count=pl.len()
    )
    return {
        group: distance / _usual_size(rank, count) * (1 + 4 / count)
        for group, distance, rank, count in found.iter_rows()
    }


def _usual_size(rank: int, count: int) -> float:
    """Return the size, in deviations, of the `rank`th smallest of so many normal errors."""
    return NormalDist().inv_cdf(0.5 + rank / (count + 1) / 2)
