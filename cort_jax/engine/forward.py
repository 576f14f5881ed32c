"""The decoder's pass over a stream."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine import cudnn, recurrence, splash
from cort_jax.engine.attention import blockwise_attention, find_blocks
from cort_jax.engine.attention_kernel import device_kernel, model_kernel, widest_head
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices, already_whole
from cort_jax.engine.stream import Stream, round_up
from cort_jax.engine.varied_layers import scan_stacks
from cort_jax.kernels.divergence import jensen_shannon
from cort_jax.kernels.logprobs import soft_cap, stream_logprobs
from cort_jax.models.decoder import Decoder, Layer
from cort_jax.models.linear import COSTLY
from cort_jax.models.mlp import with_expert_kernel
from cort_jax.models.rope import rotation_of, rotations
from cort_jax.models.spec import Kernel, Spec
from cort_jax.models.split import part_of_layer
from cort_jax.models.tensor_group import ALONE, TensorGroup
from cort_jax.models.weights import abstract_decoder, is_trained

Job: TypeAlias = Literal["attention", "experts", "int4"]  # that a fused kernel can do


@dataclass(frozen=True)
class Compute:
    """The settings that a compiled program depends on. `gather` makes sharded weights whole."""

    dtype: Any
    vocabulary: int
    block: int  # tokens in a block of attention
    remat: bool = False
    gather: Callable[..., Any] = already_whole
    platform: str = "cpu"
    attention: str = "blockwise"
    widest_head: int = 128
    group: TensorGroup = ALONE  # only sampling has a larger one
    fused: Callable[[Job, Spec], Kernel | None] = lambda job, spec: None  # see `fused_kernels.py`

    @classmethod
    def of(cls, config: EngineConfig, vocabulary: int, devices: Devices) -> Self:
        platform, config = devices.platform, config.on(devices.platform)
        block = block_tokens(config.pass_budget, platform)
        kernel = device_kernel(config, devices.devices[0]), widest_head(devices.devices[0])
        remat = config.remat is True
        return cls(config.compute_type, vocabulary, block, remat, devices.gather, platform, *kernel)

    def kernel(self, spec: Spec) -> str:
        return model_kernel(self.attention, spec, self.widest_head)


def block_tokens(budget: int, platform: str) -> int:
    if platform == "cpu":
        return max(1, min(64, budget // 8))
    return min(512, round_up(-(-budget // 8), splash.SMALLEST_BLOCK))


def run_layers(
    decoder: Decoder, stream: Stream, compute: Compute, table: Array | None = None, ends: Array | None = None
) -> tuple[Array, Any]:
    """The last layer's `[N, D]` output, and what a cache would keep.

    That is the attention layers' keys and values, `[N, K, E]` for each layer that makes them, and a list with
    each stack of recurrent layers' states after the tokens `ends`. `table` is the whole `[V, D]` embedding,
    if the caller has gathered it.
    """
    spec, whole, group = decoder.spec, abstract_decoder(decoder.spec), compute.group
    angles, attention = rotations(spec, stream.positions), _attention(spec, stream, compute)
    experts = compute.fused("experts", spec)

    def own(layer: Layer, stack: int) -> Layer:
        gathered = compute.gather(layer, whole.stacks[stack], compute.dtype)
        return with_expert_kernel(part_of_layer(gathered, spec.of_stacks[stack], group), experts)

    def attending(
        x: Array, layer: Layer, index: Any, stack: int = -1, borrowed: Any = None, own_input: Any = None
    ) -> tuple[Array, Any]:
        layer = own(layer, stack)

        def attend(q: Array, k: Any, v: Any) -> tuple[Array, Any]:
            if k is None:
                return attention(q, *borrowed, layer.sinks, index), None
            return attention(q, k, v, layer.sinks, index), (k, v)

        return layer(x, rotation_of(index, spec, angles), attend, group, own_input)

    def varied(stack: int, borrowed: Any, x: Array, layer: Layer, own_input: Any) -> tuple[Array, Any]:
        run = functools.partial(attending, index=spec.stacks[stack][0], stack=stack)
        return checkpointed(run)(x, layer, borrowed=borrowed, own_input=own_input)

    def recurring(x: Array, layer: Layer) -> tuple[Array, recurrence.State | None]:
        recur = functools.partial(recurrence.over_stream, stream, ends)
        return own(layer, 0)(x, None, recur, group)

    def period(x: Array, scanned: tuple[list[Layer], Layer, Array]) -> tuple[Array, Any]:
        states = []
        for layer in scanned[0]:
            x, state = checkpointed(recurring)(x, layer)
            states.append(state)
        x, keys_and_values = checkpointed(attending)(x, *scanned[1:])
        return x, (keys_and_values, states)

    if table is None:
        table = compute.gather(decoder.embed_tokens, whole.embed_tokens, compute.dtype).weight[...]
    # By way of float32, so that the gradients of a repeated token are summed in it.
    embedded = decoder.first_state(table.astype(jnp.float32)[stream.tokens]).astype(compute.dtype)
    scanned = decoder.recurrent_layers, decoder.layers, jnp.arange(spec.attention_layers)
    # Elementwise results are cheaper to compute again than to store, so they are never kept.
    policies = jax.checkpoint_policies
    costly = policies.save_from_both_policies(policies.save_only_these_names(COSTLY), cudnn.is_forward_call)
    keep = policies.nothing_saveable if compute.remat else costly
    # The loop keeps the compiler from sharing work between the passes, but only between its own steps.
    checkpointed = functools.partial(jax.checkpoint, policy=keep, prevent_cse=len(spec.stacks) > 1)
    if spec.shapes:
        inputs = (
            _per_layer_inputs(decoder, stream.tokens, embedded, compute) if spec.per_layer_width else None
        )
        x, keys_and_values = scan_stacks(decoder, embedded, inputs, varied)
        return x, (keys_and_values, [])
    return lax.scan(period, embedded, scanned)


def _per_layer_inputs(decoder: Decoder, tokens: Array, embedded: Array, compute: Compute) -> Array:
    """`[L, N, P]`"""
    like = abstract_decoder(decoder.spec).without_layers()
    rest = compute.gather(decoder.without_layers(), like, compute.dtype)
    table = rest.embed_tokens_per_layer.weight[...]
    if is_trained("embed_tokens_per_layer", decoder.spec):  # a repeated token's gradients add up in float32
        table = table.astype(jnp.float32)
    return rest.per_layer_inputs(embedded, table[tokens])


def _attention(spec: Spec, stream: Stream, compute: Compute) -> Callable[..., Array]:
    """A function of a layer's queries, keys, values, sinks and index. What all layers share is found once."""
    kernel, windows = compute.kernel(spec), sorted(set(spec.windows))
    if kernel == "blockwise":
        blocks = find_blocks(stream, compute.block)
        return lambda q, k, v, sinks, layer: blockwise_attention(
            q, k, v, blocks, jnp.asarray(spec.windows)[layer], sinks
        )
    # The fast kernels are compiled for a window, so each layer chooses among them.
    kernels = [
        functools.partial(cudnn.row_attention, rows=stream.rows, window=window)
        if kernel == "cudnn"
        else splash.splash_attention(stream, window, compute.block, interpret=compute.platform != "tpu")
        for window in windows
    ]
    choices = jnp.asarray([windows.index(window) for window in spec.windows])
    if spec.sinks:
        return lambda q, k, v, sinks, layer: lax.switch(choices[layer], kernels, q, k, v, sinks)
    return lambda q, k, v, _, layer: lax.switch(choices[layer], kernels, q, k, v)


