"""Attention over a stream, in memory linear in its length.

The stream is cut into blocks of B tokens. A loop visits only the pairs of blocks in which a query sees a key,
and keeps a running softmax. The backward pass visits the same pairs and computes their scores again.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from cort_jax.engine.stream import Stream
from cort_jax.models.linear import COSTLY

MASKED = -1e30  # finite, so that a query that has seen no key yet gives no NaN


class Blocks(NamedTuple):
    """A stream as `[N / B, B]`, and the first `visits` of `pairs` (query block, key block) to visit."""

    stream: Stream
    pairs: Array
    visits: Array


def find_blocks(stream: Stream, block: int) -> Blocks:
    blocked = jax.tree.map(lambda field: field.reshape(-1, block), stream._replace(rows=None, chunks=None))
    blocks = jnp.arange(len(blocked.start))
    own = (blocked.start.min(1)[:, None] // block <= blocks) & (blocks <= blocks[:, None])
    start, end = blocked.prompt_start[..., None], blocked.prompt_end[..., None]
    prompt = jnp.any((start < end) & (start // block <= blocks) & (blocks * block < end), 1)
    visited = own | prompt
    return Blocks(blocked, jnp.argwhere(visited, size=visited.size), visited.sum())


def blockwise_attention(
    q: Array, k: Array, v: Array, blocks: Blocks, window: Array, sinks: Array | None = None
) -> Array:
    """Queries `[N, H, E]`, keys and values `[N, K, E]` -> `[N, H, E]`.

    `sinks [H]` are scores that take part in each head's softmax, and have no value.
    """
    count, block = blocks.stream.start.shape
    kv_heads, width = k.shape[1:]

    def to_blocks(x: Array) -> Array:
        """`[N / B, K, heads that share a key x B, E]`"""
        return x.reshape(count, block, -1, width).swapaxes(1, 2).reshape(count, kv_heads, -1, width)

    if sinks is not None:
        sinks = jnp.repeat(sinks, block).reshape(kv_heads, -1, 1)
    mixed = _attend(to_blocks(q * width**-0.5), to_blocks(k), to_blocks(v), sinks, blocks, window)
    return mixed.reshape(count, -1, block, width).swapaxes(1, 2).reshape(q.shape)


def _product(subscripts: str, left: Array, right: Array) -> Array:
    return jnp.einsum(subscripts, left.astype(right.dtype), right, preferred_element_type=jnp.float32)


def _get(x: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def _put(x: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(x, value, index, 0, allow_negative_indices=False)


def _scores(q: Array, k: Array, blocks: Blocks, window: Array, i: Array, j: Array) -> Array:
    """`[K, heads that share a key x B, B]` for query block i and key block j."""
    query = jax.tree.map(lambda field: _get(field, i)[:, None], blocks.stream)
    block = len(query.start)
    own, key = i * block + jnp.arange(block)[:, None], j * block + jnp.arange(block)
    visible = query.sees(own, key) & (query.positions - _get(blocks.stream.positions, j) < window)
    scores = _product("kqe,kte->kqt", _get(q, i), _get(k, j))
    return jnp.where(visible, scores.reshape(-1, block, block), MASKED).reshape(scores.shape)


def _forward(
    q: Array, k: Array, v: Array, sinks: Array | None, blocks: Blocks, window: Array
) -> tuple[Array, tuple[Any, ...]]:
    def visit(index: Array, running: tuple[Array, ...]) -> tuple[Array, ...]:
        i, j = _get(blocks.pairs, index)
        peak, total, mixed = (_get(x, i) for x in running)
        scores = _scores(q, k, blocks, window, i, j)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        total = total * decay + weights.sum(-1, keepdims=True)
        mixed = mixed * decay + _product("kqt,kte->kqe", weights, _get(v, j))
        return tuple(_put(x, i, new) for x, new in zip(running, (new_peak, total, mixed), strict=True))

    zeros = jnp.zeros_like(q, jnp.float32)
    start = zeros[..., :1] + (MASKED if sinks is None else sinks), zeros[..., :1] + (sinks is not None), zeros
    peak, total, mixed = lax.fori_loop(0, blocks.visits, visit, start)
    mixed, normalizer = checkpoint_name(((mixed / total).astype(q.dtype), peak + jnp.log(total)), COSTLY)
    return mixed, (q, k, v, sinks, blocks, window, mixed, normalizer)


def _backward(residuals: tuple[Any, ...], d_mixed: Array) -> tuple[Array | None, ...]:
    q, k, v, sinks, blocks, window, mixed, normalizer = residuals
    baseline = jnp.sum(mixed.astype(jnp.float32) * d_mixed, -1, keepdims=True)

    def visit(index: Array, grads: tuple[Array, ...]) -> tuple[Array, ...]:
        i, j = _get(blocks.pairs, index)
        weights = jnp.exp(_scores(q, k, blocks, window, i, j) - _get(normalizer, i))
        d_scores = weights * (_product("kqe,kte->kqt", _get(d_mixed, i), _get(v, j)) - _get(baseline, i))
        parts = (
            (i, _product("kqt,kte->kqe", d_scores, _get(k, j))),
            (j, _product("ktq,kqe->kte", d_scores.mT, _get(q, i))),
            (j, _product("ktq,kqe->kte", weights.mT, _get(d_mixed, i))),
        )
        return tuple(_put(x, at, _get(x, at) + part) for x, (at, part) in zip(grads, parts, strict=True))

    grads = lax.fori_loop(0, blocks.visits, visit, tuple(jnp.zeros_like(x, jnp.float32) for x in (q, k, v)))
    d_sinks = None if sinks is None else -jnp.sum(jnp.exp(sinks - normalizer) * baseline, 0)
    return (*(grad.astype(q.dtype) for grad in grads), d_sinks, None, None)


@jax.custom_vjp
def _attend(q: Array, k: Array, v: Array, sinks: Array | None, blocks: Blocks, window: Array) -> Array:
    return _forward(q, k, v, sinks, blocks, window)[0]


_attend.defvjp(_forward, _backward)
