"""Gated DeltaNet (arXiv 2412.06464), which stands in for attention in most of Qwen3.5's layers.

Each head keeps a state S of `[key width, value width]`. A token shrinks it, corrects what it holds for the
token's key, and reads it with the token's query:

    S ← exp(g) S        S ← S + β k (v − Sᵀ k)ᵀ        output = Sᵀ q

Like attention, the recurrence is left to the caller, who knows which token follows which.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from cort_jax.models.linear import COSTLY, Linear, Norm, projection
from cort_jax.models.spec import Recurrence, Spec


class Tokens(NamedTuple):
    """The recurrence's terms, in float32. The first three are `[N, heads, width]`, the rest `[N, heads]`."""

    q: Array
    k: Array
    v: Array
    beta: Array
    g: Array


# From the `[N, C]` channels at each tap of the convolution, oldest first.
TokensOf: TypeAlias = Callable[[list[Array]], Tokens]
# Each token's own channels, the number of taps and a `TokensOf` -> `[N, heads, value width]`, and anything
# to hand back.
Recur: TypeAlias = Callable[[Array, int, TokensOf], tuple[Array, Any]]


class Convolution(nnx.Module):
    def __init__(self, channels: int, taps: int) -> None:
        self.weight = nnx.Param(jnp.zeros((channels, 1, taps)))


class DeltaNet(nnx.Module):
    def __init__(self, spec: Spec, shape: Recurrence) -> None:
        self.shape, values = shape, shape.value_heads * shape.value_width
        self.in_proj_qkv = projection(spec, "in_proj_qkv", spec.width, shape.channels)
        self.in_proj_z = Linear(spec.width, values)
        self.in_proj_a = Linear(spec.width, shape.value_heads)
        self.in_proj_b = Linear(spec.width, shape.value_heads)
        self.conv1d = Convolution(shape.channels, shape.taps)
        self.A_log = nnx.Param(jnp.zeros(shape.value_heads))
        self.dt_bias = nnx.Param(jnp.zeros(shape.value_heads))
        self.norm = Norm(shape.value_width, spec.norm_eps)
        self.out_proj = projection(spec, "out_proj", values, spec.width)

    def __call__(self, x: Array, recur: Recur) -> tuple[Array, Any]:
        """`[N, D] -> [N, D]`, and what `recur` hands back."""
        channels, gate = checkpoint_name((self.in_proj_qkv(x), self.in_proj_z(x)), COSTLY)
        beta = jax.nn.sigmoid(self.in_proj_b(x, jnp.float32))
        rate = jnp.exp(self.A_log[...].astype(jnp.float32))
        g = -rate * jax.nn.softplus(self.in_proj_a(x, jnp.float32) + self.dt_bias[...])
        read, extra = recur(channels, self.shape.taps, lambda x: Tokens(*self._qkv(x, g.shape[1]), beta, g))
        gated = self.norm(read).reshape(gate.shape) * jax.nn.silu(gate.astype(jnp.float32))
        return self.out_proj(gated.astype(x.dtype)), extra

    def _qkv(self, taps: list[Array], heads: int) -> tuple[Array, Array, Array]:
        """`heads` is less than the model's on a device that has a part of the layer."""
        shape, weight = self.shape, self.conv1d.weight[...][:, 0].astype(jnp.float32)
        mixed = jax.nn.silu(jnp.sum(jnp.stack(taps) * weight.T[:, None], 0))
        keys_and_queries, v = jnp.split(mixed, [mixed.shape[1] - heads * shape.value_width], 1)
        pair = keys_and_queries.reshape(len(mixed), 2, -1, shape.key_width)
        pair *= lax.rsqrt(jnp.sum(pair * pair, -1, keepdims=True) + 1e-6)
        pair = pair.repeat(shape.value_heads // shape.key_heads, 2)
        return pair[:, 0] * shape.key_width**-0.5, pair[:, 1], v.reshape(len(v), heads, -1)
