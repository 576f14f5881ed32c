"""The sampler's programs for one device: filling the KV cache, moving its pages, and drawing tokens."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine import recurrence
from cort_jax.engine.choose import choose_token
from cort_jax.engine.forward import Compute, run_layers
from cort_jax.engine.fused_attention import Spans, fused_attention
from cort_jax.engine.paged_attention import PageTable, Pools, empty_pools, paged_attention, write
from cort_jax.engine.stream import Stream
from cort_jax.models.decoder import Decoder, Layer
from cort_jax.models.joined import join
from cort_jax.models.mlp import with_expert_kernel
from cort_jax.models.quantized import is_quantized
from cort_jax.models.rope import Rotation, rotation_of, rotations
from cort_jax.models.spec import NO_WINDOW, Spec
from cort_jax.models.split import part_of_layer, part_of_table
from cort_jax.models.tensor_group import TensorGroup
from cort_jax.models.weights import abstract_decoder

BURST = 16  # tokens between two looks by the host


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SamplingWeights:
    """A decoder without its layers, and a list of those. Flax would take milliseconds to flatten them."""

    leaves: list[Any]
    structure: Any = field(metadata={"static": True})


class Cache(NamedTuple):
    """The pages of each layer that makes keys, and a state for each row in each recurrent layer."""

    pools: list[Pools]
    states: list[recurrence.State]


class Forks(NamedTuple):
    """Slot s takes the state after token `ends[sources[s]]` of a stream, unless its source is -1."""

    ends: Any
    sources: Any


@dataclass(frozen=True)
class TokenChoice:
    """The sampling settings that are compiled in."""

    greedy: bool
    top_k: int
    top_p: float
    stop_ids: tuple[int, ...]
    alternatives: int = 0


class Batch(NamedTuple):
    """What a burst starts from, for R rows. The device keeps nothing else about a row between bursts.

    Attributes:
        token: `[R]` the last token, which is not yet in the cache. At first it is the prompt's last.
        position: `[R]` that token's position.
        length: `[R]` the response's tokens so far.
        room: `[R]` how many more it may have; 0 in an empty row.
        key: `[R, 2]` the response's random key.
        slots: `[R, BURST]` where in the cache each step's keys and values go.
        tables: The pages of the responses, and those of the prompts; `Spans` for the fused kernel.
        fewest: On a CPU, the burst ends once no more rows than this are unfinished.
        states: Where the rows' recurrent states lie, if the model has any.
        given: `[R, BURST]` tokens that take the place of drawn ones, and stop nothing; else -1.
        temperature: `[R]`, with 0 for greedy, if the rows have settings of their own. So is `top_p`.
        windowed: The `slots` and `tables` of the layers with a sliding window, if their pools are smaller.
    """

    token: Any
    position: Any
    length: Any
    room: Any
    key: Any
    slots: Any
    tables: tuple[PageTable, PageTable] | Spans
    fewest: Any
    states: recurrence.Slots | None = None
    given: Any = None
    temperature: Any = None
    top_p: Any = None
    windowed: tuple[Any, Any] | None = None


class Drawn(NamedTuple):
    """Each is `[R, BURST]`. `logp` and `entropy` are at the temperature, before any truncation.

    The likeliest ids and their log-probabilities are `[R, BURST, alternatives]`, if any were asked for.
    """

    tokens: Any
    logp: Any
    entropy: Any
    likeliest: Any = None
    likeliest_logp: Any = None


def sampling_weights(decoder: Decoder, *_: Any, compute: Compute) -> SamplingWeights:
    """This device's weights in the compute type, with the layers apart so that no step copies them."""
    spec, group = decoder.spec, compute.group
    whole = abstract_decoder(spec)

    def gathered(part: Any, like: Any) -> Any:
        weights = compute.gather(part, like, compute.dtype)
        return jax.tree.map(lambda x: x.astype(compute.dtype), weights, is_leaf=is_quantized)

    def with_kernels(layer: Layer) -> Layer:
        def marked(x: Any) -> Any:
            return replace(x, kernel=compute.fused("int4", spec)) if is_quantized(x) else x

        layer = jax.tree.map(marked, layer, is_leaf=is_quantized)
        return with_expert_kernel(layer, compute.fused("experts", spec))

    layers = {}
    for stack, like, own, indices in zip(
        decoder.stacks, whole.stacks, spec.of_stacks, spec.stacks, strict=True
    ):
        for place, index in enumerate(indices):
            layer = gathered(jax.tree.map(itemgetter(place), stack), like)
            layers[index] = with_kernels(join(part_of_layer(layer, own, group)))
    rest = gathered(decoder.without_layers(), whole.without_layers())
    if group.size > 1:
        for name in ("embed_tokens", "embed_tokens_per_layer", "lm_head"):
            if (table := getattr(rest, name, None)) is not None:
                setattr(rest, name, jax.tree.map(lambda x: part_of_table(x, group), table))
    return SamplingWeights(*jax.tree.flatten((rest, [layers[index] for index in range(spec.layers)])))


