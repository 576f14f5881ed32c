"""Tries a tiny run. `kills` kills it at seeded random moments, `memory` watches it over many steps, and
`runs` trains many in one process."""

import contextlib
import importlib
import io
import multiprocessing
import os
import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from harness import parser, report
from workloads import write_random_model

import cort_jax
from cort_jax.bench.workload import SHAPES
from cort_jax.runs.checkpoints import Checkpoints
from cort_jax.runs.logs import read_log

_TINY = replace(SHAPES["small"], vocabulary=288, width=32, mlp_width=48, head_width=8)
_ROWS = [{"prompt": f"Task {number}."} for number in range(7)]
_PARTS = ("weights", "adam_mu", "adam_nu", "counters")
_TOOLS = ["rollout.tools=tests.tool_model:add", "rollout.max_new_tokens=96", "rollout.tool_characters=8"]


def letters(completions: list[str], **_: Any) -> list[float]:
    return [sum(map(str.isalpha, str(text))) for text in completions]


def train(
    folder: Path, name: str, steps: int, every: int, settings: list[str], reward: Any = letters
) -> None:
    config = {
        "model": {"name": str(folder / "model")},
        "data": {"eval": str(folder / "held_out.jsonl")},
        "rollout": {"prompts": 2, "group_size": 4, "max_new_tokens": 8},
        "optim": {"lr": 1e-3, "mini_batches": 2},
        "eval": {"every": every, "samples": 4},
        "engine": {"micro_batch_tokens": 128, "buckets": 1},
        "parallel": {"devices": 1},
        "run": {"dir": str(folder / name), "steps": steps, "save_every": every},
    }
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        cort_jax.train(config, overrides=settings, rows=_ROWS, reward_functions=[reward])


def logs(run: Path) -> list[Any]:
    lines = (line for name in ("metrics", "eval", "samples") for line in read_log(run / f"{name}.jsonl"))
    return [{k: v for k, v in line.items() if "second" not in k and k != "compiles"} for line in lines]


def kills(folder: Path, count: int, seed: int, settings: list[str]) -> dict[str, Any]:
    context, rng, steps = multiprocessing.get_context("forkserver"), random.Random(seed), 6 * count
    context.set_forkserver_preload(["cort_jax.training.train"])
    whole, run = folder / "whole", folder / "killed"

    def start(name: str) -> Any:
        process = context.Process(target=train, args=(folder, name, steps, 2, settings))
        process.start()
        return process

    start(whole.name).join()
    killed = during_saves = 0
    for _ in range(count):
        # A kill comes a few steps past the furthest yet, or else while the run is starting.
        further = rng.randrange(5)
        wanted = len(read_log(run / "metrics.jsonl")) + further
        process = start(run.name)
        while process.is_alive() and further and len(read_log(run / "metrics.jsonl")) < wanted:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.15 if further else 2))
        process.kill()
        process.join()
        if process.exitcode > 0:
            sys.exit("The run failed by itself.")
        killed += process.exitcode < 0
        during_saves += bool(further and any(run.glob("checkpoints/*tmp*")))
    start(run.name).join()
    ours, theirs = (Checkpoints(each / "checkpoints") for each in (run, whole))
    pairs = [(ours.tensors(steps, part), theirs.tensors(steps, part)) for part in _PARTS]
    return {
        "kills": killed,
        "during_saves": during_saves,
        "steps": steps,
        "same_state": all(np.array_equal(a[name], b[name]) for a, b in pairs for name in b),
        "same_logs": logs(run) == logs(whole),
    }


def memory(folder: Path, steps: int) -> list[dict[str, Any]]:
    """Resident memory and live arrays, as medians over each fifth of the run. Linux only."""
    seen = []

    def watching(completions: list[str], **_: Any) -> list[float]:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        seen.append((pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(jax.live_arrays())))
        return letters(completions)

    train(folder, "run", steps, 25, [], watching)
    fifths = (np.median(part, 0).tolist() for part in np.array_split(seen, 5))
    return [{"fifth": n, "resident_mib": size, "arrays": count} for n, (size, count) in enumerate(fifths, 1)]


def many_runs(folder: Path, count: int) -> list[dict[str, Any]]:
    """What the process holds after the first run, and after every fifth. Linux only."""
    seen = []
    for number in range(1, count + 1):
        train(folder, f"run{number}", 1, 1, [f"optim.lr={number}e-5"])
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        if number == 1 or number % 5 == 0:
            seen.append(
                {
                    "runs": number,
                    "resident_mib": int(status["VmRSS"].split()[0]) // 1024,
                    "maps": len(Path("/proc/self/maps").read_text().splitlines()),
                    "threads": int(status["Threads"]),
                }
            )
    return seen


def main() -> None:
    options = parser(__doc__)
    options.add_argument("trial", choices=["kills", "memory", "runs"])
    options.add_argument("--kills", type=int, default=30)
    options.add_argument("--steps", type=int, default=500, help="for `memory`")
    options.add_argument("--runs", type=int, default=40, help="for `runs`")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--lag", action="store_true", help="for `kills`: with rollout.lag=1")
    options.add_argument("--tools", action="store_true", help="for `kills`: on a model that calls a tool")
    arguments = options.parse_args()
    settings = ["rollout.lag=1"] * arguments.lag + _TOOLS * arguments.tools
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.tools:
            sys.path.append(str(Path(__file__).parents[1]))
            importlib.import_module("tests.tool_model").write_tool_model(folder / "model")
        else:
            write_random_model(_TINY, folder / "model")
        (folder / "held_out.jsonl").write_text('{"prompt": "Task 8."}\n{"prompt": "Task 9."}\n')
        if arguments.trial == "memory":
            report({"memory": memory(folder, arguments.steps)}, as_json=arguments.json)
        elif arguments.trial == "runs":
            report({"runs": many_runs(folder, arguments.runs)}, as_json=arguments.json)
        else:
            result = kills(folder, arguments.kills, arguments.seed, settings)
            report({"kills": [result]}, as_json=arguments.json)
            sys.exit(not (result["same_state"] and result["same_logs"]))


if __name__ == "__main__":
    main()
