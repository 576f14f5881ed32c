"""A few rows times an int4 matrix, in a Pallas kernel for NVIDIA GPUs. XLA would widen it in memory."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu

from cort_jax.models.quantized import GROUP, MIDDLE_CODE, TOP_CODE, Quantized

MOST_ROWS = 64  # with more, the arithmetic outweighs the widened copy
_OUTPUTS = 64  # of one program
_GROUPS = 8  # of inputs, that it widens at once
_PROGRAMS = 512
_WARPS = 4
_STAGES = 3


def takes(x: Array, weight: Quantized) -> bool:
    return len(x) <= MOST_ROWS and not len(weight) % 16 and not x.shape[1] % GROUP


def multiply(x: Array, weight: Quantized, *, interpret: bool) -> Array:
    """`[N, in]` and `[out, in]` -> `[N, out]` in float32."""
    rows = max(16, pl.next_power_of_2(len(x)))
    outputs, all_groups = weight.scales.shape
    height = math.gcd(outputs, _OUTPUTS)
    groups = math.gcd(all_groups, _GROUPS)
    steps = all_groups // groups
    # A short matrix is also split along its inputs, to give the GPU enough programs.
    most_splits = max(1, _PROGRAMS * height // outputs)
    splits = max(count for count in range(1, most_splits + 1) if not steps % count)
    pairs = groups * GROUP // 2

    def kernel(halves: Any, codes: Any, scales: Any, offsets: Any, out: Any) -> None:
        lines = pl.ds(pl.program_id(0) * height, height)
        first = pl.program_id(1) * (steps // splits)

        def add(step: Array, total: Array) -> Array:
            own, columns = pl.ds((first + step) * groups, groups), pl.ds((first + step) * pairs, pairs)
            scale, offset = (each[lines, own].astype(jnp.float32)[..., None] for each in (scales, offsets))
            packed = codes[lines, columns].astype(jnp.int32).reshape(height, groups, GROUP // 2)
            for half, code in enumerate((packed & TOP_CODE, packed >> 4)):
                values = (code.astype(jnp.float32) - MIDDLE_CODE) * scale + offset
                values = values.astype(halves.dtype).reshape(height, pairs)
                total += plgpu.dot(values, halves[half, :, columns], trans_b=True)
            return total

        total = lax.fori_loop(0, steps // splits, add, jnp.zeros((height, rows), jnp.float32))
        out[pl.program_id(1), :, lines] = total.T

    padded = jnp.pad(x, ((0, rows - len(x)), (0, 0)))
    halves = jnp.moveaxis(padded.reshape(rows, all_groups, 2, -1), 2, 0).reshape(2, rows, -1)
    parts = pl.pallas_call(
        kernel,
        out_shape=jax.ShapeDtypeStruct((splits, rows, outputs), jnp.float32),
        grid=(outputs // height, splits),
        compiler_params=plgpu.CompilerParams(num_warps=_WARPS, num_stages=_STAGES),
        interpret=interpret,
        name="int4_product",
    )(halves, weight.codes, weight.scales, weight.offsets)
    return parts.sum(0)[: len(x)]
