"""The numbers of a line in `metrics.jsonl`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from cort_jax.algorithms.step_record import Update
from cort_jax.data.rows import Row
from cort_jax.intervals import known_mean
from cort_jax.rewards.base import Scores
from cort_jax.rollouts.exchange import COUNTS
from cort_jax.rollouts.rollout import Rollout

_BY_SOURCE = ("reward", "accuracy", "csr", "aon", "length", "unscorable")


def observations(rollout: Rollout, scores: Scores) -> dict[str, Sequence[float]]:
    """One group's named observations, NaN where there is none."""
    observed = {
        "reward": scores.rewards.tolist(),
        **scores.metrics,
        "unscorable": np.isnan(scores.rewards).tolist(),
        "length": rollout.lengths,
        "truncated": rollout.truncated,
        "repetition": list(map(_repetition, rollout.model_tokens_only(rollout.tokens))),
    }
    if exchanges := rollout.exchanges:
        observed |= {f"tools/{name}": [each.counts[name] for each in exchanges] for name in COUNTS}
        observed["turns"] = [each.turns for each in exchanges]
        observed["failed_rollouts"] = [each.failure is not None for each in exchanges]
    if (source := rollout.row.source) is None:
        return observed
    return observed | {f"source/{source}/{name}": observed[name] for name in _BY_SOURCE if name in observed}


def _repetition(tokens: Sequence[int]) -> float:
    """The share of a response's runs of three tokens that repeat an earlier one."""
    triples = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return 1 - len(set(triples)) / len(triples) if triples else 0.0


def source_shares(rows: Sequence[Row]) -> dict[str, float]:
    counts = Counter(row.source for row in rows if row.source is not None)
    return {f"source/{source}/share": count / len(rows) for source, count in counts.items()}


def sampling_metrics(sampled: Sequence[Rollout]) -> dict[str, float]:
    """Over every sampled group, so that resampling does not bias the reward."""
    pooled: dict[str, list[float]] = defaultdict(list)
    for rollout in sampled:
        for name, values in observations(rollout, rollout.scores).items():
            pooled[name] += values
        pooled["entropy"] += np.concatenate(rollout.model_tokens_only(rollout.entropy)).tolist()
        pooled["constant_groups"].append(rollout.constant)
        if rollout.constant and not np.isnan(rollout.scores.rewards).all():
            pooled["constant_reward"].append(float(np.nanmean(rollout.scores.rewards)))
    means = {name: known_mean(values) for name, values in pooled.items()}
    return means | {
        "max_length": max(pooled["length"]),
        "tokens": sum(pooled["length"]),
        "groups": len(sampled),
        **source_shares([rollout.row for rollout in sampled]),
    }


def staleness_metrics(sampled: Sequence[Rollout], step: int) -> dict[str, float]:
    """In steps, over the model's tokens."""
    ages = np.concatenate([rollout.staleness(step) for rollout in sampled])
    return {"staleness": float(ages.mean()), "max_staleness": int(ages.max())} if len(ages) else {}


def update_metrics(updates: Sequence[Update]) -> dict[str, float]:
    """Skipped updates are only counted."""
    taken = [update for update in updates if not update.skipped]
    return {
        "loss": known_mean(update.sums["loss"] for update in taken),
        "grad_norm": known_mean(update.grad_norm for update in taken),
        "skipped_updates": len(updates) - len(taken),
    }
