"""A layer's second block: a gated MLP, or a mixture of such experts."""

import copy
import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from cort_jax.models.grouped import expert_outputs
from cort_jax.models.linear import COSTLY, Linear, projection, unit_norm
from cort_jax.models.spec import ClampedSwiglu, Kernel, Routing, Spec

ACTIVATIONS = {"silu": jax.nn.silu, "gelu": jax.nn.gelu}  # JAX's GELU is the approximation with tanh


class Mlp(nnx.Module):
    def __init__(self, spec: Spec) -> None:
        self.activation = spec.activation
        self.gate_proj = projection(spec, "gate_proj", spec.width, spec.mlp_width, spec.mlp_bias)
        self.up_proj = projection(spec, "up_proj", spec.width, spec.mlp_width, spec.mlp_bias)
        self.down_proj = projection(spec, "down_proj", spec.mlp_width, spec.width, spec.mlp_bias)

    def __call__(self, x: Array) -> Array:
        """`[N, D] -> [N, D]`"""
        gate, up = checkpoint_name(self.gate_and_up(x), COSTLY)
        return self.down(ACTIVATIONS[self.activation](gate) * up)

    def gate_and_up(self, x: Array) -> list[Array]:
        return [self.gate_proj(x), self.up_proj(x)]

    def down(self, x: Array) -> Array:
        return self.down_proj(x)


class FusedMlp(Mlp):
    """Granite 4.0's, which stores its first two matrices as one."""

    def __init__(self, spec: Spec) -> None:
        self.activation = spec.activation
        self.input_linear = projection(spec, "input_linear", spec.width, 2 * spec.mlp_width)
        self.output_linear = projection(spec, "output_linear", spec.mlp_width, spec.width)

    def gate_and_up(self, x: Array) -> list[Array]:
        return jnp.split(self.input_linear(x), 2, -1)

    def down(self, x: Array) -> Array:
        return self.output_linear(x)


class ExpertWeights(nnx.Module):
    kernel: Kernel | None = None  # see `with_expert_kernel`

    def __init__(self, experts: int, width: int, mlp_width: int) -> None:
        self.gate_up_proj = nnx.Param(jnp.zeros((experts, 2 * mlp_width, width)))
        self.down_proj = nnx.Param(jnp.zeros((experts, width, mlp_width)))

    def outputs(self, x: Array, chosen: Array, shares: Array, activation: str) -> Array:
        """`[N, D]`: the sum over each token's `chosen [N, A]` experts, weighted by `shares [N, A]`."""

        def gated(gate_and_up: Array) -> Array:
            gate, up = jnp.split(gate_and_up, 2, -1)
            return ACTIVATIONS[activation](gate) * up

        weights = self.gate_up_proj[...], self.down_proj[...]
        return expert_outputs(x, chosen, shares, weights, gated, self.kernel)


def with_expert_kernel(layer: Any, kernel: Kernel | None) -> Any:
    """A copy of `layer` whose experts use the kernel. That choice is the device's, and is never stored."""

    def is_experts(node: Any) -> bool:
        return isinstance(node, ExpertWeights)

    def marked(node: Any) -> Any:
        if is_experts(node):
            node = copy.copy(node)
            node.kernel = kernel
        return node

    return jax.tree.map(marked, layer, is_leaf=is_experts) if kernel else layer


class Mixture(nnx.Module):
    """No token is dropped, however unevenly the router, `gate`, spreads them. LoRA leaves it frozen."""

    def __init__(self, spec: Spec, routing: Routing) -> None:
        self.routing, self.activation = routing, spec.activation
        self.gate = Linear(spec.width, routing.experts)
        self.experts = ExpertWeights(routing.experts, spec.width, spec.mlp_width)
        shared = replace(spec, mlp_width=routing.shared_width, lora=None)
        self.shared_expert = Mlp(shared) if routing.shared_width else None
        self.shared_expert_gate = Linear(spec.width, 1) if routing.shared_width else None

    def __call__(self, x: Array) -> Array:
        """`[N, D] -> [N, D]`"""
        shares, chosen = lax.top_k(jax.nn.softmax(self.gate(x, jnp.float32)), self.routing.active)
        if self.routing.renormalize:
            shares /= shares.sum(-1, keepdims=True)
        y = self.experts.outputs(x, chosen, shares, self.activation)
        if self.shared_expert is not None and self.shared_expert_gate is not None:
            y += jax.nn.sigmoid(self.shared_expert_gate(x)) * self.shared_expert(x)
        return y


class NormedRouter(nnx.Module):
    """Gemma 4's, which normalises its own input, and learns a factor on each expert's share."""

    def __init__(self, spec: Spec, routing: Routing) -> None:
        self.active = routing.active
        self.eps = spec.norm_eps
        self.proj = Linear(spec.width, routing.experts)
        self.scale = nnx.Param(jnp.ones(spec.width))
        self.per_expert_scale = nnx.Param(jnp.ones(routing.experts))

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """`[N, D]` -> each token's experts and their shares, both `[N, A]`."""
        normalized = unit_norm(x, self.eps) * self.scale[...].astype(x.dtype)
        scores, chosen = lax.top_k(self.proj(normalized, jnp.float32) * x.shape[1] ** -0.5, self.active)
        return chosen, jax.nn.softmax(scores) * self.per_expert_scale[...].astype(jnp.float32)[chosen]


class BiasedExpertWeights(ExpertWeights):
    def __init__(self, experts: int, width: int, mlp_width: int) -> None:
        super().__init__(experts, width, mlp_width)
        self.gate_up_proj_bias = nnx.Param(jnp.zeros((experts, 2 * mlp_width)))
        self.down_proj_bias = nnx.Param(jnp.zeros((experts, width)))


class ClampedMixture(nnx.Module):
    """gpt-oss's, with biases throughout. The rows of gate and up alternate."""

    def __init__(self, spec: Spec, routing: Routing, swiglu: ClampedSwiglu) -> None:
        self.active = routing.active
        self.swiglu = swiglu
        self.router = Linear(spec.width, routing.experts, bias=True)
        self.experts = BiasedExpertWeights(routing.experts, spec.width, spec.mlp_width)

    def __call__(self, x: Array) -> Array:
        """`[N, D] -> [N, D]`"""
        scores, chosen = lax.top_k(self.router(x, jnp.float32), self.active)
        experts = self.experts
        parts = experts.gate_up_proj, experts.down_proj, experts.gate_up_proj_bias, experts.down_proj_bias
        activation = functools.partial(_clamped_swiglu, self.swiglu)
        weights = tuple(each[...] for each in parts)
        return expert_outputs(x, chosen, jax.nn.softmax(scores), weights, activation, experts.kernel)


def _clamped_swiglu(swiglu: ClampedSwiglu, gate_and_up: Array) -> Array:
    wide = gate_and_up.astype(jnp.float32)  # bfloat16 would round alpha itself
    gate = jnp.minimum(wide[..., 0::2], swiglu.limit)
    up = jnp.clip(wide[..., 1::2], -swiglu.limit, swiglu.limit)
    return (gate * jax.nn.sigmoid(swiglu.alpha * gate) * (up + 1)).astype(gate_and_up.dtype)


def second_block(spec: Spec) -> Mlp | Mixture | ClampedMixture:
    if not (routing := spec.routing):
        return FusedMlp(spec) if spec.fused_mlp else Mlp(spec)
    if routing.beside_mlp:
        return Mlp(replace(spec, mlp_width=routing.shared_width))
    return ClampedMixture(spec, routing, routing.swiglu) if routing.swiglu else Mixture(spec, routing)
