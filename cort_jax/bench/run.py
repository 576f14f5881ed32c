"""Runs the checks and then the timings, and prints and saves each result as it comes."""

import json
import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from cort_jax.algorithms.config import LoraConfig
from cort_jax.bench.checks import run_checks
from cort_jax.bench.floors import measure_rates
from cort_jax.bench.timings import Workload, run_timings
from cort_jax.bench.workload import SHAPES
from cort_jax.data.writers import check_output, replacing
from cort_jax.engine.attention_kernel import device_kernel, fast_kernels_lack
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.fused_kernels import MOST_ERROR, KernelChoice
from cort_jax.engine.kernel_trials import Trial
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.out_of_memory import advising_on_memory
from cort_jax.engine.startup import cache_compiles
from cort_jax.errors import TrainingError, UserError, suggest
from cort_jax.models.spec import Spec
from cort_jax.section import Section, apply_overrides, parse_section
from cort_jax.terminal import say

_CPU = "small", Workload(prompts=2, prompt_tokens=40, response_tokens=24, max_new_tokens=96)
_ACCELERATOR = "qwen2.5-0.5b", Workload()


class _Settings(Section):
    engine: EngineConfig = EngineConfig()
    lora: LoraConfig = LoraConfig()
    workload: Workload = Workload()


@advising_on_memory(
    lambda: "set engine.remat=true, lower engine.micro_batch_tokens, or take a smaller --model."
)
def bench(model: str | None, overrides: Sequence[str], out: Path | None) -> None:
    """Several devices share the state, as with `parallel.kind=fsdp`."""
    if model is not None and model not in SHAPES:
        raise UserError(f"'{model}' is not a known shape. {suggest(model, SHAPES)}")
    settings = parse_section(_Settings, apply_overrides({}, overrides, _Settings), where="cort bench")
    config = settings.engine
    out, started = check_output(out) if out else None, time.perf_counter()
    cache_compiles()
    present = jax.local_devices()
    devices = MeshDevices(present, sharded=True) if len(present) > 1 else Devices(present)
    default, work = _CPU if devices.platform == "cpu" else _ACCELERATOR
    model, dtype = model or default, config.on(devices.platform).compute_type
    work = work.model_copy(update=settings.workload.model_dump(exclude_unset=True))
    setup = {
        "devices": f"{devices.count} x {present[0].device_kind}",
        "model": model,
        "LoRA's rank": settings.lora.rank,
        "dtype": dtype.name,
        "attention": device_kernel(config, present[0]),
        "jax": jax.__version__,
        "python": platform.python_version(),
    }
    results: dict[str, Any] = {"setup": setup, "workload": work.model_dump()}
    results |= {"kernels": [], "checks": [], "timings": []}

    def show(line: str) -> None:
        """Saves at once, so that a later crash or time limit loses nothing."""
        say(line)
        if out:
            with replacing(out) as file:
                json.dump(results | {"seconds": time.perf_counter() - started}, file, indent=2)

    show(", ".join(f"{name}: {value}" for name, value in setup.items()))
    if config.kernels != "plain" and not fast_kernels_lack(config, present[0]):
        show(f"\n{'fused kernel':<20}{'error':>10}{'limit':>10}{'speed':>10}")
        for job, fault, (error, speed) in _kernel_trials(SHAPES[model], KernelChoice(config, devices)):
            results["kernels"].append({"name": job, "error": error, "speed": speed, "fault": fault})
            verdict = f"not used, since it {fault}" if fault else "ok"
            show(f"{job:<20}{error:10.2g}{MOST_ERROR:10.2g}{speed:9.1f}x  {verdict}")
    show(f"\n{'check':<20}{'error':>10}{'limit':>10}")
    for check in run_checks(SHAPES[model], config, devices):
        results["checks"].append(check._asdict() | {"passed": check.passed})
        show(f"{check.name:<20}{check.error:10.2g}{check.limit:10.2g}  {'ok' if check.passed else 'FAILED'}")

    rates = measure_rates(dtype)
    results["rates"] = rates._asdict()
    show(f"\nOne device: {rates.flops / 1e9:,.0f} GFLOP/s, and {rates.bandwidth / 1e9:,.0f} GB/s.")
    show(f"\n{'phase':<8}{'first, s':>10}{'then, s':>10}{'floor, s':>10}{'reached':>10}{'tokens/s':>10}")
    for timing in run_timings(
        replace(SHAPES[model], lora=settings.lora.adapter), config, devices, work, rates
    ):
        reached, speed = timing.floor_seconds / timing.seconds, timing.tokens / timing.seconds
        results["timings"].append(timing._asdict() | {"reached": reached, "tokens_per_second": speed})
        seconds = f"{timing.first_seconds:10.1f}{timing.seconds:10.3f}{timing.floor_seconds:10.3f}"
        show(f"{timing.phase:<8}{seconds}{reached:10.0%}{speed:10,.0f}")
    results["tokens_per_second"] = timing.tokens / sum(each["seconds"] for each in results["timings"])
    show(f"\nA whole step trains on {results['tokens_per_second']:,.0f} response tokens a second.")
    if failed := [check["name"] for check in results["checks"] if not check["passed"]]:
        raise TrainingError(
            f"These differ from the plain computation: {', '.join(failed)}. Do not train on these devices "
            "until they agree. Try again with engine.attention=blockwise engine.kernels=plain, then with "
            "engine.dtype=float32."
        )


def _kernel_trials(spec: Spec, choice: KernelChoice) -> Iterator[tuple[str, str | None, Trial]]:
    """Each kernel, why a run would not use it, and its trial. Experts take another shape if this has none."""
    yield "attention", *choice.verdict("attention", spec)
    yield "experts", *choice.verdict("experts", spec if spec.routing else SHAPES["qwen3-30b-a3b"])
    yield "int4", *choice.verdict("int4", spec)
