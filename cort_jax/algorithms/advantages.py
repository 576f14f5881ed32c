"""From each response's reward to its advantage: how much better it is than the rest of its group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cort_jax.algorithms.config import AlgorithmConfig
from cort_jax.algorithms.rollouts import Rollout
from cort_jax.kernels.advantages import floored_advantages
from cort_jax.rewards.base import Part, Scores


def add_advantages(
    rollouts: Sequence[Rollout], scores: Sequence[Scores], config: AlgorithmConfig
) -> list[Rollout]:
    """The rollouts with their rewards, advantages and loss masks.

    For most rewards this is `(reward − the group's mean) / the group's std`. Only the first `group_size`
    responses get an advantage; any others only voted.

    A vote that is unsure shrinks its advantages on purpose, by a gate that multiplies them or by a floor
    under the std. Dividing by the std of the shrunk rewards would undo that, so the unshrunk ones set it.
    """
    loss, size = config.loss, config.rollout.group_size
    lengths = np.array([rollout.lengths[:size] for rollout in rollouts])
    truncated = np.array([rollout.truncated[:size] for rollout in rollouts])
    penalty = overlong_penalty(lengths, config)
    normalize, eps = loss.preset.normalize, loss.advantage_eps

    shrunk, plain = np.stack([_totals(each, config) for each in scores], 1)  # each [groups, G]
    scored = ~np.isnan(plain)
    if config.reward.standardize:
        advantages = _centred(shrunk - penalty)
        if normalize and advantages.any():  # over the batch, so that the scale does not grow with the parts
            spread = max(each[scored].std(ddof=1) for each in (advantages, _centred(plain - penalty)))
            advantages = advantages / (spread + eps)
    else:
        squares = np.square(_centred(plain - penalty), dtype=float).sum(1, keepdims=True)
        spread = np.sqrt(squares / np.maximum(scored.sum(1, keepdims=True) - 1, 1))
        floor = np.maximum(spread * (scored & (shrunk != plain)).any(1, keepdims=True), _std_floors(scores))
        advantages = np.asarray(
            floored_advantages(shrunk - penalty, normalize=normalize, eps=eps, std_floor=floor)
        )
    trained = scored & ~(truncated & loss.mask_truncated)
    constant = ~(_centred(shrunk) * trained).any(1)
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


def _totals(scores: Scores, config: AlgorithmConfig) -> np.ndarray:
    """`[2, G]`: the rewards with their gates and floors, and without. NaN marks an unscorable response.

    With `reward.standardize`, they are GDPO's sum of parts that are each standardised within the group.
    """
    size = config.rollout.group_size
    weights, values, gates, floors = map(np.array, zip(*_parts(scores), strict=True))
    floored = plain = values[:, :size]
    if config.reward.standardize:
        floored, plain = (
            floored_advantages(plain, eps=config.loss.advantage_eps, std_floor=floor[:, None])
            for floor in (floors, 0 * floors)
        )
    totals = [(weights * gates) @ np.nan_to_num(floored), weights @ np.nan_to_num(plain)]
    return np.where(np.isnan(scores.rewards[:size]), np.nan, totals)


def _parts(scores: Scores) -> Sequence[Part]:
    return scores.parts or [(1.0, scores.rewards.tolist(), scores.gate, scores.std_floor)]


def _std_floors(scores: Sequence[Scores]) -> np.ndarray:
    """`[groups, 1]`: each group's highest std floor, in units of its total. A gate of 0 cancels a floor."""
    floors = (
        (abs(weight) * floor * (gate > 0) for weight, _, gate, floor in _parts(each)) for each in scores
    )
    return np.array([[max(own)] for own in floors])


def _centred(rewards: np.ndarray) -> np.ndarray:
    return np.asarray(floored_advantages(rewards, normalize=False))
