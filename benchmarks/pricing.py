"""Estimates the seconds of the programs that a dry run has used, from their compiled kernels."""

import functools
from collections import Counter
from dataclasses import replace
from typing import Any

import jax
from dry_run import Call, DryRun
from hlo import Kernel, Program

from cort_jax.engine.decode import BURST, SamplingWeights
from cort_jax.kernels.logprobs import ACCELERATOR_TILE

CONSTANTS = {
    "seconds a launch": 2e-6,
    "bytes a second": 2.8e12,
    "bytes a second of the fused kernel's pages": 2.6e12,
    "FLOPs a second": 650e12,
    "host's seconds a burst": 3e-3,
}
QUICK_MACHINE_CODE = {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True}
_PHASES = {"prefill": "prefills", "score": "replay", "accumulate": "update"}
_known: dict[Any, list[Kernel]] = {}


def kernels(call: Call) -> list[Kernel]:
    """Of one call. The fused kernel's pages are left out, since they depend on the rows."""
    key = (
        call.name,
        repr(call.settings),
        *((x.shape, x.dtype) for x in jax.tree.leaves(call.arguments) if hasattr(x, "shape")),
    )
    if key not in _known:
        _known[key] = _of_burst(call) if call.name == "decode_burst" else _compiled(call)
    return _known[key]


def _compiled(call: Call) -> list[Kernel]:
    text = call.program.lower(*call.arguments).compile(QUICK_MACHINE_CODE).as_text()
    jax.clear_caches()  # or every program would stay in memory
    # The only loop of unknown length goes over the tiles of a stream's logits.
    return list(Program(text, unknown_trips=-(-call.tokens // ACCELERATOR_TILE[0])).kernels())


def _of_burst(call: Call) -> list[Kernel]:
    """Unrolled layers compile slowly, so two stand for all. That misses about 2% of the launches."""
    weights, cache, *others = call.arguments
    rest, layers = jax.tree.unflatten(weights.structure, weights.leaves)
    two = SamplingWeights(*jax.tree.flatten((rest, layers[:2]))), cache._replace(pools=cache.pools[:2])
    return [
        each._replace(launches=each.launches * len(layers) // 2) if "_attention_step" in each.origin else each
        for each in _compiled(replace(call, arguments=(*two, *others)))
    ]


def launches(call: Call) -> int:
    return sum(each.launches for each in kernels(call))


def moved(call: Call) -> float:
    return sum(each.launches * each.bytes for each in kernels(call))


def decoding_bytes(run: DryRun) -> float:
    """Of the busiest device, with its prefills' weights and pages, and the pages that it moves."""
    devices = run.devices
    bursts = sum(times * moved(call) for call, times in devices.used("decode_burst"))
    return bursts + devices.fused_page_bytes + devices.other_traffic


def most_kernels_a_token(run: DryRun) -> float:
    return max(launches(call) for call, _ in run.devices.used("decode_burst")) / BURST


def seconds(run: DryRun) -> Counter[str]:
    """By phase. Of the programs for streams, only the commonest are compiled, and scaled by tokens."""
    devices, spec = run.devices, run.spec
    found: Counter[Any] = Counter()
    found["decoding"] = devices.fused_page_bytes / CONSTANTS["bytes a second of the fused kernel's pages"]
    for call, times in devices.used("decode_burst"):
        found["decoding"] += times * (CONSTANTS["host's seconds a burst"] + _seconds(call))
    for name, phase in _PHASES.items():
        used = devices.used(name)
        commonest = max(used, key=lambda pair: pair[1])[0]
        tokens = sum(times * call.tokens for call, times in used)
        # cuDNN's calls show no products. Its backward pass costs 2.5 forward ones.
        passes = 3.5 + run.config.engine.remat if name == "accumulate" else 1
        flops = passes * devices.pairs[name] / devices.count * 4 * spec.layers * spec.heads * spec.head_width
        found[phase] = _seconds(commonest) * tokens / commonest.tokens + flops / CONSTANTS["FLOPs a second"]
    found["update"] += sum(times * _seconds(call) for call, times in devices.used("apply_gradients"))
    return found


def _seconds(call: Call) -> float:
    return sum(each.launches * _of_one(each.bytes, each.flops) for each in kernels(call))


@functools.cache
def _of_one(moved: float, flops: float) -> float:
    work = max(moved / CONSTANTS["bytes a second"], flops / CONSTANTS["FLOPs a second"])
    return CONSTANTS["seconds a launch"] + work
