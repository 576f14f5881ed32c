"""Confidence intervals of a mean over independent units, such as rows or seeds."""

import math
from collections.abc import Collection, Iterable, Sequence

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


def change_interval(changes: Sequence[float], *, share: bool, level: float = 0.95) -> tuple[float, float]:
    """Student's interval of the mean paired difference. A `share` cannot change by more than 1."""
    low, high = np.clip(mean_interval(changes, level=level), *((-1, 1) if share else (-np.inf, np.inf)))
    return float(low), float(high)


def is_share(name: str, values: Sequence[float], names: Collection[str]) -> bool:
    """Whether a metric is bounded by 0 and 1, going by its values. `names` are those measured with it.

    Losses, margins, KL and relevance are not, wherever they lie. Nor is a `reward` that comes from a loss.
    """
    kind = name.rpartition("/")[2]
    from_loss = kind == "reward" and f"{name.removesuffix(kind)}loss" in names
    unbounded = kind in ("loss", "margin", "kl", "relevance") or from_loss
    return not unbounded and all(0 <= value <= 1 for value in values)


def linearized(values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Values whose plain mean is the weighted mean of these, with its standard error by the delta method."""
    mean = np.average(values, weights=weights)
    return (mean + np.multiply(weights, np.subtract(values, mean)) / np.mean(weights)).tolist()


def known_mean(values: Iterable[float]) -> float:
    """The mean of the values that are not NaN; NaN if there is none."""
    known = [value for value in values if not math.isnan(value)]
    return math.fsum(known) / len(known) if known else math.nan
