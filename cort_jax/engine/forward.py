"""The decoder's pass over a stream."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine.attention import blockwise_attention, find_blocks
from cort_jax.engine.cudnn import row_attention
from cort_jax.engine.stream import Stream
from cort_jax.kernels.logprobs import stream_logprobs
from cort_jax.models.decoder import COSTLY, Decoder, Layer, rotation


@dataclass(frozen=True)
class Compute:
    """The settings that a compiled program depends on."""

    dtype: Any
    vocabulary: int
    block: int
    remat: bool = False


def run_layers(decoder: Decoder, stream: Stream, compute: Compute) -> tuple[Array, tuple[Array, Array]]:
    """The last layer's `[N, D]` output, and every layer's keys and values, `[L, N, K, E]` each."""
    spec = decoder.spec
    angles, blocks = rotation(spec, stream.positions), find_blocks(stream, compute.block)

    def apply(x: Array, scanned: tuple[Layer, Array]) -> tuple[Array, tuple[Array, Array]]:
        layer, window = scanned

        def attend(q: Array, k: Array, v: Array) -> tuple[Array, tuple[Array, Array]]:
            if stream.rows is not None:
                return row_attention(q, k, v, stream.rows, spec.windows[0]), (k, v)
            return blockwise_attention(q, k, v, blocks, window), (k, v)

        return layer(x, angles, attend)

    # Elementwise results are cheaper to compute again than to store, so they are never kept.
    keep = jax.checkpoint_policies.save_only_these_names(*([] if compute.remat else [COSTLY]))
    embedded = decoder.embed_tokens.weight[...][stream.tokens].astype(compute.dtype)
    scanned = decoder.layers, jnp.asarray(spec.windows)
    return lax.scan(jax.checkpoint(apply, policy=keep, prevent_cse=False), embedded, scanned)


def score(decoder: Decoder, temperature: Array, stream: Stream, *, compute: Compute) -> Array:
    """`[N]` teacher-forced log-probabilities of the stream's targets, 0 elsewhere."""
    hidden = decoder.norm(run_layers(decoder, stream, compute)[0])
    return stream_logprobs(hidden, decoder.head.weight[...], stream.targets, temperature, compute.vocabulary)


def logits_of(decoder: Decoder, ids: Array, stream: Stream, *, compute: Compute) -> Array:
    """`[N, K]` next-token logits of `ids [K]` alone."""
    hidden = decoder.norm(run_layers(decoder, stream, compute)[0])
    rows = decoder.head.weight[...][ids].astype(hidden.dtype)
    return jnp.einsum("nd,kd->nk", hidden, rows, preferred_element_type=jnp.float32)
