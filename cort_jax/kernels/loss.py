"""The clipped policy loss in five forms.

GRPO is arXiv 2402.03300, Dr. GRPO 2503.20783, DAPO 2503.14476, GSPO 2507.18071 and CISPO 2506.13585.
"""

import functools
from typing import Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cort_jax.kernels.arguments import FRACTION, NOT_NEGATIVE, POSITIVE, primitive
from cort_jax.kernels.row_blocks import by_row_blocks

# Log-ratios are clamped before `exp`, which would otherwise overflow in the backward pass.
LOG_RATIO_LIMIT = 20.0


class LossPreset(NamedTuple):
    """All that a loss's name stands for. `policy_loss` reads the first five, and training reads them all.

    Attributes:
        aggregate: `response` is the mean over a response's tokens and then over responses, `token` the mean
            over all tokens, and `constant` the sum divided by responses × the length limit.
        sequence_ratio: Every token takes the geometric mean of its response's ratios.
        clip_weight: The clipped ratio only weights a token's log-probability, so no token loses its gradient.
        normalize: Advantages are divided by their group's std.
        sampling_rounds: How often a step may sample, to replace groups whose rewards are all equal.
        overlong_fraction: The last part of the length limit, over which rewards fall by up to 1.
    """

    clip_low: float = 0.2
    clip_high: float = 0.2
    aggregate: Literal["response", "token", "constant"] = "response"
    sequence_ratio: bool = False
    clip_weight: bool = False
    normalize: bool = True
    sampling_rounds: int = 1
    overlong_fraction: float = 0.0


LOSS_PRESETS = {
    "grpo": LossPreset(),
    "dr_grpo": LossPreset(aggregate="constant", normalize=False),
    "dapo": LossPreset(clip_high=0.28, aggregate="token", sampling_rounds=10, overlong_fraction=0.2),
    "gspo": LossPreset(clip_low=3e-4, clip_high=4e-4, sequence_ratio=True),
    "cispo": LossPreset(clip_low=1.0, clip_high=4.0, aggregate="token", clip_weight=True),
}


def log_ratio(logp: ArrayLike, other_logp: ArrayLike, mask: ArrayLike) -> jax.Array:
    """`logp − other_logp`, clamped, and 0 on padding. The gradient reaches `logp` alone. All `[..., T]`."""
    difference = jnp.asarray(logp, jnp.float32) - jax.lax.stop_gradient(jnp.asarray(other_logp, jnp.float32))
    return jnp.clip(jnp.where(mask, difference, 0.0), -LOG_RATIO_LIMIT, LOG_RATIO_LIMIT)


def kl_estimate(logp: ArrayLike, ref_logp: ArrayLike, mask: ArrayLike) -> jax.Array:
    """`exp(d) − d − 1` with `d = ref_logp − logp`, and 0 on padding. All `[..., T]`."""
    gap = -log_ratio(logp, ref_logp, mask)
    return jnp.expm1(gap) - gap


