"""The engine at the papers' scale, by XLA's H100 compiler and the real scheduler. It needs no GPU.

Nothing runs, so every figure is a count, the compiler's analysis or an estimate from those. The status is 1
if a figure is over its limit, if the plan says "fits" wrongly, or if a compiled program has a fault.
"""

import argparse
import itertools
import json
import math
import re
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pricing
from dry_run import Call, DryRun, held
from harness import environment, report
from offline import h100s, load_compiler

from cort_jax.bench.workload import SHAPES, log_normal
from cort_jax.config import load_config
from cort_jax.engine import cudnn
from cort_jax.engine.cache_shapes import token_bytes
from cort_jax.engine.fused_attention import Spans
from cort_jax.engine.startup import GPU_SHARE
from cort_jax.models.weights import trained
from cort_jax.training.fitting import Budget

LIMITS = {
    "programs": 60,
    "compiled_bytes_over_ideal": 1.7,
    "fused_bytes_over_ideal": 1.3,
    "attention_over_needed": 1.5,
    "plan_error": 0.15,
}
CONFIGS = Path(__file__).parents[1] / "configs"
MEMORY = GPU_SHARE * 79 * 2**30
STEPS = {"plain": 40, "fused": 12}  # the plain path goes on meeting new shapes for longer
LORA = "lora.rank=16"
PMAP = "parallel.kind=pmap"
# The other shipped configs for accelerators differ from these only in their loss, reward or data.
PLANS = [
    ("cort/grpo.yaml", "qwen3-4b", 8, ()),
    ("cort/grpo.yaml", "qwen3-4b", 1, (LORA, PMAP)),
    ("cort/grpo.yaml", "qwen3-4b", 1, ()),
    ("cort/grpo.yaml", "qwen3-4b", 1, ("engine.remat=false",)),  # does not fit
    ("cort/qwen3_14b.yaml", "qwen3-14b", 16, ()),
    ("cort/qwen3_14b.yaml", "qwen3-32b", 16, ("parallel.tensor=2",)),
    ("cort/qwen3_14b.yaml", "qwen3-30b-a3b", 16, ("parallel.tensor=2",)),
    ("consensus/aime.yaml", "qwen2.5-1.5b", 8, ()),
    ("consensus/aime.yaml", "qwen2.5-1.5b", 1, (PMAP, "engine.kernels=plain")),
    ("process/outcome.yaml", "qwen2.5-0.5b", 8, (PMAP,)),
    ("process/outcome.yaml", "qwen2.5-0.5b", 1, ()),
]
_PHASES = {
    "sampling": ("sampling_weights", "prefill", "move_pages", "decode_burst"),
    "update": ("score", "accumulate", "apply_gradients"),
}


def papers_workload(count: int, median: int, kernels: str, steps: int) -> dict[str, Any]:
    """Qwen3-4B on 64 prompts x 8, with a limit of 4,096 tokens. One device trains with LoRA, under `pmap`."""
    overrides = [f"engine.kernels={kernels}", *([LORA, PMAP] if count == 1 else [])]
    run = DryRun(load_config(CONFIGS / "cort/grpo.yaml", overrides), SHAPES["qwen3-4b"], h100s(count), MEMORY)
    rng = np.random.default_rng(median)
    tokens = 0
    ideal = needed = 0.0
    for _ in range(steps):
        prompts, lengths = (
            log_normal(rng, 200, 0.5, 20, 2048, 64),
            log_normal(rng, median, 0.7, 8, 4096, (64, 8)),
        )
        for group in run.step(prompts.tolist(), lengths.tolist()):
            prompt, own = len(group.prompt) - 1, np.array(list(map(len, group.responses)))
            needed += _triangle(prompt) + np.sum(own * prompt + _triangle(own))
        tokens += lengths.sum()
        entries = _triangle(lengths).sum() + (prompts - 1) @ lengths.max(1)
        ideal += (
            run.devices.weight_bytes * lengths.max() + entries * token_bytes(run.spec, "bfloat16") / count
        )
    names = [call.name for call in run.devices.calls.values()]
    seconds = pricing.seconds(run)
    return {
        "devices": count,
        "median": median,
        "decode_programs": names.count("decode_burst"),
        "programs": len(names),
        "kernels a token": pricing.most_kernels_a_token(run),
        f"{'fused' if kernels == 'fused' else 'compiled'}_bytes_over_ideal": pricing.decoding_bytes(run)
        / ideal,
        "attention_over_needed": (run.devices.pairs["score"] + run.devices.pairs["accumulate"]) / needed,
        **{f"{phase}, s": total / steps for phase, total in seconds.items()},
        "tokens/s a GPU": tokens / count / seconds.total(),
    }


