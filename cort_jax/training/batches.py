"""From scored groups to a batch with advantages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cort_jax.kernels.advantages import floored_advantages
from cort_jax.rewards.base import Scores
from cort_jax.training.config import Config
from cort_jax.training.policy import Rollout


@dataclass(frozen=True)
class ScoredGroup:
    """`advantages` and `trained` are `[G]`, for the first G responses; `scores` covers every sample."""

    rollout: Rollout
    scores: Scores
    advantages: np.ndarray
    trained: np.ndarray

    @property
    def constant(self) -> bool:
        return not self.advantages.any()


def add_advantages(
    rollouts: Sequence[Rollout], scores: Sequence[Scores], config: Config
) -> list[ScoredGroup]:
    loss, size, limit = config.loss, config.rollout.group_size, config.rollout.max_new_tokens
    rewards = np.array([result.rewards[:size] for result in scores], np.float32)
    lengths = np.array([[len(sample.tokens) for sample in rollout.samples[:size]] for rollout in rollouts])
    stopped = np.array([[sample.stopped for sample in rollout.samples[:size]] for rollout in rollouts])
    default_buffer = limit // 5 if loss.kind == "dapo" else 0
    buffer = default_buffer if loss.overlong_buffer is None else loss.overlong_buffer
    penalty = np.maximum(lengths - (limit - buffer), 0) / buffer if buffer else 0
    normalize = loss.kind != "dr_grpo" if loss.normalize is None else loss.normalize
    eps, floor = loss.advantage_eps, config.reward.advantage_std_floor
    if config.reward.standardize:
        totals = np.where(
            np.isnan(rewards), np.nan, [_standardized(each, size, eps, floor) for each in scores]
        )
        advantages = np.asarray(floored_advantages(totals - penalty, normalize=False))
        if normalize and advantages.any():  # over the batch, so that the scale does not grow with the parts
            advantages = advantages / np.float32(advantages[~np.isnan(rewards)].std(ddof=1) + eps)
    else:
        advantages = np.asarray(
            floored_advantages(rewards - penalty, normalize=normalize, eps=eps, std_floor=floor)
        )
    trained = ~np.isnan(rewards) & (stopped | (not loss.mask_truncated))
    return [
        ScoredGroup(rollout, result, advantage * np.float32(result.gate) * kept, kept)
        for rollout, result, advantage, kept in zip(rollouts, scores, advantages, trained, strict=True)
    ]


def _standardized(scores: Scores, size: int, eps: float, floor: float) -> np.ndarray:
    """GDPO's sum of parts that are each standardised within the group: `[G]`."""
    weights, values = map(np.array, zip(*scores.parts, strict=True))
    return weights @ np.asarray(floored_advantages(values[:, :size], eps=eps, std_floor=floor))
