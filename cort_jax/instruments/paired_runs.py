"""Gives runs' evaluations on the same held-out rows: from their logs if those agree, or else made afresh."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cort_jax.config import Config
from cort_jax.data.layout import Columns
from cort_jax.data.writers import FilePath
from cort_jax.errors import UserError
from cort_jax.instruments.evaluate import measure, prepare_evaluation
from cort_jax.reports.verdict import comparable
from cort_jax.runs.folder import RunFolder, StepChoice
from cort_jax.runs.load import open_source
from cort_jax.runs.logs import read_log, starting_records
from cort_jax.runs.paired import Records
from cort_jax.runs.progress import Progress

# These change how a judge is reached, and not its verdicts.
_JUDGE_PLUMBING = {"key_env", "concurrency", "timeout", "retries", "cache", "patience", "unanswered"}

RowKey = tuple[str, int]


@dataclass(frozen=True)
class ChosenRun:
    """`lines` are its comparable evaluations, by step. `logged` has its first set's rows at `step`."""

    folder: RunFolder
    config: Config
    step: int
    lines: dict[int, dict[str, Any]]
    logged: dict[RowKey, dict[str, Any]]

    @classmethod
    def open(cls, path: str, step: StepChoice) -> "ChosenRun":
        folder = RunFolder(path)
        config = folder.config()
        lines = {line["step"]: line for line in comparable(read_log(folder.path / "eval.jsonl"))}
        saved = folder.checkpoints.steps()
        if not (known := sorted({*saved, *lines} - {0})):
            raise UserError(
                f"{folder.home} has no checkpoint or evaluation of a trained step. Train it first."
            )
        if step == "best":
            step = folder.best_of(saved or known)
        elif step is None:
            step = known[-1]
        elif step not in known:
            raise UserError(
                f"{folder.home} has neither saved nor evaluated step {step}. Choose from {known}."
            )
        records = read_log(folder.path / "eval_samples" / f"{step}.jsonl") if step in lines else []
        return cls(
            folder, config.for_eval_set(next(iter(config.data.eval_sets), "")), step, lines, _keyed(records)
        )

    @property
    def name(self) -> str:
        return str(self.folder.home)

    def start(self) -> dict[RowKey, dict[str, Any]]:
        return _keyed(starting_records(self.folder.path))


def paired_records(
    runs: Sequence[ChosenRun],
    data: str | None,
    overrides: Sequence[str],
    columns: Columns,
    transform: str | None,
    out: FilePath,
) -> tuple[list[Records], list[str]]:
    """Each run's records of the same rows in the same order, and notes on how they were had."""
    if data is not None:
        note = f"The rows are those of {data}. They are held out only if no run was trained on them."
        return _evaluated_afresh(runs, None, data, overrides, columns, transform, out), [note]
    if any(each.startswith(("eval.limit", "eval.half")) for each in overrides):
        raise UserError(
            "Runs are compared on the rows that they all evaluated. For others, give --data FILE."
        )
    keys, notes = _shared_rows(runs)
    if not (reason := "settings were given" if overrides else _why_logs_differ(runs, keys)):
        return [[run.logged[key] for key in keys] for run in runs], notes
    notes.append(f"All runs were evaluated again, with the rows and the reward of {runs[0].name}: {reason}.")
    try:
        return _evaluated_afresh(runs, keys, None, overrides, columns, transform, out), notes
    except UserError as error:
        raise UserError(f"The runs must be evaluated again, since {reason}. {error}") from error.__cause__


def _row_keys(prompts: Iterable[Any]) -> list[RowKey]:
    """A row's prompt, and how many earlier rows have the same."""
    seen: Counter[str] = Counter()
    keys = []
    for text in map(json.dumps, prompts):
        keys.append((text, seen[text]))
        seen[text] += 1
    return keys


def _keyed(records: Records) -> dict[RowKey, dict[str, Any]]:
    """The first set's records. Those of a loss have only the rendered prompt."""
    first_set = [each for each in records if each.get("set") == records[0].get("set")]
    keys = _row_keys(each.get("prompt") or each["rendered_prompt"] for each in first_set)
    return dict(zip(keys, first_set, strict=True))


def _shared_rows(runs: Sequence[ChosenRun]) -> tuple[list[RowKey], list[str]]:
    evaluated = [run.logged or run.start() for run in runs]
    for run, own in zip(runs, evaluated, strict=True):
        if not own:
            raise UserError(f"{run.name} has no held-out rows. Give rows for all the runs with --data FILE.")
    shared = [key for key in evaluated[0] if all(key in own for own in evaluated)]
    if not shared:
        raise UserError(
            "The runs have no held-out row in common. Give rows for all of them with --data FILE."
        )
    keys = [key for key in shared if not any(own[key]["metrics"].get("trained_on") for own in evaluated)]
    notes = []
    if not keys:  # as in test-time training
        keys = shared
        notes.append("These are not held-out figures: each row was trained on.")
    if left_out := len(set().union(*evaluated)) - len(keys):
        notes.append(
            f"Rows that not every run held out are left out: {left_out:,} of {left_out + len(keys):,}."
        )
    if any(len(run.config.data.eval_sets) > 1 for run in runs):
        notes.append("These are the first held-out set's rows. --data NAME compares on another set.")
    return keys, notes


