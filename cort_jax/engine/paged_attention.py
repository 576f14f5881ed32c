"""Attention of one new token in each of R rows over a paged KV cache.

A layer's keys and its values are each a pool `[pages, K, T, E]`. The cache is never gathered: each page is
multiplied by the queries of the rows that read it, and the results are summed by row. A response's page has
one reader. A prompt's page has up to Q, and is read once for all of them.
"""

import functools
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine.attention import MASKED

Pools: TypeAlias = tuple[Array, Array]  # a layer's keys and values
_Softmax: TypeAlias = tuple[Array, Array, Array]  # each row's peak score, total weight and weighted values

CPU_CHUNK = 32  # pages; a CPU's pool is a multiple of this


class PageTable(NamedTuple):
    """Describes n neighbouring pages, of which those from `used[0]` to `used[1] - 1` hold tokens.

    Attributes:
        readers: `[n, Q]` the rows that read each page; R for none.
        first: `[n]` the position of each page's first token.
        filled: `[n]` how many of its tokens may be read, besides what causality hides.
    """

    readers: Any
    first: Any
    filled: Any
    used: Any


def pool_type(dtype: Any, platform: str) -> Any:
    """To write one token into a bfloat16 pool, XLA would convert a CPU's whole pool and back."""
    return jnp.float32 if platform == "cpu" else dtype


def empty_pools(pages: int, size: int, heads: int, width: int, dtype: Any, platform: str) -> Pools:
    """A CPU keeps each page of keys transposed, as `[K, E, T]`, which makes its products faster."""
    values = jnp.zeros((pages, heads, size, width), pool_type(dtype, platform))
    return values.mT if platform == "cpu" else values, values


def write(pools: Pools, slots: Array, k: Array, v: Array, platform: str) -> Pools:
    """Puts keys and values `[N, K, E]` at the token slots `[N]`. A slot past the pool's end is dropped."""
    _, heads, size, width = pools[1].shape
    blocks, offsets = (slots // size)[:, None] * heads + jnp.arange(heads), (slots % size)[:, None]

    def put(pool: Array, lines: Array, new: Array) -> Array:
        """Through a flat view, or the compiler would transpose the pool to suit the scatter."""
        flat = pool.reshape(-1, *new.shape[lines.ndim :])
        flat = flat.at[lines].set(new.astype(pool.dtype), mode="drop", wrap_negative_indices=False)
        return flat.reshape(pool.shape)

    lines = blocks * size + offsets
    cells = (blocks[..., None] * width + jnp.arange(width)) * size + offsets[..., None]
    written = put(pools[0], cells if platform == "cpu" else lines, k), put(pools[1], lines, v)
    # Without the barrier, attention would slice the flat view, which makes a GPU copy every page it reads.
    return lax.optimization_barrier(written)


def paged_attention(
    q: Array,
    positions: Array,
    window: Array,
    pools: Pools,
    tables: tuple[PageTable, PageTable],
    platform: str,
    sinks: Array | None = None,
) -> Array:
    """`[R, H, E] -> [R, H, E]`. `tables` cover the pool's first pages, for responses, and its last.

    An accelerator reads all that the tables cover, since a loop of varying length would make it wait for the
    host. A CPU reads only the used pages, a few at a time. `sinks [H]` are scores with no value.
    """
    (pages, kv_heads, _, width), (responses, prompts) = pools[1].shape, tables
    queries = (q.astype(pools[0].dtype) * width**-0.5).reshape(len(q), kv_heads, -1, width)
    zeros = jnp.zeros_like(queries, jnp.float32)
    softmax = zeros[..., 0] + MASKED, zeros[..., 0], zeros
    if sinks is not None:
        softmax = zeros[..., 0] + sinks.reshape(kv_heads, -1), zeros[..., 0] + 1, zeros

    def read(table: PageTable, offset: int, size: int, chunk: Any, softmax: _Softmax) -> _Softmax:
        cut = functools.partial(lax.dynamic_slice_in_dim, slice_size=size, allow_negative_indices=False)
        keys, values = (cut(pool, offset + chunk * size) for pool in pools)
        keys = keys if platform == "cpu" else keys.mT
        readers, first, filled = (cut(field, chunk * size) for field in table[:3])
        return _add_pages(softmax, queries, positions, window, keys, values, readers, first, filled)

    for table, offset, size in (
        (responses, 0, min(len(q), CPU_CHUNK)),
        (prompts, pages - len(prompts.first), max(2, len(q) // 8)),
    ):
        if platform == "cpu":
            visit = functools.partial(read, table, offset, size)
            softmax = lax.fori_loop(table.used[0] // size, -(-table.used[1] // size), visit, softmax)
        else:
            softmax = read(table, offset, len(table.first), 0, softmax)
    _, total, mixed = softmax
    return (mixed / jnp.maximum(total, 1)[..., None]).reshape(q.shape).astype(q.dtype)  # an empty row has 0


def _add_pages(
    softmax: _Softmax,
    queries: Array,
    positions: Array,
    window: Array,
    keys: Array,
    values: Array,
    readers: Array,
    first: Array,
    filled: Array,
) -> _Softmax:
    """Adds n pages to the running softmax. With G heads to a key, `queries` are `[R, K, G, E]`.

    `keys` are `[n, K, E, T]` and `values` `[n, K, T, E]`.
    """
    (peak, total, mixed), (pages, kv_heads, size, width) = softmax, values.shape
    reads = jnp.arange(len(queries))[:, None] == readers.ravel()  # [R, n x Q]

    def by_page(x: Array) -> Array:
        """`[R, K, G, ...] -> [n, K, Q, G, ...]`"""
        return x.at[readers].get(mode="clip", wrap_negative_indices=False).swapaxes(1, 2)

    def by_reader(x: Array) -> Array:
        """`[n, K, Q, G, ...] -> [n x Q, K x G x ...]`"""
        return x.swapaxes(1, 2).reshape(readers.size, -1)

    age = (positions.at[readers].get(mode="clip") - first[:, None])[..., None] - jnp.arange(size)
    visible = (jnp.arange(size) < filled[:, None, None]) & (age >= 0) & (age < window)
    visible &= (readers < len(queries))[..., None]
    product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
    scores = product("nkqe,nket->nkqt", by_page(queries).reshape(pages, kv_heads, -1, width), keys)
    scores = jnp.where(
        visible[:, None, :, None], scores.reshape(pages, kv_heads, readers.shape[1], -1, size), MASKED
    )

    # Sums by row are products with `reads`. A scatter's atomic sums would round differently from run to run.
    tops = jnp.where(reads[..., None], by_reader(scores.max(-1)), MASKED).max(1)
    new_peak = jnp.maximum(peak, tops.reshape(peak.shape))
    weights, decay = jnp.exp(scores - by_page(new_peak)[..., None]), jnp.exp(peak - new_peak)
    sums = jnp.matmul(reads.astype(jnp.float32), by_reader(weights.sum(-1)), precision=lax.Precision.HIGHEST)
    parts = weights.astype(values.dtype).reshape(pages, kv_heads, -1, size) @ values
    parts = product(
        "rn,nx->rx", reads.astype(parts.dtype), by_reader(parts.reshape(*scores.shape[:4], width))
    )
    return (
        new_peak,
        total * decay + sums.reshape(total.shape),
        mixed * decay[..., None] + parts.reshape(mixed.shape),
    )
