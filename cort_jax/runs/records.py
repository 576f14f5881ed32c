"""The forms in which groups and evaluations are logged."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cort_jax.algorithms.rollouts import Rollout
from cort_jax.data.criteria import logged_criteria
from cort_jax.data.writers import to_json
from cort_jax.intervals import is_share, known_mean, linearized, mean_interval
from cort_jax.rewards.base import Scores
from cort_jax.rewards.healthbench import as_reported
from cort_jax.rewards.ifeval import BY_INSTRUCTION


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
                weight = len(record["criteria"]) if name.startswith(BY_INSTRUCTION) else 1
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
