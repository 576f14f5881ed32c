"""Cached decoding on one device: S slices, each a prompt of at most P tokens and G rows that share it."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine.attention import MASKED
from cort_jax.engine.choose import choose_token
from cort_jax.engine.forward import Compute, run_layers
from cort_jax.engine.stream import Stream
from cort_jax.models.decoder import Decoder, Layer, rotation

BURST = 16  # tokens between two looks by the host


@dataclass(frozen=True)
class Rule:
    """How tokens are chosen. It is compiled in."""

    greedy: bool
    top_k: int
    top_p: float
    stop_ids: tuple[int, ...]


class Clock(NamedTuple):
    """A burst makes tokens `first` to `end - 1` of each response. No stop is drawn before `min_tokens`."""

    first: Any
    end: Any
    min_tokens: Any
    temperature: Any


class Rows(NamedTuple):
    """`prompt_length [S]` leaves out the prompt's last token, which is a row's first `token [S, G]`."""

    prompt_length: Any
    token: Any
    live: Any  # [S, G]
    key: Any  # [S, G, 2]


class Drawn(NamedTuple):
    """Each is `[S, G, BURST]`. `logp` and `entropy` are at the temperature, before any truncation."""

    tokens: Any
    logp: Any
    entropy: Any


# For each layer, keys and values: [S, K, P, E] for prompts and [S, G, K, T, E] for responses.
Cache = list[tuple[Array, Array]]


def sampling_weights(decoder: Decoder, *, compute: Compute) -> tuple[Decoder, list[Layer]]:
    """The weights in the compute type, with the layers apart so that no step copies them out of a stack."""
    decoder = jax.tree.map(lambda weight: weight.astype(compute.dtype), decoder)
    layers = [
        jax.tree.map(lambda stacked, index=index: stacked[index], decoder.layers)
        for index in range(decoder.spec.layers)
    ]
    decoder.layers = None
    return decoder, layers


def prefill(decoder: Decoder, stream: Stream, sources: Array, *, compute: Compute) -> Cache:
    """Computes a stream of prompts, and gathers each slice's cache from the stream indices `[S, P]`."""
    keys, values = (x[:, sources].swapaxes(2, 3) for x in run_layers(decoder, stream, compute)[1])
    return list(zip(keys, values, strict=True))


def regroup(
    prompts: Cache, responses: Cache, slices: Array, rows: Array, growth: Array
) -> tuple[Cache, Cache]:
    """Keeps the old `slices [S']` and their `rows [S', G']`, with room for `len(growth)` more tokens."""
    padding = [(0, 0)] * 3 + [(0, len(growth)), (0, 0)]
    return (
        jax.tree.map(lambda x: x[slices], prompts),
        jax.tree.map(lambda x: jnp.pad(x[slices[:, None], rows], padding), responses),
    )


def empty_cache(prompts: Cache, places: Array) -> Cache:
    """A response cache for `places [S, G, T]`."""
    slices, rows, capacity = places.shape
    return jax.tree.map(
        lambda x: jnp.zeros((slices, rows, x.shape[1], capacity, x.shape[3]), x.dtype), prompts
    )


def decode_burst(
    weights: tuple[Decoder, list[Layer]],
    clock: Clock,
    responses: Cache,
    prompts: Cache,
    rows: Rows,
    *,
    rule: Rule,
    compute: Compute,
) -> tuple[Cache, Drawn]:
    """Draws up to `BURST` tokens for every row, and returns early once all have stopped."""
    decoder, layers = weights
    shape = rows.token.shape
    stop_ids = jnp.asarray(rule.stop_ids, jnp.int32)

    def step(state: tuple[Array, Rows, Cache, Drawn]) -> tuple[Array, Rows, Cache, Drawn]:
        index, rows, responses, drawn = state
        angles = rotation(decoder.spec, jnp.repeat(rows.prompt_length + index, shape[1]))
        x, written = decoder.embed_tokens.weight[...][rows.token.ravel()], []
        for layer, window, prompt, cached in zip(
            layers, decoder.spec.windows, prompts, responses, strict=True
        ):
            x, cached = _layer_step(layer, x, angles, prompt, cached, rows.prompt_length, index, window)
            written.append(cached)
        logits = decoder.head(decoder.norm(x), jnp.float32)[:, : compute.vocabulary] / clock.temperature
        new = jax.vmap(functools.partial(draw, index))(rows.key.reshape(-1, 2), logits)
        drawn = jax.tree.map(
            lambda past, x: past.at[..., index - clock.first].set(x.reshape(shape)), drawn, new
        )
        token = new.tokens.reshape(shape)
        return (
            index + 1,
            rows._replace(token=token, live=rows.live & ~jnp.isin(token, stop_ids)),
            written,
            drawn,
        )

    def draw(index: Array, key: Array, logits: Array) -> Drawn:
        logp = jax.nn.log_softmax(logits)
        too_early = (index < clock.min_tokens) & jnp.isin(jnp.arange(len(logits)), stop_ids)
        allowed = jnp.where(too_early, -jnp.inf, logits)
        if rule.greedy:
            token = allowed.argmax()
        else:
            key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), index)
            token = choose_token(key, allowed, rule.top_k, rule.top_p)
        return Drawn(token, logp[token], -jnp.sum(jnp.exp(logp) * logp))

    blank = Drawn(*(jnp.zeros((*shape, BURST), dtype) for dtype in (jnp.int32, jnp.float32, jnp.float32)))
    *_, responses, drawn = lax.while_loop(
        lambda state: (state[0] < clock.end) & state[1].live.any(),
        step,
        (clock.first, rows, responses, blank),
    )
    return responses, drawn


@jax.jit  # traced once for all layers
def _layer_step(
    layer: Layer,
    x: Array,
    angles: tuple[Array, Array],
    prompt: tuple[Array, Array],
    cached: tuple[Array, Array],
    prompt_length: Array,
    index: Array,
    window: Array,
) -> tuple[Array, tuple[Array, Array]]:
    """One layer on one new token of each row, `[S x G, D]`."""
    slices, rows, kv_heads, capacity, width = cached[0].shape
    prompt_age = (prompt_length[:, None] - jnp.arange(prompt[0].shape[2]))[:, None, None, None]
    own_age = index - jnp.arange(capacity)
    product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)

    def attend(q: Array, k: Array, v: Array) -> tuple[Array, tuple[Array, ...]]:
        keys, values = (
            lax.dynamic_update_slice_in_dim(past, new.reshape(slices, rows, kv_heads, 1, width), index, 3)
            for past, new in zip(cached, (k, v), strict=True)
        )
        queries = (q * width**-0.5).reshape(slices, rows, kv_heads, -1, width)
        shared = product("sgkhe,skpe->sgkhp", queries, prompt[0])
        own = product("sgkhe,sgkte->sgkht", queries, keys)
        shared = jnp.where((prompt_age > 0) & (prompt_age + index < window), shared, MASKED)
        own = jnp.where((own_age >= 0) & (own_age < window), own, MASKED)
        weights = jax.nn.softmax(jnp.concatenate([shared, own], -1)).astype(q.dtype)
        mixed = product("sgkhp,skpe->sgkhe", weights[..., :-capacity], prompt[1])
        mixed += product("sgkht,sgkte->sgkhe", weights[..., -capacity:], values)
        return mixed.reshape(q.shape).astype(q.dtype), (keys, values)

    return layer(x, angles, attend)
