"""From each response's reward to its advantage: how much better it is than the rest of its group."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from cort_jax.algorithms.config import AlgorithmConfig
from cort_jax.kernels.advantages import floored_advantages, group_advantages
from cort_jax.rewards.base import Scores
from cort_jax.rollouts.rollout import Rollout


def add_advantages(
    rollouts: Sequence[Rollout], scores: Sequence[Scores], config: AlgorithmConfig
) -> list[Rollout]:
    """The rollouts with their rewards, advantages and loss masks.

    GRPO's advantage is `(reward − the group's mean) / the group's std`. Only the first `group_size`
    responses get one; any others only voted.
    """
    loss = config.loss
    size = config.rollout.group_size
    penalty = overlong_penalty(np.array([rollout.limited_lengths[:size] for rollout in rollouts]), config)
    parts = [_Parts.of(each, size) for each in scores]

    if config.reward.standardize:
        rewards, advantages = _standardized_by_part(parts, penalty, config)
    elif any((each.gates != 1).any() or each.floors.any() for each in parts):
        rewards, advantages = _gated(parts, penalty, config)
    else:
        rewards = np.array([each.rewards[:size] for each in scores], float)  # NaN where unscorable
        advantages = np.asarray(
            group_advantages(rewards - penalty, normalize=loss.preset.normalize, eps=loss.advantage_eps)
        )

    truncated = np.array([rollout.truncated[:size] for rollout in rollouts])
    trained = ~np.isnan(rewards) & ~(truncated & loss.mask_truncated)
    constant = ~(_centred(rewards) * trained).any(1)
    groups = zip(rollouts, scores, np.float32(advantages) * trained, trained, constant.tolist(), strict=True)
    return [_scored(*group) for group in groups]


def overlong_penalty(lengths: np.ndarray, config: AlgorithmConfig) -> np.ndarray:
    """DAPO's: what responses of these lengths lose of their reward, from 0 to 1."""
    loss, limit = config.loss, config.rollout.max_new_tokens
    buffer = (
        int(limit * loss.preset.overlong_fraction) if loss.overlong_buffer is None else loss.overlong_buffer
    )
    return np.maximum(lengths - (limit - buffer), 0) / max(buffer, 1) * bool(buffer)


def _scored(
    rollout: Rollout, scores: Scores, advantages: np.ndarray, trained: np.ndarray, constant: bool
) -> Rollout:
    verdicts = scores.details.get("verdicts")
    return replace(
        rollout,
        scores=scores,
        rewards=np.array(scores.rewards),
        advantages=advantages,
        verdicts=None if verdicts is None else np.array(verdicts, np.float32),
        loss_mask=[mask & keep for mask, keep in zip(rollout.loss_mask, trained, strict=False)],
        constant=constant,
    )


class _Parts(NamedTuple):
    """One group's reward as a sum of K parts. `values` is `[K, G]`, `scored` `[G]`, and the rest `[K]`."""

    weights: np.ndarray
    values: np.ndarray
    gates: np.ndarray
    floors: np.ndarray
    scored: np.ndarray

    @classmethod
    def of(cls, scores: Scores, size: int) -> "_Parts":
        parts = scores.parts or [(1.0, scores.rewards.tolist(), scores.gate, scores.std_floor)]
        weights, values, gates, floors = map(np.array, zip(*parts, strict=True))
        return cls(weights, values[:, :size], gates, floors, ~np.isnan(scores.rewards[:size]))

    def total(self, values: ArrayLike, gates: np.ndarray | float = 1.0) -> np.ndarray:
        """`[K, G] -> [G]`, with NaN for an unscorable response."""
        return np.where(self.scored, (self.weights * gates) @ np.nan_to_num(values), np.nan)


def _gated(
    parts: Sequence[_Parts], penalty: np.ndarray, config: AlgorithmConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Rewards and advantages under a vote. An unsure one shrinks them, by a gate or by a floor under the std.

    Dividing by the std of the gated rewards would undo the gate, so the ungated ones set a floor too.
    """
    gated = np.array([each.total(each.values, each.gates) for each in parts])
    ungated = np.array([each.total(each.values) for each in parts])
    scored = ~np.isnan(ungated)
    squares = np.square(_centred(ungated - penalty), dtype=float).sum(1)
    ungated_std = np.sqrt(squares / np.maximum(scored.sum(1) - 1, 1))
    # A part's floor is in the part's own units, and a gate of 0 cancels it.
    floors = [max(abs(each.weights) * each.floors * (each.gates > 0)) for each in parts]
    floor = np.maximum(ungated_std * (scored & (gated != ungated)).any(1), floors)[:, None]
    loss = config.loss
    advantages = floored_advantages(
        gated - penalty, normalize=loss.preset.normalize, eps=loss.advantage_eps, std_floor=floor
    )
    return gated, np.asarray(advantages)


def _standardized_by_part(
    parts: Sequence[_Parts], penalty: np.ndarray, config: AlgorithmConfig
) -> tuple[np.ndarray, np.ndarray]:
    """GDPO's rewards and advantages: each part is standardised within its group before they are summed.

    The sum is divided by its std over the batch, so that its scale does not grow with the number of parts.
    That std is at least what it would be without a vote's gates and floors, or dividing would undo them.
    """
    eps = config.loss.advantage_eps
    standardized = functools.partial(floored_advantages, eps=eps)
    gated = np.array(
        [each.total(standardized(each.values, std_floor=each.floors[:, None]), each.gates) for each in parts]
    )
    advantages = _centred(gated - penalty)
    if config.loss.preset.normalize and advantages.any():
        ungated = np.array([each.total(standardized(each.values)) for each in parts])
        std = max(each[~np.isnan(gated)].std(ddof=1) for each in (advantages, _centred(ungated - penalty)))
        advantages = advantages / (std + eps)
    return gated, advantages


def _centred(rewards: np.ndarray) -> np.ndarray:
    return np.asarray(floored_advantages(rewards, normalize=False))