def for_layer(by_pool: Sequence[Any], spec: Spec, layer: int) -> Any:
    """Of a value for each kind of pool, that of an attention layer. A second kind is for sliding windows."""
    return by_pool[-1] if spec.windows[layer] < NO_WINDOW else by_pool[0]


def empty_cache(slots: Sequence[Array], rows: Array, *, spec: Spec, compute: Compute) -> Cache:
    """With the shapes of `[pages, T]` slots for each kind of pool, and of `rows [R]`.

    `spec` is that of this device's part.
    """
    pools = []
    for n, each in enumerate(map(spec.of_layer, range(spec.cached_layers))):
        pages, size = for_layer(slots, spec, n).shape
        pools.append(
            empty_pools(pages, size, each.kv_heads, each.head_width, compute.dtype, compute.platform)
        )
    states = [recurrence.empty_states(len(rows), spec.recurrence, compute.dtype)] if spec.recurrence else []
    return Cache(pools, states * (spec.layers - spec.attention_layers))


def prefill(
    decoder: Decoder,
    cache: Cache,
    stream: Stream,
    slots: Sequence[Array],
    forks: Any = None,
    *,
    compute: Compute,
) -> Cache:
    """Computes a stream, puts its keys and values at each pool's `[N]` slots, and forks its states."""
    (keys, values), stacks = run_layers(decoder, stream, compute, ends=forks and forks.ends)[1]
    pools = [
        write(each, for_layer(slots, decoder.spec, n), keys[n], values[n], compute.platform)
        for n, each in enumerate(cache.pools)
    ]

    def fork(pool: Array, new: Array) -> Array:
        return jnp.where(jnp.expand_dims(forks.sources >= 0, range(1, pool.ndim)), new[forks.sources], pool)

    states = [jax.tree.map(itemgetter(n), stack) for n in range(len(pools)) for stack in stacks]
    return Cache(pools, jax.tree.map(fork, cache.states, states))


def move_pages(pools: Any, sources: Array, targets: Array) -> Any:
    """Copies pages, or states. A target past the pool's end is dropped."""

    def move(pool: Array) -> Array:
        # Without the barrier, the compiler would read and write in one kernel, on a copy of the whole pool.
        return pool.at[targets].set(lax.optimization_barrier(pool[sources]), mode="drop")

    return jax.tree.map(move, pools)


