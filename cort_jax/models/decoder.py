"""The one decoder of all families.

It works on a flat axis of N tokens and leaves attention to its caller, who knows which tokens share a
prompt and what is cached. Attributes carry Hugging Face's names.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from cort_jax.models.delta_net import DeltaNet
from cort_jax.models.linear import COSTLY, Linear, Norm, projection
from cort_jax.models.mlp import second_block
from cort_jax.models.rope import Rotation, rotate
from cort_jax.models.spec import Spec
from cort_jax.models.tensor_group import ALONE, TensorGroup

# Queries [N, H, E], keys and values [N, K, E] -> the mixed values [N, H, E], and anything to hand back.
Attend: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Any]]


def _norm(spec: Spec, width: int) -> Norm:
    return Norm(width, spec.norm_eps, spec.norm_offset)


def _scaled(x: Array, scale: float) -> Array:
    """By way of float32, since bfloat16 would round the scale itself."""
    return x if scale == 1 else (x.astype(jnp.float32) * scale).astype(x.dtype)


class Attention(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        self.head_width, self.query_scale = spec.head_width, spec.query_scale
        self.qk_norm, self.gated = spec.qk_norm, spec.gated_attention
        queries, keys = spec.heads * spec.head_width, spec.kv_heads * spec.head_width
        self.q_proj = projection(spec, "q_proj", spec.width, queries * (1 + self.gated), spec.qkv_bias)
        self.k_proj = projection(spec, "k_proj", spec.width, keys, spec.qkv_bias)
        self.v_proj = projection(spec, "v_proj", spec.width, keys, spec.qkv_bias)
        self.o_proj = projection(spec, "o_proj", queries, spec.width, spec.out_bias)
        widths = (queries, keys) if spec.qk_norm == "all_heads" else (spec.head_width,) * 2
        self.q_norm: Any = _norm(spec, widths[0]) if spec.qk_norm else None
        self.k_norm: Any = _norm(spec, widths[1]) if spec.qk_norm else None
        self.sinks = nnx.Param(jnp.zeros(spec.heads)) if spec.sinks else None

    def __call__(self, x: Array, rotation: Rotation, attend: Attend, group: TensorGroup) -> tuple[Array, Any]:
        q, k, v = checkpoint_name(self.qkv(x), COSTLY)
        if self.qk_norm == "all_heads":
            q, k = self.q_norm(q, group), self.k_norm(k, group)
        q, k, v = (y.reshape(len(x), -1, self.head_width) for y in (q, k, v))
        if self.gated:  # each head's query is followed by its gate
            q, gate = q[:, 0::2], q[:, 1::2]
        if self.qk_norm == "head":
            q, k = self.q_norm(q), self.k_norm(k)
        mixed, extra = attend(rotate(_scaled(q, self.query_scale), rotation), rotate(k, rotation), v)
        if self.gated:
            mixed *= jax.nn.sigmoid(gate)
        return self.out(mixed.reshape(len(x), -1)), extra

    def qkv(self, x: Array) -> list[Array]:
        return [self.q_proj(x), self.k_proj(x), self.v_proj(x)]

    def out(self, x: Array) -> Array:
        return self.o_proj(x)


class Layer(nnx.Module):
    """Attention or a DeltaNet, and then an MLP."""

    def __init__(self, spec: Spec, *, recurrent: bool = False) -> None:
        self.residual_scale = spec.residual_scale
        self.self_attn = None if recurrent else Attention(spec)
        self.linear_attn = DeltaNet(spec, spec.recurrence) if recurrent and spec.recurrence else None
        mlp = second_block(spec)
        self.mlp: Any = None if spec.fused_mlp else mlp
        self.shared_mlp: Any = mlp if spec.fused_mlp else None  # Granite's name for it
        self.norms = _NORMS[spec.block_norms]
        for name in filter(None, self.norms):
            setattr(self, name, _norm(spec, spec.width))

    @property
    def sinks(self) -> Array | None:
        """`[H]` in float32, for an `Attend` to put in its softmax."""
        if self.self_attn is None or self.self_attn.sinks is None:
            return None
        return self.self_attn.sinks[...].astype(jnp.float32)

    def __call__(self, x: Array, rotation: Any, mix: Any, group: TensorGroup = ALONE) -> tuple[Array, Any]:
        """`[N, D] -> [N, D]`, and what `mix` hands back. That is an `Attend`, or a DeltaNet's `Recur`.

        Give `group` if the layer is this device's part of one.
        """
        norms = [getattr(self, name) if name else lambda x: x for name in self.norms]
        if self.linear_attn is not None:
            mixed, extra = self.linear_attn(norms[0](x), mix)
        elif self.self_attn is not None:
            mixed, extra = self.self_attn(norms[0](x), rotation, mix, group)
        x = checkpoint_name(x + _scaled(norms[1](group.sum(mixed)), self.residual_scale), COSTLY)
        mlp = self.shared_mlp if self.mlp is None else self.mlp
        return x + _scaled(norms[3](group.sum(mlp(norms[2](x)))), self.residual_scale), extra


# Before and after the first block, and before and after the second.
_NORMS = {
    "before": ("input_layernorm", None, "post_attention_layernorm", None),
    "after": (None, "post_attention_layernorm", None, "post_feedforward_layernorm"),
    "both": (
        "input_layernorm",
        "post_attention_layernorm",
        "pre_feedforward_layernorm",
        "post_feedforward_layernorm",
    ),
}


class Decoder(nnx.Module):
    """`layers` is one attention `Layer` whose weights have a leading axis of L, to be scanned over.

    `recurrent_layers` has such a stack for each DeltaNet layer in the run that precedes an attention layer.
    """

    def __init__(self, spec: Spec) -> None:
        def stacked(layer: Layer) -> Any:
            return jax.tree.map(lambda x: jnp.broadcast_to(x, (spec.attention_layers, *x.shape)), layer)

        self.spec = spec
        self.embed_tokens = Linear(spec.width, spec.vocabulary)
        self.layers = stacked(Layer(spec))
        self.recurrent_layers = nnx.data(
            [stacked(Layer(spec, recurrent=True)) for _ in range(spec.period - 1)]
        )
        self.norm = _norm(spec, spec.width)
        self.lm_head = None if spec.tied or spec.classifier else Linear(spec.width, spec.vocabulary)
        self.score = Linear(spec.width, 1) if spec.classifier else None

    @property
    def head(self) -> Linear:
        return next(each for each in (self.score, self.lm_head, self.embed_tokens) if each is not None)

    def first_state(self, embeddings: Array) -> Array:
        return _scaled(embeddings, self.spec.embedding_scale)

    def last_state(self, normalized: Array) -> Array:
        """What the head is multiplied by."""
        return _scaled(normalized, self.spec.logit_scale)