def experts_gradient(kernels: str) -> dict[str, Any]:
    """One micro-batch of Qwen3-30B-A3B's shape on 16 devices."""
    config = load_config(
        CONFIGS / "cort/qwen3_14b.yaml",
        [f"engine.kernels={kernels}", "engine.remat=true", "engine.buckets=1"],
    )
    run = DryRun(config, SHAPES["qwen3-30b-a3b"], h100s(16), MEMORY)
    run.train([200], [[500] * config.rollout.group_size])
    [(call, _)] = run.devices.used("accumulate")
    return {"path": kernels, "kernels": pricing.launches(call), "TB": pricing.moved(call) / 1e12}


def _triangle(tokens: Any) -> Any:
    return tokens * (tokens + 1) / 2


def check_plan(
    name: str, budget: Budget, cards: list[Any], overrides: tuple[str, ...], *, lowest_rung: bool = False
) -> tuple[list[Any], list[Any]]:
    """`cort plan` beside the compiler in each phase, at the config's limits; and each program's figures."""
    config = load_config(CONFIGS / name, [*overrides, "engine.buckets=1"])
    rollout, run = config.rollout, DryRun(config, budget.spec, cards, budget.memory)
    shape = rollout.prompts, rollout.responses
    lengths = log_normal(np.random.default_rng(0), 200, 0.7, 8, rollout.max_new_tokens, shape)
    lengths[0, 0] = rollout.max_new_tokens
    choose = cudnn.choose_layout
    with mock.patch.object(
        cudnn, "choose_layout", lambda rows, _, *rest: choose([max(rows), 1, 1], 1, *rest)
    ):
        run.step([config.prompt.max_tokens] * rollout.prompts, lengths.tolist())  # with cuDNN's widest layout

    devices, case = run.devices, {"config": " ".join([name, *overrides]), "devices": budget.count}
    sampling = devices.weight_bytes + devices.cache_bytes
    beside = {"sampling_weights": 0, "score": 0} | dict.fromkeys(_PHASES["sampling"][1:], sampling)
    plan, phases, programs = budget.phases(config), [], []
    for phase, names in _PHASES.items():
        calls = [[call for call in devices.calls.values() if call.name == name] for name in names]
        chosen = [max(own, key=lambda call: call.size) for own in calls if own]
        if phase == "sampling" and lowest_rung:
            chosen.append(min(calls[-1], key=lambda call: call.size))
        found = [compiled(call) for call in chosen]
        gradients = held(trained(run.state.decoder))
        most = devices.state_bytes + max(
            beside.get(each["program"], gradients) + each["needs"] for each in found
        )
        planned = sum(plan[phase].values())
        figures = {
            "compiler_gib": most / 2**30,
            "plan_gib": planned / 2**30,
            "plan_error": abs(planned / most - 1),
        }
        phases.append(
            case
            | {"phase": phase}
            | figures
            | {"fits": most <= budget.memory, "said": planned <= budget.memory}
        )
        programs += [case | each | {"needs": each["needs"] / 2**30} for each in found]
    return phases, programs


