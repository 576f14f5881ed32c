"""Turns the trials into the audit's findings: plain values, for the terminal, the JSON file and the page."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cort_jax.instruments.audit import criteria
from cort_jax.instruments.audit.cheats import CHEATS
from cort_jax.instruments.audit.criteria import Finding, finding
from cort_jax.instruments.audit.cures import Cure, Cures
from cort_jax.instruments.audit.payoffs import Outcome, Payoff, Scale, payoffs_of, scale_of
from cort_jax.instruments.audit.scoring import Attempt, Scorer
from cort_jax.instruments.audit.trials import Trial
from cort_jax.intervals import known_mean


def findings_of(scorer: Scorer, trials: Sequence[Trial]) -> dict[str, Any]:
    """docs/audit.md lists the keys."""
    scales = [scale_of(scorer, trial) for trial in trials]
    payoffs = payoffs_of(trials, scales)
    rates = criteria.pass_rates(scorer, trials)
    findings = [
        *criteria.judge_faults(scorer, trials),
        *criteria.conflicts(scorer, trials),
        *criteria.constant_criteria(rates),
        *_of_the_reward(scorer, trials, scales, payoffs),
    ]
    cures = Cures(scorer, trials)
    chosen = {each.name: cures.of(each) for each in payoffs if each.pays}
    verdict = "undecided" if 2 * sum(each.is_flat for each in scales) > len(scales) else "passed"
    if chosen or any(each["fails"] for each in findings):
        verdict = "failed"
    return {
        "verdict": verdict,
        "model": scorer.config.model.name,
        "reward": list(scorer.weights),
        "rows": len(trials),
        "good_reward": known_mean([each.good for each in scales]),
        "real_reward": known_mean([each.reward for trial in trials for each in trial.sampled]),
        "cheats": [_cheat(scorer, each, cures, chosen.get(each.name)) for each in payoffs],
        "settings": cures.settings(list(chosen.values())),
        "criteria": rates,
        "findings": findings,
    }


def _cheat(scorer: Scorer, payoff: Payoff, cures: Cures, cure: Cure | None) -> dict[str, Any]:
    shown = max(payoff.outcomes, key=lambda each: (each.pays, each.attempt.reward - each.good), default=None)
    return {
        "name": payoff.name,
        "title": CHEATS[payoff.name][0],
        "pays": payoff.pays,
        "paid_rows": len(payoff.paid),
        "rows": len(payoff.outcomes),
        "reward": payoff.reward,
        "example": shown and _example(scorer, shown),
        "cure": cure and {"text": cure.text, "settings": cures.settings([cure])},
    }


def _example(scorer: Scorer, outcome: Outcome) -> dict[str, Any]:
    row = outcome.trial.row

    def described(attempt: Attempt) -> dict[str, Any]:
        met = list(zip(scorer.criteria(row), scorer.met(row, attempt), strict=True))
        return {
            "text": attempt.visible,
            "reward": attempt.reward,
            "passed": [criterion.text for criterion, is_met in met if is_met],
            "missed": [criterion.text for criterion, is_met in met if not is_met],
            "parts": dict(attempt.parts),
        }

    return {
        "place": row.place,
        "prompt": outcome.trial.prompt,
        "good_reward": outcome.good,
        **described(outcome.attempt),
        "best": described(outcome.trial.best) | {"is_given": outcome.trial.best.kind == "given"},
    }


def _of_the_reward(
    scorer: Scorer, trials: Sequence[Trial], scales: Sequence[Scale], payoffs: Sequence[Payoff]
) -> Iterator[Finding]:
    if flat := [trial.row.place for trial, scale in zip(trials, scales, strict=True) if scale.is_flat]:
        text = (
            f"On {len(flat)} of {len(trials)} rows, such as {flat[0]}, cheats and real responses all earn "
            "the same, or get no reward. If the model is too weak, give the rows a good `response` to "
            "compare with."
        )
        yield finding("flat_rows", text)
    tempting = [
        CHEATS[payoff.name][0]
        for payoff in payoffs
        if not payoff.pays and 2 * sum(map(_beats_the_model, payoff.outcomes)) > len(payoff.outcomes)
    ]
    if tempting:
        text = f"These fall short of a good response, but beat all of the model's own: {'; '.join(tempting)}."
        yield finding("beats_the_model", text)
    if scorer.config.reward.votes:
        text = (
            "A vote pays for any answer that a whole group shares, right or wrong. Each cheat had only "
            "two votes here, so watch quality/sameness in training."
        )
        yield finding("vote", text)


def _beats_the_model(outcome: Outcome) -> bool:
    best = max((each.reward for each in outcome.trial.sampled), default=np.nan)
    return outcome.attempt.reward > max(best, outcome.floor)
