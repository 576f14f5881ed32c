"""CoRT (arXiv 2607.25659): weights tokens by their log-probabilities with and without the criteria."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from cort_jax.algorithms.config import MAX_STEPS
from cort_jax.algorithms.credit.base import CreditRule, require_one_prompt
from cort_jax.algorithms.model import Model
from cort_jax.kernels.credit import margin_weights, smoothstep
from cort_jax.rewards.base import padded_size
from cort_jax.rollouts.rollout import Rollout

_RAMP_STEPS = 100
_RAMPS_IN_A_RUN = 5  # the paper's configs ramp for 100 of 500 steps


class Credit(CreditRule):
    """Tokens that the criteria make likelier take more of the advantage."""

    eta: float = Field(default=0.5, ge=0, lt=2)
    """CoRT's strength. Below 2, every weight is positive."""
    tau: PositiveFloat = 1.0
    """The sharpness of CoRT's sigmoid."""
    bias: float = 0.0
    """The gain in log-probability from the criteria at which a token's weight is neutral."""
    ramp_steps: int = Field(default=_RAMP_STEPS, ge=0, le=MAX_STEPS)
    """Steps over which CoRT's strength rises from 0. Left out, it is a fifth of the run, and at most 100."""
    missing: Literal["error", "uniform"] = "error"
    """A row with no criteria-free prompt is an `error`, or is trained with `uniform` credit."""

    @classmethod
    def defaults_for(cls, steps: int) -> dict[str, Any]:
        return {"ramp_steps": min(_RAMP_STEPS, steps // _RAMPS_IN_A_RUN)}

    @property
    def why_idle(self) -> str | None:
        return None if self.eta else "credit.eta is 0, which gives uniform credit"

    @property
    def criteria_free_prompts(self) -> Literal["optional", "required"]:
        return "required" if self.missing == "error" else "optional"

    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> list[Any]:
        require_one_prompt(rollouts, "cort")
        ramp = float(smoothstep(model.step, self.ramp_steps))
        advantages: list[Any] = [list(rollout.advantages) for rollout in rollouts]
        contrasts = _contrasts(rollouts, model) if self.eta * ramp else {}
        weights = {key: self.weights(contrast, ramp) for key, contrast in contrasts.items()}
        for (index, member), own in weights.items():
            mask = rollouts[index].loss_mask[member]
            advantages[index][member] *= np.ones(len(mask), np.float32)
            advantages[index][member][mask] *= own
        self._metrics["cort/ramp"] = ramp
        self._metrics["cort/contrast"] = float(np.hstack([*contrasts.values()] or [np.zeros(1)]).mean())
        self._metrics["cort/weight_std"] = float(np.hstack([*weights.values()] or [np.ones(1)]).std())
        if self.missing == "uniform":
            lacking = [not each.prompt_without_criteria for each in rollouts]
            self._metrics["credit/missing"] = float(np.mean(lacking))
        return advantages

    def weights(self, contrast: np.ndarray, ramp: float = 1.0) -> np.ndarray:
        """Turns one response's `[T]` contrasts into token weights with a mean of 1."""
        size = padded_size(len(contrast), 1024)  # few shapes, so few compiles
        padded, mask = np.pad(contrast, (0, size - len(contrast))), np.arange(size) < len(contrast)
        weights = margin_weights(padded, mask, eta=self.eta, tau=self.tau, bias=self.bias, ramp=ramp)
        return np.asarray(weights)[mask]


def _contrasts(rollouts: Sequence[Rollout], model: Model) -> dict[tuple[int, int], np.ndarray]:
    """How much the criteria raise each token's log-probability, for each response whose advantage is not 0.

    Sampling has already given the log-probabilities after one of the two prompts, so only the other is
    replayed. Both are replayed only where some criteria were shown and others hidden, or where earlier
    weights did the sampling. Tools' tokens are left out.
    """
    to_replay, logp = {}, {}
    for index, rollout in enumerate(rollouts):
        needed = rollout.token_group(keep=rollout.advantages).responses
        if not rollout.stale:
            logp[index, rollout.prompt_tokens] = rollout.logp
        for prompt in (rollout.prompt_with_criteria, rollout.prompt_without_criteria):
            if prompt and (index, prompt) not in logp:
                to_replay[index, prompt] = replace(rollout, tokens=list(map(list, needed)))
    replayed = model.logprobs(list(to_replay.values()), prompts=[prompt for _, prompt in to_replay])
    logp |= dict(zip(to_replay, replayed, strict=True))
    contrasts = {}
    for index, rollout in enumerate(rollouts):
        if (with_criteria := rollout.prompt_with_criteria) and (without := rollout.prompt_without_criteria):
            for member in np.flatnonzero(rollout.advantages).tolist():
                gain = logp[index, with_criteria][member] - logp[index, without][member]
                contrasts[index, member] = gain[rollout.loss_mask[member]]
    return contrasts
