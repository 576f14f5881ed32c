"""Keeps a judge's outage or a broken checker from using up a step's rows or an evaluation."""

from collections.abc import Sequence

from cort_jax.rewards.base import Group, Reward, Scores
from cort_jax.rewards.combined import parts_of


def require_verdicts(reward: Reward, groups: Sequence[Group], results: Sequence[Scores]) -> None:
    """Raises if a judge or a checker of `reward` lost most of `groups`. Every host raises alike."""
    for part in parts_of(reward):
        if hasattr(part, "require_verdicts"):
            part.require_verdicts(groups, results)
