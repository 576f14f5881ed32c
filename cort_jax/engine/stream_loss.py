"""The loss of a stream, as a sum that adds up exactly across micro-batches and devices."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.engine.forward import Compute, score
from cort_jax.engine.stream import Stream
from cort_jax.kernels.loss import kl_estimate, log_ratio, token_losses
from cort_jax.kernels.preference import dpo_loss
from cort_jax.models.decoder import Decoder

# No log-probability is positive, so this value can stand for "that of the weights being trained".
CURRENT = 1.0
# The key of the one result that is no sum: where a user's loss is first not finite, or -1.
FIRST_NOT_FINITE = "first_not_finite"


class LossInputs(NamedTuple):
    """What one response is trained with. Each is a number, or `[T]` with one value for each token.

    Attributes:
        advantage: In DPO, +1 for the chosen response and −1 for the rejected one.
        weight: What a token's loss is multiplied by, or in DPO a pair's. It is 0 outside the loss mask.
        old_logp: Under the weights that sampled the response.
        ref_logp: Under the frozen reference model. In DPO, summed over the response.
    """

    advantage: Any
    weight: Any
    old_logp: Any = CURRENT
    ref_logp: Any = CURRENT


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LossSettings:
    """The numbers are traced, so a change in one compiles nothing. `function` replaces the clipped loss."""

    temperature: Any = 1.0
    clip_low: Any = 0.2
    clip_high: Any = 0.2
    sequence_ratio: bool = field(default=False, metadata={"static": True})
    kl_coef: Any = 0.0
    function: Callable[[Array, Array, Array], Array] | None = field(default=None, metadata={"static": True})
    kind: str = field(default="rl", metadata={"static": True})  # or "dpo" or "sft"
    beta: Any = 0.1
    clip_weight: bool = field(default=False, metadata={"static": True})
    log_ratio_cap: Any = math.inf  # a ratio past it counts as the cap, and keeps its gradient


def stream_loss(
    decoder: Decoder, settings: LossSettings, stream: Stream, inputs: LossInputs, *, compute: Compute
) -> tuple[Array, dict[str, Array]]:
    """The stream's part of the loss, and sums over its response tokens for the logs."""
    logp, mask = score(decoder, settings.temperature, stream, compute=compute), inputs.weight != 0
    if settings.kind == "sft":
        loss = -jnp.sum(logp * inputs.weight)
        return loss, {"loss": loss}
    return (_pair_loss if settings.kind == "dpo" else _policy_loss)(logp, mask, settings, stream, inputs)


def _pair_loss(
    logp: Array, mask: Array, settings: LossSettings, stream: Stream, inputs: LossInputs
) -> tuple[Array, dict[str, Array]]:
    """Each pair lies whole in the stream, its rejected response right after its chosen one."""
    first, is_chosen = mask & (stream.start == jnp.arange(len(mask))), inputs.advantage > 0
    pair = jnp.cumsum(first & is_chosen) - 1

    def by_side(values: Array) -> tuple[Array, Array]:
        sums = jax.ops.segment_sum(jnp.stack([values * is_chosen, values * ~is_chosen], 1), pair, len(mask))
        return sums[:, 0], sums[:, 1]

    chosen, rejected = by_side(jnp.where(mask, logp, 0))
    ref_chosen, ref_rejected = by_side(inputs.ref_logp * first)
    weight = by_side(inputs.weight * first)[0]
    loss = jnp.sum(weight * dpo_loss(chosen, rejected, ref_chosen, ref_rejected, beta=settings.beta))
    margin = settings.beta * ((chosen - ref_chosen) - (rejected - ref_rejected))
    means = {"margin": margin, "pair_accuracy": margin > 0, "logp_chosen": chosen, "logp_rejected": rejected}
    return loss, {"loss": loss} | {name: jnp.sum(weight * values) for name, values in means.items()}


def _policy_loss(
    logp: Array, mask: Array, settings: LossSettings, stream: Stream, inputs: LossInputs
) -> tuple[Array, dict[str, Array]]:
    old_logp, ref_logp = (
        jnp.where(given == CURRENT, lax.stop_gradient(logp), given)
        for given in (inputs.old_logp, inputs.ref_logp)
    )
    log_ratios = lax.stop_gradient(log_ratio(logp, old_logp, mask))
    old_logp = jnp.maximum(old_logp, lax.stop_gradient(logp) - settings.log_ratio_cap)
    if settings.function:
        losses, first = _users_losses(settings.function, logp, old_logp, inputs.advantage, mask)
        logged = {FIRST_NOT_FINITE: first}
    else:
        of_response = None
        if settings.sequence_ratio:
            of_response = jnp.minimum(_response_means(log_ratios, mask, stream), settings.log_ratio_cap)
        losses, clipped = token_losses(
            logp,
            old_logp,
            inputs.advantage,
            mask,
            clip_low=settings.clip_low,
            clip_high=settings.clip_high,
            sequence_log_ratio=of_response,
            clip_weight=settings.clip_weight,
        )
        logged = {"clipped": clipped.sum()}
    kl = kl_estimate(logp, ref_logp, mask)
    loss = jnp.sum((losses + settings.kl_coef * kl) * inputs.weight)
    tokens = mask.sum(dtype=jnp.float32)
    return loss, logged | {"loss": loss, "tokens": tokens, "kl": kl.sum(), "log_ratio": abs(log_ratios).sum()}


def _response_means(values: Array, mask: Array, stream: Stream) -> Array:
    """`[N] -> [N]`: for each token, the mean over its response. `values` are 0 outside `mask`."""
    sums = jax.ops.segment_sum(jnp.stack([values, mask], 1), stream.start, len(mask))[stream.start]
    return sums[:, 0] / jnp.maximum(sums[:, 1], 1)


def _users_losses(
    function: Callable[[Array, Array, Array], Array],
    logp: Array,
    old_logp: Array,
    advantages: Array,
    mask: Array,
) -> tuple[Array, Array]:
    """`[N]` losses, and the first place where a finite `logp` gives a loss or a slope that is not finite."""

    def masked(logp: Array) -> Array:
        # The inner `where` keeps a NaN that the function makes of padding out of the gradient.
        return jnp.where(mask, function(jnp.where(mask, logp, -1.0), old_logp, advantages), 0.0)

    losses, backward = jax.vjp(masked, lax.stop_gradient(logp))
    [slopes] = backward(jnp.ones_like(losses))
    bad = jnp.isfinite(logp) & ~(jnp.isfinite(losses) & jnp.isfinite(slopes))
    return masked(logp), jnp.where(bad.any(), bad.argmax(), -1)
