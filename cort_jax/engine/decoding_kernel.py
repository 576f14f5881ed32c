"""Whether decoding uses the fused attention kernel. It must first match the plain path on the GPU, and beat it."""

import functools
import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cort_jax.engine.attention_kernel import pallas_lacks
from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.fused_attention import fused_attention, most_readers, takes_heads
from cort_jax.engine.paged_attention import paged_attention
from cort_jax.engine.scheduler import Scheduler
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.errors import UserError
from cort_jax.models.spec import Spec
from cort_jax.terminal import say, warn

_PROMPTS = (1, 40, 129, 200, 260, 300, 390, 700)
_RESPONSES = (0, 15, 127, 128, 300, 420, 600, 900)  # of each prompt
_PAGE_TOKENS = 128
_MOST_ERROR = 0.02  # of the result's norm; bfloat16 alone gives about 0.004
_CALLS = 32  # in one program, so that the host's time does not count


class Trial(NamedTuple):
    """The kernel's relative difference from the plain path, and its speed over that."""

    error: float
    speed: float


def decodes_fused(config: EngineConfig, spec: Spec, devices: Devices) -> bool:
    """`spec` is that of one device's part. On a GPU, it says what it chose."""
    if config.kernels == "plain" or (config.kernels == "auto" and devices.platform != "gpu"):
        return False
    lack = pallas_lacks(config, devices.devices[0])
    if not all(takes_heads(each.head_width) for each in spec.of_stacks):
        lack = lack or "a head width that is a power of two, from 16 to 512"
    if lack and config.kernels == "fused":
        raise UserError(f"engine.kernels=fused needs {lack}. Use engine.kernels=auto.")
    if config.kernels == "fused":
        return True
    reason = f"the fused kernel needs {lack}"
    if not lack:
        dtype = config.on(devices.platform).compute_type
        shapes = {(each.heads, each.kv_heads, each.head_width, min(each.windows)) for each in spec.of_stacks}
        trials = [run_trial(*shape, dtype) for shape in shapes]
        # Hosts must agree, or they would compile different programs.
        error = -devices.least_of_hosts(-np.max([each.error for each in trials]))
        speed = devices.least_of_hosts(min(each.speed for each in trials))
        if error <= _MOST_ERROR and speed > 1:
            _say_once(f"Decoding uses the fused attention kernel, at {speed:.1f} times the plain path's speed.")
            return True
        reason = f"the fused kernel differs from it by {error:.2g}, and has {speed:.2g} times its speed"
    warn(f"Decoding uses plain attention, because {reason}. engine.kernels=plain hides this message.")
    return False


@functools.cache  # a run may load several models
def run_trial(heads: int, kv_heads: int, width: int, window: int, dtype: Any) -> Trial:
    """One layer's attention for 64 rows of uneven lengths, on the first local device."""
    rows = len(_PROMPTS) * len(_RESPONSES)
    plain = _filled_cache(readers=0)
    fused = _filled_cache(most_readers(heads, kv_heads))
    pool_shape = sum(len(table.first) for table in plain.tables), kv_heads, _PAGE_TOKENS, width
    rng = np.random.default_rng(0)
    q, *pools = (
        jnp.asarray(rng.standard_normal(shape, np.float32).astype(dtype))
        for shape in ((rows, heads, width), pool_shape, pool_shape)
    )

    def measure(attention: Callable[..., Array], batch: Any) -> tuple[np.ndarray, float]:
        @jax.jit
        def repeated(q: Array, pools: Any, positions: Array, tables: Any) -> Array:
            def call(mixed: Array, _: None) -> tuple[Array, None]:
                # The barrier keeps the compiler from moving the call out of the loop.
                inputs = lax.optimization_barrier((q, pools, mixed))
                return attention(inputs[0], positions, jnp.int32(window), inputs[1], tables), None

            return lax.scan(call, q, length=_CALLS)[0]

        run = functools.partial(repeated, *jax.device_put((q, tuple(pools), batch.position, batch.tables)))
        mixed = np.asarray(run(), np.float32)
        return mixed, min(timeit.repeat(lambda: run().block_until_ready(), number=1, repeat=5))

    expected, plain_seconds = measure(functools.partial(paged_attention, platform="gpu"), plain)
    found, fused_seconds = measure(fused_attention, fused)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    return Trial(float(np.nan_to_num(error, nan=np.inf)), plain_seconds / fused_seconds)


def _filled_cache(readers: int) -> Any:
    """The batch of a cache with no page to spare, which suits the plain path best."""

    def admitted(shape: CacheShape) -> Scheduler:
        scheduler = Scheduler(max(_RESPONSES) + 1, shape)
        for prompt in _PROMPTS:
            group = [Trajectory.seeded((0,), max(_RESPONSES) + 1) for _ in _RESPONSES]
            for trajectory, length in zip(group, _RESPONSES, strict=True):
                trajectory.tokens += [0] * length
            scheduler.add([0] * prompt, group, Sampling(max(_RESPONSES) + 1))
        scheduler.admit()
        return scheduler

    roomy = Rung(len(_PROMPTS) * len(_RESPONSES), 1024, 1024)
    shape = CacheShape(1024, 1024, _PAGE_TOKENS, len(_RESPONSES), (roomy,), shared_readers=readers)
    needs = admitted(shape).needs
    return admitted(replace(shape, pages=needs.response_pages + needs.prompt_pages)).batch(needs, 0)


@functools.cache
def _say_once(text: str) -> None:
    say(text, sys.stderr)
