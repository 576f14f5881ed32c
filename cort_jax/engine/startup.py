"""What JAX is told at the start: which devices to open, how much of a GPU to take, and where to cache."""

import os
from pathlib import Path

GPU_SHARE = 0.9  # the rest is for the driver and for collectives
_SHARE_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")  # JAX refuses both at once
_OWN_CACHE = Path(".cache", "cort_jax", "xla")


def claim_gpu_memory() -> None:
    """Raises JAX's share of 75%, unless the user has set it. JAX reads it when it first looks for devices."""
    if not any(map(os.environ.get, _SHARE_VARIABLES)):
        os.environ[_SHARE_VARIABLES[0]] = str(GPU_SHARE)


def keep_off_accelerators() -> None:
    """Limits the whole process to the CPU, so that it can run beside a run that holds the accelerators."""
    import jax

    jax.config.update("jax_platforms", "cpu")


def gpu_share() -> float:
    """The share of a GPU that a run in this environment gets."""
    return float(next(filter(None, map(os.environ.get, _SHARE_VARIABLES)), GPU_SHARE))


def cache_compiles(shared: str | None = None) -> None:
    """Turns on JAX's persistent cache, unless the user has placed it or turned it off.

    Only the first host writes to it, so several hosts need a `shared` folder that all of them can read.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    flags, own = jax.config.values, str(Path.home() / _OWN_CACHE)
    if flags["jax_enable_compilation_cache"] and flags["jax_compilation_cache_dir"] in (None, shared and own):
        compilation_cache.set_cache_dir(shared or own)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        if shared:  # JAX gives XLA's autotuning cache a local path, which a bucket does not have
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        compilation_cache.reset_cache()
