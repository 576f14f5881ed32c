"""`cort eval`: evaluates a model or a run on any rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cort_jax.config import Config
from cort_jax.data.config import EvalSet
from cort_jax.data.layout import Columns
from cort_jax.data.rows import Row
from cort_jax.data.sources import Data, Transform
from cort_jax.data.writers import FilePath, check_jsonl_output, write_jsonl
from cort_jax.errors import UserError
from cort_jax.instruments.given_rows import find_own_set, read_rows_for, same_place
from cort_jax.judges.chat import cache_beside
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import COMPOSITION, RewardConfig
from cort_jax.rollouts.given_code import NO_CODE, GivenCode
from cort_jax.runs.folder import RunFolder, StepChoice
from cort_jax.runs.load import WeightSource, open_source
from cort_jax.runs.progress import Progress
from cort_jax.runs.records import Evaluation
from cort_jax.training.evaluation import Evaluator
from cort_jax.training.halves import half_of
from cort_jax.training.holdout import Split, held_back_rows
from cort_jax.training.offline import Offline
from cort_jax.training.unused_settings import unused_in_evaluation

_LACKS_FUNCTIONS = (
    "This run was trained with Python reward functions, which a run does not store. "
    "Set reward.functions=file.py:name or another reward.kind, or pass reward_functions."
)


def evaluate(
    model: FilePath,
    data: Data | None = None,
    *,
    overrides: Sequence[str] = (),
    columns: Columns | None = None,
    transform: Transform | None = None,
    reward_functions: Sequence[Callable[..., Any]] | None = None,
    tools: Sequence[Callable[..., Any]] | None = None,
    environment_factory: Callable[[], Any] | Mapping[str, Callable[[], Any]] | None = None,
    agent: Callable[..., Any] | None = None,
    step: StepChoice = None,
    out: FilePath | None = None,
    responses: FilePath | None = None,
) -> Evaluation:
    """Samples responses and scores them. The result has `means`, `intervals`, `counts` and `records`.

    Args:
        model: A Hub name, a model folder, or a run, whose prompt, reward and sampling settings then apply.
        data: A path, an `hf:` or `builtin:` source, or dicts. A run's own held-out set, given by its path or
            name, is measured as in training. The default is its first set, or the rows that it held back.
        overrides: Config settings, such as `["eval.samples=8"]`.
        columns: Maps our field names to the data's own. On a run's own source, it adds to the run's mapping.
        transform: A function of each record, as in `data.transform`. On a run's own source, it replaces the
            run's transform and mapping, and `"null"` replaces them with nothing.
        reward_functions: Functions with TRL's or verl's signature.
        tools: As in `train`. A run that had them from Python needs them again.
        environment_factory: As in `train`, with the same need.
        agent: As in `train`, with the same need.
        step: A run's checkpoint, or `"best"`; the newest by default.
        out: A JSONL file for the records.
        responses: A JSONL file for each `response` with its row's columns, as official scorers read them.
    """
    if out is not None and responses is not None and same_place(out, responses):
        raise UserError(f"{out} is named for both --out and --responses. Give each a file of its own.")
    with Progress() as progress:
        plan = prepare_evaluation(
            model,
            data,
            overrides,
            columns,
            transform,
            step,
            progress,
            reward_functions=reward_functions,
            code=GivenCode(tools or (), environment_factory, agent),
            outputs=(out, responses),
        )
        result = measure(plan, progress, out or responses)
    if out is not None:
        write_jsonl(os.fspath(out), result.records)
    if responses is not None:
        write_jsonl(os.fspath(responses), result.responses)
    return result


@dataclass(frozen=True)
class EvaluationPlan:
    """`samples` says whether responses are sampled and scored. Otherwise the run's loss is measured."""

    config: Config
    saved: WeightSource
    step: int
    rows: Sequence[Row]
    samples: bool
    functions: Sequence[Callable[..., Any]] | None = None


def prepare_evaluation(
    model: FilePath,
    data: Data | None,
    overrides: Sequence[str],
    columns: Columns | None,
    transform: Transform | None,
    step: StepChoice,
    progress: Progress,
    *,
    reward_functions: Sequence[Callable[..., Any]] | None = None,
    code: GivenCode = NO_CODE,
    outputs: Sequence[FilePath | None] = (),
) -> EvaluationPlan:
    """Reads the rows and chooses the reward, with no weights. The arguments are those of `evaluate`."""
    folder = RunFolder(os.fspath(model))
    own_set = find_own_set(folder, data)
    own = folder.config().data.eval_sets.get(own_set) if own_set is not None else None
    data = own.path if own else data
    for path in outputs:
        check_jsonl_output(path, () if data is None else data)
    typed = {override.partition("=")[0].strip() for override in overrides}
    if any(key.partition(".")[0] == "data" for key in typed):
        raise UserError("`data` settings are for training. Name the data, and use --column and --transform.")
    progress.doing("downloading or reading the tokenizer")
    if data is None:
        rows = _held_back(folder, reshaped=bool(columns or transform))
    saved, step = open_source(model, overrides, step, own_set=own_set, code=code)
    if data is not None:
        rows = read_rows_for(saved, data, columns, transform, progress.say, own_set)
    rows = half_of(rows, saved.config.eval.half, Split.stored_in(folder) or Split())
    if own_set is not None:
        progress.say(_describe_own_set(own_set, saved.config, len(rows)))
    asked = bool(reward_functions or typed & {"reward.kind", "reward.functions", "reward.parts"})
    scored = _can_be_scored(rows) if own_set is None else bool(own and own.reward)
    if not (saved.config.objective == "rl" or asked or scored):
        return EvaluationPlan(saved.config, saved, step, rows, samples=False)
    if own_set is None or asked:
        config = _choose_reward(saved, typed, rows, bool(reward_functions))
    else:
        config = _logged_reward(saved, own)
    progress.warn(unused_in_evaluation(config, typed))
    return EvaluationPlan(config, saved, step, rows, samples=True, functions=reward_functions)


