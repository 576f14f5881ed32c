"""The loss of a stream, as a sum that adds up exactly across micro-batches and devices."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine.forward import Compute, score
from cort_jax.engine.stream import Stream
from cort_jax.kernels.credit import margin_weights, token_advantages, token_contrast
from cort_jax.kernels.loss import log_ratio, token_losses
from cort_jax.kernels.preference import dpo_loss
from cort_jax.models.decoder import Decoder

OWN = 1.0  # no log-probability is positive; this one stands for the sampling prompt's own


class Signals(NamedTuple):
    """What a response is trained with. Each is a scalar or one value per token.

    Attributes:
        advantage: The response's advantage. In DPO, +1 for the chosen response and −1 for the rejected.
        share: A token's share of the update's loss, which is one over its denominators. In DPO, a pair's.
        old_logp: Under the policy that sampled; `OWN` if that is the policy being trained.
        logp_with: After the prompt with every criterion; `OWN` if that is the sampling prompt.
        logp_without: After the prompt with no criterion; `OWN` if that is the sampling prompt.
        ref_logp: Under the frozen reference; `OWN` if there is none. In DPO, summed over the response.
    """

    advantage: Any
    share: Any
    old_logp: Any = OWN
    logp_with: Any = OWN
    logp_without: Any = OWN
    ref_logp: Any = OWN


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """The loss's settings, traced so that the ramp compiles nothing. `eta = 0` is uniform credit."""

    temperature: Any = 1.0
    clip_low: Any = 0.2
    clip_high: Any = 0.2
    sequence_ratio: bool = field(default=False, metadata={"static": True})
    kl_coef: Any = 0.0
    eta: Any = 0.0
    tau: Any = 1.0
    bias: Any = 0.0
    ramp: Any = 1.0
    kind: str = field(default="rl", metadata={"static": True})  # or "dpo" or "sft"
    beta: Any = 0.1


def stream_loss(
    decoder: Decoder, objective: Objective, stream: Stream, signals: Signals, *, compute: Compute
) -> tuple[Array, dict[str, Array]]:
    """The stream's part of the loss, and sums over its response tokens for the logs."""
    logp, mask = score(decoder, objective.temperature, stream, compute=compute), stream.targets >= 0
    if objective.kind == "sft":
        loss = -jnp.sum(logp * signals.share)
        return loss, {"loss": loss}
    return (_pair_loss if objective.kind == "dpo" else _policy_loss)(logp, mask, objective, stream, signals)


def _pair_loss(
    logp: Array, mask: Array, objective: Objective, stream: Stream, signals: Signals
) -> tuple[Array, dict[str, Array]]:
    """Each pair lies whole in the stream, its rejected response right after its chosen one."""
    first, is_chosen = mask & (stream.start == jnp.arange(len(mask))), signals.advantage > 0
    pair = jnp.cumsum(first & is_chosen) - 1

    def by_side(values: Array) -> tuple[Array, Array]:
        sums = jax.ops.segment_sum(jnp.stack([values * is_chosen, values * ~is_chosen], 1), pair, len(mask))
        return sums[:, 0], sums[:, 1]

    (chosen, rejected), (ref_chosen, ref_rejected) = by_side(logp), by_side(signals.ref_logp * first)
    share = by_side(signals.share * first)[0]
    loss = jnp.sum(share * dpo_loss(chosen, rejected, ref_chosen, ref_rejected, beta=objective.beta))
    margin = objective.beta * ((chosen - ref_chosen) - (rejected - ref_rejected))
    means = {"margin": margin, "pair_accuracy": margin > 0, "logp_chosen": chosen, "logp_rejected": rejected}
    return loss, {"loss": loss} | {name: jnp.sum(share * values) for name, values in means.items()}


def _policy_loss(
    logp: Array, mask: Array, objective: Objective, stream: Stream, signals: Signals
) -> tuple[Array, dict[str, Array]]:
    def response_mean(values: Array) -> Array:
        sums = jax.ops.segment_sum(jnp.stack([values, mask], 1), stream.start, len(mask))[stream.start]
        return sums[:, 0] / jnp.maximum(sums[:, 1], 1)

    def or_own(given: Array, own: Array) -> Array:
        return jnp.where(given == OWN, lax.stop_gradient(own), given)

    old_logp = or_own(signals.old_logp, logp)
    contrast = token_contrast(
        or_own(signals.logp_with, old_logp), or_own(signals.logp_without, old_logp), mask
    )
    # Normalised over the stream first; dividing by each response's mean cancels that common factor.
    weights = margin_weights(
        contrast, mask, eta=objective.eta, tau=objective.tau, bias=objective.bias, ramp=objective.ramp
    )
    weights = jnp.where(mask, weights / response_mean(weights), 0)
    ratios = lax.stop_gradient(log_ratio(logp, old_logp, mask))
    terms = token_losses(
        logp,
        old_logp,
        token_advantages(signals.advantage, weights[:, None])[:, 0],
        mask,
        clip_low=objective.clip_low,
        clip_high=objective.clip_high,
        sequence_log_ratio=response_mean(ratios) if objective.sequence_ratio else None,
        ref_logp=or_own(signals.ref_logp, logp),
        kl_coef=objective.kl_coef,
    )
    loss = jnp.sum(terms.loss * signals.share)
    return loss, {
        "loss": loss,
        "tokens": mask.sum(dtype=jnp.float32),
        "clipped": terms.clipped.sum(),
        "kl": terms.kl.sum(),
        "log_ratio": jnp.abs(ratios).sum(),
        "contrast": contrast.sum(),
        "weight_variance": jnp.sum(jnp.square(weights - 1), where=mask),
    }
