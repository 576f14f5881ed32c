"""Measures a policy on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config
from cort_jax.data.fields import plain_name
from cort_jax.data.pairs import with_context
from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.intervals import known_mean
from cort_jax.models.decoder import Decoder
from cort_jax.recipes.benchmarks import benchmark_metrics
from cort_jax.rewards.base import Group, Reward, Scores
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.combined import check_rows
from cort_jax.rewards.error_kinds import add_error_kinds
from cort_jax.rewards.math_metrics import difficulty_band, math_metrics
from cort_jax.rollouts.exchange import describe_failures, require_a_success
from cort_jax.rollouts.rollout import Rollout
from cort_jax.runs.hosts import score_across_hosts
from cort_jax.runs.records import Evaluation, group_record
from cort_jax.terminal import warn
from cort_jax.tools.outage import ToolOutage
from cort_jax.training.metrics import observations
from cort_jax.training.quality import Answer, loop_share, quality_by_row
from cort_jax.verifiers.thinking import visible_text

_CHUNK_RESPONSES = 512
RESPONSE_COLUMNS = ("response", "responses", "mean_logprobs")


class Evaluator:
    """Checks its rows at once, and calls them `what` in messages.

    Every evaluation uses the same random numbers, so that results are paired.
    """

    def __init__(
        self, config: Config, policy: Policy, rows: Sequence[Row], reward: Reward, rewards: Rewards, what: str
    ) -> None:
        settings, rows = config.eval, rows[: config.eval.limit]
        if config.objective != "rl":
            rows = [with_context(row) for row in rows]
        reward = reward.for_held_out(rows, settings.samples)
        self._math = any(part.is_math for part in reward.parts.values())
        sorts_errors = settings.error_kinds and reward.is_math
        if settings.error_kinds and not sorts_errors and len(config.data.eval_sets) < 2:
            raise UserError("eval.error_kinds sorts wrong math solutions. Use a math reward, or turn it off.")
        self._error_judge = rewards.judge(config.reward) if sorts_errors else None
        self._stops_for_tools = config.rollout.failing_tools == "stop"
        self._checkers = config.reward.own_checkers()
        check_rows(reward, rows)
        limit = settings.max_new_tokens or config.rollout.max_new_tokens
        self._sampling = policy.sampling(config.eval_temperature, limit)
        self.examples = policy.examples(rows, limit, what=what)
        self._policy, self._reward = policy, reward
        self._samples, self._seed = settings.samples, config.run.seed

    def __call__(
        self,
        decoder: Decoder,
        report: Callable[[str], None],
        load_start: Callable[[], Decoder] | None = None,
    ) -> Evaluation:
        """`load_start` gives the starting weights. They are held only while nothing is being sampled."""
        rollouts: list[Rollout] = []
        all_scores: list[Scores] = []
        chunk = max(1, _CHUNK_RESPONSES // self._samples)
        for first in range(0, len(self.examples), chunk):
            report(f"evaluating, {first:,} of {len(self.examples):,} rows")
            examples, seed = self.examples[first : first + chunk], (0, first, 0, self._seed)
            finished = dict(
                self._policy.collector.respond(decoder, examples, self._samples, self._sampling, seed)
            )
            rollouts += [finished[index] for index in range(len(examples))]
            all_scores += score_across_hosts(self._score, [rollout.group for rollout in rollouts[first:]])
        groups = [rollout.group for rollout in rollouts]
        exchanges = [response.exchange for group in groups for response in group.responses]
        require_a_success(exchanges)
        self._reward.require_verdicts(groups, all_scores)
        if failures := describe_failures(exchanges):
            all_scores = _with_failures_counted(groups, all_scores)
            warn(f"Some of {len(exchanges):,} roll-outs count with the lowest reward, since {failures}")
        records = [
            {**group_record(rollout, scores), "metrics": self._row_metrics(rollout, scores)}
            for rollout, scores in zip(rollouts, all_scores, strict=True)
        ]
        if self._stops_for_tools:
            ToolOutage().check(groups)
        if load_start:
            report("measuring quality")
            figures = quality_by_row(self._policy, list(map(Answer.of, rollouts)), decoder, load_start)
            for record, own in zip(records, figures, strict=True):
                record["metrics"] |= own
        return Evaluation.of(records, [each for group in groups for each in _for_scorers(group)])

    def _score(self, groups: Sequence[Group]) -> list[Scores]:
        results = self._reward(groups)
        if self._error_judge:
            add_error_kinds(self._error_judge, groups, results)
        return results

    def _row_metrics(self, rollout: Rollout, scores: Scores) -> dict[str, float]:
        observed = observations(rollout, scores)
        observed |= benchmark_metrics(rollout.group, scores, self._checkers)
        metrics = {name: known_mean(values) for name, values in observed.items()}
        metrics["quality/loops"] = loop_share(rollout)
        if self._math:
            [graded] = math_metrics([rollout.group])
            metrics |= graded
            if band := difficulty_band(rollout.row):
                metrics |= {f"{band}/{name}": value for name, value in graded.items()}
        return metrics


def _with_failures_counted(groups: Sequence[Group], all_scores: Sequence[Scores]) -> list[Scores]:
    """A failed roll-out gets the lowest reward of the others, and at most 0.

    Left out, it would raise the mean of a policy that breaks its environment on the hard rows.
    """
    failed = [np.array([each.has_failed for each in group.responses]) for group in groups]
    pairs = list(zip(failed, all_scores, strict=True))
    lowest = np.nanmin(np.concatenate([[0.0], *(scores.rewards[~own] for own, scores in pairs)]))
    return [replace(scores, rewards=np.where(own, lowest, scores.rewards)) for own, scores in pairs]


def _for_scorers(group: Group) -> list[dict[str, Any]]:
    columns = {
        name: value for name, value in group.row.columns.items() if plain_name(name) not in RESPONSE_COLUMNS
    }
    return [
        {"prompt": group.row.prompt, **columns, "response": visible_text(response.text)}
        for response in group.responses
    ]
