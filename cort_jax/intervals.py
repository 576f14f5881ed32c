"""Confidence intervals of a mean over independent units, such as rows or seeds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats


def mean_interval(
    values: Sequence[float], *, share: bool = False, level: float = 0.95
) -> tuple[float, float]:
    """An interval of the mean: Student's, or Wilson's for a `share` whose values are all 0 or 1.

    NaN values are left out, and fewer than two values give NaN.
    """
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    if len(known) < 2:
        return math.nan, math.nan
    if share and np.isin(known, (0, 1)).all():
        low, high = stats.binomtest(int(known.sum()), len(known)).proportion_ci(level, method="wilson")
        return float(low), float(high)
    margin = stats.t.ppf((1 + level) / 2, len(known) - 1) * stats.sem(known)
    low, high = np.clip(known.mean() + np.array([-margin, margin]), *((0, 1) if share else (None, None)))
    return float(low), float(high)


def linearized(values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Values whose plain mean is the weighted mean of these, with its standard error by the delta method."""
    mean = np.average(values, weights=weights)
    return (mean + np.multiply(weights, np.subtract(values, mean)) / np.mean(weights)).tolist()