def token_losses(
    logp: ArrayLike,
    old_logp: ArrayLike,
    advantages: ArrayLike,
    mask: ArrayLike,
    *,
    clip_low: ArrayLike,
    clip_high: ArrayLike,
    sequence_log_ratio: ArrayLike | None = None,
    clip_weight: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """Each token's clipped loss, and 1 where it was clipped. It is elementwise, so any packing will do.

    `sequence_log_ratio` is the mean of `log_ratio` over each token's response. It selects the GSPO-token
    ratio, which has the response's value and the token's gradient. All arrays are `[..., T]`.
    """
    mask = jnp.asarray(mask, bool)
    advantages = jax.lax.stop_gradient(jnp.where(mask, jnp.asarray(advantages, jnp.float32), 0.0))
    if sequence_log_ratio is None:
        ratio = jnp.exp(log_ratio(logp, old_logp, mask))
    else:
        shared = jax.lax.stop_gradient(log_ratio(sequence_log_ratio, 0.0, mask))
        ratio = jnp.exp(shared + log_ratio(logp, logp, mask))

    if clip_weight:
        weight = jax.lax.stop_gradient(jnp.clip(ratio, 1.0 - clip_low, 1.0 + clip_high))
        return -weight * advantages * jnp.where(mask, logp, 0.0), (weight != ratio).astype(jnp.float32)
    bound = jnp.where(advantages > 0, 1.0 + clip_high, 1.0 - clip_low)
    clipped = ((advantages > 0) & (ratio > bound)) | ((advantages < 0) & (ratio < bound))
    return -advantages * jnp.where(clipped, bound, ratio), clipped.astype(jnp.float32)


@primitive(clip_low=FRACTION, clip_high=NOT_NEGATIVE, kl_coef=NOT_NEGATIVE, max_tokens=POSITIVE)
def policy_loss(
    logp: ArrayLike,
    old_logp: ArrayLike,
    advantages: ArrayLike,
    mask: ArrayLike,
    *,
    kind: str = "grpo",
    clip_low: float | None = None,
    clip_high: float | None = None,
    ref_logp: ArrayLike | None = None,
    kl_coef: float = 0.0,
    max_tokens: int | None = None,
    denominator: ArrayLike | None = None,
) -> jax.Array:
    """The aggregate over a batch of `−min(ρÂ, clip(ρ, 1 − clip_low, 1 + clip_high) Â) + kl_coef · KL`.

    `ρ = exp(logp − old_logp)`, and `KL = exp(d) − d − 1` with `d = ref_logp − logp`. Both exponents are
    clamped to ±20. The gradient reaches `logp` alone. A response with no real token counts in no
    denominator, and an empty batch gives 0.

    Args:
        logp: `[..., T]`, under the policy being trained.
        old_logp: `[..., T]`, under the policy that sampled.
        advantages: `[..., T]`; or `[...]` or `[..., 1]`, for one value per response.
        mask: `[..., T]`, true on real tokens.
        kind: `grpo`, `dr_grpo`, `dapo`, `gspo` or `cispo`. Sets the ratio, the aggregate and the default
            clip range. `cispo`'s loss is `−clip(ρ) Â logp`, with no gradient through ρ.
        clip_low: Replaces the kind's lower clip.
        clip_high: Replaces the kind's upper clip.
        ref_logp: `[..., T]`, under the frozen reference.
        kl_coef: The weight of the KL term. Needs `ref_logp`.
        max_tokens: The length limit by which `dr_grpo` divides; T if omitted.
        denominator: Replaces this batch's divisor with the whole update's, so that the losses of
            micro-batches add up: responses for `grpo` and `gspo`, tokens for `dapo` and `cispo`, and
            responses × `max_tokens` for `dr_grpo`.

    Returns:
        A scalar.

    Example:
        >>> logp, advantages, mask = jnp.zeros((2, 3)), jnp.array([[1.0], [-1.0]]), jnp.tri(2, 3)[::-1]
        >>> round(policy_loss(logp, logp, advantages, mask, kind="dapo").item(), 4)
        -0.3333
    """
    if kind not in LOSS_PRESETS:
        raise ValueError(f"Unknown loss kind {kind!r}. Choose from: {', '.join(LOSS_PRESETS)}.")
    if ref_logp is None and not isinstance(kl_coef, jax.core.Tracer) and kl_coef != 0:
        raise ValueError("kl_coef is not 0, so policy_loss needs ref_logp.")
    preset = LOSS_PRESETS[kind]
    logp, old_logp, advantages, mask = map(jnp.asarray, (logp, old_logp, advantages, mask))
    chex.assert_equal_shape([logp, old_logp, mask])
    if advantages.shape == logp.shape[:-1]:
        advantages = advantages[..., None]
    if advantages.ndim not in (0, logp.ndim):
        raise ValueError(
            f"policy_loss needs advantages of shape {logp.shape}, one for each token, or {logp.shape[:-1]}, "
            f"one for each response. They have the shape {advantages.shape}."
        )

    sums, lengths = by_row_blocks(
        functools.partial(_response_losses, preset),
        logp,
        old_logp,
        advantages,
        mask,
        None if ref_logp is None else jnp.asarray(ref_logp),
        preset.clip_low if clip_low is None else clip_low,
        preset.clip_high if clip_high is None else clip_high,
        kl_coef,
    )

    responses = (lengths > 0).sum(dtype=jnp.float32)
    if preset.aggregate == "response":
        sums, divisor = sums / jnp.maximum(lengths, 1.0), responses
    elif preset.aggregate == "token":
        divisor = lengths.sum()
    else:
        divisor = responses * (logp.shape[-1] if max_tokens is None else max_tokens)
    if denominator is not None:
        divisor = jnp.asarray(denominator, jnp.float32)
    return sums.sum() / jnp.where(divisor > 0, divisor, 1.0)


def _response_losses(
    preset: LossPreset,
    logp: jax.Array,
    old_logp: jax.Array,
    advantages: jax.Array,
    mask: jax.Array,
    ref_logp: jax.Array | None,
    clip_low: float,
    clip_high: float,
    kl_coef: float,
) -> tuple[jax.Array, jax.Array]:
    """From `[..., T]`, each response's summed loss and its length, both `[..., 1]`."""
    mask = mask.astype(bool)
    lengths = mask.sum(-1, keepdims=True, dtype=jnp.float32)
    shared = None
    if preset.sequence_ratio:
        shared = log_ratio(logp, old_logp, mask).sum(-1, keepdims=True) / jnp.maximum(lengths, 1.0)
    losses, _ = token_losses(
        logp,
        old_logp,
        advantages,
        mask,
        clip_low=clip_low,
        clip_high=clip_high,
        sequence_log_ratio=shared,
        clip_weight=preset.clip_weight,
    )
    if ref_logp is not None:
        losses += kl_coef * kl_estimate(logp, ref_logp, mask)
    return losses.sum(-1, keepdims=True), lengths
