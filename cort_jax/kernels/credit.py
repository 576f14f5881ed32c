"""CoRT: token credit by counterfactual replay (arXiv 2607.25659)."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cort_jax.kernels.arguments import FRACTION, POSITIVE, Range, primitive
from cort_jax.kernels.row_blocks import by_row_blocks

_STRENGTH: Range = (lambda eta: 0 <= eta < 2, "at least 0 and below 2, where every weight is positive")


@primitive()
@jax.jit
def token_contrast(logp_with: ArrayLike, logp_without: ArrayLike, mask: ArrayLike) -> jax.Array:
    """How much the criteria raise each token's log-probability: `Δ = log π(y | x⁺) − log π(y | x⁻)`.

    Args:
        logp_with: `[..., T]`, after the prompt with its criteria.
        logp_without: `[..., T]`, the same tokens after the prompt without them.
        mask: `[..., T]`, true on real tokens.

    Returns:
        `[..., T]`, 0 on padding.

    Example:
        >>> token_contrast(jnp.array([-1.0, -2.0]), jnp.array([-3.0, jnp.nan]), jnp.array([1, 0])).tolist()
        [2.0, 0.0]
    """
    logp_with, logp_without = jnp.asarray(logp_with, jnp.float32), jnp.asarray(logp_without, jnp.float32)
    mask = jnp.asarray(mask, bool)
    chex.assert_equal_shape_suffix([logp_with, logp_without, mask], 1)
    return jnp.where(mask, logp_with - logp_without, 0.0)


@primitive()
@jax.jit
def smoothstep(step: ArrayLike, length: ArrayLike) -> jax.Array:
    """The ramp `λ = 3u² − 2u³` with `u = clip(step / length, 0, 1)`. Steps count from 0; length 0 gives 1.

    Example:
        >>> smoothstep(jnp.array([0, 25, 50, 200]), 100).tolist()
        [0.0, 0.15625, 0.5, 1.0]
    """
    step, length = jnp.asarray(step, jnp.float32), jnp.asarray(length, jnp.float32)
    ramps = length > 0
    progress = jnp.where(ramps & (step < length), jnp.maximum(step, 0) / jnp.where(ramps, length, 1.0), 1.0)
    return progress * progress * (3.0 - 2.0 * progress)


@primitive(eta=_STRENGTH, tau=POSITIVE, ramp=FRACTION)
@jax.jit
def margin_weights(
    contrast: ArrayLike,
    mask: ArrayLike,
    *,
    eta: float = 0.5,
    tau: float = 1.0,
    bias: float = 0.0,
    ramp: ArrayLike = 1.0,
) -> jax.Array:
    """Token weights `w̃ = 1 + eta · ramp · (sigmoid(tau (Δ − bias)) − ½)`, divided by their mean.

    The mean is over a response's real tokens, so credit moves between tokens and its total stays the same.

    Args:
        contrast: `[..., T]`, Δ from `token_contrast`.
        mask: `[..., T]`, true on real tokens.
        eta: The strength. Every weight is positive for `0 ≤ eta < 2`, and 0 gives uniform credit.
        tau: The sigmoid's sharpness.
        bias: The contrast that earns a neutral weight.
        ramp: λ from `smoothstep`.

    Returns:
        `[..., T]`, 0 on padding.

    Example:
        >>> weights = margin_weights(jnp.array([2.0, -2.0, 9.0]), jnp.array([1, 1, 0]))
        >>> [round(weight, 4) for weight in weights.tolist()]
        [1.1904, 0.8096, 0.0]
    """
    contrast, mask = jnp.asarray(contrast, jnp.float32), jnp.asarray(mask, bool)
    chex.assert_equal_shape_suffix([contrast, mask], 1)
    return by_row_blocks(_margin_weights, contrast, mask, eta, tau, bias, jnp.asarray(ramp, jnp.float32))


def _margin_weights(
    contrast: jax.Array, mask: jax.Array, eta: float, tau: float, bias: float, ramp: jax.Array
) -> jax.Array:
    # sigmoid(x) − ½ is tanh(x / 2) / 2, which cannot overflow.
    margin = 0.5 * jnp.tanh(0.5 * tau * (jnp.where(mask, contrast, 0.0) - bias))
    raw = jnp.where(mask, 1.0 + eta * ramp * margin, 0.0)
    total = raw.sum(-1, keepdims=True)
    count = mask.sum(-1, keepdims=True, dtype=jnp.float32)
    return raw * (count / jnp.where(count > 0, total, 1.0))


@primitive()
@jax.jit
def token_advantages(advantages: ArrayLike, weights: ArrayLike) -> jax.Array:
    """Spreads a response's advantage over its tokens: `Â = stop_gradient(w) · A`.

    Args:
        advantages: `[...]`, one per response.
        weights: `[..., T]`, from `margin_weights`, or the mask for uniform credit.

    Returns:
        `[..., T]`, 0 where the weight is 0.

    Example:
        >>> token_advantages(jnp.array(-2.0), jnp.array([1.25, 0.75, 0.0])).tolist()
        [-2.5, -1.5, 0.0]
    """
    advantages, weights = jnp.asarray(advantages, jnp.float32), jnp.asarray(weights, jnp.float32)
    chex.assert_rank(advantages, set(range(weights.ndim)))
    return jnp.where(weights != 0, jax.lax.stop_gradient(weights) * advantages[..., None], 0.0)
