"""Projections and norms, of which the decoder's blocks are made. Weights have Hugging Face's `[out, in]`."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from cort_jax.models import int4_product
from cort_jax.models.quantized import Quantized
from cort_jax.models.spec import Lora, Spec
from cort_jax.models.tensor_group import ALONE, TensorGroup

COSTLY = "costly"  # marks the activations that are worth keeping for the backward pass
# Projections that do the work of others, by the names in `lora.targets`.
STANDS_FOR = {
    "input_linear": ("gate_proj", "up_proj"),
    "output_linear": ("down_proj",),
    "in_proj_qkv": ("q_proj", "k_proj", "v_proj"),
    "out_proj": ("o_proj",),
}
_FEW_TOKENS = 128


def project(x: Array, weight: Array | Quantized, dtype: Any = None) -> Array:
    """`[N, in]` and `[out, in]` -> `[N, out]`, in `x`'s type unless `dtype` is given."""
    if isinstance(weight, Quantized):
        return _project_quantized(x, weight, dtype or x.dtype)

    def plainly(x: Array, weight: Array) -> Array:
        return jnp.einsum("ni,oi->no", x, weight, preferred_element_type=dtype)

    def weights_on_the_left(x: Array, weight: Array) -> Array:
        # XLA's CPU products repack their right side. The barrier stops the transpose from being folded in.
        return lax.optimization_barrier(jnp.matmul(weight, x.T, preferred_element_type=dtype)).T

    def summed_in_float32(x: Array, weight: Array) -> Array:
        # Only with a float32 result does XLA use a CPU's bfloat16 instructions.
        return jnp.einsum("ni,oi->no", x, weight, preferred_element_type=jnp.float32).astype(dtype or x.dtype)

    weight = weight.astype(x.dtype)
    if len(x) > _FEW_TOKENS:
        return plainly(x, weight)
    on_cpu = summed_in_float32 if x.dtype == jnp.bfloat16 else weights_on_the_left
    return lax.platform_dependent(x, weight, cpu=on_cpu, default=plainly)


def _project_quantized(x: Array, weight: Quantized, dtype: Any) -> Array:
    if weight.kernel and int4_product.takes(x, weight):
        return int4_product.multiply(x, weight, interpret=weight.kernel == "interpreted").astype(dtype)
    weight = weight.after(x)
    if weight.offsets is not None:
        return project(x, weight.dense(x.dtype), dtype)
    # With the scale after the product, a GPU reads the codes in the product's own kernel.
    return (project(x, weight.codes, jnp.float32) * weight.scales[:, 0]).astype(dtype)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        self.weight = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Array, dtype: Any = None) -> Array:
        """`[N, in] -> [N, out]`, in `x`'s type unless `dtype` is given."""
        y = project(x, self.weight[...], dtype)
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)


class Adapted(Linear):
    """With LoRA's matrices, under PEFT's names. Merged into bfloat16 weights, they would be rounded away."""

    def __init__(self, inputs: int, outputs: int, bias: bool, lora: Lora) -> None:
        super().__init__(inputs, outputs, bias)
        self.lora_A, self.lora_B = Linear(inputs, lora.rank), Linear(lora.rank, outputs)
        self.scale = lora.alpha / lora.rank

    def __call__(self, x: Array, dtype: Any = None) -> Array:
        return super().__call__(x, dtype) + self.lora_B(self.lora_A(x) * self.scale, dtype)


def projection(spec: Spec, name: str, inputs: int, outputs: int, bias: bool = False) -> Linear:
    if spec.lora and set(STANDS_FOR.get(name, [name])) & set(spec.lora.targets):
        return Adapted(inputs, outputs, bias, spec.lora)
    return Linear(inputs, outputs, bias)


def unit_norm(x: Array, eps: float) -> Array:
    """RMS normalisation over the last axis, with no weights."""
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + eps)).astype(x.dtype)


class Norm(nnx.Module):
    """RMS normalisation over the last axis, times `offset` plus the weights."""

    def __init__(self, width: int, eps: float, offset: float = 0.0) -> None:
        self.weight = nnx.Param(jnp.ones(width))
        self.eps, self.offset = eps, offset

    def __call__(self, x: Array, group: TensorGroup = ALONE) -> Array:
        """Give `group` if each of its devices has a part of that axis."""
        wide, weight = x.astype(jnp.float32), self.weight[...]
        unit = wide * lax.rsqrt(group.sum(jnp.mean(wide * wide, -1, keepdims=True)) / group.size + self.eps)
        if self.offset:  # in bfloat16, the sum would lose the weights' last digits
            return (unit * (self.offset + weight.astype(jnp.float32))).astype(x.dtype)
        return unit.astype(x.dtype) * weight.astype(x.dtype)
