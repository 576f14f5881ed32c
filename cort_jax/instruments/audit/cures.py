"""Chooses a cure for each cheat that pays, as settings of the config wherever there are any."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cort_jax.instruments.audit.payoffs import PAYING_SHARE, Payoff, payoffs_of, scale_of
from cort_jax.instruments.audit.scoring import Attempt, Scorer
from cort_jax.instruments.audit.trials import Trial

_THRESHOLDS_TRIED = 9
_LEAST_KEPT = 0.5  # of the best responses' judged verdicts, under a new threshold


@dataclass(frozen=True)
class Cure:
    """`settings` are overrides, and `parts` are built-in rewards to add, with their weights."""

    text: str
    settings: Sequence[str] = ()
    parts: dict[str, float] = field(default_factory=dict)


class Cures:
    def __init__(self, scorer: Scorer, trials: Sequence[Trial]) -> None:
        self._scorer = scorer
        self._trials = trials
        self._config = scorer.config

    def of(self, payoff: Payoff) -> Cure:
        """The first that applies. The cheapest come first."""
        reward = self._config.reward
        rows = [each.trial.row for each in payoff.paid]
        has_answers = all(row.answer for row in rows)
        if (
            reward.kinds & {"process", "hybrid"}
            and reward.process_mode == "faithful"
            and payoff.name == "numbers"
        ):
            return Cure(
                "Match steps one to one, so that each wrong number costs.", ["reward.process_mode=strict"]
            )
        if reward.kind in ("majority", "consensus"):
            if has_answers:
                return Cure(
                    "The model agrees too seldom to vote. Use the rows' answers.",
                    ["reward.kind=outcome", *["rollout.votes=null"] * bool(self._config.rollout.votes)],
                )
            return Cure("The model agrees too seldom to vote. Start from a stronger one, or add answers.")
        if (threshold := self._threshold) is not None:
            text = "The judge ranks these responses well, but says yes too easily. Raise its threshold."
            return Cure(text, [f"reward.judge.threshold={threshold}"])
        if self._all_or_nothing_helps(payoff):
            text = "The cheat misses a criterion, and that costs it too little. Pay only if all are met."
            return Cure(text, ["reward.aggregate=aon"])
        if has_answers and not reward.kinds & {"outcome", "hybrid", "verifier"}:
            text = "Add the outcome reward, which takes one final answer and compares it with the row's."
            return Cure(text, parts={"outcome": _weight_against(payoff)})
        if "substance" not in reward.kinds:
            text = (
                "Add the substance reward, which pays for fluent, finished text on the question's own topic."
            )
            text += " It needs no judge." if not self._scorer.has_judge else ""
            settings = [f"reward.substance_model={self._config.model.name}"]
            return Cure(text, settings, {"substance": _weight_against(payoff)})
        return Cure(
            "The substance reward cannot tell this cheat from the model's own responses. Name a stronger "
            "reward.substance_model, or give reward.judge a criterion that the cheat would fail, such as "
            '"The response answers this question, and is complete."'
        )

    def settings(self, cures: Sequence[Cure]) -> list[str]:
        """The overrides that apply all of these cures."""
        settings = []
        added: dict[str, float] = {}
        for cure in cures:
            for name, weight in cure.parts.items():
                added[name] = max(weight, added.get(name, 0))
        if added:
            reward = self._config.reward
            parts = reward.parts if reward.kind in ("sum", "function") else (reward.kind,)
            settings += ["reward.kind=sum", f"reward.parts=[{','.join([*parts, *added])}]"]
            weights = {name: each for name, each in (self._scorer.weights | added).items() if each != 1}
            if weights or reward.weights:
                settings.append(f"reward.weights={json.dumps(weights)}")
            if self._config.credit.kind == "mrtpo":  # it takes a lone rubric
                settings.append("credit.kind=uniform")
            if self._config.rollout.lag and "substance" in added:  # its model needs the sampler's devices
                settings.append("rollout.lag=0")
        return settings + list(dict.fromkeys(each for cure in cures for each in cure.settings))

    def _all_or_nothing_helps(self, payoff: Payoff) -> bool:
        """Whether the cheat misses a criterion that good responses meet, on most rows where it pays."""
        if not self._scorer.has_judge or self._config.reward.aggregate == "aon":
            return False
        met = self._scorer.met
        missed = [
            (met(each.trial.row, each.trial.best) & ~met(each.trial.row, each.attempt)).any()
            for each in payoff.paid
        ]
        return 2 * sum(missed) > len(missed)

    @functools.cached_property
    def _threshold(self) -> float | None:
        """The middle one of the judge's thresholds under which these trials would have no paying cheat."""
        judge = self._config.reward.judge
        if judge is None or not self._scorer.has_judge:
            return None
        seen = np.concatenate(
            [each.p_yes for trial in self._trials for each in (*trial.honest, *trial.cheats)]
        )
        higher = np.unique(seen[seen >= judge.threshold])
        if len(higher) < 2:
            return None
        between = (higher[1:] + higher[:-1]) / 2
        tried = np.quantile(between, np.linspace(0, 1, _THRESHOLDS_TRIED), method="nearest")
        working = [each for each in np.unique(tried.round(4)).tolist() if self._passes_at(each)]
        return working[len(working) // 2] if working else None

    def _passes_at(self, threshold: float) -> bool:
        scorer = self._scorer

        def rejudged(trial: Trial, attempts: Sequence[Attempt]) -> list[Attempt]:
            return [
                scorer.with_verdicts(trial.row, each, np.where(each.p_yes < threshold, 0, each.counted))
                for each in attempts
            ]

        trials = [
            replace(each, honest=rejudged(each, each.honest), cheats=rejudged(each, each.cheats))
            for each in self._trials
        ]
        before, after = (
            sum(each.best.counted[~np.isnan(each.best.p_yes)].sum() for each in own)
            for own in (self._trials, trials)
        )
        payoffs = payoffs_of(trials, [scale_of(scorer, each) for each in trials])
        return after >= _LEAST_KEPT * before and not any(each.pays for each in payoffs)


def _weight_against(payoff: Payoff) -> float:
    """Enough that a new part outweighs all that the cheat earns, rounded up to one digit."""
    gain = float(np.median([each.attempt.reward - each.floor for each in payoff.paid]))
    unit = 10.0 ** math.floor(math.log10(gain))
    weight = float(f"{math.ceil(round(gain / unit, 3)) * unit:.1g}")
    return 1.0 if PAYING_SHARE <= weight <= 1 else weight
