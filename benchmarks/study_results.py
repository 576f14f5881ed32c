"""The tables and the page of our study of credit rules, from the curves of its runs in docs/study.jsonl.

The runs take hours and may be spread over machines, so `--add` puts the finished ones in that file.
"""

from pathlib import Path
from statistics import fmean
from typing import Any

import harness
import numpy as np

from cort_jax.algorithms.credit.splice import Credit as Splice
from cort_jax.config import Config
from cort_jax.data.writers import write_jsonl
from cort_jax.instruments.compare import TUNING_SEED, best_choice
from cort_jax.instruments.report import read_history
from cort_jax.intervals import mean_interval
from cort_jax.reports.comparison import summarize, write_comparison_page
from cort_jax.reports.history import History, Line
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.logs import read_log

KINDS = ("uniform", "cort", "mrtpo", "splice")
CONTROL = "uniform aggregate=token"  # GRPO, averaged as splice and MRTPO are
REPORTED_SEEDS = range(5)
STEP_METRICS = ("step", "reward", "kl", "entropy", "seconds", "compile_seconds")
HELD_OUT_METRICS = ("step", "reward", "repetition", "truncated", "length")


def rule_name(config: Config) -> str:
    """The kind of credit, with splice's decay and the loss's average unless they are the defaults."""
    decay, aggregate = config.credit.model_dump()["decay"], config.loss.aggregate
    name = config.credit.kind + ("" if decay == Splice().decay else f" decay={decay:g}")
    usual = config.credit.rule().aggregate or "response"
    return name if aggregate in (None, usual) else f"{name} aggregate={aggregate}"


def finished_runs(folder: Path) -> list[Line]:
    """One record for each run under `folder` that has its last evaluation."""

    def kept(lines: list[Line], metrics: tuple[str, ...]) -> list[Line]:
        return [{name: round(line[name], 4) for name in metrics} for line in lines]

    records = []
    for path in sorted(folder.rglob("eval.jsonl")):
        run = RunFolder(str(path.parent))
        config, history = run.config(), read_history(run)
        if history.evaluations[-1]["step"] == config.run.steps:
            records.append(
                {
                    "task": "process" if config.reward.kind == "process" else "constraints",
                    "rule": rule_name(config),
                    "lr": config.optim.lr,
                    "seed": config.run.seed,
                    "steps": kept(history.steps, STEP_METRICS),
                    "evaluations": kept(history.evaluations, HELD_OUT_METRICS),
                }
            )
    return records


def identity(record: Line) -> tuple[str, int, str, int, float]:
    rule = record["rule"]
    return record["task"], KINDS.index(rule.split()[0]), rule, record["seed"], record["lr"]


def with_interval(values: Any) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(fmean(values), *mean_interval(values))


def scores_at(runs: list[History], step: int) -> np.ndarray:
    return np.array([dict(run.curve("reward", held_out=True))[step] for run in runs])


def text_at(runs: list[History], steps: list[int]) -> dict[str, float]:
    """Means over the runs, each at its own step. A step logs the KL of the weights that it starts from."""
    pairs = list(zip(runs, steps, strict=True))
    means = {
        name: fmean(dict(run.curve(name, held_out=True))[step] for run, step in pairs)
        for name in HELD_OUT_METRICS[1:]
    }
    return means | {"kl": fmean(run.steps[min(step, len(run.steps) - 1)]["kl"] for run, step in pairs)}


def compared(arms: dict[str, list[History]], results: dict[str, Any]) -> dict[str, list[Line]]:
    last = arms["uniform"][0].evaluations[-1]["step"]
    half = last // 2
    tables: dict[str, list[Line]] = {"at the end": [], "on reaching GRPO's final score": [], "paired": []}
    for rule, runs in arms.items():
        own = results["configs"][rule]
        tables["at the end"].append(
            {"rule": rule, "score": with_interval(own["scores"]), **text_at(runs, [last] * len(runs))}
        )
        reached = [(run, step) for run, step in zip(runs, own["steps_to_target"], strict=True) if step]
        tables["on reaching GRPO's final score"].append(
            {
                "rule": rule,
                **{name: own[name] for name in ("steps_to_target", "median_steps", "median_seconds")},
                **(text_at(*map(list, zip(*reached, strict=True))) if reached else {}),
            }
        )
    contrasts = [(rule, step, "uniform", last) for rule in list(arms)[1:] for step in (last, half)]
    contrasts += [
        (rule, step, other, step)
        for rule in arms
        for other in ("mrtpo", "splice")
        for step in (last, half)
        if rule.startswith("splice") and other in arms and other != rule
    ]
    if CONTROL in arms:
        others = [rule for rule in arms if not rule.startswith("uniform")]
        contrasts += [(rule, step, CONTROL, last) for rule in others for step in (last, half)]
    for rule, step, other, other_step in contrasts:
        differences = scores_at(arms[rule], step) - scores_at(arms[other], other_step)
        tables["paired"].append(
            {
                "contrast": f"{rule} at step {step} - {other} at step {other_step}",
                "difference": with_interval(differences),
                "seeds": differences.round(3).tolist(),
            }
        )
    return tables


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("task", choices=("constraints", "process"))
    parser.add_argument("--records", type=Path, default=Path(__file__).parents[1] / "docs" / "study.jsonl")
    parser.add_argument("--add", type=Path, metavar="FOLDER", help="the --out of `cort compare`")
    parser.add_argument("--page", metavar="FILE", help="write the comparison's page, with its plots")
    options = parser.parse_args()
    records = read_log(options.records)
    if options.add:
        merged = {identity(each): each for each in records}
        for run in finished_runs(options.add):
            if merged.setdefault(identity(run), run) != run:
                parser.error(
                    "{rule} at {lr}, seed {seed}, has another record. Give new --records.".format(**run)
                )
        records = [merged[key] for key in sorted(merged)]
        write_jsonl(options.records, records)
    tables: dict[str, list[Line]] = {"tuning": []}
    arms = {}
    records = [each for each in records if each["task"] == options.task]
    for rule in dict.fromkeys(each["rule"] for each in records):
        own = [each for each in records if each["rule"] == rule]
        tuning = {x["lr"]: [y["reward"] for y in x["evaluations"]] for x in own if x["seed"] == TUNING_SEED}
        if not tuning:
            continue
        best = best_choice({lr: np.array(curve) for lr, curve in tuning.items()}, "reward")
        reported = [each for each in own if each["seed"] in REPORTED_SEEDS and each["lr"] == best]
        scores = {f"{lr:.1e}": curve[-1] for lr, curve in tuning.items()}
        tables["tuning"].append({"rule": rule, "chosen": best, "seeds done": len(reported), **scores})
        if len(reported) == len(REPORTED_SEEDS):
            arms[rule] = [History(rule, each["steps"], each["evaluations"]) for each in reported]
    if "uniform" in arms and len(arms) > 1:
        target = fmean(run.evaluations[-1]["reward"] for run in arms["uniform"])
        results = summarize(arms, "reward", target)
        tables |= compared(arms, results)
        if options.page:
            write_comparison_page(options.page, arms, results | {"notes": [], "tuning": {}})
    elif options.page:
        parser.error("--page needs all seeds of GRPO and of another rule.")
    harness.report(tables, as_json=options.json)


if __name__ == "__main__":
    main()
