"""The process reward: how many of a gold solution's step values a response reaches (arXiv 2607.02869)."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cort_jax.errors import UserError
from cort_jax.kernels.arguments import on_host, primitive

STEP_TOLERANCE = 1e-5
VERBOSE_RATIO = 1.5
VERBOSE_FACTOR = 0.95


def _check_values(values: ArrayLike, mask: ArrayLike, gold: ArrayLike, *_: Any, **__: Any) -> None:
    distinct = np.unique(np.concatenate([on_host(values), on_host(gold)]).astype(float))
    distinct = distinct[np.abs(distinct) <= np.finfo(np.float32).max]
    if ((np.diff(distinct) > STEP_TOLERANCE) & (np.diff(distinct.astype(np.float32)) == 0)).any():
        raise UserError(
            "process_reward: float32 holds about seven digits, and would merge some of these values. Number "
            "the distinct values of both lists, as np.unique(..., return_inverse=True) does."
        )


@primitive(_check_values)
@functools.partial(jax.jit, static_argnames="strict")
def process_reward(
    values: ArrayLike, mask: ArrayLike, gold: ArrayLike, gold_mask: ArrayLike, *, strict: bool = True
) -> jax.Array:
    """The values that match a gold one within 1e-5, one to one, as a share of the longer list.

    It is 0 if either list is empty. Values that float32 would merge are refused.

    Args:
        values: `[..., S]`, the response's step values.
        mask: `[..., S]`, true on real steps.
        gold: `[..., S']`, the gold solution's step values.
        gold_mask: `[..., S']`, true on real steps.
        strict: False gives the paper's rule, under which listing many numbers pays: the share of gold values
            that some value matches, times 0.95 if there are over 1.5 times as many values as gold ones.

    Returns:
        `[...]`.

    Example:
        >>> values, gold = jnp.array([9.0, 18.0, 1.0, 2.0]), jnp.array([9.0, 18.0])
        >>> process_reward(values, jnp.ones(4), gold, jnp.ones(2)).item()
        0.5
        >>> round(process_reward(values, jnp.ones(4), gold, jnp.ones(2), strict=False).item(), 4)
        0.95
    """
    values, gold = jnp.asarray(values, jnp.float32), jnp.asarray(gold, jnp.float32)
    mask, gold_mask = jnp.asarray(mask, bool), jnp.asarray(gold_mask, bool)
    chex.assert_equal_shape_suffix([values, mask], 1)
    chex.assert_equal_shape_suffix([gold, gold_mask], 1)
    steps, gold_steps = mask.sum(-1, dtype=jnp.float32), gold_mask.sum(-1, dtype=jnp.float32)
    # NaN is near nothing, so padding needs no further care.
    values, gold = jnp.where(mask, values, jnp.nan), jnp.where(gold_mask, gold, jnp.nan)
    if strict:
        return _count_pairs(values, gold) / jnp.maximum(jnp.maximum(steps, gold_steps), 1.0)
    reached = (jnp.abs(values[..., None, :] - gold[..., None]) <= STEP_TOLERANCE).any(-1)
    share = reached.sum(-1, dtype=jnp.float32) / jnp.maximum(gold_steps, 1.0)
    return jnp.where(steps > VERBOSE_RATIO * gold_steps, VERBOSE_FACTOR * share, share)


def _count_pairs(values: jax.Array, gold: jax.Array) -> jax.Array:
    """The size of the largest one-to-one matching.

    On a line, it is enough to give each gold value, in rising order, the lowest free value in its range.
    """
    gaps = values[..., None, :] - jnp.sort(gold, axis=-1)[..., None]
    starts = jnp.moveaxis((gaps < -STEP_TOLERANCE).sum(-1), -1, 0)
    ends = jnp.moveaxis((gaps <= STEP_TOLERANCE).sum(-1), -1, 0)

    def take(first_free: jax.Array, span: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        candidate = jnp.maximum(first_free, span[0])
        found = candidate < span[1]
        return candidate + found, found

    # Made like the input, because under `shard_map` a loop's state must vary over the same mesh axes.
    _, found = jax.lax.scan(take, jnp.zeros_like(starts.sum(0)), (starts, ends))
    return found.sum(0, dtype=jnp.float32)