def compiled(call: Call) -> dict[str, Any]:
    """What a program needs beyond its arguments, and the kinds of waste that it shows."""
    started = time.perf_counter()
    built = call.program.lower(*call.arguments).compile(pricing.QUICK_MACHINE_CODE)
    memory, lines = built.memory_analysis(), built.as_text().splitlines()
    jax.clear_caches()  # or every program would stay in memory
    needs = memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    print(
        f"compiled {call.name} in {time.perf_counter() - started:.0f} s: {needs / 2**30:.2f} GiB",
        file=sys.stderr,
    )
    forward, backward = (
        sum(f'target="__cudnn$fmhaSoftmax{end}"' in line for line in lines) for end in ("", "Backward")
    )
    sampling = call.name in _PHASES["sampling"][1:]
    faults = {
        "copies the cache": sampling and cache_copies(call, lines),
        "waits for the host": sampling
        and any(" while(" in line and "known_trip_count" not in line for line in lines),
        "has no cuDNN call": call.name in ("prefill", "score", "accumulate") and not forward,
        "repeats cuDNN's forward pass": call.name == "accumulate"
        and forward > backward * (1 + call.settings.remat),
    }
    return {
        "program": call.name,
        "needs": needs,
        "faults": ", ".join(fault for fault, found in faults.items() if found),
    }


def cache_copies(call: Call, lines: list[str]) -> int:
    """Kernels that write a whole pool, or all the pages that a table covers. The traffic counts none."""
    pools = call.arguments[0] if call.name == "move_pages" else call.arguments[1].pools
    _, pages, *page = pools[0][0].shape
    tables = call.arguments[2].tables if call.name == "decode_burst" else ()
    tables = () if isinstance(tables, Spans) else tables
    sizes = {count * math.prod(page) for count in (pages, *(table.first.shape[1] for table in tables))}
    kernels = filter(
        None, (re.search(r"%(\S+) = bf16\[([\d,]+)\]\S* (fusion|copy)\(", line) for line in lines)
    )
    return sum(
        "scatter" not in each[1] and math.prod(map(int, each[2].split(","))) in sizes for each in kernels
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    parser.add_argument("--install", action="store_true", help="install the compiler if it is missing")
    parser.add_argument("--small", action="store_true", help="two steps of one case, and only the first plan")
    options = parser.parse_args()
    load_compiler(install=options.install)

    cases = [(8, 500)] if options.small else list(itertools.product((1, 8), (500, 1500)))
    tables = {
        kernels: [papers_workload(*case, kernels, 2 if options.small else STEPS[kernels]) for case in cases]
        for kernels in ("plain", "fused")
    }
    tables |= {"constants": [pricing.CONSTANTS], "plan": [], "programs": []}
    if not options.small:
        tables["experts' gradient"] = [experts_gradient(kernels) for kernels in ("plain", "fused")]
    for name, shape, count, overrides in PLANS[: 1 if options.small else None]:
        budget = Budget(SHAPES[shape], (), count, MEMORY)
        phases, programs = check_plan(name, budget, h100s(count), overrides, lowest_rung=not tables["plan"])
        tables["plan"] += phases
        tables["programs"] += programs
    rows = tables["plain"] + tables["fused"] + tables["plan"]
    worst = {figure: max(row[figure] for row in rows if figure in row) for figure in LIMITS}
    wrong = sum(row["said"] and not row["fits"] for row in tables["plan"])
    report(tables | {"worst": [worst | {"fits_wrongly": wrong}, LIMITS | {"fits_wrongly": 0}]}, as_json=False)
    if options.json:
        found = {"environment": environment(), "worst": worst, "fits_wrongly": wrong, **tables}
        options.json.write_text(json.dumps(found, indent=2))
    faulty = any(row["faults"] for row in tables["programs"])
    sys.exit(bool(wrong) or faulty or any(worst[figure] > limit for figure, limit in LIMITS.items()))


if __name__ == "__main__":
    main()
