"""Frozen matrices in 8 or 4 bits a weight.

`int8` has a scale for each row. `int4` has a scale and an offset for each group of 32 inputs. Neither needs
calibration data, and both are made with NumPy, so that a resume or an export gets the same codes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cort_jax.errors import UserError
from cort_jax.models.spec import Kernel, Quantization

GROUP = 32
TOP_CODE = 15
MIDDLE_CODE = TOP_CODE / 2
_CHUNK = 2**17  # weights that are quantised together, so that they stay in the processor's cache


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantized:
    """Stands for an array `[..., out, in]`, and can be indexed along all axes but the last.

    Attributes:
        codes: int8 `[..., out, in]`. For int4, uint8 `[..., out, in / 2]`, whose low bits hold the first
            half of each group and whose high bits hold the second.
        scales: `[..., out, groups]`, with one group for int8.
        offsets: For int4, `[..., out, groups]`: the value midway between a group's codes.
        kernel: For int4, whether a few rows are multiplied by `int4_product`.
    """

    codes: Any
    scales: Any
    offsets: Any = None
    kernel: Kernel | None = field(default=None, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        *rows, columns = self.codes.shape
        return (*rows, columns if self.offsets is None else 2 * columns)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> "Quantized":
        return jax.tree.map(lambda x: x[index], self)

    def astype(self, dtype: Any) -> "Quantized":
        """Itself, since it takes the type of whatever it multiplies."""
        return self

    def after(self, x: Array) -> "Quantized":
        """Itself, but not before `x` is known. A compiler would else widen all layers' weights at once."""

        def by_data(codes: Array, x: Array) -> Array:
            first = x.ravel()[0]
            never = (first > 1) & (first < 0)  # a CPU's compiler ignores barriers, but not this
            return codes ^ never.astype(codes.dtype)

        def by_barrier(codes: Array, x: Array) -> Array:
            return lax.optimization_barrier((codes, x))[0]

        codes = lax.platform_dependent(self.codes, lax.stop_gradient(x), cpu=by_data, default=by_barrier)
        return replace(self, codes=codes)

    def dense(self, dtype: Any = np.float32) -> Any:
        """The array that it stands for: in NumPy if the codes are, else in JAX."""
        scales = self.scales.astype(np.float32)
        if self.offsets is None:
            return (self.codes * scales).astype(dtype)
        pairs = self.codes.reshape(*scales.shape, 1, -1)
        codes = (pairs >> np.array([[0], [4]], np.uint8)) & TOP_CODE
        steps = codes.astype(np.float32) - MIDDLE_CODE
        values = steps * scales[..., None, None] + self.offsets.astype(np.float32)[..., None, None]
        return values.astype(dtype).reshape(self.shape)


def is_quantized(node: Any) -> bool:
    return isinstance(node, Quantized)


def combined(join: Callable[[Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
    """Stacks or concatenates arrays along their first axis. They are all plain, or all quantised."""
    return jax.tree.map(lambda *leaves: join(leaves), *parts)


def group_size(inputs: int) -> int:
    return math.gcd(inputs, GROUP)


def abstract_quantized(shape: tuple[int, ...], kind: Quantization) -> Quantized:
    """The shapes and types that `quantize` gives."""
    *rows, inputs = shape
    if kind == "int8":
        return Quantized(jax.ShapeDtypeStruct(shape, np.int8), jax.ShapeDtypeStruct((*rows, 1), np.float32))
    if inputs % 2:
        raise UserError(f"int4 packs weights in pairs, but a matrix has {inputs:,} inputs. Use int8.")
    of_groups = jax.ShapeDtypeStruct((*rows, inputs // group_size(inputs)), jnp.bfloat16)
    return Quantized(jax.ShapeDtypeStruct((*rows, inputs // 2), np.uint8), of_groups, of_groups)


def quantize(weight: np.ndarray, kind: Quantization) -> Quantized:
    """`[..., out, in]`, in any floating type."""
    rows = weight.reshape(-1, weight.shape[-1])
    step = max(1, _CHUNK // rows.shape[1])
    encode = _to_int8 if kind == "int8" else _to_int4
    chunks = [encode(rows[start : start + step].astype(np.float32)) for start in range(0, len(rows), step)]
    return jax.tree.map(lambda x: x.reshape(*weight.shape[:-1], -1), combined(np.concatenate, chunks))


def _to_int8(rows: np.ndarray) -> Quantized:
    scales = np.abs(rows).max(1, keepdims=True) / np.float32(127)
    return Quantized(np.rint(rows * _inverse(scales)).astype(np.int8), scales)


def _to_int4(rows: np.ndarray) -> Quantized:
    """Spreads the codes over each group's range, and then fits its scale and offset by least squares."""
    size = group_size(rows.shape[1])
    groups = np.ascontiguousarray(rows.reshape(-1, size).T)  # NumPy reduces a short last axis slowly

    def nearest(scales: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return np.rint((groups - offsets) * _inverse(scales) + MIDDLE_CODE).clip(0, TOP_CODE)

    low = groups.min(0)
    high = groups.max(0)
    steps = nearest((high - low) / TOP_CODE, (high + low) / 2) - MIDDLE_CODE
    centred = steps - steps.mean(0)
    scales = (centred * groups).sum(0) * _inverse((centred * centred).sum(0))
    offsets = (groups.mean(0) - scales * steps.mean(0)).astype(jnp.bfloat16)
    scales = scales.astype(jnp.bfloat16)
    codes = nearest(scales.astype(np.float32), offsets.astype(np.float32)).astype(np.uint8)
    packed = codes[: size // 2] | (codes[size // 2 :] << 4)
    return jax.tree.map(lambda x: x.reshape(len(rows), -1), Quantized(packed.T, scales, offsets))


def _inverse(x: np.ndarray) -> np.ndarray:
    """0 for the scale of weights that are all equal."""
    return np.divide(1, x, out=np.zeros_like(x), where=x > np.finfo(np.float32).tiny)
