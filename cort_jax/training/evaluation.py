"""Measures a policy on held-out rows."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cort_jax.data.rows import Row
from cort_jax.data.writers import to_json
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.rewards.base import Reward, Scores
from cort_jax.rewards.math_metrics import difficulty_band, math_metrics
from cort_jax.rewards.supervised import SupervisedReward
from cort_jax.training.config import Config
from cort_jax.training.intervals import mean_interval
from cort_jax.training.metrics import known_mean, observations
from cort_jax.training.policy import Policy, Rollout

_CHUNK_RESPONSES = 512


@dataclass(frozen=True)
class Evaluation:
    """Each metric's mean over rows, its 95% interval and its number of rows; and a record for each row."""

    means: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    records: list[dict[str, Any]]


class Evaluator:
    """Checks its rows at once. Every evaluation uses the same random numbers, so that results are paired."""

    def __init__(self, config: Config, policy: Policy, rows: Sequence[Row], reward: Reward) -> None:
        settings, rows = config.eval, rows[: config.eval.limit]
        if config.reward.votes and any(row.answer is not None for row in rows):
            reward = SupervisedReward(0.0, strict=False)  # agreeing with oneself is not being right
        elif config.reward.votes and settings.samples == 1:
            raise UserError(
                f"{rows[0].place}: the held-out rows have no `answer`, and one sample cannot take a vote. "
                "Add answers, or raise eval.samples to measure agreement."
            )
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
        by_row: dict[str, list[float]] = defaultdict(list)
        chunk = max(1, _CHUNK_RESPONSES // self._samples)
        for first in range(0, len(self.examples), chunk):
            report(f"evaluating, {first:,} of {len(self.examples):,} rows")
            examples, seed = self.examples[first : first + chunk], (0, first, 0, self._seed)
            rollouts = self._policy.respond(decoder, examples, self._samples, self._sampling, seed)
            results = self._reward([rollout.group for rollout in rollouts])
            for rollout, scores in zip(rollouts, results, strict=True):
                metrics = self._row_metrics(rollout, scores)
                records.append(to_json({**group_record(rollout, scores), "metrics": metrics}))
                for name, value in metrics.items():
                    by_row[name].append(value)
        names = sorted(by_row, key=lambda name: name if "/" in name else "")  # breakdowns come last
        known = {name: [value for value in by_row[name] if not math.isnan(value)] for name in names}
        intervals = {
            name: mean_interval(values, share=all(0 <= value <= 1 for value in values))
            for name, values in known.items()
        }
        means = {name: known_mean(values) for name, values in known.items()}
        return Evaluation(means, intervals, {name: len(values) for name, values in known.items()}, records)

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
