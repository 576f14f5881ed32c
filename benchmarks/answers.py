"""The study of docs/study.md: does a model that has learned its rubric still answer well?

    python benchmarks/answers.py --run questions default 0 1 2 3 4 --records mine.jsonl
    python benchmarks/answers.py            # prints the tables of our records

Each run adds a line to the records as it finishes, and its weights are deleted.
"""

import argparse
import json
import shutil
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import cort_jax
from cort_jax.data.builtin.questions import is_right
from cort_jax.data.builtin.tickets import names_the_product
from cort_jax.runs.logs import first_and_last_records, read_log

ROOT = Path(__file__).parent.parent
HIDDEN_TESTS = {"questions": is_right, "quickstart": is_right, "tickets": names_the_product}
GRPO = ["credit.kind=uniform", "loss.aggregate=token", "optim.schedule=linear"]
ARMS = {
    "default": [],
    "no anchor": ["credit.anchor=0"],
    "no rehearsal": ["credit.rehearsal=0", "optim.lr=6e-5", "optim.schedule=linear", "optim.warmup_steps=2"],
    "no variety": ["credit.variety=0"],
    "no splice": [
        *("credit.kind=uniform", "credit.anchor=0.05", "credit.rehearsal=5", "loss.aggregate=token"),
        *("rollout.temperature=0.8", "optim.b1=0.7"),
    ],
    # The study's other rate and other KL term are given with --set.
    "GRPO": [*GRPO, "optim.lr=4e-5"],
    "GRPO with KL": [*GRPO, "optim.lr=4e-5", "loss.kl_coef=0.1"],
    "LoRA": ["lora.rank=16"],
    "360M": ["model.name=HuggingFaceTB/SmolLM2-360M-Instruct"],
}
COLUMNS = ("all criteria", "right", "both", "loops", "sameness", "relevance")


def figures(task: str, rows: list[dict[str, Any]]) -> dict[str, float]:
    met = [row["metrics"]["aon"] == 1 for row in rows]
    right = [HIDDEN_TESTS[task](row["prompt"], row["responses"][0]) for row in rows]
    columns = {
        "all criteria": met,
        "right": right,
        "both": [a and b for a, b in zip(met, right, strict=True)],
    }
    for name in COLUMNS[3:]:
        values = (row["metrics"].get(f"quality/{name}") for row in rows)
        columns[name] = [value for value in values if value is not None]
    return {name: round(statistics.fmean(values), 4) for name, values in columns.items()}


def run(task: str, arm: str, seed: int, overrides: list[str], out: Path) -> dict[str, Any]:
    folder = out / f"{task}-{arm.replace(' ', '-')}-{seed}"
    settings = [*ARMS[arm], f"run.seed={seed}", f"run.dir={folder}", "run.tensorboard=false", *overrides]
    cort_jax.train(ROOT / "configs" / f"{task}.yaml", overrides=settings)
    before, after = first_and_last_records(folder)
    seconds = [line["seconds"] for line in read_log(folder / "metrics.jsonl")]
    shutil.rmtree(folder / "checkpoints")
    return {
        **{"task": task, "arm": arm, "seed": seed, "overrides": overrides},
        **{"before": figures(task, before), "after": figures(task, after)},
        "median seconds a step": round(statistics.median(seconds), 1),
    }


def print_tables(records: list[dict[str, Any]]) -> None:
    arms = defaultdict(list)
    for record in records:
        arms[record["task"], " ".join([record["arm"], *record["overrides"]])].append(record)
    print(f"| Task | Arm | Seeds | {' | '.join(COLUMNS)} | both, by seed |")
    for (task, arm), runs in arms.items():
        means = (
            " → ".join(
                f"{statistics.fmean(each[when][name] for each in runs):.2f}" for when in ("before", "after")
            )
            for name in COLUMNS
        )
        by_seed = ", ".join(f"{each['after']['both']:.2f}" for each in runs)
        print(f"| {task} | {arm} | {len(runs)} | {' | '.join(means)} | {by_seed} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", metavar="TASK ARM SEED", help=f"arms: {', '.join(ARMS)}")
    parser.add_argument("--set", nargs="+", default=[], help="further config overrides")
    parser.add_argument("--records", type=Path, default=ROOT / "docs" / "answers.jsonl")
    parser.add_argument("--out", type=Path, default=Path("runs/answers"))
    options = parser.parse_args()
    if options.run:
        task, arm, *seeds = options.run
        for seed in seeds:
            record = run(task, arm, int(seed), options.set, options.out)
            with options.records.open("a") as records:
                print(json.dumps(record), file=records)
    print_tables(read_log(options.records))


if __name__ == "__main__":
    main()
