"""The numbers of a line in `metrics.jsonl`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from cort_jax.data.rows import Row
from cort_jax.rewards.base import Scores
from cort_jax.training.batches import ScoredGroup
from cort_jax.training.config import Config
from cort_jax.training.policy import Rollout

_BY_SOURCE = ("reward", "accuracy", "csr", "aon", "length", "unscorable")


def observations(rollout: Rollout, scores: Scores) -> dict[str, Sequence[float]]:
    """One group's named observations, NaN where there is none."""
    observed = {
        "reward": scores.rewards.tolist(),
        **scores.metrics,
        "unscorable": np.isnan(scores.rewards).tolist(),
        "length": [len(sample.tokens) for sample in rollout.samples],
        "truncated": [not sample.stopped for sample in rollout.samples],
    }
    if (source := rollout.group.row.source) is None:
        return observed
    return observed | {f"source/{source}/{name}": observed[name] for name in _BY_SOURCE if name in observed}


def source_shares(rows: Sequence[Row]) -> dict[str, float]:
    counts = Counter(row.source for row in rows if row.source is not None)
    return {f"source/{source}/share": count / len(rows) for source, count in counts.items()}


def known_mean(values: Iterable[float]) -> float:
    """The mean of the values that are not NaN; NaN if there is none."""
    known = [value for value in values if not math.isnan(value)]
    return math.fsum(known) / len(known) if known else math.nan


def sampling_metrics(sampled: Sequence[ScoredGroup]) -> dict[str, float]:
    """Over every sampled group, so that resampling does not bias the reward."""
    pooled: dict[str, list[float]] = defaultdict(list)
    for group in sampled:
        for name, values in observations(group.rollout, group.scores).items():
            pooled[name] += values
        pooled["entropy"] += [value for sample in group.rollout.samples for value in sample.entropy]
        pooled["constant_groups"].append(group.constant)
    means = {name: known_mean(values) for name, values in pooled.items()}
    return means | {
        "max_length": max(pooled["length"]),
        "tokens": sum(pooled["length"]),
        "groups": len(sampled),
        **source_shares([group.rollout.group.row for group in sampled]),
    }


def update_metrics(
    updates: Sequence[tuple[Counter[str], float]], config: Config, ramp: float
) -> dict[str, float]:
    """From each update's sums and gradient norm. Skipped updates are only counted."""
    taken = [(sums, norm) for sums, norm in updates if math.isfinite(norm)]
    tokens = sum(sums["tokens"] for sums, _ in taken)

    def per_token(name: str) -> float:
        return sum(sums[name] for sums, _ in taken) / max(tokens, 1)

    metrics = {
        "loss": known_mean(sums["loss"] for sums, _ in taken),
        "grad_norm": known_mean(norm for _, norm in taken),
        "clip_share": per_token("clipped"),
        "log_ratio": per_token("log_ratio"),
        "trained_tokens": round(tokens),
        "skipped_updates": len(updates) - len(taken),
    }
    if config.loss.kl_coef:
        metrics["kl"] = per_token("kl")
    if config.credit.kind == "cort":
        metrics |= {
            "cort/ramp": ramp,
            "cort/contrast": per_token("contrast"),
            "cort/weight_std": math.sqrt(per_token("weight_variance")),
        }
    return metrics
