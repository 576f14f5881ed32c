"""The runs of `cort compare`: their configs, and training those that are not yet done."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from cort_jax.config import Config, load_config
from cort_jax.errors import UserError, suggest
from cort_jax.instruments.report import read_history
from cort_jax.models.families import read_spec
from cort_jax.models.hub import open_model
from cort_jax.reports.history import History
from cort_jax.runs.folder import RunFolder, changed_settings
from cort_jax.runs.logs import read_log
from cort_jax.runs.progress import Progress
from cort_jax.runs.stored_settings import changes_no_result, with_stored_settings
from cort_jax.terminal import say
from cort_jax.training.from_python import FromPython
from cort_jax.training.resuming import describe_kept
from cort_jax.training.setup import Setup
from cort_jax.training.train import train

MOST_RUNS = 10_000


def alternatives(flag: str, option: str) -> list[str]:
    """`key=a,b` as `key=a` and `key=b`. Commas inside brackets belong to a value."""
    key, _, values = option.partition("=")
    if not values:
        raise UserError(f"{flag} {option}: write key=one,other, such as {flag} credit.kind=uniform,cort.")
    return [f"{key.strip()}={each.strip()}" for each in re.split(r",(?![^\[{]*[\]}])", values)]


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]", "_", text)[:200]


def train_all(queue: Sequence[Config], metric: str, keep_weights: bool) -> dict[str, History]:
    """Each run's logs, by its folder."""
    finished = [_is_finished(config, keep_weights) for config in queue]
    logs: dict[str, History] = {}
    for number, (config, done) in enumerate(zip(queue, finished, strict=True), 1):
        if not done:
            say(f"\nRun {number} of {len(queue)}: {config.run.dir}")
            train(config)
        logs[config.run.dir] = read_history(RunFolder(config.run.dir))
        _check_metric(logs[config.run.dir], metric)
        if not keep_weights and (checkpoints := Path(config.run.dir) / "checkpoints").exists():
            shutil.rmtree(checkpoints)
    return logs


def read_arms(
    paths: Sequence[str | os.PathLike[str]], overrides: Sequence[str], vary: Sequence[str], seeds: int
) -> dict[str, Config]:
    """By folder name. All start at the first one's seed, unless the seed is what varies."""
    choices = [alternatives("--vary", option) for option in vary]
    arms: dict[str, Config] = {}
    for path, chosen in itertools.product(
        paths, list(itertools.islice(itertools.product(*choices), MOST_RUNS))
    ):
        config = load_config(path, [*overrides, *chosen])
        if config.parallel.processes > 1:
            raise UserError(f"{path}: a comparison runs on one host. Leave parallel.processes out.")
        if arms and not any(each.startswith("run.seed=") for each in chosen):
            config = config.changed("run", seed=next(iter(arms.values())).run.seed)
        parts = [Path(path).stem] if len(paths) > 1 or not chosen else []
        name = folder_name("+".join([*parts, *chosen]))
        arms[f"{name}+{len(arms) + 1}" if name in arms else name] = config
    if len(arms) < 2:
        raise UserError("There is nothing to compare. Give two configs, or --vary key=one,other.")
    if not 2 <= seeds <= MOST_RUNS // len(arms):
        raise UserError(
            f"An interval needs 2 seeds or more, and a comparison takes at most {MOST_RUNS:,} runs."
        )
    starts = sorted({config.run.seed for config in arms.values()})
    if any(later - earlier < seeds for earlier, later in itertools.pairwise(starts)):
        raise UserError(f"The configs would share only some seeds. Vary run.seed by {seeds} or more.")
    return arms


def require_held_out_rows(name: str, config: Config) -> None:
    """Whether a config holds any rows back shows only once they are read."""
    if config.data.eval:
        return
    with Progress() as progress:
        if not Setup(config, FromPython(), datetime.now, progress).evaluators:
            raise UserError(f"{name}: a comparison is of held-out scores. Set data.eval or data.holdout.")


def stored_runs(folder: Path) -> list[RunFolder]:
    """The runs of one config that have taken a step."""
    runs = map(RunFolder, sorted(folder.glob("seed_*")))
    return [run for run in runs if run.is_run() and run.logged_steps()]


def as_stored(config: Config, folder: Path) -> Config:
    """With what it leaves unset taken from the runs in `folder`, so that further seeds are like those."""
    for run in stored_runs(folder)[:1]:
        config, kept = with_stored_settings(config, run.config(), str(run.home), ["run.seed"])
        if kept:
            say(f"{folder} keeps its stored settings, in place of the defaults: {describe_kept(kept)}.")
    return config


def seeded(config: Config, folder: Path, offset: int) -> Config:
    seed = config.run.seed + offset
    return config.changed("run", seed=seed, dir=str(folder / f"seed_{seed}"))


def require_same_settings(config: Config) -> None:
    """Refuses a run in the config's folder that has other settings, since it would spoil the comparison."""
    folder = RunFolder(config.run.dir)
    if not folder.is_run():
        return
    stored = folder.config()
    config, _ = with_stored_settings(config, stored, str(folder.home))
    config = config.with_steps_for(folder.manifest()["rows"])
    if config.rollout.environment and stored.reward.kind in ("function", "sum"):
        config = config.with_environment_reward()
    changed = changed_settings(
        stored, config.with_implied_reward([]) if stored.reward.kind == "none" else config
    )
    if "model.name" in changed and (spec := open_model(config.model.name).spec) == read_spec(folder.base):
        with folder.open_weights(config.model.name, spec):  # it refuses other weights
            del changed["model.name"]
    if changes := [text for key, text in changed.items() if not changes_no_result(key)]:
        raise UserError(
            f"{folder.home} was trained otherwise: {'; '.join(changes)}. "
            "Remove it, or compare in a new folder."
        )


def _is_finished(config: Config, keep_weights: bool) -> bool:
    folder = RunFolder(config.run.dir)
    if not folder.is_run() or not read_log(folder.path / "metrics.jsonl"):
        return False
    require_same_settings(config)
    steps = folder.config().run.steps
    evaluated = any(line["step"] == steps for line in read_log(folder.path / "eval.jsonl"))
    discarded = not (folder.path / "checkpoints").exists()
    return evaluated and (discarded or not keep_weights or steps in folder.checkpoints.steps())


def _check_metric(history: History, metric: str) -> None:
    last = history.evaluations[-1]
    if not isinstance(last.get(metric), int | float):
        known = [name for name, value in last.items() if isinstance(value, float)]
        raise UserError(f"{history.name} ends with no held-out '{metric}'. {suggest(metric, known)}")
