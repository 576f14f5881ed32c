"""Multiplies each block of rows by its own expert's matrix, in Pallas kernels for NVIDIA GPUs."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu

LEAST_TILE = 16  # that Triton multiplies
_FEW_ROWS = 32
_STAGES = 3


class _Tile(NamedTuple):
    """A program's outputs for each row, the bytes of a row's inputs that it takes at once, and its warps."""

    outputs: int
    input_bytes: int
    warps: int


_FOR_FEW_ROWS = _Tile(64, 256, 4)  # reading the weights takes the time
_FOR_MANY_ROWS = _Tile(128, 128, 8)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def grouped_product(rows: Array, weights: Array, experts: Array, ends: Array, interpret: bool) -> Array:
    """`[M, B, in]` and `[X, out, in]` -> `[M, B, out]`.

    `experts [M]` is each block's expert, in rising order. Expert x's blocks end before `ends[x]`. Blocks past
    the last end give 0, and read no weights.
    """
    return _product(rows, weights, experts, ends, interpret, transposed=True)


def _backward(interpret: bool, inputs: tuple[Array, ...], d_outputs: Array) -> tuple[Any, ...]:
    rows, weights, experts, ends = inputs
    d_rows = _product(d_outputs, weights, experts, ends, interpret, transposed=False)
    return d_rows, _sums_by_expert(d_outputs, rows, ends, interpret), None, None


grouped_product.defvjp(lambda *args: (grouped_product(*args), args[:4]), _backward)


def _product(
    rows: Array, weights: Array, experts: Array, ends: Array, interpret: bool, transposed: bool
) -> Array:
    blocks, height, inputs = rows.shape
    outputs = weights.shape[1 if transposed else 2]
    tile = _FOR_FEW_ROWS if height <= _FEW_ROWS else _FOR_MANY_ROWS
    width = math.gcd(outputs, tile.outputs)
    depth = math.gcd(inputs, tile.input_bytes // rows.dtype.itemsize)

    def kernel(rows: Any, weights: Any, experts: Any, ends: Any, out: Any) -> None:
        block = pl.program_id(1)
        columns = pl.ds(pl.program_id(0) * width, width)
        expert = experts[block]

        def add(step: Array, total: Array) -> Array:
            inner = pl.ds(step * depth, depth)
            part = weights[expert, columns, inner] if transposed else weights[expert, inner, columns]
            return total + plgpu.dot(rows[block, :, inner], part, trans_b=transposed)

        steps = (block < ends[ends.shape[0] - 1]).astype(jnp.int32) * (inputs // depth)
        total = lax.fori_loop(0, steps, add, jnp.zeros((height, width), jnp.float32))
        out[block, :, columns] = total.astype(out.dtype)

    return pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((blocks, height, outputs), rows.dtype),
        grid=(outputs // width, blocks),
        compiler_params=plgpu.CompilerParams(num_warps=tile.warps, num_stages=_STAGES),
        interpret=interpret,
        name="grouped_product",
    )(rows, weights, experts, ends)


def _sums_by_expert(left: Array, right: Array, ends: Array, interpret: bool) -> Array:
    """`[M, B, out]` and `[M, B, in]` -> `[X, out, in]`: `left.T @ right`, summed by expert."""
    outputs, inputs = left.shape[2], right.shape[2]
    tile = _FOR_MANY_ROWS
    height = math.gcd(outputs, 128)
    width = math.gcd(inputs, tile.outputs)
    depth = math.gcd(left.shape[1], tile.input_bytes // left.dtype.itemsize)
    bounds = jnp.pad(ends, (1, 0)) * (left.shape[1] // depth)

    def kernel(left: Any, right: Any, bounds: Any, out: Any) -> None:
        expert = pl.program_id(2)
        lines = pl.ds(pl.program_id(1) * height, height)
        columns = pl.ds(pl.program_id(0) * width, width)

        def add(step: Array, total: Array) -> Array:
            inner = pl.ds(step * depth, depth)
            return total + plgpu.dot(left[inner, lines], right[inner, columns], trans_a=True)

        total = lax.fori_loop(
            bounds[expert], bounds[expert + 1], add, jnp.zeros((height, width), jnp.float32)
        )
        out[expert, lines, columns] = total.astype(out.dtype)

    return pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((len(ends), outputs, inputs), left.dtype),
        grid=(inputs // width, outputs // height, len(ends)),
        compiler_params=plgpu.CompilerParams(num_warps=tile.warps, num_stages=_STAGES),
        interpret=interpret,
        name="grouped_sums",
    )(left.reshape(-1, outputs), right.reshape(-1, inputs), bounds)
