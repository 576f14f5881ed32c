"""The decoder's pass over a stream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine.attention import blockwise_attention, find_blocks
from cort_jax.engine.cudnn import row_attention
from cort_jax.engine.devices import already_whole
from cort_jax.engine.stream import Stream
from cort_jax.kernels.logprobs import stream_logprobs
from cort_jax.models.decoder import COSTLY, Decoder, Layer, rotation
from cort_jax.models.weights import abstract_decoder


@dataclass(frozen=True)
class Compute:
    """The settings that a compiled program depends on. `gather` makes sharded weights whole."""

    dtype: Any
    vocabulary: int
    block: int
    remat: bool = False
    gather: Callable[..., Any] = already_whole


def run_layers(decoder: Decoder, stream: Stream, compute: Compute) -> tuple[Array, tuple[Array, Array]]:
    """The last layer's `[N, D]` output, and every layer's keys and values, `[L, N, K, E]` each."""
    spec, whole = decoder.spec, abstract_decoder(decoder.spec)
    angles, blocks = rotation(spec, stream.positions), find_blocks(stream, compute.block)

    def apply(x: Array, scanned: tuple[Layer, Array]) -> tuple[Array, tuple[Array, Array]]:
        layer, window = scanned

        def attend(q: Array, k: Array, v: Array) -> tuple[Array, tuple[Array, Array]]:
            if stream.rows is not None:
                return row_attention(q, k, v, stream.rows, spec.windows[0]), (k, v)
            return blockwise_attention(q, k, v, blocks, window), (k, v)

        return compute.gather(layer, whole.layers, compute.dtype)(x, angles, attend)

    # Elementwise results are cheaper to compute again than to store, so they are never kept.
    keep = jax.checkpoint_policies.save_only_these_names(*([] if compute.remat else [COSTLY]))
    table = compute.gather(decoder.embed_tokens, whole.embed_tokens).weight[...]
    embedded = table[stream.tokens].astype(compute.dtype)
    scanned = decoder.layers, jnp.asarray(spec.windows)
    return lax.scan(jax.checkpoint(apply, policy=keep, prevent_cse=False), embedded, scanned)


def score(decoder: Decoder, temperature: Array, stream: Stream, *, compute: Compute) -> Array:
    """`[N]` teacher-forced log-probabilities of the stream's targets, 0 elsewhere."""
    hidden, head = _hidden_and_head(decoder, stream, compute)
    return stream_logprobs(hidden, head, stream.targets, temperature, compute.vocabulary)


def logits_of(decoder: Decoder, ids: Array, stream: Stream, *, compute: Compute) -> Array:
    """`[N, K]` next-token logits of `ids [K]` alone."""
    hidden, head = _hidden_and_head(decoder, stream, compute)
    return jnp.einsum("nd,kd->nk", hidden, head[ids].astype(hidden.dtype), preferred_element_type=jnp.float32)


def _hidden_and_head(decoder: Decoder, stream: Stream, compute: Compute) -> tuple[Array, Array]:
    """`[N, D]` normalised states, and the `[V, D]` output embeddings."""
    whole = abstract_decoder(decoder.spec)
    norm, head = compute.gather((decoder.norm, decoder.head), (whole.norm, whole.head))
    return norm(run_layers(decoder, stream, compute)[0]), head.weight[...]
