"""The one decoder of all families.

It works on a flat axis of N tokens and leaves attention to its caller, who knows which tokens share a
prompt and what is cached. Attributes carry Hugging Face's names.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from cort_jax.kernels.logprobs import soft_cap
from cort_jax.models.delta_net import DeltaNet
from cort_jax.models.linear import COSTLY, Linear, Norm, projection, unit_norm
from cort_jax.models.mlp import ACTIVATIONS, ExpertWeights, NormedRouter, second_block
from cort_jax.models.rope import Rotation, rotate
from cort_jax.models.spec import Spec
from cort_jax.models.tensor_group import ALONE, TensorGroup

# Queries [N, H, E], keys and values [N, K, E] -> the mixed values [N, H, E], and anything to hand back.
# A layer that reads the keys and values of another gives None for them.
Attend: TypeAlias = Callable[[Array, Any, Any], tuple[Array, Any]]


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
        self.k_proj, self.v_proj = (
            projection(spec, f"{name}_proj", spec.width, keys, spec.qkv_bias)
            if name in spec.projected
            else None
            for name in "kv"
        )
        self.value_eps = spec.norm_eps if spec.value_norm else None
        self.o_proj = projection(spec, "o_proj", queries, spec.width, spec.out_bias)
        widths = (queries, keys) if spec.qk_norm == "all_heads" else (spec.head_width,) * 2
        self.q_norm: Any = _norm(spec, widths[0]) if spec.qk_norm else None
        self.k_norm: Any = _norm(spec, widths[1]) if spec.qk_norm and self.k_proj is not None else None
        self.sinks = nnx.Param(jnp.zeros(spec.heads)) if spec.sinks else None

    def __call__(self, x: Array, rotation: Rotation, attend: Attend, group: TensorGroup) -> tuple[Array, Any]:
        q, *keys_and_values = checkpoint_name(self.qkv(x), COSTLY)
        if self.qk_norm == "all_heads":
            q, keys_and_values[0] = self.q_norm(q, group), self.k_norm(keys_and_values[0], group)
        q, *keys_and_values = (y.reshape(len(x), -1, self.head_width) for y in (q, *keys_and_values))
        if self.gated:  # each head's query is followed by its gate
            q, gate = q[:, 0::2], q[:, 1::2]
        if self.qk_norm == "head":
            q = self.q_norm(q)
        k = v = None
        if keys_and_values:
            k, v = keys_and_values[0], keys_and_values[-1]
            k = rotate(self.k_norm(k) if self.qk_norm == "head" else k, rotation)
            v = v if self.value_eps is None else unit_norm(v, self.value_eps)
        mixed, extra = attend(rotate(_scaled(q, self.query_scale), rotation), k, v)
        if self.gated:
            mixed *= jax.nn.sigmoid(gate)
        return self.out(mixed.reshape(len(x), -1)), extra

    @property
    def projections(self) -> list[Linear]:
        """Those of the queries, the keys and the values, as far as it has them."""
        return [each for each in (self.q_proj, self.k_proj, self.v_proj) if each is not None]

    def qkv(self, x: Array) -> list[Array]:
        return [each(x) for each in self.projections]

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
        # The rest is Gemma 4's.
        self.activation = spec.activation
        self.has_experts_beside = bool(spec.routing and spec.routing.beside_mlp)
        if spec.routing and self.has_experts_beside:
            self.router = NormedRouter(spec, spec.routing)
            self.experts = ExpertWeights(spec.routing.experts, spec.width, spec.mlp_width)
            self.post_feedforward_layernorm_1 = _norm(spec, spec.width)
            self.pre_feedforward_layernorm_2 = _norm(spec, spec.width)
            self.post_feedforward_layernorm_2 = _norm(spec, spec.width)
        if spec.per_layer_width:
            self.per_layer_input_gate = Linear(spec.width, spec.per_layer_width)
            self.per_layer_projection = Linear(spec.per_layer_width, spec.width)
            self.post_per_layer_input_norm = _norm(spec, spec.width)
        self.layer_scalar = nnx.Param(jnp.ones(1)) if spec.layer_scalar else None

    @property
    def sinks(self) -> Array | None:
        """`[H]` in float32, for an `Attend` to put in its softmax."""
        if self.self_attn is None or self.self_attn.sinks is None:
            return None
        return self.self_attn.sinks[...].astype(jnp.float32)

    def __call__(
        self, x: Array, rotation: Any, mix: Any, group: TensorGroup = ALONE, own_input: Array | None = None
    ) -> tuple[Array, Any]:
        """`[N, D] -> [N, D]`, and what `mix` hands back. That is an `Attend`, or a DeltaNet's `Recur`.

        Give `group` if the layer is this device's part of one. `own_input [N, P]` is the layer's embedding of
        the tokens, in a model that has one for each layer.
        """
        norms = [getattr(self, name) if name else lambda x: x for name in self.norms]
        if self.linear_attn is not None:
            mixed, extra = self.linear_attn(norms[0](x), mix)
        elif self.self_attn is not None:
            mixed, extra = self.self_attn(norms[0](x), rotation, mix, group)
        x = checkpoint_name(x + _scaled(norms[1](group.sum(mixed)), self.residual_scale), COSTLY)
        mlp = self.shared_mlp if self.mlp is None else self.mlp
        y = group.sum(mlp(norms[2](x)))
        if self.has_experts_beside:
            routed = self.experts.outputs(
                self.pre_feedforward_layernorm_2(x), *self.router(x), self.activation
            )
            y = self.post_feedforward_layernorm_1(y) + self.post_feedforward_layernorm_2(group.sum(routed))
        x += _scaled(norms[3](y), self.residual_scale)
        if own_input is not None:
            gate = ACTIVATIONS[self.activation](self.per_layer_input_gate(x))
            x += self.post_per_layer_input_norm(self.per_layer_projection(gate * own_input))
        if self.layer_scalar is not None:  # it is a constant of the model
            x *= lax.stop_gradient(self.layer_scalar[...]).astype(x.dtype)
        return x, extra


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
    If the layers differ in shape, `varied_layers` has the stacks of `Spec.stacks`, and `layers` is None.
    """

    def __init__(self, spec: Spec) -> None:
        def stacked(layer: Layer, count: int = spec.attention_layers) -> Any:
            return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), layer)

        self.spec = spec
        self.embed_tokens = Linear(spec.width, spec.vocabulary)
        self.layers: Any = None if spec.shapes else stacked(Layer(spec))
        varied = spec.stacks if spec.shapes else ()
        self.varied_layers = nnx.data([stacked(Layer(spec.of_layer(each[0])), len(each)) for each in varied])
        self.recurrent_layers = nnx.data(
            [stacked(Layer(spec, recurrent=True)) for _ in range(spec.period - 1)]
        )
        self.norm = _norm(spec, spec.width)
        self.lm_head = None if spec.tied or spec.classifier else Linear(spec.width, spec.vocabulary)
        self.score = Linear(spec.width, 1) if spec.classifier else None
        if spec.per_layer_width:
            self.embed_tokens_per_layer = Linear(spec.layers * spec.per_layer_width, spec.vocabulary)
            self.per_layer_model_projection = Linear(spec.width, spec.layers * spec.per_layer_width)
            self.per_layer_projection_norm = _norm(spec, spec.per_layer_width)

    @property
    def stacks(self) -> list[Layer]:
        """In the order of `Spec.stacks`."""
        return list(self.varied_layers) or [*self.recurrent_layers, self.layers]

    def without_layers(self) -> "Decoder":
        rest = jax.tree.map(lambda x: x, self)
        rest.layers = rest.recurrent_layers = rest.varied_layers = None
        return rest

    @property
    def head(self) -> Linear:
        return next(each for each in (self.score, self.lm_head, self.embed_tokens) if each is not None)

    def first_state(self, embeddings: Array) -> Array:
        return _scaled(embeddings, self.spec.embedding_scale)

    def last_state(self, normalized: Array) -> Array:
        """What the head is multiplied by."""
        return _scaled(normalized, self.spec.logit_scale)

    def logits(self, normalized: Array) -> Array:
        """`[N, D] -> [N, V]` in float32."""
        return soft_cap(self.head(self.last_state(normalized), jnp.float32), self.spec.logit_cap)

    def per_layer_inputs(self, first_state: Array, embeddings: Array) -> Array:
        """`[N, D]`, and the tokens' `[N, L x P]` rows of `embed_tokens_per_layer` -> `[L, N, P]`."""
        shape = len(first_state), self.spec.layers, self.spec.per_layer_width
        projected = _scaled(self.per_layer_model_projection(first_state), self.spec.width**-0.5)
        looked_up = _scaled(embeddings, self.spec.per_layer_width**0.5).astype(projected.dtype)
        both = self.per_layer_projection_norm(projected.reshape(shape)) + looked_up.reshape(shape)
        return _scaled(both, 0.5**0.5).swapaxes(0, 1)
