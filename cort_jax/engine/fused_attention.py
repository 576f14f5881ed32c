"""`paged_attention` as one Pallas kernel, for NVIDIA GPUs. It reads only the pages that hold tokens.

A row attends to two spans of pages, its prompt's and its own. The rows of a group are neighbours, so the
first of them reads the prompt for all. Where rows are few, each span is split between several programs to
keep the GPU full. Every program writes a softmax over its own tokens, and a second kernel merges those.

It uses Pallas's Triton backend, which serves every card from Ampere on.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu

from cort_jax.engine.attention import MASKED
from cort_jax.engine.paged_attention import Pools
from cort_jax.engine.stream import power_of_two

_LEAST_QUERIES = 16  # that Triton multiplies at once
_MOST_SHARED_QUERIES = 32
_BLOCK_BYTES = 8192  # of keys; with five stages of keys and values, that fits a desktop card
_STAGES = 5
_WARPS = 4
_PROGRAMS = 512  # spans are split until there are about this many
_MOST_SPLITS = 16


class Spans(NamedTuple):
    """The pages of R rows. The other fields are `[2, R]`, for each row's prompt and then its response.

    Attributes:
        pages: `[n]` the pages of one span after those of another.
        starts: Where in `pages` the span begins.
        first: The position of its first token.
        filled: How many of its tokens may be read, besides what causality hides.
        readers: How many rows read it, from this one on; 0 if an earlier row reads it for this one.
    """

    pages: Any
    starts: Any
    first: Any
    filled: Any
    readers: Any


def takes_heads(width: int) -> bool:
    return 16 <= width <= 512 and width == power_of_two(width)


def most_readers(heads: int, kv_heads: int) -> int:
    """How many rows one program serves from a prompt's span."""
    return max(1, _MOST_SHARED_QUERIES // (heads // kv_heads))


def block_tokens(page_tokens: int, width: int, dtype: Any) -> int:
    """How many of a page's tokens are read together."""
    return min(page_tokens, max(16, _BLOCK_BYTES // (width * dtype.itemsize)))


def fused_attention(
    q: Array,
    positions: Array,
    window: Array,
    pools: Pools,
    spans: Spans,
    sinks: Array | None = None,
    *,
    interpret: bool = False,
) -> Array:
    """`[R, H, E] -> [R, H, E]`. `sinks [H]` are scores with no value."""
    rows, heads, width = q.shape
    _, kv_heads, page_tokens, _ = pools[1].shape
    splits = min(_MOST_SPLITS, power_of_two(_PROGRAMS / (rows * kv_heads)))
    together = math.gcd(rows * heads, max(1, 16 // splits))
    block = block_tokens(page_tokens, width, pools[1].dtype)
    mixed, log_totals = pl.pallas_call(
        functools.partial(_kernel, splits=splits, block=block),
        out_shape=[
            jax.ShapeDtypeStruct((2 * splits, rows * heads, width), q.dtype),
            jax.ShapeDtypeStruct((2 * splits, rows * heads), jnp.float32),
        ],
        grid=(kv_heads, rows, 2 * splits),
        compiler_params=plgpu.CompilerParams(num_warps=_WARPS, num_stages=_STAGES),
        interpret=interpret,
        name="paged_decode",
    )(
        q.reshape(-1, width).astype(pools[0].dtype),
        positions,
        jnp.asarray(window, jnp.int32)[None],
        *pools,
        spans,
    )
    merged = pl.pallas_call(
        _merge,
        out_shape=jax.ShapeDtypeStruct((rows * heads, width), q.dtype),
        grid=(rows * heads // together,),
        in_specs=[
            pl.BlockSpec((2 * splits, together, width), lambda index: (0, index, 0)),
            pl.BlockSpec((2 * splits, together), lambda index: (0, index)),
            pl.BlockSpec((together,), lambda index: (index,)),
        ],
        out_specs=pl.BlockSpec((together, width), lambda index: (index, 0)),
        compiler_params=plgpu.CompilerParams(num_warps=4),
        interpret=interpret,
        name="paged_decode_merge",
    )(mixed, log_totals, jnp.full(rows * heads, MASKED) if sinks is None else jnp.tile(sinks, rows))
    return merged.reshape(q.shape)


def _merge(mixed: Any, log_totals: Any, sinks: Any, out: Any) -> None:
    """The softmax of some queries, from those of their parts. XLA would take three kernels."""
    peak = jnp.maximum(log_totals[...].max(0), sinks[...])
    weights = jnp.exp(log_totals[...] - peak[None])
    total = weights.sum(0) + jnp.exp(sinks[...] - peak)
    out[...] = ((mixed[...] * weights[..., None]).sum(0) / total[:, None]).astype(out.dtype)


def _kernel(
    q: Any,
    positions: Any,
    window: Any,
    keys: Any,
    values: Any,
    spans: Spans,
    mixed_out: Any,
    log_totals_out: Any,
    *,
    splits: int,
    block: int,
) -> None:
    """One split of one span, for one key-value head. `q` is `[R x H, E]`."""
    kv_head, row, part = (pl.program_id(axis) for axis in range(3))
    _, kv_heads, page_tokens, width = values.shape
    heads = q.shape[0] // positions.shape[0]
    sharing = heads // kv_heads

    def attend(side: int, most_rows: int) -> None:
        start, first, filled, readers = (field[side, row] for field in spans[1:])
        lanes = jnp.arange(max(_LEAST_QUERIES, power_of_two(most_rows * sharing)))
        is_query = lanes < readers * sharing
        lane_rows = row + lax.div(lanes, sharing)
        places = lane_rows * heads + kv_head * sharing + lax.rem(lanes, sharing)
        cells = places[:, None], jnp.arange(width)[None]
        queries = plgpu.load(q.at[cells], mask=is_query[:, None], other=0)
        # Both count tokens from the span's start.
        newest = plgpu.load(positions.at[lane_rows], mask=is_query, other=0) - first
        oldest = newest - window[0] + 1
        newest = jnp.minimum(newest, filled - 1)
        begin = lax.div(jnp.maximum(0, jnp.where(is_query, oldest, filled).min()), block)
        end = lax.div(jnp.where(is_query, newest, -1).max() + block, block)
        blocks = lax.div(jnp.maximum(0, end - begin) + splits - 1, splits)
        begin += (part - side * splits) * blocks

        def add_block(index: Array, softmax: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            peak, total, mixed = softmax
            token = index * block
            page = spans.pages[start + lax.div(token, page_tokens)]
            where = page, kv_head, pl.ds(pl.multiple_of(lax.rem(token, page_tokens), block), block)
            scores = plgpu.dot(queries, keys[where], trans_b=True) * width**-0.5
            tokens = token + jnp.arange(block)
            visible = (tokens[None] >= oldest[:, None]) & (tokens[None] <= newest[:, None])
            scores = jnp.where(visible, scores, MASKED)
            new_peak = jnp.maximum(peak, scores.max(1))
            weights = jnp.where(visible, jnp.exp(scores - new_peak[:, None]), 0)
            decay = jnp.exp(peak - new_peak)
            mixed = mixed * decay[:, None] + plgpu.dot(weights.astype(values.dtype), values[where])
            return new_peak, total * decay + weights.sum(1), mixed

        zeros = jnp.zeros(len(lanes), jnp.float32)
        empty = zeros + MASKED, zeros, jnp.zeros(queries.shape, jnp.float32)
        peak, total, mixed = lax.fori_loop(begin, jnp.minimum(end, begin + blocks), add_block, empty)
        total = jnp.maximum(total, 1)  # it is 0 where nothing was visible
        mixed = (mixed / total[:, None]).astype(mixed_out.dtype)
        plgpu.store(mixed_out.at[part, *cells], mixed, mask=is_query[:, None])
        plgpu.store(log_totals_out.at[part, places], peak + jnp.log(total), mask=is_query)

    pl.when((part < splits) & (spans.readers[0, row] > 0))(lambda: attend(0, most_readers(heads, kv_heads)))
    pl.when(part >= splits)(lambda: attend(1, 1))
