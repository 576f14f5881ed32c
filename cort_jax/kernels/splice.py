"""Token credit from the values of a response's prefixes."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from cort_jax.kernels.arguments import FRACTION, primitive
from cort_jax.kernels.row_blocks import by_row_blocks


@primitive(decay=FRACTION)
@jax.jit
def splice_advantages(values: ArrayLike, mask: ArrayLike, *, decay: float = 0.6) -> jax.Array:
    """Each token's change in value, and those after it at a discount: `Â_t = Σ_n decay^n · δ_(t+n)`.

    `δ_t = V(t + 1) − V(t)`, and it is 0 on padding. The result has no gradient.

    Args:
        values: `[..., T + 1]`: V(t), the reward to expect after the first t tokens.
        mask: `[..., T]`, true on real tokens.
        decay: 0 credits a token with its own change alone, and 1 with all that follow too.

    Returns:
        `[..., T]`, 0 on padding.

    Example:
        >>> splice_advantages(jnp.array([0.5, 0.5, 1.0, jnp.nan]), jnp.array([1, 1, 0]), decay=0.5).tolist()
        [0.25, 0.5, 0.0]
    """
    values, mask = jax.lax.stop_gradient(jnp.asarray(values, jnp.float32)), jnp.asarray(mask, bool)
    if not mask.ndim or values.shape[-1:] != (mask.shape[-1] + 1,):
        raise ValueError(
            f"splice_advantages needs T + 1 values for T tokens, not {values.shape} for {mask.shape}."
        )
    return by_row_blocks(_discounted_changes, values, mask, jnp.asarray(decay)[..., None])


def _discounted_changes(values: jax.Array, mask: jax.Array, decay: jax.Array) -> jax.Array:
    """`[..., T + 1]`, `[..., T]` and `[..., 1]` to `[..., T]`."""
    changes = jnp.where(mask, jnp.diff(values), 0.0)
    sums = jax.lax.platform_dependent(changes, decay, cpu=_token_by_token, default=_by_doubling)
    return jnp.where(mask, sums, 0.0)


def _token_by_token(changes: jax.Array, decay: jax.Array) -> jax.Array:
    def add(later: jax.Array, change: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = change + decay[..., 0] * later
        return total, total

    _, sums = jax.lax.scan(add, jnp.zeros_like(changes.sum(-1)), jnp.moveaxis(changes, -1, 0), reverse=True)
    return jnp.moveaxis(sums, 0, -1)


def _by_doubling(changes: jax.Array, decay: jax.Array) -> jax.Array:
    """Each pass doubles how far the sums reach. An accelerator would launch kernels for every token."""
    sums, reach = changes, 1
    while reach < changes.shape[-1]:
        later = jnp.concatenate([sums[..., reach:], jnp.zeros_like(sums[..., :reach])], -1)
        sums = sums + decay.astype(jnp.float32) ** reach * later
        reach *= 2
    return sums
