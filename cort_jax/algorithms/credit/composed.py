"""A credit rule with the terms that any rule can take: the anchor, variety and rehearsal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field

from cort_jax.algorithms.credit.anchor import anchored
from cort_jax.algorithms.credit.base import CreditRule, RunParts
from cort_jax.algorithms.credit.rehearsal import rehearsals, stray_shares, with_response
from cort_jax.algorithms.credit.starting import StartingPrompt, starting_prompt
from cort_jax.algorithms.credit.variety import varied
from cort_jax.algorithms.model import Model
from cort_jax.errors import UserError
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rollouts.rollout import Rollout
from cort_jax.section import Section

Advantages = list[list[np.ndarray]]  # `[rollout][response]` of `[T]`
_Weight = Annotated[float, Field(ge=0, le=1000)]


class Terms(Section):
    anchor: _Weight | None = None
    """Any rule: the weight of [the anchor](credit.md#the-anchor). Null is 0, unless `auto` chooses it."""
    rehearsal: _Weight | None = None
    """Any rule: the advantage of a [rehearsed](credit.md#rehearsal) answer. Null is 0, unless `auto`
    chooses it."""
    variety: _Weight | None = None
    """Any rule: the blame for [a stock phrase](credit.md#variety). Null is 0, unless `auto` chooses it."""


class ComposedCredit:
    """Runs any `base`, then `rule`, which finds the base's advantages in `Rollout.credit`, then `terms`."""

    def __init__(self, rule: CreditRule, base: CreditRule | None, terms: Terms) -> None:
        self._rule = rule
        self._base = base
        self._terms = terms
        self._rules = [rule] if base is None else [base, rule]
        self._rehearsed: RubricReward | None = None
        self._starting: WeakKeyDictionary[Rollout, StartingPrompt] = WeakKeyDictionary()
        self._metrics: dict[str, float] = {}
        first = self._rules[0]
        self.aggregate = first.aggregate
        self.needs_reward = first.needs_reward
        self.criteria_free_prompts = first.criteria_free_prompts
        self.needs_starting_weights = bool(terms.anchor or terms.rehearsal)

    def start(self, run: RunParts) -> None:
        """Refuses a run that it cannot serve, before any weights load."""
        for rule in self._rules:
            rule.start(run)
        if self.needs_starting_weights and run.policy.toolbox:
            raise UserError(
                "credit.anchor and credit.rehearsal compare with the starting model's answer to one prompt, "
                "which a roll-out of several turns lacks. Leave them out, and consider loss.kl_coef."
            )
        if self._terms.variety and (run.policy.toolbox or run.config.rollout.prompts < 2):
            raise UserError(
                "credit.variety compares one-turn responses to different prompts, so it needs a run without "
                "tools and rollout.prompts of 2 or more. Set credit.variety=0."
            )
        if self._terms.rehearsal:
            rubric = run.reward.rubric
            if not (rubric and any(each.check for row in run.rows for each in rubric.criteria(row))):
                raise UserError("credit.rehearsal needs a rubric with checked criteria. Leave it out.")
            self._rehearsed = rubric

    def load_weights(self) -> None:
        for rule in self._rules:
            rule.load_weights()

    def by_token(self, rollouts: Sequence[Rollout], model: Model) -> Advantages:
        """The advantages of the sampled responses."""
        shown = rollouts
        if self._base:
            pairs = zip(rollouts, self._base.by_token(rollouts, model), strict=True)
            shown = [replace(rollout, credit=credit) for rollout, credit in pairs]
        advantages = self._rule.by_token(shown, model)
        if self._terms.anchor and rollouts:
            prompts = [self._starting_prompt(each, model).tokens for each in rollouts]
            advantages = anchored(rollouts, advantages, prompts, model, self._terms.anchor)
        if self._terms.variety:
            advantages = varied(rollouts, advantages, model, self._terms.variety)
        return advantages

    def with_rehearsal(
        self, rollouts: Sequence[Rollout], advantages: Advantages, model: Model
    ) -> tuple[Sequence[Rollout], Advantages]:
        """The batch that the loss takes: under rehearsal, each group has one more response."""
        if not (self._rehearsed and rollouts):
            return rollouts, advantages
        prompts = [self._starting_prompt(each, model) for each in rollouts]
        added = rehearsals(rollouts, prompts, model, self._rehearsed, variety=bool(self._terms.variety))
        self._metrics["credit/rehearsed"] = float(np.mean([bool(each.tokens) for each in added]))
        weight = self._terms.rehearsal or 0
        batch = [with_response(own, each.tokens, model) for own, each in zip(rollouts, added, strict=True)]
        strays = stray_shares(rollouts, added, model, self._rehearsed)
        credit = [
            [
                *(own + weight * blame for own, blame in zip(sampled, blames, strict=True)),
                weight * each.shares,
            ]
            for sampled, blames, each in zip(advantages, strays, added, strict=True)
        ]
        return batch, credit

    def _starting_prompt(self, rollout: Rollout, model: Model) -> StartingPrompt:
        """The anchor and rehearsal both need it, and finding it takes many checks."""
        if rollout not in self._starting:
            self._starting[rollout] = starting_prompt(rollout, model, self._rehearsed)
        return self._starting[rollout]

    def take_metrics(self) -> dict[str, float]:
        """What was measured since the last step was logged."""
        metrics, self._metrics = self._metrics, {}
        for rule in self._rules:
            metrics |= rule.take_metrics()
        return metrics