def decode_burst(
    weights: SamplingWeights,
    cache: Cache,
    batch: Batch,
    temperature: Array,
    min_tokens: Array,
    *,
    choice: TokenChoice,
    compute: Compute,
) -> tuple[Cache, Drawn, Array]:
    """Draws up to `BURST` tokens for every row. Also returns `[R]` how many belong to its response."""
    decoder, layers = jax.tree.unflatten(weights.structure, weights.leaves)
    spec, group = decoder.spec, compute.group
    places = [(batch.slots, batch.tables), *filter(None, [batch.windowed])]
    static = compute.platform, group, compute.fused("attention", spec) == "interpreted"
    stop_ids = jnp.asarray(choice.stop_ids, jnp.int32)
    if batch.temperature is not None:
        temperature = jnp.where(batch.temperature > 0, batch.temperature, 1)[:, None]

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        index, token, live, counts, cache, drawn = state
        positions = batch.position + index
        x, inputs = _embed(decoder, token, group)
        angles, written = rotations(spec, positions), Cache([], [])
        for place, layer in enumerate(layers):
            if layer.linear_attn is not None:
                pool = cache.states[len(written.states)]
                x, pool = _recurrent_step(layer, x, pool, batch.states, positions, live, group)
                written.states.append(pool)
            else:
                n = place // spec.period
                source = spec.shapes[n].source if spec.shapes else None
                pools = cache.pools[n] if source is None else written.pools[source]
                rotation = rotation_of(n, spec, angles)
                slots, tables = for_layer(places, spec, n)
                where = slots[:, index], positions, spec.windows[n], tables
                x, pools = _attention_step(layer, x, inputs[n], rotation, pools, *where, *static)
                if source is None:
                    written.pools.append(pools)
        logits = group.join(decoder.logits(decoder.norm(x)))
        if compute.platform == "gpu":  # or the division would take a pass of its own, after cuBLAS's product
            logits = lax.optimization_barrier(logits)
        logits = logits[:, : compute.vocabulary] / temperature
        new = jax.vmap(draw)(batch.length + index, batch.key, logits, batch.temperature, batch.top_p)
        stops = jnp.isin(new.tokens, stop_ids)
        if batch.given is not None:
            free = batch.given[:, index] < 0
            tokens = jnp.where(free, new.tokens, batch.given[:, index])
            new = new._replace(tokens=tokens, logp=new.logp * free, entropy=new.entropy * free)
            stops &= free
        drawn = jax.tree.map(lambda past, x: past.at[:, index].set(x), drawn, new)
        goes_on = live & ~stops & (index + 1 < batch.room)
        return index + 1, new.tokens, goes_on, counts + live, written, drawn

    def draw(length: Array, key: Array, logits: Array, row_temperature: Any, row_top_p: Any) -> Drawn:
        shifted = logits - logits.max()
        mass = jnp.exp(shifted)
        total = mass.sum()
        logp = shifted - jnp.log(total)
        entropy = jnp.log(total) - jnp.sum(mass * shifted) / total  # in the same pass as the total
        too_early = (length < min_tokens) & jnp.isin(jnp.arange(len(logits)), stop_ids)
        allowed = jnp.where(too_early, -jnp.inf, logits)
        if choice.greedy:
            token = allowed.argmax()
        else:
            key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), length)
            token = choose_token(key, allowed, choice.top_k, choice.top_p if row_top_p is None else row_top_p)
        if row_temperature is not None:
            token = jnp.where(row_temperature > 0, token, allowed.argmax())
        likeliest = lax.top_k(logp, alternatives)[::-1] if alternatives else ()
        return Drawn(token, logp[token], entropy, *likeliest)

    blank = Drawn(*(jnp.zeros(batch.slots.shape, dtype) for dtype in (jnp.int32, jnp.float32, jnp.float32)))
    if alternatives := min(choice.alternatives, compute.vocabulary):
        ids = jnp.zeros((*batch.slots.shape, alternatives), jnp.int32)
        blank = blank._replace(likeliest=ids, likeliest_logp=ids.astype(jnp.float32))
    state = jnp.int32(0), batch.token, batch.room > 0, jnp.zeros_like(batch.room), cache, blank
    if compute.platform == "cpu":
        state = lax.while_loop(
            lambda state: (state[0] < BURST) & (state[2].sum() > batch.fewest), step, state
        )
    else:  # with a fixed count, the device does not wait for the host between tokens
        state = lax.fori_loop(0, BURST, lambda _, state: step(state), state)
    *_, counts, cache, drawn = state
    return cache, drawn, counts


def _embed(decoder: Decoder, token: Array, group: TensorGroup) -> tuple[Array, Any]:
    """The first layer's `[R, D]` input, and for each layer its own `[R, P]` input or None."""
    x = decoder.first_state(_look_up(decoder.embed_tokens.weight[...], token, group))
    if not decoder.spec.per_layer_width:
        return x, [None] * decoder.spec.layers
    return x, decoder.per_layer_inputs(x, _look_up(decoder.embed_tokens_per_layer.weight[...], token, group))


def _look_up(table: Array, token: Array, group: TensorGroup) -> Array:
    if group.size == 1:
        return table[token]
    own = table.at[token - group.place * len(table)].get(
        mode="fill", fill_value=0, wrap_negative_indices=False
    )
    return group.sum(own)


@functools.partial(jax.jit, static_argnames="group")  # traced once for all layers
def _recurrent_step(
    layer: Layer,
    x: Array,
    pool: recurrence.State,
    slots: recurrence.Slots,
    positions: Array,
    live: Array,
    group: TensorGroup,
) -> tuple[Array, recurrence.State]:
    return layer(x, None, functools.partial(recurrence.one_step, pool, slots, positions, live), group)


@functools.partial(jax.jit, static_argnames=("platform", "group", "interpret"))
def _attention_step(
    layer: Layer,
    x: Array,
    own_input: Array | None,
    angles: Rotation,
    pools: Pools,
    slots: Array,
    positions: Array,
    window: Array,
    tables: tuple[PageTable, PageTable] | Spans,
    platform: str,
    group: TensorGroup,
    interpret: bool,
) -> tuple[Array, Any]:
    """One layer on one new token of each row, `[R, D]`. Also returns the pools, if it writes to them."""

    def attend(q: Array, k: Any, v: Any) -> tuple[Array, Pools | None]:
        written = None if k is None else write(pools, slots, k, v, platform)
        inputs = q, positions, window, written or pools
        if isinstance(tables, Spans):
            return fused_attention(*inputs, tables, layer.sinks, interpret=interpret), written
        return paged_attention(*inputs, tables, platform, layer.sinks), written

    return layer(x, angles, attend, group, own_input)
