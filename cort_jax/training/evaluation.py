"""Measures a policy on held-out rows."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from cort_jax.data.rows import Row
from cort_jax.data.writers import to_json
from cort_jax.errors import UserError
from cort_jax.judges.judge import Judge
from cort_jax.models.decoder import Decoder
from cort_jax.rewards.base import Group, Reward, Scores
from cort_jax.rewards.error_kinds import add_error_kinds
from cort_jax.rewards.math_metrics import difficulty_band, math_metrics
from cort_jax.rewards.preference import PreferenceReward
from cort_jax.rewards.supervised import SupervisedReward
from cort_jax.training.config import Config
from cort_jax.training.hosts import score_in_shares
from cort_jax.training.intervals import mean_interval
from cort_jax.training.metrics import known_mean, observations
from cort_jax.training.policy import Policy, Rollout

_CHUNK_RESPONSES = 512
_UNBOUNDED = ("loss", "margin")


@dataclass(frozen=True)
class Evaluation:
    """Each metric's mean over rows, its 95% interval and its number of rows; and a record for each row."""

    means: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    records: list[dict[str, Any]]

    @classmethod
    def of(cls, records: list[dict[str, Any]]) -> Self:
        """From records that each have their row's `metrics`."""
        known: dict[str, list[float]] = defaultdict(list)
        for record in records:
            for name, value in record["metrics"].items():
                known[name] += [] if math.isnan(value) else [value]
        known = dict(
            sorted(known.items(), key=lambda item: item[0] if "/" in item[0] else "")
        )  # breakdowns last
        intervals = {
            name: mean_interval(
                values, share=name not in _UNBOUNDED and all(0 <= value <= 1 for value in values)
            )
            for name, values in known.items()
        }
        means = {name: known_mean(values) for name, values in known.items()}
        return cls(means, intervals, {name: len(values) for name, values in known.items()}, to_json(records))


class Evaluator:
    """Checks its rows at once. Every evaluation uses the same random numbers, so that results are paired."""

    def __init__(
        self, config: Config, policy: Policy, rows: Sequence[Row], reward: Reward, judge: Judge | None = None
    ) -> None:
        settings, rows = config.eval, rows[: config.eval.limit]
        if config.reward.votes and any(row.answer is not None for row in rows):
            reward = SupervisedReward(0.0, strict=False)  # agreeing with oneself is not being right
        elif config.reward.votes and settings.samples == 1:
            raise UserError(
                f"{rows[0].place}: the held-out rows have no `answer`, and one sample cannot take a vote. "
                "Add answers, or raise eval.samples to measure agreement."
            )
        elif isinstance(reward, PreferenceReward):  # within a group, the mean win rate is always a half
            reward = replace(reward, against_row=True)
        if settings.error_kinds and not isinstance(reward, SupervisedReward):
            raise UserError("eval.error_kinds sorts wrong math solutions. Use a math reward, or turn it off.")
        self._error_judge = judge if settings.error_kinds else None
        for row in rows:
            reward.check_row(row)
        temperature = settings.temperature
        if temperature is None:
            temperature = config.rollout.temperature if settings.samples > 1 else 0.0
        limit = settings.max_new_tokens or config.rollout.max_new_tokens
        self._sampling = policy.sampling(temperature, limit)
        self.examples, self.skipped = policy.examples(rows, limit, contrast=False)
        self._policy, self._reward = policy, reward
        self._samples, self._seed = settings.samples, config.run.seed

    def __call__(self, decoder: Decoder, report: Callable[[str], None]) -> Evaluation:
        records: list[dict[str, Any]] = []
        chunk = max(1, _CHUNK_RESPONSES // self._samples)
        for first in range(0, len(self.examples), chunk):
            report(f"evaluating, {first:,} of {len(self.examples):,} rows")
            examples, seed = self.examples[first : first + chunk], (0, first, 0, self._seed)
            rollouts = self._policy.respond(decoder, examples, self._samples, self._sampling, seed)
            results = score_in_shares(self._score, [rollout.group for rollout in rollouts])
            for rollout, scores in zip(rollouts, results, strict=True):
                records.append(
                    {**group_record(rollout, scores), "metrics": self._row_metrics(rollout, scores)}
                )
        return Evaluation.of(records)

    def _score(self, groups: Sequence[Group]) -> list[Scores]:
        results = self._reward(groups)
        if self._error_judge:
            add_error_kinds(self._error_judge, groups, results)
        return results

    def _row_metrics(self, rollout: Rollout, scores: Scores) -> dict[str, float]:
        metrics = {name: known_mean(values) for name, values in observations(rollout, scores).items()}
        if isinstance(self._reward, SupervisedReward):
            [graded] = math_metrics([rollout.group])
            metrics |= graded
            if band := difficulty_band(rollout.group.row):
                metrics |= {f"{band}/{name}": value for name, value in graded.items()}
        return metrics


def group_record(rollout: Rollout, scores: Scores) -> dict[str, Any]:
    """A group as it is logged. `cort consensus` reads these, and `cort score` those with an answer."""
    row, responses = rollout.group.row, rollout.group.responses
    return {
        "place": row.place,
        "prompt": row.prompt,
        "rendered_prompt": rollout.prompt.text,
        **({"criteria": [criterion.text for criterion in row.rubric]} if row.rubric else {}),
        **({"answer": row.answer} if row.answer is not None else {}),
        "responses": [response.text for response in responses],
        "mean_logprobs": [response.mean_logprob for response in responses],
        "truncated": [response.truncated for response in responses],
        "rewards": scores.rewards,
        **scores.details,
    }
