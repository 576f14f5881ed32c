"""Warns where the machine's GPU is unused, wrongly installed, or slow in the compute type."""

import importlib.util
from pathlib import Path
from typing import Any

import jax

from cort_jax.engine.attention_kernel import gpu_generation
from cort_jax.engine.cache_shapes import widens
from cort_jax.engine.config import EngineConfig
from cort_jax.terminal import warn_once

_AMD_DRIVER = Path("/dev/kfd")
_CUDA_PLUGINS = ("jax_cuda12_plugin", "jax_cuda13_plugin")


def announce_hardware(config: EngineConfig, device: Any) -> None:
    """JAX itself warns of an unused NVIDIA GPU or TPU."""
    if device.platform == "cpu" and not jax.config.values["jax_platforms"] and _AMD_DRIVER.exists():
        warn_once(
            "This machine seems to have an AMD GPU, but JAX is using the CPU. The GPU needs JAX's ROCm "
            "build, with which cort_jax is untested. JAX_PLATFORMS=cpu hides this message."
        )
    if all(map(importlib.util.find_spec, _CUDA_PLUGINS)):
        warn_once(
            "JAX's plugins for CUDA 12 and CUDA 13 are both installed, and their libraries may clash. "
            "Uninstall jax-cudaN-plugin and jax-cudaN-pjrt for one of them, or use a new environment."
        )
    if widens(config.on(device.platform).compute_type, gpu_generation(device)):
        warn_once(
            f"The {device.device_kind} has no bfloat16 arithmetic, so each product first converts its "
            "weights to float32. engine.dtype=float32 avoids that, but doubles the memory of frozen weights, "
            "the sampler's copy and the cache."
        )
