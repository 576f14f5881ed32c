"""Runs each fused kernel beside its plain path, on the first local device."""

import functools
import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.decode import Batch
from cort_jax.engine.fused_attention import fused_attention, most_readers
from cort_jax.engine.paged_attention import paged_attention
from cort_jax.engine.scheduler import Scheduler
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.models.grouped import expert_outputs
from cort_jax.models.int4_product import MOST_ROWS
from cort_jax.models.linear import project
from cort_jax.models.quantized import quantize
from cort_jax.models.spec import Kernel

_PROMPTS = (1, 40, 129, 200, 260, 300, 390, 700)
_RESPONSES = (0, 15, 127, 128, 300, 420, 600, 900)  # of each prompt
_PAGE_TOKENS = 128
_EXPERTS = 8
_EXPERTS_TOKENS = 1024
_CALLS = 32  # in one program, so that the host's time does not count
_DTYPE = jnp.bfloat16


class Trial(NamedTuple):
    """The kernel's difference from the plain path, over that one's norm; and its speed over that one's."""

    error: float
    speed: float


def attention_trial(heads: int, kv_heads: int, width: int, window: int, kernel: Kernel) -> Trial:
    """One layer's attention for 64 rows of uneven lengths."""
    plain = _filled_cache(readers=0)
    fused = _filled_cache(most_readers(heads, kv_heads))
    pool = sum(len(table.first) for table in plain.tables), kv_heads, _PAGE_TOKENS, width
    q, keys, values = _noise((len(plain.position), heads, width), pool, pool)
    inputs = q, plain.position, np.int32(window), (keys, values)
    sinks = jnp.linspace(0, 8, heads)
    paged = functools.partial(paged_attention, platform="gpu", sinks=sinks)
    tried = functools.partial(fused_attention, sinks=sinks, interpret=kernel == "interpreted")
    return _compare(_measure(paged, *inputs, plain.tables), _measure(tried, *inputs, fused.tables))


def experts_trial(width: int, mlp_width: int, kernel: Kernel) -> Trial:
    """A few experts' outputs and gradients for a stream, and their outputs for a few rows, as in decoding."""
    x, *weights = _noise((_EXPERTS_TOKENS, width), (_EXPERTS, mlp_width, width), (_EXPERTS, width, mlp_width))
    chosen = np.random.default_rng(0).integers(_EXPERTS, size=(len(x), 2), dtype=np.int32)

    def results(kernel: Kernel | None, x: Array, chosen: Array, weights: Any) -> Any:
        def outputs(x: Array, weights: Any) -> Array:
            own = chosen[: len(x)]
            return expert_outputs(x, own, jnp.ones(own.shape), weights, jax.nn.silu, kernel)

        y, backward = jax.vjp(outputs, x, weights)
        return y, backward(x), outputs(x[:16], weights)

    return _compare(
        *(_measure(functools.partial(results, each), x, chosen, weights) for each in (None, kernel))
    )


def int4_trial(width: int, mlp_width: int, kernel: Kernel) -> Trial:
    """A layer's last product, for the fewest and the most rows that the kernel takes."""
    x, dense = _noise((MOST_ROWS, mlp_width), (width, mlp_width))
    weight = quantize(dense, "int4")

    def products(x: Array, weights: Any) -> Any:
        return project(x[:16], weights[0]), project(x, weights[1])

    # Two copies, or the plain path would widen one for both products.
    return _compare(*(_measure(products, x, [replace(weight, kernel=each)] * 2) for each in (None, kernel)))


def _noise(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32).astype(_DTYPE) for shape in shapes]


def _measure(function: Callable[..., Any], *inputs: Any) -> tuple[list[np.ndarray], float]:
    """Its results, and the seconds of some calls."""

    @jax.jit
    def repeated(inputs: Any) -> Any:
        def call(_: Array, results: Any) -> Any:
            # The barrier keeps the compiler from moving the call out of the loop.
            return function(*lax.optimization_barrier((inputs, results))[0])

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *inputs))
        return lax.fori_loop(0, _CALLS, call, blank)

    placed = jax.device_put(inputs)
    results = [np.asarray(each, np.float32) for each in jax.tree.leaves(repeated(placed))]
    return results, min(timeit.repeat(lambda: jax.block_until_ready(repeated(placed)), number=1, repeat=5))


def _compare(plain: tuple[list[np.ndarray], float], fused: tuple[list[np.ndarray], float]) -> Trial:
    pairs = zip(plain[0], fused[0], strict=True)
    error = np.max([np.linalg.norm(found - expected) / np.linalg.norm(expected) for expected, found in pairs])
    return Trial(float(np.nan_to_num(error, nan=np.inf)), plain[1] / fused[1])


def _filled_cache(readers: int) -> Batch:
    """The batch of a cache with no page to spare, which suits the plain path best."""
    limit = max(_RESPONSES) + 1

    def admitted(shape: CacheShape) -> Scheduler:
        scheduler = Scheduler(limit, shape)
        for prompt in _PROMPTS:
            group = [Trajectory(np.zeros(2), limit, tokens=[0] * length) for length in _RESPONSES]
            scheduler.add([0] * prompt, group, Sampling(limit))
        scheduler.admit()
        return scheduler

    roomy = Rung(len(_PROMPTS) * len(_RESPONSES), 1024, 1024)
    shape = CacheShape(1024, 1024, _PAGE_TOKENS, len(_RESPONSES), (roomy,), shared_readers=readers)
    needs = admitted(shape).needs
    return admitted(replace(shape, pages=needs.response_pages + needs.prompt_pages)).batch(needs, 0)
