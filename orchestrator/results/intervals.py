"""The mean of a few repeats has a 95% confidence interval, by Student's t."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# This is Student's t for a two-sided 95% interval. A missing degree of freedom takes the larger t.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T |= {10: 2.228, 12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.0, 120: 1.98}


class Estimate(NamedTuple):
    """The mean of one value has no interval."""

    mean: float
    low: float | None = None
    high: float | None = None


def arithmetic_mean(values: Sequence[float]) -> Estimate:
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(mean)
    t = _T[max(freedom for freedom in _T if freedom < len(values))]
    half = t * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(mean, mean - half, mean + half)


def geometric_mean(ratios: Sequence[float]) -> Estimate:
    logs = arithmetic_mean([math.log(ratio) for ratio in ratios])
    return Estimate(*(math.exp(each) for each in logs if each is not None))
