"""`cort compare`: trains several configs over the same seeds, and compares their held-out scores."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cort_jax.config import Config
from cort_jax.data.writers import write_jsonl
from cort_jax.engine.weight_checks import RunDiverged
from cort_jax.errors import TrainingError, UserError
from cort_jax.instruments.compared_runs import (
    MOST_RUNS,
    alternatives,
    as_stored,
    folder_name,
    read_arms,
    require_held_out_rows,
    require_same_settings,
    seeded,
    stored_runs,
    train_all,
)
from cort_jax.reports.comparison import direction, summarize, write_comparison_page
from cort_jax.reports.history import History
from cort_jax.reports.page import check_page
from cort_jax.reports.symptoms import warnings_for
from cort_jax.runs.folder import RunFolder, changed_settings
from cort_jax.runs.logs import starting_records
from cort_jax.runs.storage import is_remote
from cort_jax.terminal import say
from cort_jax.training.halves import HALVES

TUNING_SEED = 1_000_000  # far from the seeds that are reported
_CHANGES_EVALUATION = re.compile(
    r"eval\.(?!every)|prompt\.|rollout\.(max_new|min_new|temperature|top_|stop)|data\.(eval|holdout)"
)


def compare(
    configs: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    overrides: Sequence[str] = (),
    vary: Sequence[str] = (),
    seeds: int = 5,
    metric: str = "reward",
    target: float | None = None,
    keep_weights: bool = True,
    tune: str | None = None,
    tune_seeds: int = 1,
) -> dict[str, Any]:
    """Trains what is not yet done, seed by seed. It writes `comparison.json` and `.html` in `out`."""
    if is_remote(os.fspath(out)):
        raise UserError(f"{out}: a comparison needs a local folder.")
    folder = Path(out).expanduser()
    page = check_page(folder / "comparison.html")
    arms, tuning = read_arms(configs, overrides, vary, seeds), {}
    for name, config in arms.items():
        require_held_out_rows(name, config)
    if tune:
        choices = alternatives("--tune", tune)
        if len(choices) < 2 or not 1 <= tune_seeds <= MOST_RUNS // (len(arms) * len(choices)):
            raise UserError(
                f"--tune needs two values or more, a seed or more, and at most {MOST_RUNS:,} runs."
            )
        taken = {each.partition("=")[0].strip() for each in (*vary, *overrides, "run.seed")}
        if choices[0].partition("=")[0] in taken:
            raise UserError(
                f"--tune {tune}: that key is set or varied too, or is the seed. Give it only once."
            )
        candidates = {choice: read_arms(configs, [*overrides, choice], vary, seeds) for choice in choices}
        if any(config.eval.half for each in candidates.values() for config in each.values()):
            raise UserError("--tune chooses eval.half itself. Leave that key out.")
        # A folder that was tuned on all of the held-out rows goes on so, and a note says it.
        earlier = [run for path in folder.glob("tuning/*/*") for run in stored_runs(path)]
        halves = (None, None) if any(run.config().eval.half is None for run in earlier) else HALVES
        for name in arms:
            own = {choice: each[name].changed("eval", half=halves[0]) for choice, each in candidates.items()}
            tuning[name] = _tuned(own, folder / "tuning" / name, tune_seeds, metric, keep_weights)
            arms[name] = own[tuning[name]["chosen"]].changed("eval", half=halves[1])
    arms = {name: as_stored(config, folder / name) for name, config in arms.items()}
    runs = {
        name: [seeded(config, folder / name, offset) for offset in range(seeds)]
        for name, config in arms.items()
    }
    queue = [config for same_seed in zip(*runs.values(), strict=True) for config in same_seed]
    logs = train_all(queue, metric, keep_weights)
    histories = {name: [logs[each.run.dir] for each in own] for name, own in runs.items()}
    results = summarize(histories, metric, target)
    results |= {"tuning": tuning}
    results |= {"notes": _notes(runs, histories, results)}
    write_jsonl(folder / "comparison.json", [results])
    write_comparison_page(page, histories, results)
    return results


def _tuned(
    choices: dict[str, Config], folder: Path, seeds: int, metric: str, keep_weights: bool
) -> dict[str, Any]:
    """Each setting's mean final score, or None if it diverged, and the best."""
    curves: dict[str, np.ndarray] = {}
    for choice, config in choices.items():
        own = folder / folder_name(choice)
        stored = as_stored(config, own)
        queue = [seeded(stored, own, TUNING_SEED + offset) for offset in range(seeds)]
        verdict = Path(queue[0].run.dir) / "diverged.txt"  # in a run's folder, so that it goes with the run
        if verdict.exists():
            require_same_settings(queue[0])
            continue
        try:
            logs = train_all(queue, metric, keep_weights).values()
        except RunDiverged as error:
            say(f"{choice} is ruled out. {error}")
            verdict.write_text(f"{error}\n", "utf-8")
        else:
            curves[choice] = np.mean(
                [[score for _, score in run.curve(metric, held_out=True)] for run in logs], 0
            )
    if not curves:
        raise TrainingError(f"Every setting of {folder} has diverged. Tune over lower rates.")
    return {
        "scores": {choice: float(curves[choice][-1]) if choice in curves else None for choice in choices},
        "chosen": best_choice(curves, metric),
    }


