"""Attention through cuDNN's fused kernel.

The kernel knows only causal rows, so each response is gathered into a row behind a copy of its prompt's
queries, keys and values. Every other operation still sees the prompt once.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cort_jax.engine.config import EngineConfig
from cort_jax.engine.stream import Packed
from cort_jax.errors import UserError
from cort_jax.models.spec import Spec

IMPLEMENTATION: Literal["cudnn", "xla"] = "cudnn"
_MOST_EXPANSION = 8


class Rows(NamedTuple):
    """`sources [R, T]` holds each row's stream indices; `slots [N]` a token's flat place in the rows."""

    sources: Any
    slots: Any


def use_cudnn(config: EngineConfig, spec: Spec) -> bool:
    fits = spec.head_width <= 128 and spec.head_width % 8 == 0 and len(set(spec.windows)) == 1
    capability = getattr(jax.devices()[0], "compute_capability", "")
    ampere = "cuda" in jax.devices()[0].client.platform_version.lower() and float(capability) >= 8
    applies = fits and ampere and config.compute_type == jnp.bfloat16
    if config.attention == "cudnn" and not applies:
        raise UserError(
            "engine.attention=cudnn needs bfloat16, an NVIDIA GPU from Ampere on, heads of at most 128 "
            "and one window for all layers. Use engine.attention=auto."
        )
    return applies and config.attention != "blockwise"


def with_rows(streams: list[Packed]) -> list[Packed]:
    """Adds rows of one shape to the streams that run side by side. Both sides are powers of two.

    Streams whose rows would be mostly copies and padding get none, and so use blockwise attention.
    """
    count = 1 << (max(len(packed.responses) for packed in streams) - 1).bit_length()
    length = max(64, 1 << int(max(packed.stream.positions.max() for packed in streams)).bit_length())
    if count * length > _MOST_EXPANSION * len(streams[0].stream.tokens):
        return streams
    result = []
    for packed in streams:
        size = len(packed.stream.tokens)
        rows = Rows(np.full((count, length), size, np.int32), np.zeros(size, np.int32))
        for row, ((group, _), span) in enumerate(packed.responses.items()):
            tokens = np.r_[packed.prompts[group], span]
            rows.sources[row, : len(tokens)] = tokens
            rows.slots[tokens] = row * length + np.arange(len(tokens))
        result.append(dataclasses.replace(packed, stream=packed.stream._replace(rows=rows)))
    return result


def row_attention(q: Array, k: Array, v: Array, rows: Rows, window: int) -> Array:
    """Queries `[N, H, E]`, keys and values `[N, K, E]` -> `[N, H, E]`. Causality hides a row's padding."""
    mixed = jax.nn.dot_product_attention(
        *(x.at[rows.sources].get(mode="fill", fill_value=0) for x in (q, k, v)),
        is_causal=True,
        local_window_size=(window - 1, 0) if window < rows.sources.shape[1] else None,
        implementation=IMPLEMENTATION,
    )
    return mixed.reshape(-1, *q.shape[1:])[rows.slots]
