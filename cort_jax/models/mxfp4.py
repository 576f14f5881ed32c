"""Unpacks MXFP4, in which gpt-oss's experts are published: 32 floats of 4 bits share a power of two."""

import jax.numpy as jnp
import numpy as np

BLOCK = 32

# A sign bit, two bits of exponent and one of mantissa.
_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_VALUES = np.concatenate([_MAGNITUDES, -_MAGNITUDES])
_PAIRS = np.stack([_VALUES[np.arange(256) % 16], _VALUES[np.arange(256) // 16]], 1)  # of each byte
_EXPONENT_BIAS = 127


def packed_shapes(name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The names and shapes of the blocks and the scales that hold an `[X, out, in]` tensor."""
    scales = (*shape[:-1], shape[-1] // BLOCK)
    return {f"{name}_blocks": (*scales, BLOCK // 2), f"{name}_scales": scales}


def unpack(blocks: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Bytes `[X, out, G, 16]` and `[X, out, G]` -> `[X, out, 32 G]` in bfloat16, which holds them exactly."""
    matrices = np.empty((*scales.shape[:-1], scales.shape[-1] * BLOCK), jnp.bfloat16)
    for matrix, codes, exponents in zip(matrices, blocks, scales, strict=True):
        powers = exponents.astype(np.int32)[..., None, None] - _EXPONENT_BIAS
        matrix[:] = np.ldexp(_PAIRS[codes], powers).reshape(matrix.shape)
    return matrices
