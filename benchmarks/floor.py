"""The work of a real training step, for its floor."""

from collections.abc import Sequence

from cort_jax.bench.floors import Cost, forward_costs, sampling_costs, update_costs
from cort_jax.config import Config
from cort_jax.models.spec import Spec
from cort_jax.rollouts.rollout import Rollout


def phase_costs(spec: Spec, rollouts: Sequence[Rollout], config: Config) -> dict[str, list[Cost]]:
    """Replay and the update count only the responses that have an advantage."""
    sampled = [(len(each.prompt_tokens) - 1, list(map(len, each.tokens))) for each in rollouts]
    replayed, updated = [], []
    for each in rollouts:
        if lengths := [len(ids) for ids, value in zip(each.tokens, each.advantages, strict=False) if value]:
            updated.append((len(each.prompt_tokens) - 1, lengths))
            if config.credit.kind == "cort":
                replayed.append((len(each.prompt_without_criteria) - 1, lengths))
    return {
        "sample": sampling_costs(spec, sampled, config.engine.compute_type),
        "replay": forward_costs(spec, replayed),
        "update": update_costs(spec, updated),
    }
