"""Scores responses that were written elsewhere."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cort_jax.data.fields import as_flag, as_list, is_blank, plain_name
from cort_jax.data.layout import Columns
from cort_jax.data.records import missing_field
from cort_jax.data.row_problems import naming_place
from cort_jax.data.rows import Row
from cort_jax.data.sources import Data, Transform, read_rows
from cort_jax.data.wording import PromptConfig
from cort_jax.data.writers import to_json, with_results, write_jsonl
from cort_jax.errors import UserError
from cort_jax.judges.chat import Chat, cache_beside
from cort_jax.recipes.benchmarks import as_reported, benchmark_metrics
from cort_jax.rewards.base import Group, Response, Scores
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.combined import check_rows
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.unused_settings import as_warnings, changed_keys, unused_reward_settings
from cort_jax.section import parse_section
from cort_jax.terminal import warn

_BATCH_ROWS = 256


@dataclass(frozen=True)
class Summary:
    """Counts, and each mean with the number of observations behind it. The reward's comes first."""

    rows: int
    responses: int
    unscorable: int
    means: dict[str, tuple[float, int]]
    chats: Sequence[Chat] = ()


def score(
    data: Data,
    *,
    reward: str | Mapping[str, Any] | None = None,
    columns: Columns | None = None,
    transform: Transform | None = None,
    reward_functions: Sequence[Callable[..., Any]] | None = None,
    out: str | Path | None = None,
) -> list[dict[str, Any]]:
    """Each row with its `reward` (None if unscorable) and details; lists of them for `responses`.

    Under a consensus reward, a row also gets `gate`: the one number by which training would multiply its
    advantages.

    Args:
        data: A path, an `hf:` or `builtin:` source, or dicts.
        reward: A kind, or the config's `reward` section as a dict. The default is `rubric`, or `function`
            if functions are given.
        columns: Maps our field names to the data's own, as in `{"response": "output"}`.
        transform: A function of each record, as in `data.transform`.
        reward_functions: Functions with TRL's or verl's signature.
        out: A JSONL file to write the result to.
    """
    return score_and_summarize(data, reward, columns, transform, reward_functions, out)[0]


def score_and_summarize(
    data: Data,
    reward: str | Mapping[str, Any] | RewardConfig | None,
    columns: Columns | None,
    transform: Transform | None,
    reward_functions: Sequence[Callable[..., Any]] | None,
    out: str | Path | None,
    report: Callable[[str], None] = lambda _: None,
    *,
    as_trained: PromptConfig | None = None,
) -> tuple[list[dict[str, Any]], Summary]:
    """What `score` returns, and its summary. With a run's `prompt` section, it scores as that run does."""
    settings = {"kind": reward} if isinstance(reward, str) else reward or {}
    config = parse_section(RewardConfig, settings, where="score", prefix="reward")
    checkers, rewards = config.own_checkers(), Rewards(report=report, for_scoring=as_trained is None)
    rows = read_rows(data, columns, out, transform, checkers, config.skipping)
    scorer = rewards.build(config, reward_functions, as_trained)
    if reward_functions and "kind" not in config.model_fields_set:
        config = config.model_copy(update={"kind": "function"})
    for_advantages = [f"reward.{key}" for key in changed_keys(config) if key in ("standardize", "std_floor")]
    unused = dict.fromkeys(for_advantages, "scoring gives no advantages") | unused_reward_settings(config)
    for warning in as_warnings(unused):
        warn(warning)
    for row in rows:
        if not row.responses:
            raise missing_field(row, "response")
    check_rows(scorer, rows, all_parts=True)
    cache_beside(out, rewards.chats)
    scores: list[Scores] = []
    for start in range(0, len(rows), _BATCH_ROWS):
        scores += scorer([as_group(row) for row in rows[start : start + _BATCH_ROWS]])
    for row, result in zip(rows, scores, strict=True):
        result.metrics.update(benchmark_metrics(as_group(row), result, checkers))
        if row.source is not None:
            result.metrics[f"source/{row.source}/reward"] = result.rewards.tolist()
    gated = "consensus" in config.kinds
    records = [_record(row, result, gated) for row, result in zip(rows, scores, strict=True)]
    if out is not None:
        write_jsonl(out, records)
    return records, summarize(scores, rewards.chats)


def as_group(row: Row) -> Group:
    logprobs = row.mean_logprobs or (None,) * len(row.responses)
    given = zip(row.responses, _truncated(row), logprobs, strict=True)
    return Group(row, [Response(text, truncated=cut, mean_logprob=logprob) for text, cut, logprob in given])


def _truncated(row: Row) -> list[bool]:
    """From a `truncated` column, as our logs have it, or from a `finish_reason`, as servers give it."""
    columns = {plain_name(name): value for name, value in row.columns.items()}
    name = next((name for name in ("truncated", "finish_reason") if not is_blank(columns.get(name))), None)
    if name is None:
        return [False] * len(row.responses)
    with naming_place(row.place):
        values = as_list(name, columns[name]) if row.responses_listed else [columns[name]]
        if len(values) != len(row.responses):
            raise UserError(
                f"it has {len(row.responses)} responses and {len(values)} `{name}`. Give one each."
            )
        if name == "finish_reason":
            return [str(value).lower() in ("length", "max_tokens") for value in values]
        return [as_flag(name, value) for value in values]


def _record(row: Row, scores: Scores, gated: bool) -> dict[str, Any]:
    results = to_json({"reward": np.asarray(scores.rewards), **scores.details})
    if not row.responses_listed:
        results = {name: values[0] for name, values in results.items()}
    if gated:  # the metric, since in a sum the gate belongs to one part
        results["gate"] = scores.metrics["gate"][0]
    return with_results(row.columns, results)


def summarize(scores: Sequence[Scores], chats: Sequence[Chat] = ()) -> Summary:
    observed: dict[str, list[float]] = defaultdict(list)
    for result in scores:
        for name, values in result.metrics.items():
            observed[name].extend(values)
    rewards = np.concatenate([result.rewards for result in scores])
    means = {}
    for name, numbers in [("reward", rewards), *sorted(observed.items())]:
        known = np.asarray(numbers, dtype=np.float64)
        known = known[~np.isnan(known)]
        if known.size:
            means[name] = (as_reported(name, float(known.mean())), known.size)
    return Summary(len(scores), len(rewards), int(np.isnan(rewards).sum()), means, chats)
