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

    def add(later: jax.Array, change: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = change + decay[..., 0] * later
        return total, total

    _, sums = jax.lax.scan(add, jnp.zeros_like(changes.sum(-1)), jnp.moveaxis(changes, -1, 0), reverse=True)
    return jnp.where(mask, jnp.moveaxis(sums, 0, -1), 0.0)
