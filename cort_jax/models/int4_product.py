"""A few rows times an int4 matrix, in a Pallas kernel for NVIDIA GPUs. XLA would widen it in memory."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu

from cort_jax.models.quantized import GROUP, MIDDLE_CODE, TOP_CODE, Quantized

MOST_ROWS = 64  # with more, the arithmetic outweighs the widened copy
_FEWEST_ROWS = 16  # that Triton multiplies
_STAGES = 3


class _Tile(NamedTuple):
    """A program's outputs, the groups of inputs that it widens at once, and its warps; and how many run."""

    outputs: int
    groups: int
    warps: int
    programs: int


_FOR_FEWEST_ROWS = _Tile(32, 4, 2, 2048)
_FOR_MORE_ROWS = _Tile(64, 8, 4, 512)


def takes(x: Array, weight: Quantized) -> bool:
    return len(x) <= MOST_ROWS and not len(weight) % 16 and not x.shape[1] % GROUP


def multiply(x: Array, weight: Quantized, *, interpret: bool) -> Array:
    """`[N, in]` and `[out, in]` -> `[N, out]` in float32."""
    rows = max(_FEWEST_ROWS, pl.next_power_of_2(len(x)))
    tile = _FOR_FEWEST_ROWS if rows == _FEWEST_ROWS else _FOR_MORE_ROWS
    outputs, all_groups = weight.scales.shape
    height = math.gcd(outputs, tile.outputs)
    groups = math.gcd(all_groups, tile.groups)
    steps = all_groups // groups
    # A short matrix is also split along its inputs, to give the GPU enough programs.
    most_splits = max(1, tile.programs * height // outputs)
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
        compiler_params=plgpu.CompilerParams(num_warps=tile.warps, num_stages=_STAGES),
        interpret=interpret,
        name="int4_product",
    )(halves, weight.codes, weight.scales, weight.offsets)
    return parts.sum(0)[: len(x)]
