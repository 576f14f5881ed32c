"""A training step with GRPO and with CoRT, beside TRL's GRPOTrainer on the same model and work.

The trainers take turns step by step, so that a machine whose speed drifts slows them alike.
"""

import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the trainers share one accelerator

from contenders import Job, run_ours, run_trl
from workloads import WORKLOADS, make_rows, trl_rows, write_random_model


def race(job: Job, contenders: dict[str, tuple[Any, Any]]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Each contender's start-up figures, and those of each of its steps."""
    context, pipes, start_ups = multiprocessing.get_context("spawn"), {}, {}
    try:
        for name, (target, setting) in contenders.items():
            pipes[name], far_end = context.Pipe()
            context.Process(target=target, args=(job, setting, time.time(), far_end)).start()
            far_end.close()  # so that a crash ends the wait
            start_ups[name] = pipes[name].recv()
        steps: dict[str, list[Any]] = {name: [] for name in contenders}
        for _ in range(job.steps):
            for name, pipe in pipes.items():
                pipe.send("step")
                steps[name].append(pipe.recv())
    finally:
        for child in multiprocessing.active_children():
            child.join(timeout=10)
            child.kill()
    return start_ups, steps


def summarise(start_ups: dict[str, Any], steps: dict[str, list[Any]]) -> dict[str, list[dict[str, Any]]]:
    from cort_jax.bench.floors import measure_rates
    from cort_jax.engine.config import EngineConfig

    rates, rows, floors = measure_rates(EngineConfig().compute_type), [], []
    for name, taken in steps.items():
        costs = [step.pop("costs") for step in taken if "costs" in step]
        row = {"trainer": name} | {key: median(step[key] for step in taken) for key in taken[0]}
        row["total"] = sum(step["step"] for step in taken)
        rows.append(row | {key: taken[-1][key] for key in ("peak_gb", "compiles") if key in row})
        if costs:
            floor = {phase: median(rates.seconds(each[phase]) for each in costs) for phase in costs[0]}
            reached = {f"{phase}_reached": floor[phase] / row[phase] for phase in floor if floor[phase]}
            floors.append({"trainer": name, "step": sum(floor.values()), **floor, **reached})
    if peers := [row for row in rows if row["trainer"].startswith("trl")]:
        peer = min(peers, key=lambda row: row["step"])
        for row in rows:
            row |= {
                "speed_vs_trl": peer["step"] / row["step"],
                "total_vs_trl": peer["total"] / row["total"],
                "memory_vs_trl": row["peak_gb"] / peer["peak_gb"],
            }
    return {
        "median_seconds": rows,
        "floor_seconds": floors,
        "machine": [{"gflops": rates.flops / 1e9, "gb_per_second": rates.bandwidth / 1e9}],
        "start_up_seconds": [{"trainer": name, **figures} for name, figures in start_ups.items()],
        "each_step": [{"trainer": name, **step} for name, taken in steps.items() for step in taken],
    }


def main() -> None:
    import harness

    from cort_jax.bench.workload import SHAPES

    parser = harness.parser(__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="short")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help=f"or random weights: {', '.join(SHAPES)}",
    )
    parser.add_argument("--steps", type=int, default=3, help="timed steps")
    parser.add_argument(
        "--trainers", nargs="+", choices=["grpo", "cort", "trl"], default=["grpo", "cort", "trl"]
    )
    parser.add_argument(
        "--trl",
        nargs="+",
        help="micro-batch sizes to try, as 8, 8+static or 8+continuous; the fastest counts",
    )
    parser.add_argument(
        "--instructions", type=Path, help="for `natural`: a file with an `instruction` column"
    )
    parser.add_argument(
        "--set",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="our config overrides; engine.dtype=bfloat16 also gives TRL mixed precision",
    )
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    if workload.prompt_tokens is None and options.instructions is None:
        parser.error("the natural workload needs --instructions")

    ours = {"grpo": (run_ours, "uniform"), "cort": (run_ours, "cort")}
    contenders = {name: ours[name] for name in ours if name in options.trainers}
    if "trl" in options.trainers:
        contenders |= {
            f"trl/{size}": (run_trl, size) for size in options.trl or [str(workload.trl_micro_batch)]
        }
    with tempfile.TemporaryDirectory() as folder:
        if options.model in SHAPES:
            write_random_model(SHAPES[options.model], Path(folder))
        rows = make_rows(workload, workload.prompts * options.steps, options.instructions)
        model = folder if options.model in SHAPES else options.model
        job = Job(model, workload, rows, trl_rows(workload, rows, options.steps), options.steps, options.set)
        tables = summarise(*race(job, contenders))
    peers = ["torch", "trl"] if "trl" in options.trainers else []
    harness.report(tables, as_json=options.json, packages=["flax", "transformers", *peers])


if __name__ == "__main__":
    main()