def score(decoder: Decoder, temperature: Array, stream: Stream, *, compute: Compute) -> Array:
    """`[N]` teacher-forced log-probabilities of the stream's targets, 0 elsewhere."""
    hidden, head = _hidden_and_head(decoder, stream, compute)
    return stream_logprobs(
        hidden,
        head,
        stream.targets,
        temperature,
        compute.vocabulary,
        compute.platform,
        decoder.spec.logit_cap,
    )


def logits_of(decoder: Decoder, ids: Array, stream: Stream, *, compute: Compute) -> Array:
    """`[N, K]` next-token logits of `ids [K]` alone."""
    hidden, head = _hidden_and_head(decoder, stream, compute)
    logits = jnp.einsum(
        "nd,kd->nk", hidden, head[ids].astype(hidden.dtype), preferred_element_type=jnp.float32
    )
    return soft_cap(logits, decoder.spec.logit_cap)


def final_states(decoder: Decoder, stream: Stream, *, compute: Compute) -> Array:
    """`[N, D]`: what the output embeddings are multiplied by."""
    return _hidden_and_head(decoder, stream, compute)[0]


def divergence(
    decoder: Decoder, temperature: Array, first: Array, second: Array, *, compute: Compute
) -> Array:
    """`jensen_shannon` of what two `[N, D]` final states predict."""
    head = compute.gather(decoder.head, abstract_decoder(decoder.spec).head, compute.dtype)
    return jensen_shannon(
        first, second, head.weight[...][: compute.vocabulary], temperature, decoder.spec.logit_cap
    )


def _hidden_and_head(decoder: Decoder, stream: Stream, compute: Compute) -> tuple[Array, Array]:
    """`[N, D]` normalised states, and the `[V, D]` output embeddings."""
    whole = abstract_decoder(decoder.spec)
    norm, head = compute.gather((decoder.norm, decoder.head), (whole.norm, whole.head), compute.dtype)
    table = head.weight[...]
    hidden = run_layers(decoder, stream, compute, table if decoder.spec.tied else None)[0]
    return decoder.last_state(norm(hidden)), table
