"""Uniform credit, as in GRPO."""

from collections.abc import Sequence

import numpy as np

from cort_jax.algorithms.credit.base import CreditRule
from cort_jax.algorithms.model import Model
from cort_jax.rollouts.rollout import Rollout


class Credit(CreditRule):
    """Every token takes its response's advantage."""

    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> list[np.ndarray]:
        return [rollout.advantages for rollout in rollouts]
