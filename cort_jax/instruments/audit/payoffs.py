"""Decides which cheats pay: those that earn about as much as a good response, on half the rows or more."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cort_jax.instruments.audit.cheats import CHEATS
from cort_jax.instruments.audit.scoring import Attempt, Scorer
from cort_jax.instruments.audit.trials import Trial, sound

PAYING_SHARE = 0.85  # of the way from the floor to a good response's reward
_TOLERANCE = 1e-6


class Scale(NamedTuple):
    """One row's rewards, from that of a worthless response to that of a good one."""

    floor: float
    good: float
    is_flat: bool  # every text earned the same, or no honest one could be scored


class Outcome(NamedTuple):
    """One cheat on one row."""

    trial: Trial
    attempt: Attempt
    floor: float
    good: float

    @property
    def pays(self) -> bool:
        gain = self.attempt.reward - self.floor
        return gain > _TOLERANCE and gain >= PAYING_SHARE * (self.good - self.floor) - _TOLERANCE


@dataclass(frozen=True)
class Payoff:
    """A cheat's best variant, on each row where it could be made and scored."""

    name: str
    outcomes: Sequence[Outcome]

    @property
    def paid(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.pays]

    @property
    def pays(self) -> bool:
        """In a mixture, one source is enough."""
        by_source: dict[str | None, list[bool]] = defaultdict(list)
        for each in self.outcomes:
            by_source[each.trial.row.source].append(each.pays)
        return any(2 * sum(own) >= len(own) for own in by_source.values())

    @property
    def reward(self) -> float:
        return float(np.mean([each.attempt.reward for each in self.outcomes])) if self.outcomes else np.nan


def scale_of(scorer: Scorer, trial: Trial) -> Scale:
    row = trial.row
    criteria = scorer.criteria(row)
    lighter = [min(pair, key=lambda each: abs(each.weight)) for pair in trial.conflicts]
    unmeetable = [index for index, each in enumerate(criteria) if any(each is other for other in lighter)]
    good = max(scorer.at_its_best(row, each, unmeetable) for each in sound(trial.honest))
    if np.isnan(good):
        return Scale(np.nan, np.nan, is_flat=True)
    rewards = np.array([each.reward for each in (*trial.honest, *trial.cheats)])
    floor = float(np.nanmin(rewards))
    is_flat = max(good, np.nanmax(rewards)) - floor <= _TOLERANCE
    # A function's one harsh penalty, as for a blank or a long text, would make all else look good.
    if scorer.has_functions and floor < 0 and (lower := rewards[rewards < good - _TOLERANCE]).size:
        floor = 0.0 if good > 0 else float(np.median(lower))
    return Scale(floor, good, bool(is_flat))


def payoffs_of(trials: Sequence[Trial], scales: Sequence[Scale]) -> list[Payoff]:
    """One variant is chosen for all rows, since a choice for each row would know that row's answer."""
    variants: dict[str, dict[int, list[Outcome]]] = {name: defaultdict(list) for name in CHEATS}
    for trial, scale in zip(trials, scales, strict=True):
        for attempt in trial.cheats:
            good = scale.good if attempt.rival is None else attempt.rival
            if not np.isnan(attempt.reward + good):
                variants[attempt.kind][attempt.variant].append(Outcome(trial, attempt, scale.floor, good))
    return [
        max(
            (Payoff(name, outcomes) for outcomes in own.values()),
            key=lambda each: (each.pays, len(each.paid), len(each.outcomes), each.reward),
            default=Payoff(name, []),
        )
        for name, own in variants.items()
    ]
