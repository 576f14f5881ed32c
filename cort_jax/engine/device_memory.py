"""How much memory JAX really has on an accelerator."""

import functools
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from cort_jax.terminal import warn

_GIB = 2**30


class Memory(NamedTuple):
    """In bytes."""

    limit: int
    used: int


def device_memory(device: Any) -> Memory | None:
    """None if the allocator does not say, as on a CPU.

    On a GPU, `bytes_limit` is what JAX asks for. If another program holds some of that, XLA settles for a
    smaller pool, which only `pool_bytes` shows.
    """
    stats = device.memory_stats() or {}
    if "bytes_limit" not in stats:
        return None
    limit = stats["bytes_limit"]
    if device.platform == "gpu" and "pool_bytes" in stats and _takes_pool_at_once():
        if not stats["pool_bytes"]:  # the first allocation makes the pool
            jax.block_until_ready(jax.device_put(np.zeros(1, np.float32), device))
            stats = device.memory_stats()
        if 0 < stats["pool_bytes"] < 0.99 * limit:  # a whole pool is the limit, rounded
            _warn_of_small_pool(stats["pool_bytes"], limit)
            limit = stats["pool_bytes"]
    return Memory(limit, stats["bytes_in_use"])


def _takes_pool_at_once() -> bool:
    """Otherwise the pool grows on demand, and its present size is no limit. JAX reads the same variables."""
    allocator = os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR", "default").lower()
    preallocates = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") not in ("false", "False", "0")
    return allocator in ("default", "bfc") and preallocates


@functools.cache  # every batch reads the free memory
def _warn_of_small_pool(pool: int, limit: int) -> None:
    warn(
        f"JAX asked a GPU for {limit / _GIB:.1f} GiB and got {pool / _GIB:.1f}, so it works within that. "
        "Another program, or a display, probably holds the rest."
    )
