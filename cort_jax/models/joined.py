"""A layer for decoding, in which the projections of one input are one product.

A GPU's compiler joins such products too, but inside the token loop, where it copies the weights every time.
"""

import copy
import itertools

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.scipy.linalg import block_diag

from cort_jax.models.decoder import Attention, Layer
from cort_jax.models.linear import Adapted, Linear, project
from cort_jax.models.mlp import Mlp
from cort_jax.models.quantized import combined, is_quantized

_NOT_JOINED = "head_width", "query_scale", "qk_norm", "gated", "q_norm", "k_norm", "value_eps", "sinks"


class Joined(nnx.Module):
    """Holds the parts' weights and then their LoRA A matrices, one above the other.

    Quantised weights and the A matrices cannot be one array, so they take a product each. The B matrices
    lie along the diagonal of one.
    """

    def __init__(self, *parts: Linear) -> None:
        adapted = [part for part in parts if isinstance(part, Adapted)]
        weights = [part.weight[...] for part in (*parts, *(part.lora_A for part in adapted))]
        runs = [list(run) for _, run in itertools.groupby(weights, is_quantized)]
        self.weights = nnx.data([nnx.Param(combined(jnp.concatenate, run)) for run in runs])
        self.ends = tuple(np.cumsum([len(weight) for weight in weights[: len(parts)]]).tolist())
        self.biases = nnx.data([part.bias for part in parts])
        self.scale = next((part.scale for part in adapted), 0)
        self.lora_B = nnx.Param(block_diag(*map(_lora_B, parts))) if adapted else None

    def __call__(self, x: Array) -> list[Array]:
        """What each part gives for `[N, in]`."""
        products = jnp.concatenate([project(x, weight[...]) for weight in self.weights], 1)
        outputs, low_rank = jnp.split(products, self.ends[-1:], 1)
        if self.lora_B is not None:
            outputs += project(low_rank * self.scale, self.lora_B[...])
        pieces = jnp.split(outputs, self.ends[:-1], 1)
        return [y if bias is None else y + bias[...] for y, bias in zip(pieces, self.biases, strict=True)]


def _lora_B(part: Linear) -> Array:
    """`[out, rank]`, of rank 0 if the part has no adapter."""
    if isinstance(part, Adapted):
        return part.lora_B.weight[...]
    # The narrowest type, so that it widens nothing.
    return jnp.zeros((len(part.weight[...]), 0), jnp.bfloat16)


class JoinedAttention(Attention):
    def __init__(self, apart: Attention) -> None:
        for name in _NOT_JOINED:
            setattr(self, name, getattr(apart, name))
        self.first, self.last = Joined(*apart.projections), Joined(apart.o_proj)

    def qkv(self, x: Array) -> list[Array]:
        return self.first(x)

    def out(self, x: Array) -> Array:
        return self.last(x)[0]


class JoinedMlp(Mlp):
    def __init__(self, apart: Mlp) -> None:
        self.activation = apart.activation
        self.first, self.last = Joined(apart.gate_proj, apart.up_proj), Joined(apart.down_proj)

    def gate_and_up(self, x: Array) -> list[Array]:
        return self.first(x)

    def down(self, x: Array) -> Array:
        return self.last(x)[0]


def join(layer: Layer) -> Layer:
    joined = copy.copy(layer)
    if layer.self_attn is not None:
        joined.self_attn = JoinedAttention(layer.self_attn)
    if isinstance(layer.mlp, Mlp):
        joined.mlp = JoinedMlp(layer.mlp)
    return joined
