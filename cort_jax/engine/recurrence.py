"""Gated DeltaNet's recurrence over a stream, and over one new token in each row.

A stream is laid out again in chunks of C tokens, each prompt followed by its responses. Within a chunk the
recurrence is a triangular system (arXiv 2406.06484), and a loop carries the state from chunk to chunk. The
loop also keeps the state after the latest prompt, from which each of its responses starts. So a prompt is
computed once, and its gradient is the sum over its responses.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cort_jax.engine.stream import Packed, Stream, power_of_two
from cort_jax.models.delta_net import Tokens, TokensOf
from cort_jax.models.spec import Recurrence

_GO_ON, _FROM_ZERO, _FROM_PROMPT = range(3)


class Chunks(NamedTuple):
    """Where a stream's N tokens lie in M chunks.

    Attributes:
        sources: `[M, C]` stream indices; N in the padding.
        places: `[N]` the inverse, counted over all chunks; M x C for the stream's own padding.
        origins: `[M]` the state that each chunk starts from.
        in_prompt: `[M]`
    """

    sources: Any
    places: Any
    origins: Any
    in_prompt: Any


class State(NamedTuple):
    """What a layer knows of a sequence: `[..., heads, key width, value width]` in float32, and the
    `[..., taps − 1, channels]` that its convolution still reads."""

    memory: Any
    recent: Any


def empty_states(rows: int, shape: Recurrence, dtype: Any) -> State:
    memory = jnp.zeros((rows, shape.value_heads, shape.key_width, shape.value_width), jnp.float32)
    return State(memory, jnp.zeros((rows, shape.taps - 1, shape.channels), dtype))


def with_chunks(streams: Sequence[Packed], size: int) -> list[Packed]:
    """The streams of one round, which get the same number of chunks. Few numbers occur."""
    plans = [_plan(packed, size) for packed in streams]
    least = -(-len(streams[0].stream.tokens) // size)
    count = least + power_of_two(max(max(map(len, plans)) - least, least / 4))
    return [_laid_out(packed, plan, count, size) for packed, plan in zip(streams, plans, strict=True)]


def _plan(packed: Packed, size: int) -> list[tuple[range, int, bool]]:
    """Each chunk's tokens, its origin, and whether it is a prompt's."""
    plan = []
    for group, prompt in packed.prompts.items():
        fork = _FROM_PROMPT if prompt.stop > prompt.start else _FROM_ZERO
        responses = [(span, fork) for (own, _), span in packed.responses.items() if own == group]
        for span, origin in [(prompt, _FROM_ZERO), *responses]:
            for first in range(span.start, span.stop, size):
                tokens = range(first, min(first + size, span.stop))
                plan.append((tokens, origin if first == span.start else _GO_ON, span is prompt))
    return plan


def _laid_out(packed: Packed, plan: list[tuple[range, int, bool]], count: int, size: int) -> Packed:
    length = len(packed.stream.tokens)
    sources, places = np.full((count, size), length, np.int32), np.full(length, count * size, np.int32)
    origins, in_prompt = np.zeros(count, np.int32), np.zeros(count, bool)
    for index, (tokens, origins[index], in_prompt[index]) in enumerate(plan):
        sources[index, : len(tokens)], places[tokens] = tokens, index * size + np.arange(len(tokens))
    chunks = Chunks(sources, places, origins, in_prompt)
    return dataclasses.replace(packed, stream=packed.stream._replace(chunks=chunks))


def over_stream(
    stream: Stream, ends: Array | None, channels: Array, taps: int, tokens_of: TokensOf
) -> tuple[Array, State | None]:
    """A `Recur`. It hands back the states after the tokens `ends`, each a prompt's or a response's last."""
    index, chunks = jnp.arange(len(channels)), stream.chunks
    before_start = jnp.where(stream.prompt_end > stream.prompt_start, stream.prompt_end - 1, len(index))
    previous, earlier = jnp.where(index > stream.start, index - 1, before_start), [channels]
    for _ in range(taps - 1):
        earlier.insert(0, _take(earlier[0], previous))
    tokens = Tokens(*(_take(x, chunks.sources).swapaxes(1, 2) for x in tokens_of(earlier)))
    outputs, memories = _over_chunks(tokens, chunks)
    read = _take(outputs.swapaxes(1, 2).reshape(-1, *outputs.shape[1::2]), chunks.places)
    if ends is None:
        return read, None
    memory = _take(memories, chunks.places[ends] // chunks.sources.shape[1])
    return read, State(memory, jnp.stack([each[ends] for each in earlier[1:]], 1))


def _take(x: Array, indices: Array) -> Array:
    return x.at[indices].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _over_chunks(tokens: Tokens, chunks: Chunks) -> tuple[Array, Array]:
    """From `[M, heads, C, ...]`, the outputs, and the state after each chunk. Padding changes no state."""
    q, k, v, beta, g = tokens
    size, faded = g.shape[-1], g.cumsum(-1)[..., None]
    # How much of token j is left at token i. The `where` comes first, or the exponential would overflow.
    left = jnp.exp(jnp.where(np.tri(size, dtype=bool), faded - faded.mT, -jnp.inf))
    overlap = beta[..., None] * (k @ k.mT) * left
    given = beta[..., None] * jnp.concatenate([v, k * jnp.exp(faded)], -1)
    solved = solve_unit_lower(overlap, given)
    values, keys = jnp.split(solved, [v.shape[-1]], -1)
    last = faded[..., -1:, :]
    terms = values, keys, q * jnp.exp(faded), (q @ k.mT) * left, k * jnp.exp(last - faded), jnp.exp(last)

    def visit(carried: tuple[Array, Array], chunk: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (values, keys, queries, scores, keys_at_end, kept), origin, in_prompt = chunk
        memory = jnp.where(origin == _GO_ON, carried[0], carried[1] * (origin == _FROM_PROMPT))
        corrections = values - keys @ memory
        outputs = queries @ memory + scores @ corrections
        memory = kept * memory + keys_at_end.mT @ corrections
        return (memory, jnp.where(in_prompt, memory, carried[1])), (outputs, memory)

    zero = jnp.zeros((k.shape[1], k.shape[-1], v.shape[-1]), jnp.float32)
    return lax.scan(visit, (zero, zero), (terms, chunks.origins, chunks.in_prompt))[1]


def solve_unit_lower(matrix: Array, given: Array) -> Array:
    """The `[..., C, E]` solution of `(I + L) x = given`, where L is what lies below the matrix's diagonal."""

    def by_blocks(matrix: Array, given: Array) -> Array:
        size = matrix.shape[-1]
        rows, columns = np.indices((size, size))
        inverse = jnp.broadcast_to(jnp.eye(size, dtype=matrix.dtype), matrix.shape)
        for level in range((size - 1).bit_length()):  # each level doubles the inverted diagonal blocks
            joins_two_blocks = (rows > columns) & ((rows ^ columns) >> level == 1)
            inverse -= inverse @ jnp.where(joins_two_blocks, matrix, 0) @ inverse
        return inverse @ given

    # On a CPU, jaxlib 0.10's solver waits for the thread pool that it runs in, so several at once deadlock.
    library = functools.partial(jax.scipy.linalg.solve_triangular, lower=True, unit_diagonal=True)
    return lax.platform_dependent(matrix, given, cpu=by_blocks, default=library)