def best_choice(curves: Mapping[Any, np.ndarray], metric: str) -> Any:
    """The key of the curve that ends best. The one that got there faster wins a tie."""
    sign = direction(metric)
    return max(curves, key=lambda choice: (sign * curves[choice][-1], sign * curves[choice].mean()))


def _rows_of(config: Config) -> str:
    """What a run was trained and evaluated on."""
    folder = RunFolder(config.run.dir)
    evaluated = starting_records(folder.path)
    held_out = [[row.get(key) for key in ("prompt", "criteria", "answer")] for row in evaluated]
    return repr([folder.manifest()["columns"], held_out])


def _notes(
    runs: dict[str, list[Config]], histories: dict[str, list[History]], results: dict[str, Any]
) -> list[str]:
    """What limits the comparison."""
    firsts = [RunFolder(own[0].run.dir).config() for own in runs.values()]
    changed = {key for other in firsts[1:] for key in changed_settings(firsts[0], other)}
    notes, metric = [], results["metric"].rpartition("/")[2]
    if metric == "reward" and any(key.startswith(("reward.", "objective")) for key in changed):
        notes.append(
            "The configs' rewards differ, so `reward` may not mean the same in each. Choose a --metric."
        )
    if metric in ("reward", "margin", "loss") and "loss.beta" in changed:
        notes.append(
            f"`{metric}` scales with loss.beta, so this difference means nothing. Use --metric pair_accuracy."
        )
    if settings := sorted(filter(_CHANGES_EVALUATION.match, changed)):
        notes.append(
            f"{', '.join(settings)} may change the evaluation too, which alone can make a difference."
        )
    if len({hash(_rows_of(config)) for own in runs.values() for config in own}) > 1:
        notes.append(
            "The runs had different rows. If you edited a data file between them, compare in a new folder."
        )
    for name, difference in results["differences"].items():
        if len(set(difference["pairs"])) == 1:
            notes.append(
                f"{name} differs by the same amount at every seed, so its interval has no width to trust."
            )
    if results["tuning"] and firsts[0].eval.half is None:
        notes.append(
            "An earlier release tuned this folder on the rows that give its scores, which flatters them. "
            "A new folder is tuned on other rows."
        )
    for name, each in results["tuning"].items():
        first, *_, last = each["scores"]
        if each["chosen"] in (first, last):
            notes.append(
                f"{name} did best at {each['chosen']}, an end of the range, so a better value may lie beyond."
            )
    if "run.steps" in changed:
        notes.append("The configs take different numbers of steps.")
    for name, own in histories.items():
        symptoms = Counter(re.split("[:,]", text)[0] for history in own for text in warnings_for(history))
        notes += [
            f"{name}, {count} of {len(own)} seeds: {symptom.lower()}." for symptom, count in symptoms.items()
        ]
    return notes
