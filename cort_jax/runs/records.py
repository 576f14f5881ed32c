"""The forms in which groups and evaluations are logged."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cort_jax.data.criteria import logged_criteria
from cort_jax.data.writers import to_json
from cort_jax.intervals import is_share, known_mean, linearized, mean_interval
from cort_jax.recipes.benchmarks import as_reported, is_per_criterion
from cort_jax.rewards.base import Scores
from cort_jax.rollouts.rollout import Rollout


@dataclass(frozen=True)
class Evaluation:
    """Each metric's mean over rows, its 95% interval and its number of rows; and a record for each row.

    `responses` has each response beside its row's own columns, which is the form that official scorers read.
    """

    means: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    records: list[dict[str, Any]]
    responses: Sequence[dict[str, Any]] = ()

    @classmethod
    def of(cls, records: list[dict[str, Any]], responses: Sequence[dict[str, Any]] = ()) -> Self:
        """From records that each have their row's `metrics`."""
        known: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for record in records:
            for name, value in record["metrics"].items():
                weight = len(record["criteria"]) if is_per_criterion(name) else 1
                known[name] += [] if math.isnan(value) else [(value, weight)]
        means, intervals, counts = {}, {}, {}
        for name in sorted(known, key=lambda name: name if "/" in name else ""):  # breakdowns last
            values, weights = [value for value, _ in known[name]], [weight for _, weight in known[name]]
            share = is_share(name, values, known)
            values = linearized(values, weights) if len(set(weights)) > 1 else values
            means[name], counts[name] = as_reported(name, known_mean(values)), len(values)
            low, high = mean_interval(values, share=share)
            intervals[name] = as_reported(name, low), as_reported(name, high)
        return cls(means, intervals, counts, to_json(records), to_json(responses))

    def with_trained_rows(self, places: Collection[str]) -> Self:
        """With `trained_on`: the share of its rows that the run also trains on, which are at `places`."""
        flags = [float(record["place"] in places) for record in self.records]
        records = [
            record | {"metrics": record["metrics"] | {"trained_on": flag}}
            for record, flag in zip(self.records, flags, strict=True)
        ]
        share = known_mean(flags)
        return replace(
            self,
            means=self.means | {"trained_on": share},
            intervals=self.intervals | {"trained_on": (share, share)},
            counts=self.counts | {"trained_on": len(flags)},
            records=records,
        )


def group_record(rollout: Rollout, scores: Scores) -> dict[str, Any]:
    """A group as it is logged. `cort consensus` reads these, and `cort score` those with an answer."""
    row = rollout.row
    return {
        "place": row.place,
        "prompt": row.prompt,
        "rendered_prompt": rollout.prompt_text,
        **logged_criteria(row.rubric),
        **({"answer": row.answer} if row.answer is not None else {}),
        "responses": rollout.texts,
        **({"exchanges": rollout.messages} if rollout.messages else {}),
        "mean_logprobs": [response.mean_logprob for response in rollout.group.responses],
        "truncated": rollout.truncated,
        "rewards": scores.rewards,
        **scores.details,
    }


def advantage_record(rollout: Rollout, by_token: Sequence[np.ndarray] | None) -> dict[str, Any]:
    """The advantages that were trained on: a number for each response, or else one for each of its tokens.

    `by_token` has a `[T]` array for each trained response. None means that the group was not trained on.
    """
    if by_token is None:
        return {"advantages": [0.0] * len(rollout.advantages)}
    counted = [values[mask] for values, mask in zip(by_token, rollout.loss_mask, strict=False)]
    if all((values == values[:1]).all() for values in counted):
        return {"advantages": [float(values[0]) if len(values) else 0.0 for values in counted]}
    return {
        "advantages": [values.tolist() for values in by_token],
        "token_ids": rollout.tokens[: len(by_token)],
    }
