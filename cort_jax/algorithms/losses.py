"""The policy loss of a batch: which responses go through the model, and how much each token counts."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cort_jax.algorithms.config import LossConfig
from cort_jax.algorithms.own_loss import checked_loss
from cort_jax.algorithms.policy import Policy, temperature_of
from cort_jax.engine.passes import LossNotFinite
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.stream_loss import CURRENT, LossInputs, LossSettings
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.rollouts.rollout import Rollout
from cort_jax.user_code import load_function


class LossGroup(NamedTuple):
    """A rollout, ready for the loss. In `computed`, the responses that have no gradient are left empty.

    The lists have one `[T]` array for each response, or `CURRENT`, which takes the update's own values.
    """

    rollout: Rollout
    computed: TokenGroup
    advantages: Sequence[np.ndarray]
    old_logp: Sequence[Any]
    ref_logp: Sequence[Any]


class PolicyLoss:
    """The clipped loss that `config.kind` names, or a user's `function`, plus the KL term.

    `reference` gives the frozen weights for the KL term.
    """

    def __init__(
        self,
        config: LossConfig,
        max_new_tokens: int,
        policy: Policy,
        reference: Callable[[], Decoder],
        function: Callable[..., Any] | None = None,
    ) -> None:
        self._preset, self._kl_coef, self._max_new_tokens = config.preset, config.kl_coef, max_new_tokens
        self._stale_cap = config.stale_cap or math.inf
        self._policy, self._reference = policy, reference
        self._function = checked_loss(function) if function else None

    def prepare(self, rollouts: Sequence[Rollout], advantages: Any, old: Decoder | None) -> list[LossGroup]:
        """`advantages[rollout][response]` is `[T]`. `old` gives the ratio's denominator, if it is not 1.

        Those log-probabilities are computed anew, since in bfloat16 the sampler's can be off by more than
        GSPO's clip range. A stale rollout keeps the sampler's, because the weights that drew it are gone.
        """
        # With no KL term and no user's loss, a response whose advantages are all 0 has no gradient.
        counted = [each.loss_mask for each in rollouts] if self._kl_coef or self._function else advantages
        computed = [each.token_group(map(np.any, own)) for each, own in zip(rollouts, counted, strict=True)]
        current = [[CURRENT] * len(each.tokens) for each in rollouts]
        score = partial(self._policy.logprobs, groups=computed, temperature=temperature_of(rollouts))
        old_logp: Any = current if old is None or all(each.stale for each in rollouts) else score(old)
        old_logp = [each.logp if each.stale else own for each, own in zip(rollouts, old_logp, strict=True)]
        ref_logp = score(self._reference()) if self._kl_coef else current
        return list(map(LossGroup, rollouts, computed, advantages, old_logp, ref_logp))

    def gradients(self, decoder: Decoder, groups: Sequence[LossGroup]) -> tuple[Decoder, Counter[str]]:
        """One update's gradients, not yet summed over devices, and its sums for the logs."""
        rollouts, computed = [group.rollout for group in groups], [group.computed for group in groups]
        preset = self._preset
        inputs = {}
        token_weights = _token_weights(rollouts, preset.aggregate, self._max_new_tokens)
        for (index, member), weights in token_weights.items():
            _, _, advantages, old, ref = groups[index]
            inputs[index, member] = LossInputs(advantages[member], weights, old[member], ref[member])
        clipping = preset.clip_low, preset.clip_high, preset.sequence_ratio
        settings = LossSettings(
            temperature_of(rollouts),
            *clipping,
            self._kl_coef,
            self._function,
            clip_weight=preset.clip_weight,
            log_ratio_cap=math.log(self._stale_cap) if any(each.stale for each in rollouts) else math.inf,
        )
        try:
            return self._policy.passes.gradients(decoder, computed, inputs, settings)
        except LossNotFinite as error:
            (index, member), token = error.args
            raise UserError(
                f"{self._function} gave a loss or a gradient that is not finite, for token {token} of "
                f"response {member} to {rollouts[index].row.place}. "
                "Look for a division by 0, or a root or a logarithm of 0."
            ) from None

    def token_metrics(self, *all_sums: Counter[str]) -> dict[str, float]:
        """Means over the tokens that the updates processed."""
        names = {"log_ratio": "log_ratio"} | ({} if self._function else {"clip_share": "clipped"})
        names |= {"kl": "kl"} if self._kl_coef else {}
        tokens = sum(sums["tokens"] for sums in all_sums)
        means = {name: sum(sums[key] for sums in all_sums) / max(tokens, 1) for name, key in names.items()}
        return means | {"trained_tokens": round(tokens)}


def _token_weights(
    rollouts: Sequence[Rollout], aggregate: str, limit: int
) -> dict[tuple[int, int], np.ndarray]:
    """By rollout and response, `[T]`: each token's share of the loss.

    A response that was skipped for its advantage of 0 still counts in the divisors, and a masked one does
    not. A branch counts as part of the response that it belongs to.
    """
    places = {rollout: index for index, rollout in enumerate(rollouts)}
    counted = {}
    lengths: Counter[tuple[int, int]] = Counter()
    for index, rollout in enumerate(rollouts):
        for member, mask in enumerate(np.asarray(mask, bool) for mask in rollout.loss_mask):
            if mask.any():
                owner = rollout.branch_of
                response = (places[owner.rollout], owner.member) if owner else (index, member)
                counted[index, member] = mask, response
                lengths[response] += int(mask.sum())
    divisors = {"token": lengths.total(), "constant": len(lengths) * limit}
    return {
        place: mask / (divisors | {"response": len(lengths) * lengths[response]})[aggregate]
        for place, (mask, response) in counted.items()
    }


def named_loss(config: LossConfig) -> Callable[..., Any] | None:
    """The function that `loss.function` names, imported and checked."""
    return checked_loss(load_function(config.function, "Loss function")) if config.function else None