def measure(plan: EvaluationPlan, progress: Progress, out: FilePath | None) -> Evaluation:
    """A judge's replies are cached beside `out`."""
    if plan.samples:
        return _sample_and_score(plan, progress, out)
    return _measure_loss(plan.saved, plan.step, plan.rows, progress)


def _held_back(folder: RunFolder, *, reshaped: bool) -> list[Row]:
    if not (rows := held_back_rows(folder) if folder.is_run() else []):
        raise UserError(f"{folder.home} stores no held-out rows to evaluate. Name the data.")
    if reshaped:
        raise UserError("--column and --transform are for data that you name. Leave them out.")
    return rows


def _describe_own_set(name: str, config: Config, rows: int) -> str:
    text = f"These are the run's held-out rows{f' ({name})' if name else ''}, measured as in training."
    if (limit := config.eval.limit) and limit < rows:
        text += f" It takes the first {limit:,} of {rows:,}; eval.limit=null takes all."
    if config.eval.half:
        text += f" It takes their {config.eval.half} half; eval.half=null takes both."
    return text


def _can_be_scored(rows: Sequence[Row]) -> bool:
    """Demonstrations may list their constraints, but a supervised run is measured by its loss."""
    return any(row.answer or (row.rubric and not (row.rubric_is_implied and row.responses)) for row in rows)


def _logged_reward(saved: WeightSource, own: EvalSet | None) -> Config:
    """The config as it is, unless the set's reward called functions that came from Python."""
    names_its_own = own is not None and ("functions" in own.reward or "parts" in own.reward)
    inherits = saved.config.reward.kind in ("function", "sum") and not names_its_own
    if inherits and saved.folder and saved.folder.from_python().get("reward_functions"):
        raise UserError(_LACKS_FUNCTIONS)
    return saved.config


def _sample_and_score(plan: EvaluationPlan, progress: Progress, out: FilePath | None) -> Evaluation:
    config, saved, step = plan.config, plan.saved, plan.step
    rewards = Rewards(config.engine, progress.working, saved.policy.toolbox)
    rewards.state.global_step, rewards.state.max_steps = step, config.run.steps
    reward = rewards.build(config.reward, plan.functions, config.prompt)
    evaluator = Evaluator(config, saved.policy, plan.rows, reward, rewards, "rows")
    cache_beside(out, rewards.chats)
    progress.doing("downloading or reading the weights")
    model = saved.model(saved.weights(step), step)
    result = evaluator(model.decoder, progress.doing, model.starting_weights)
    progress.usage(rewards.chats)
    return result


def _measure_loss(saved: WeightSource, step: int, rows: Sequence[Row], progress: Progress) -> Evaluation:
    """A DPO or supervised run's own objective."""
    config, policy = saved.config, saved.policy
    objective = Offline(config, lambda: policy, [], progress)
    evaluator = objective.evaluator(config, policy, rows, "held-out rows")
    progress.doing("downloading or reading the weights")
    objective.prepare_frozen_models(saved, None)
    return evaluator(saved.weights(step), progress.doing)


def _choose_reward(saved: WeightSource, typed: set[str], rows: Sequence[Row], has_callables: bool) -> Config:
    """The reward that the user asks for now; else the run's own; else one that can score these rows."""
    config, reward = saved.config, saved.config.reward
    from_python = saved.folder and saved.folder.manifest().get("python_rewards")
    asked = {key for key in COMPOSITION if f"reward.{key}" in typed}
    # What is asked for now replaces what the run's reward was made of.
    if asked & {"parts", "functions"} or ("kind" in asked and reward.kind not in ("function", "sum")):
        # Functions alone, on a sum, stand in for its own functions.
        unasked = set() if asked == {"functions"} and reward.kind == "sum" else set(COMPOSITION) - asked
        reward = RewardConfig.model_validate(reward.model_dump(exclude=unasked))
        return config.model_copy(update={"reward": reward})
    if saved.policy.toolbox and saved.policy.toolbox.reward_functions and not from_python:
        return (config.changed("reward", functions=()) if has_callables else config).with_environment_reward()
    if has_callables:  # they stand in for those that it was given from Python, or else for all
        config = config if from_python else config.changed("reward", functions=())
    elif from_python or (reward.kind == "function" and not reward.functions and "kind" not in asked):
        raise UserError(_LACKS_FUNCTIONS)
    if "kind" in asked or reward.kind == "sum":
        return config
    if has_callables or reward.functions:
        return config.changed("reward", kind="function")
    has_rubrics = bool(reward.global_rubric) or any(row.rubric for row in rows)
    has_answers = any(row.answer for row in rows)
    if has_rubrics and (reward.kind == "none" or not has_answers):
        return config.changed("reward", kind="rubric")
    if has_answers and not has_rubrics and reward.kind in ("rubric", "none"):
        return config.changed("reward", kind="outcome")
    return config
