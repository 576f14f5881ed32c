"""Cached decoding on one device: S slices, each a prompt of at most P tokens and G rows that share it."""

import functools
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine.attention import MASKED
from cort_jax.engine.choose import choose_token
from cort_jax.engine.forward import Compute, run_layers
from cort_jax.engine.stream import Stream
from cort_jax.models.decoder import Decoder, Layer, rotation
from cort_jax.models.weights import abstract_decoder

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


# Each layer's keys and values, laid out so that no product transposes them: [S, K, E, P] and [S, K, P, E]
# for prompts, [S, K, G, E, T] and [S, K, G, T, E] for responses.
Cache = list[tuple[Array, Array]]


def sampling_weights(decoder: Decoder, *, compute: Compute) -> tuple[Decoder, list[Layer]]:
    """The weights in the compute type, with the layers apart so that no step copies them out of a stack."""

    def apart(decoder: Decoder) -> tuple[Decoder, list[Layer]]:
        rest = jax.tree.map(lambda weight: weight.astype(compute.dtype), decoder)
        stack, rest.layers = rest.layers, None
        return rest, [jax.tree.map(itemgetter(index), stack) for index in range(decoder.spec.layers)]

    return compute.gather(apart(decoder), jax.eval_shape(apart, abstract_decoder(decoder.spec)))


def prefill(decoder: Decoder, stream: Stream, sources: Array, *, compute: Compute) -> Cache:
    """Computes a stream of prompts, and gathers each slice's cache from the stream indices `[S, P]`."""
    keys, values = (x[:, sources].swapaxes(2, 3) for x in run_layers(decoder, stream, compute)[1])
    return list(zip(keys.mT, values, strict=True))


def regroup(
    prompts: Cache, responses: Cache, slices: Array, rows: Array, growth: Array
) -> tuple[Cache, Cache]:
    """Keeps the old `slices [S']` and their `rows [S', G']`, with room for `len(growth)` more tokens."""

    def keep(cached: Array, token_axis: int) -> Array:
        padding = [(0, len(growth) if axis == token_axis else 0) for axis in range(cached.ndim)]
        return jnp.pad(cached[slices[:, None], :, rows].swapaxes(1, 2), padding)

    return jax.tree.map(lambda x: x[slices], prompts), [(keep(k, 4), keep(v, 3)) for k, v in responses]


def empty_cache(prompts: Cache, places: Array) -> Cache:
    """A response cache for `places [S, G, T]`."""
    like = prompts[0][1]
    values = jnp.zeros((*like.shape[:2], *places.shape[1:], like.shape[3]), like.dtype)
    return [(values.mT, values)] * len(prompts)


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
    slices, kv_heads, rows, width, capacity = cached[0].shape
    prompt_age = (prompt_length[:, None] - jnp.arange(prompt[0].shape[3]))[:, None, None]
    own_age = index - jnp.arange(capacity)
    product = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)

    def by_row(x: Array) -> Array:
        return x.reshape(slices, kv_heads, rows, -1, x.shape[-1])

    def by_slice(x: Array) -> Array:
        return x.reshape(slices, kv_heads, -1, x.shape[-1])

    def attend(q: Array, k: Array, v: Array) -> tuple[Array, tuple[Array, Array]]:
        queries, k, v = (
            x.reshape(slices, rows, kv_heads, -1, width).swapaxes(1, 2) for x in (q * width**-0.5, k, v)
        )
        keys = lax.dynamic_update_slice_in_dim(cached[0], k.mT, index, 4)
        values = lax.dynamic_update_slice_in_dim(cached[1], v, index, 3)
        shared = product(by_slice(queries), prompt[0])
        shared = jnp.where((prompt_age > 0) & (prompt_age + index < window), shared, MASKED)
        own = jnp.where((own_age >= 0) & (own_age < window), by_slice(product(queries, keys)), MASKED)
        weights = jax.nn.softmax(jnp.concatenate([shared, own], -1)).astype(q.dtype)
        mixed = by_row(product(weights[..., :-capacity], prompt[1])) + product(
            by_row(weights[..., -capacity:]), values
        )
        return mixed.swapaxes(1, 2).reshape(q.shape).astype(q.dtype), (keys, values)

    return layer(x, angles, attend)
