"""Rotary position embeddings: their frequencies from a config, and the rotation itself."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from cort_jax.errors import UserError
from cort_jax.models.spec import Rope, Spec

Rotation: TypeAlias = tuple[Array, Array]  # cosines and sines


def read_rope(settings: Mapping[str, Any], width: int, max_positions: int) -> Rope:
    """From a config's `rope_parameters`, for the `width` features of a head that turn."""
    frequencies = float(settings["rope_theta"]) ** (-np.arange(0, width, 2) / width)
    kind, scale = settings["rope_type"], 1.0
    if kind == "linear":
        frequencies /= settings["factor"]
    elif kind == "proportional":  # the slowest waves stand still
        frequencies /= settings.get("factor", 1.0)
        frequencies[int(settings.get("partial_rotary_factor", 1.0) * width // 2) :] = 0
    elif kind == "llama3":
        # Slow waves are stretched by the factor, fast ones are kept, and those between are blended.
        turns = settings["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        kept = np.interp(turns, [settings["low_freq_factor"], settings["high_freq_factor"]], [0, 1])
        frequencies *= kept + (1 - kept) / settings["factor"]
    elif kind == "yarn":
        factor = settings["factor"] or max_positions / settings["original_max_position_embeddings"]
        kept, scale = _yarn_kept(settings, width), _yarn_scale(settings, factor)
        frequencies *= kept + (1 - kept) / factor
    elif kind != "default":
        raise UserError(
            f"the RoPE type '{kind}' is not supported. Use default, linear, proportional, llama3 or yarn."
        )
    return Rope(tuple(frequencies.tolist()), scale)


def _yarn_kept(settings: Mapping[str, Any], width: int) -> np.ndarray:
    """YaRN (arXiv 2309.00071) blends like Llama 3, but linearly in the index of the wave."""
    turns = np.array([settings.get("beta_fast") or 32, settings.get("beta_slow") or 1])
    wavelengths = settings["original_max_position_embeddings"] / turns
    first, last = width / 2 * np.log(wavelengths / (2 * math.pi)) / math.log(settings["rope_theta"])
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    return 1 - np.clip((np.arange(width // 2) - first) / (last - first or 1e-3), 0, 1)


def _yarn_scale(settings: Mapping[str, Any], factor: float) -> float:
    if settings.get("attention_factor") is not None:
        return float(settings["attention_factor"])
    above, below = settings.get("mscale"), settings.get("mscale_all_dim")
    above, below = (above, below) if above and below else (1, 0)
    growth = 0.1 * math.log(max(factor, 1))
    return (1 + above * growth) / (1 + below * growth)


def rotations(spec: Spec, positions: Array) -> Rotation:
    """For `[N]` positions, each `[ropes, N, 1, frequencies]`."""
    most = max(len(rope.frequencies) for rope in spec.ropes)
    padded = [np.pad(rope.frequencies, (0, most - len(rope.frequencies))) for rope in spec.ropes]
    frequencies = jnp.asarray(np.array(padded, np.float32))
    scales = np.array([rope.scale for rope in spec.ropes], np.float32)[:, None, None, None]
    angles = positions[:, None, None] * frequencies[:, None, None]
    return jnp.cos(angles) * scales, jnp.sin(angles) * scales


def rotation_of(layer: Array | int, spec: Spec, all_rotations: Rotation) -> Rotation:
    """That of one attention layer, whose index may be traced if all layers have one shape."""
    if spec.shapes:
        own = spec.rope_of_layer[layer] if spec.rope_of_layer else 0
        count = len(spec.ropes[own].frequencies)
        return all_rotations[0][own, ..., :count], all_rotations[1][own, ..., :count]
    index = jnp.asarray(spec.rope_of_layer)[layer] if spec.rope_of_layer else 0
    return all_rotations[0][index], all_rotations[1][index]


def rotate(x: Array, rotation: Rotation) -> Array:
    """`[N, heads, E]`. Features past those that have a frequency stay as they are."""
    cos, sin = rotation
    first, second, still = jnp.split(x, [cos.shape[-1], 2 * cos.shape[-1]], -1)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate([*turned, still], -1).astype(x.dtype)
