"""`cort eval`: evaluates a model or a run on any rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cort_jax.data.rows import Row
from cort_jax.data.writers import write_jsonl
from cort_jax.errors import UserError
from cort_jax.rewards.build import build_reward, chats_of, open_judge
from cort_jax.rewards.scoring import Data, Location, read_rows
from cort_jax.training.config import Config
from cort_jax.training.evaluation import Evaluation, Evaluator
from cort_jax.training.offline import Offline
from cort_jax.training.progress import Progress
from cort_jax.training.saved import SavedModel


def evaluate(
    model: Location,
    data: Data,
    *,
    overrides: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    reward_functions: Sequence[Callable[..., Any]] | None = None,
    step: int | None = None,
    out: Location | None = None,
) -> Evaluation:
    """Samples responses and scores them. The result has `means`, `intervals`, `counts` and `records`.

    Args:
        model: A Hub name, a model folder, or a run, whose prompt, reward and sampling settings then apply.
        data: A path, an `hf:` or `builtin:` source, or dicts.
        overrides: Config settings, such as `["eval.samples=8"]`.
        columns: Maps our field names to the data's own.
        reward_functions: Functions with TRL's signature.
        step: A run's checkpoint; the newest by default.
        out: A JSONL file for the records.
    """
    rows = read_rows(data, columns, out)
    with Progress() as progress:
        progress.doing("downloading or reading the tokenizer")
        saved = SavedModel(model, overrides, step)
        typed = {override.partition("=")[0].strip() for override in overrides}
        scored = (
            reward_functions
            or typed & {"reward.kind", "reward.functions"}
            or any(row.rubric or row.answer for row in rows)
        )
        if saved.config.objective == "rl" or scored:
            config = _choose_reward(saved.config, typed, rows, bool(reward_functions))
            result = _sample_and_score(config, saved, rows, reward_functions, progress)
        else:
            result = _measure_loss(saved, rows, progress)
    if out is not None:
        write_jsonl(os.fspath(out), result.records)
    return result


def _sample_and_score(
    config: Config,
    saved: SavedModel,
    rows: Sequence[Row],
    functions: Sequence[Callable[..., Any]] | None,
    progress: Progress,
) -> Evaluation:
    judge = open_judge(config.reward, config.engine)
    reward = build_reward(config.reward, functions, config.prompt, judge, config.engine)
    chats = chats_of(reward, judge, progress.working)
    evaluator = Evaluator(config, saved.policy, rows, reward, judge)
    progress.skipped(evaluator.skipped, config.prompt.max_tokens)
    progress.doing("downloading or reading the weights")
    result = evaluator(saved.load(), progress.doing)
    progress.usage(chats)
    return result


def _measure_loss(saved: SavedModel, rows: Sequence[Row], progress: Progress) -> Evaluation:
    """A DPO or supervised run's own objective."""
    config, policy = saved.config, saved.policy
    method = Offline(config, lambda: policy, [], rows, progress)
    progress.doing("downloading or reading the weights")
    method.score_reference(
        config,
        None,
        saved.load_start,
        progress.doing,
    )
    return method.evaluate(saved.load(), progress.doing)


def _choose_reward(config: Config, typed: set[str], rows: Sequence[Row], has_callables: bool) -> Config:
    """The reward that the user asks for now; else the run's own; else one that can score these rows."""
    reward = config.reward
    # What is asked for now replaces the functions that the run was trained with.
    asks_for_another = has_callables or ("reward.kind" in typed and reward.kind != "function")
    if asks_for_another and "reward.functions" not in typed:
        config = config.with_reward(functions=())
    if "reward.kind" in typed:
        return config
    if has_callables or config.reward.functions:
        return config.with_reward(kind="function")
    has_rubrics = bool(reward.global_rubric) or any(row.rubric for row in rows)
    has_answers = any(row.answer for row in rows)
    if reward.kind == "function":
        raise UserError(
            "This run was trained with Python reward functions, which a run does not store. "
            "Set reward.functions=file.py:name or another reward.kind, or pass reward_functions."
        )
    if has_rubrics and not has_answers:
        return config.with_reward(kind="rubric")
    if has_answers and not has_rubrics and reward.kind == "rubric":
        return config.with_reward(kind="outcome")
    return config
