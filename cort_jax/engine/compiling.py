"""Keeps compiled programs between processes."""

from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def cache_compiles() -> None:
    """Turns on JAX's persistent cache, unless the user has placed it or turned it off."""
    flags = jax.config.values
    if flags["jax_enable_compilation_cache"] and flags["jax_compilation_cache_dir"] is None:
        compilation_cache.set_cache_dir(str(Path.home() / ".cache" / "cort_jax" / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        compilation_cache.reset_cache()
