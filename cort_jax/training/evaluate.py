"""`cort eval`: evaluates a model or a run on any rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cort_jax.data.writers import write_jsonl
from cort_jax.rewards.build import build_reward
from cort_jax.training.evaluation import Evaluation, Evaluator
from cort_jax.training.progress import Progress
from cort_jax.training.saved import Data, Location, SavedModel, read_data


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
    rows = read_data(data, columns, out)
    with Progress() as progress:
        progress.doing("downloading or reading the tokenizer")
        saved = SavedModel(model, overrides, step)
        config, kind = saved.config, saved.config.reward.kind
        if not any(override.startswith("reward.kind") for override in overrides):
            if reward_functions:
                kind = "function"
            elif kind == "rubric" and not any(row.rubric for row in rows) and any(row.answer for row in rows):
                kind = "outcome"
            elif (
                kind != "function" and any(row.rubric for row in rows) and not any(row.answer for row in rows)
            ):
                kind = "rubric"
        config = config.model_copy(update={"reward": config.reward.model_copy(update={"kind": kind})})
        evaluator = Evaluator(
            config, saved.policy, rows, build_reward(config.reward, reward_functions, config.prompt)
        )
        if evaluator.skipped:
            progress.say(
                f"Skipped {evaluator.skipped:,} rows over prompt.max_tokens={config.prompt.max_tokens}."
            )
        progress.doing("downloading or reading the weights")
        result = evaluator(saved.load(), progress.doing)
    if out is not None:
        write_jsonl(os.fspath(out), result.records)
    return result
