"""What each response of a batch is trained with: its replays, and its share of the loss."""

from collections.abc import Callable, Sequence

import numpy as np

from cort_jax.engine.objective import Objective, Signals
from cort_jax.engine.passes import Passes
from cort_jax.engine.stream import ResponseId, TokenGroup, Tokens
from cort_jax.kernels.credit import smoothstep
from cort_jax.kernels.loss import LOSS_DEFAULTS
from cort_jax.models.decoder import Decoder
from cort_jax.training.batches import ScoredGroup
from cort_jax.training.config import Config


def objective_at(config: Config, step: int) -> Objective:
    loss, credit, defaults = config.loss, config.credit, LOSS_DEFAULTS[config.loss.kind]
    return Objective(
        temperature=config.rollout.temperature,
        clip_low=defaults.clip_low if loss.clip_low is None else loss.clip_low,
        clip_high=defaults.clip_high if loss.clip_high is None else loss.clip_high,
        sequence_ratio=defaults.sequence_ratio,
        kl_coef=loss.kl_coef,
        eta=credit.eta if credit.kind == "cort" else 0.0,
        tau=credit.tau,
        bias=credit.bias,
        ramp=float(smoothstep(step, credit.ramp_steps)),
    )


def token_groups(batch: Sequence[ScoredGroup], config: Config) -> list[TokenGroup]:
    """The responses that have a gradient; the others are left empty. Without KL, that takes an advantage."""
    groups = []
    for group in batch:
        needed = group.trained if config.loss.kl_coef else group.advantages != 0
        samples = zip(group.rollout.samples, needed, strict=False)
        groups.append(
            TokenGroup(group.rollout.prompt.sampled, [s.tokens if keep else () for s, keep in samples])
        )
    return groups


def replay(
    passes: Passes,
    decoder: Decoder,
    reference: Decoder | None,
    batch: Sequence[ScoredGroup],
    config: Config,
    step: int,
) -> dict[ResponseId, dict[str, np.ndarray]]:
    """The log-probabilities that the update's own forward pass cannot give, by `Signals` field."""
    groups, objective = token_groups(batch, config), objective_at(config, step)
    found: dict[ResponseId, dict[str, np.ndarray]] = {}

    def score(weights: Decoder, wanted: list[tuple[str, int, Tokens]]) -> None:
        scored = [TokenGroup(prompt, groups[index].responses) for _, index, prompt in wanted]
        for (place, member), logp in passes.score(weights, scored, objective.temperature).items():
            field, index, _ = wanted[place]
            found.setdefault((index, member), {})[field] = logp

    wanted: list[tuple[str, int, Tokens]] = []
    for index, group in enumerate(batch):
        prompt = group.rollout.prompt
        if config.optim.mini_batches * config.optim.epochs > 1:
            wanted.append(("old_logp", index, prompt.sampled))
        if objective.eta * objective.ramp:
            for field, form in (
                ("logp_with", prompt.with_criteria),
                ("logp_without", prompt.without_criteria),
            ):
                if form is not None and form != prompt.sampled:
                    wanted.append((field, index, form))
    score(decoder, wanted)
    if reference is not None:
        score(reference, [("ref_logp", index, group.prompt) for index, group in enumerate(groups)])
    return found


def mini_batch(
    batch: Sequence[ScoredGroup],
    indices: Sequence[int],
    replays: dict[ResponseId, dict[str, np.ndarray]],
    config: Config,
) -> tuple[list[TokenGroup], dict[ResponseId, Signals]]:
    """One update's groups and signals. Its denominator counts every trained response, computed or not."""
    chosen = [batch[index] for index in indices]
    lengths = {
        (place, member): len(group.rollout.samples[member].tokens)
        for place, group in enumerate(chosen)
        for member in np.flatnonzero(group.trained).tolist()
    }
    tokens = sum(lengths.values())
    denominators: dict[str, Callable[[int], int]] = {
        "response": lambda length: len(lengths) * length,
        "token": lambda _: tokens,
        "constant": lambda _: len(lengths) * config.rollout.max_new_tokens,
    }
    denominator = denominators[config.loss.aggregate or LOSS_DEFAULTS[config.loss.kind].aggregate]
    signals = {
        (place, member): Signals(
            chosen[place].advantages[member],
            1 / denominator(length),
            **replays.get((indices[place], member), {}),
        )
        for (place, member), length in lengths.items()
    }
    return token_groups(chosen, config), signals