def _why_logs_differ(runs: Sequence[ChosenRun], keys: Sequence[RowKey]) -> str | None:
    first, *others = runs
    if unlogged := next((run for run in runs if not run.logged), None):
        return f"{unlogged.name} logged no evaluation of step {unlogged.step}"
    for other in others:
        if _reward_of(first) != _reward_of(other):
            return "their rewards differ"
        if _sampling_of(first.config) != _sampling_of(other.config):
            return "their evaluations sampled in different ways"
        for field in ("criteria", "criterion_weights", "answer"):
            if any(first.logged[key].get(field) != other.logged[key].get(field) for key in keys):
                return "their rows have different criteria or answers"
        # A run stores no code, so an edited function or checker shows only in what it gave.
        for ours, theirs in ((first.start(), other.start()), (first.logged, other.logged)):
            if any(_scored_apart(ours[key], theirs[key]) for key in ours.keys() & theirs.keys()):
                return "they gave the same response different rewards"
    return None


def _reward_of(run: ChosenRun) -> Any:
    config = run.config
    reward = config.reward.model_dump(exclude={"judge": _JUDGE_PLUMBING, "standardize": True})
    functions = run.folder.from_python().get("reward_functions")
    return config.objective, config.loss.beta, reward, functions or [], config.rollout.environment


def _sampling_of(config: Config) -> tuple[int, float, int] | None:
    """An evaluation's samples, temperature and token limit."""
    if config.objective != "rl":
        return None
    settings = config.eval
    return settings.samples, config.eval_temperature, settings.max_new_tokens or config.rollout.max_new_tokens


def _scored_apart(one: dict[str, Any], other: dict[str, Any]) -> bool:
    if "responses" not in one or any(one.get(key) != other.get(key) for key in ("responses", "truncated")):
        return False
    pairs = zip(one["rewards"], other["rewards"], strict=True)
    return any(a is not None and b is not None and abs(a - b) > 1e-6 for a, b in pairs)


def _evaluated_afresh(
    runs: Sequence[ChosenRun],
    keys: Sequence[RowKey] | None,
    data: str | None,
    overrides: Sequence[str],
    columns: Columns,
    transform: str | None,
    out: FilePath,
) -> list[Records]:
    """With the first run's rows, reward and sampling. Each run keeps the prompt that it was trained with."""
    for run in runs:
        run.folder.saved_step(run.step)  # refuses a missing checkpoint before any work
    # No run's responses are cut off earlier than they were in its own evaluations.
    longest = max(run.config.eval.max_new_tokens or run.config.rollout.max_new_tokens for run in runs)
    limit = [f"eval.max_new_tokens={longest}"] if runs[0].config.objective == "rl" else []
    with Progress() as progress:
        first = prepare_evaluation(
            runs[0].name, data, [*limit, *overrides], columns, transform, runs[0].step, progress
        )
        plans = [first]
        shared: dict[str, Any] = {"reward": first.config.reward, "eval": first.config.eval}
        if sampling := _sampling_of(first.config):
            shared["eval"] = first.config.eval.model_copy(update={"temperature": sampling[1]})
        for run in runs[1:]:
            if not first.samples and run.config.objective != first.config.objective:
                raise UserError(
                    f"{runs[0].name} is measured by a loss that {run.name} does not have. Put a run that was "
                    "trained on a reward first, or give rows that can be scored with --data FILE."
                )
            own_set = next(iter(run.config.data.eval_sets), "") if data is None else None
            saved, step = open_source(run.name, overrides, run.step, own_set=own_set)
            saved.config = saved.config.model_copy(update=shared).changed("loss", beta=first.config.loss.beta)
            plans.append(replace(first, config=saved.config, saved=saved, step=step))
        results = [measure(plan, progress, out).records for plan in plans]
    # Under prompt.too_long=skip, runs may have skipped different rows.
    by_place = [dict(zip(_row_keys(each["place"] for each in own), own, strict=True)) for own in results]
    places = dict(zip(_keyed(results[0]), by_place[0], strict=True))
    if keys is not None and not places.keys() >= set(keys):
        raise UserError(f"The held-out rows of {runs[0].name} have changed. Name some with --data FILE.")
    wanted = [places[key] for key in keys or places]
    return [[own[place] for place in wanted if all(place in each for each in by_place)] for own in by_place]
