"""Public benchmarks' own metrics. The rest of the project knows them only through the names here."""

import numpy as np

from cort_jax.recipes.benchmarks import healthbench, ifeval
from cort_jax.rewards.base import Group, Scores
from cort_jax.verifiers.constraints import OwnCheckers


def benchmark_metrics(group: Group, scores: Scores, checkers: OwnCheckers) -> dict[str, list[float]]:
    """The observations of each benchmark whose form the group's row has."""
    return ifeval.ifeval_metrics(group, checkers) | healthbench.healthbench_metrics(group.row, scores)


def is_headline(name: str) -> bool:
    """Whether a run prints this metric after each evaluation."""
    return name.startswith(ifeval.PREFIXES)


def is_per_criterion(name: str) -> bool:
    """Whether this metric's mean weighs each row by its number of criteria."""
    return name.startswith(ifeval.BY_INSTRUCTION)


def as_reported(name: str, mean: float) -> float:
    """HealthBench clips a mean to 0 to 1, but not the scores behind it. Other metrics stay as they are."""
    return float(np.clip(mean, 0, 1)) if name.startswith(healthbench.PREFIX) else mean
