"""The differences between two evaluations of the same rows."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from cort_jax.intervals import change_interval, is_share, linearized
from cort_jax.recipes.benchmarks import as_reported, is_per_criterion
from cort_jax.reports.page import figure
from cort_jax.reports.verdict import QUALITY
from cort_jax.runs.before_after import headlines

Records = Sequence[dict[str, Any]]

# Equal changes give an interval of no width. Fewer rows could all move one way by chance (p > 0.05).
_FEWEST_EQUAL_CHANGES = 6


class Difference(NamedTuple):
    """Two means over the `rows` that have both values, and the paired interval of `second - first`.

    The interval is NaN if there are too few rows.
    """

    first: float
    second: float
    low: float
    high: float
    rows: int

    @property
    def change(self) -> float:
        return self.second - self.first

    @property
    def interval(self) -> str:
        return "–" if math.isnan(self.low) else f"{figure(self.low, True)} to {figure(self.high, True)}"


def metric_names(records: Records) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record["metrics"]))


def main_metrics(names: Collection[str]) -> list[str]:
    """Those of `names` that a reader wants first: the scores, each criterion, and the quality."""
    criteria = [name for name in names if name.startswith(("pass/", "reward/"))]
    others = [name for name in (*QUALITY, "length", "truncated", "pair_accuracy") if name in names]
    return [*headlines(names), *criteria, *others]


def difference(first: Records, second: Records, name: str, level: float = 0.95) -> Difference | None:
    """None if no row has the metric in both."""
    values = np.array([[row["metrics"].get(name) for row in rows] for rows in (first, second)], float)
    known = ~np.isnan(values).any(0)
    if not known.any():
        return None
    values = values[:, known]
    share = is_share(name, values.ravel().tolist(), metric_names(first))
    if is_per_criterion(name):
        weights = [len(row["criteria"]) for row, kept in zip(first, known, strict=True) if kept]
        values = np.array([linearized(own, weights) for own in values])
    low, high = change_interval((values[1] - values[0]).tolist(), share=share, level=level)
    if math.isclose(low, high) and known.sum() < _FEWEST_EQUAL_CHANGES:
        low = high = math.nan
    before, after = (as_reported(name, float(own.mean())) for own in values)
    return Difference(before, after, low, high, int(known.sum()))
