"""From prompts to a batch with advantages. Rows and samples are functions of the seed and the step."""

import functools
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


def row_indices(rows: int, prompts: int, seed: int, step: int, round_: int) -> list[int]:
    """The rows of a step counted from 0. Each round of resampling walks through its own shuffled epochs."""
    places = (divmod(place, rows) for place in range(step * prompts, (step + 1) * prompts))
    return [int(_epoch_order(rows, seed, round_, epoch)[index]) for epoch, index in places]


@functools.lru_cache(maxsize=32)
def _epoch_order(rows: int, seed: int, round_: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, round_, epoch]).permutation(rows)


def add_advantages(
    rollouts: Sequence[Rollout], scores: Sequence[Scores], config: Config
) -> list[ScoredGroup]:
    loss, size, limit = config.loss, config.rollout.group_size, config.rollout.max_new_tokens
    rewards = np.array([result.rewards[:size] for result in scores], np.float32)
    lengths = np.array([[len(sample.tokens) for sample in rollout.samples[:size]] for rollout in rollouts])
    stopped = np.array([[sample.stopped for sample in rollout.samples[:size]] for rollout in rollouts])
    default_buffer = limit // 5 if loss.kind == "dapo" else 0
    buffer = default_buffer if loss.overlong_buffer is None else loss.overlong_buffer
    if buffer:
        rewards -= np.maximum(lengths - (limit - buffer), 0) / buffer
    normalize = loss.kind != "dr_grpo" if loss.normalize is None else loss.normalize
    advantages = np.asarray(
        floored_advantages(rewards, normalize=normalize, std_floor=config.reward.advantage_std_floor)
    )
    trained = ~np.isnan(rewards) & (stopped | (not loss.mask_truncated))
    return [
        ScoredGroup(rollout, result, advantage * np.float32(result.gate) * kept, kept)
        for rollout, result, advantage, kept in zip(rollouts, scores, advantages, trained, strict=True)
    ]
