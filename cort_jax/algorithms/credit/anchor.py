"""The anchor: blames tokens that the starting model would not have written for the criteria-free prompt."""

from collections.abc import Collection, Sequence

import numpy as np

from cort_jax.algorithms.model import Model
from cort_jax.engine.stream import Tokens
from cort_jax.rollouts.rollout import Rollout

_MOST_BLAME = 4.0  # nats
# A token with more credit than this meets a criterion, which the starting model knows nothing of.
_EARNED = 0.3


def anchored(
    rollouts: Sequence[Rollout],
    advantages: Sequence[Sequence[np.ndarray]],
    prompts: Sequence[Tokens],
    model: Model,
    weight: float,
) -> list[list[np.ndarray]]:
    """`advantages[rollout][response]` of `[T]`, plus `weight` times the anchor's term under `prompts`."""
    start = model.start.logprobs(rollouts, prompts=prompts)
    stop_ids = model.policy.files.stop_ids
    return [
        [
            credit + weight * mask * anchor_term(before - now, credit, tokens, stop_ids)
            for credit, before, now, tokens, mask in zip(
                credits, starts, rollout.logp, rollout.tokens, rollout.loss_mask, strict=True
            )
        ]
        for rollout, credits, starts in zip(rollouts, advantages, start, strict=True)
    ]


def anchor_term(
    log_ratio: np.ndarray, credit: np.ndarray, tokens: Sequence[int], stop_ids: Collection[int]
) -> np.ndarray:
    """`[T]` of each: log π₀(y | x⁻) − log π(y | x), the rule's advantages, and the token ids.

    The term is never positive and spares stop tokens. Otherwise it would pull towards the starting model's
    long answers, and undo every limit on length.
    """
    spared = (credit > _EARNED) | np.isin(tokens, list(stop_ids))
    return np.where(spared, 0, np.clip(log_ratio, -_MOST_BLAME, 0)).astype(np.float32)
