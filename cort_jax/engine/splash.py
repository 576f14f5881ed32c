"""Attention through JAX's splash kernel for TPUs, which skips the blocks that the stream's mask empties."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cort_jax.engine.stream import Stream
from cort_jax.models.linear import COSTLY

SMALLEST_BLOCK = 128


def splash_attention(
    stream: Stream, window: int, block: int, *, interpret: bool = False
) -> Callable[..., Array]:
    """A function from queries `[N, H, E]`, keys and values `[N, K, E]` and any sinks `[H]` to `[N, H, E]`."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # slow to import

    index = jnp.arange(len(stream.tokens))
    query = jax.tree.map(lambda field: field[:, None], stream._replace(chunks=None))
    mask = query.sees(index[:, None], index) & (query.positions - stream.positions < window)
    names = ("q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq")
    sizes: dict[str, Any] = {f"block_{name}": math.gcd(block, len(index)) for name in names}
    kernel = splash.make_splash_mha_single_device(
        mask[None],
        block_sizes=splash.BlockSizes(**sizes),
        residual_checkpoint_name=COSTLY,
        interpret=interpret,
    )
    # JAX has made this flag a traced array, and would branch on it in Python. It only names a profiler scope.
    kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=None)

    def attend(q: Array, k: Array, v: Array, sinks: Array | None = None) -> Array:
        by_head = (x.swapaxes(0, 1) for x in (q * q.shape[-1] ** -0.5, k, v))
        return kernel(*by_head, sinks=sinks).swapaxes(0, 1)

    return attend
