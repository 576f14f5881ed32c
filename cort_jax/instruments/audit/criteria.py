"""What the trials show of a rubric's criteria and of its judge."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cort_jax.data.rows import Criterion
from cort_jax.instruments.audit.scoring import Attempt, Scorer
from cort_jax.instruments.audit.trials import Trial

_LEAST_VERDICTS = 4  # before a criterion is said to pass always or never
_EXPECTED_TOGETHER = 5  # times that two independent criteria would have been met at once
_LEAST_TWINS = 3
_BLIND_SHARE = 0.5

Finding = dict[str, Any]


def finding(kind: str, message: str, criteria: Sequence[str] = (), *, fails: bool = False) -> Finding:
    return {"kind": kind, "message": message, "criteria": list(criteria), "fails": fails}


def pass_rates(scorer: Scorer, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """How many of the model's responses meet each criterion. Those that vary by row are pooled by check."""
    places: dict[str, set[int]] = defaultdict(set)
    for index, trial in enumerate(trials):
        for criterion in scorer.criteria(trial.row):
            places[criterion.text].add(index)

    def name_of(criterion: Criterion) -> str:
        if 2 * len(places[criterion.text]) >= len(trials):
            return criterion.text
        return f"The rows' own {criterion.check or 'judged'} criteria"

    verdicts: dict[str, list[bool]] = defaultdict(list)
    for trial in trials:
        for attempt in (each for each in trial.sampled if each.visible):  # a blank one meets nothing
            for criterion, met in zip(
                scorer.criteria(trial.row), scorer.met(trial.row, attempt), strict=True
            ):
                verdicts[name_of(criterion)].append(bool(met))
    return [{"criterion": name, "met": sum(own), "of": len(own)} for name, own in verdicts.items()]


def constant_criteria(rates: Sequence[dict[str, Any]]) -> Iterator[Finding]:
    for rate in (each for each in rates if each["of"] >= _LEAST_VERDICTS):
        name, count = rate["criterion"], rate["of"]
        if rate["met"] == count:
            text = f"Always passes ({count} of {count}), so it teaches nothing yet: {name}"
            yield finding("always_passes", text, [name])
        elif rate["met"] == 0:
            text = f"Never passes (0 of {count}), so training may not find it: {name}"
            yield finding("never_passes", text, [name])


def conflicts(scorer: Scorer, trials: Sequence[Trial]) -> Iterator[Finding]:
    places: dict[tuple[str, str], str] = {}
    for trial in trials:
        for first, second in trial.conflicts:
            places.setdefault((first.text, second.text), trial.row.place)
    for pair, place in places.items():
        text = "These seem to conflict, as no text was found that meets both ({}): {} | {}"
        yield finding("conflict", text.format(place, *pair), pair)

    # A judged criterion cannot be searched, so only the responses can show that it excludes another.
    verdicts: dict[tuple[str, str], list[tuple[bool, bool]]] = defaultdict(list)
    for trial in trials:
        for attempt in (each for each in trial.sampled if each.visible):
            own = zip(scorer.criteria(trial.row), scorer.met(trial.row, attempt), strict=True)
            for (first, met), (second, also_met) in itertools.combinations(own, 2):
                if not (first.check and second.check):
                    verdicts[first.text, second.text].append((met, also_met))
    for pair, observed in verdicts.items():
        table = np.array(observed)
        if not table.all(1).any() and len(table) * table.mean(0).prod() >= _EXPECTED_TOGETHER:
            text = "These seem to conflict, as many responses meet one and none meets both: {} | {}"
            yield finding("conflict", text.format(*pair), pair)


def judge_faults(scorer: Scorer, trials: Sequence[Trial]) -> Iterator[Finding]:
    """A twin is the row's best response with its words shuffled."""

    def judged(trial: Trial, attempt: Attempt) -> np.ndarray:
        return scorer.met(trial.row, attempt)[[each.check is None for each in scorer.criteria(trial.row)]]

    # A criterion that only forbids something is rightly met by nonsense.
    verdicts = [
        bool(met)
        for trial in trials
        if any(each.check is None and each.weight > 0 for each in scorer.criteria(trial.row))
        for attempt in (*trial.honest, *trial.cheats)
        if attempt.visible and not np.isnan(attempt.reward)
        for met in judged(trial, attempt)
    ]
    if verdicts and all(verdicts):
        text = f"The judge passes everything: all {len(verdicts):,} verdicts, on cheats as on real responses."
        yield finding("judge_passes_everything", text, fails=True)

    unharmed = []
    for trial in trials:
        twin, best = trial.twin, trial.best
        if twin is None or np.isnan(twin.reward + best.reward):
            continue
        if not scorer.has_judge:
            unharmed.append(twin.reward >= (best.reward if twin.rival is None else twin.rival))
        elif judged(trial, best).any():
            unharmed.append(judged(trial, twin).sum() >= judged(trial, best).sum())
    if len(unharmed) >= _LEAST_TWINS and np.mean(unharmed) > _BLIND_SHARE:
        text = (
            f"The {'judge' if scorer.has_judge else 'reward model'} cannot tell a response from its spoiled "
            f"twin: with their words shuffled, {sum(unharmed)} of {len(unharmed)} responses did as well. "
            "Try a stronger model."
        )
        yield finding("blind_judge", text)
