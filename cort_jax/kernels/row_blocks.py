"""Runs a function of independent rows on a few rows at a time, where that is faster."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

LARGE = 2**22  # entries, from which a whole array's intermediates cost more than a loop
BLOCK = 2**17  # entries whose intermediates stay in a CPU's cache


def by_row_blocks(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, from arrays `[..., T]` to arrays `[..., T']`, where no row affects another.

    On a CPU, XLA writes a sum's or a scan's operands out in full, and for a large batch the fresh memory
    costs more than the arithmetic. Leading axes broadcast. Every block gets the whole of an argument that has
    none, such as a scalar or None.
    """
    batched = {
        place: jnp.asarray(x) for place, x in enumerate(arguments) if x is not None and jnp.ndim(x) > 1
    }
    batch = jnp.broadcast_shapes(*(x.shape[:-1] for x in batched.values()))
    rows = math.prod(batch)
    width = max((x.shape[-1] for x in batched.values()), default=0)
    # A loop cannot run over an explicitly sharded axis.
    is_sharded = any(any(jax.typeof(x).sharding.spec) for x in batched.values())
    if rows * width < LARGE or is_sharded or not (block := _block_rows(rows, width)):
        return function(*arguments)

    def on_block(parts: dict[int, jax.Array]) -> Any:
        return function(*(parts.get(place, x) for place, x in enumerate(arguments)))

    def cut(x: jax.Array) -> jax.Array:
        return jnp.broadcast_to(x, (*batch, x.shape[-1])).reshape(rows // block, block, x.shape[-1])

    def in_blocks(arrays: dict[int, jax.Array]) -> Any:
        results = jax.lax.map(on_block, jax.tree.map(cut, arrays))
        return jax.tree.map(lambda x: x.reshape(*batch, x.shape[-1]), results)

    return jax.lax.platform_dependent(batched, cpu=in_blocks, default=on_block)


def _block_rows(rows: int, width: int) -> int | None:
    """A divisor of `rows`, since a remainder would cost a copy. None if every divisor is far too small."""
    most = max(1, BLOCK // width)
    return next((count for count in range(most, most // 32, -1) if rows % count == 0), None)