class Slots(NamedTuple):
    """The states lie in the first of a pool's slots, in an order of their own. Both are `[R]`."""

    of_row: Any
    rows: Any  # the inverse


def one_step(
    pool: State,
    slots: Slots,
    positions: Array,
    live: Array,
    channels: Array,
    _taps: int,
    tokens_of: TokensOf,
) -> tuple[Array, State]:
    """A `Recur` for one token in each of R rows. It hands back the pool, in which only `live` rows change."""
    rows, begun = len(channels), positions > 0
    recent = jnp.where(begun[:, None, None], pool.recent[slots.of_row], 0)
    taps = jnp.concatenate([recent, channels[:, None]], 1)
    recent = jnp.where(live[:, None, None], taps[:, 1:], recent)

    # The states are large and the tokens small, so the tokens are put in the states' order.
    (q, k, v, beta, g), begun, live = jax.tree.map(
        lambda x: x[slots.rows], (tokens_of(list(jnp.unstack(taps, axis=1))), begun, live[:, None])
    )
    memory = jnp.where(begun[:, None, None, None], pool.memory[:rows], 0) * jnp.exp(g * live)[..., None, None]
    correction = (beta * live)[..., None] * (v - jnp.sum(memory * k[..., None], -2))
    memory += k[..., None] * correction[..., None, :]
    read = jnp.sum(memory * q[..., None], -2)
    return read[slots.of_row], State(
        pool.memory.at[:rows].set(memory), pool.recent.at[:rows].set(recent[slots.rows])
    )
