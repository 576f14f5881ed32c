"""The weighted sum of built-in rewards and users' functions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cort_jax.data.row_problems import checking_row
from cort_jax.data.rows import Row
from cort_jax.data.spreadsheets import check_golds
from cort_jax.data.uncheckable import refuse_uncheckable
from cort_jax.errors import UserError, suggest
from cort_jax.rewards.base import Group, Reward, Scores
from cort_jax.rewards.function import Functions
from cort_jax.rewards.rubric import RubricReward


class CombinedReward(Reward):
    """A function skips a response with None. A built-in part skips the rows that lack its fields.

    A response on which a built-in part fails is unscorable: counting the part as 0 would blame it.
    """

    functions: Functions

    def __init__(
        self, parts: Mapping[str, Reward], functions: Functions, weights: Mapping[str, float]
    ) -> None:
        self._parts = parts
        self.functions = functions
        self.weights_by_part = weights

    @property
    def parts(self) -> Mapping[str, Reward]:
        return self._parts

    @property
    def rubric(self) -> RubricReward | None:
        return next((part.rubric for part in self.parts.values() if part.rubric), None)

    def check_row(self, row: Row) -> None:
        applying = [part for part in self.parts.values() if part.applies_to(row)]
        for part in applying if applying or self.functions.names else self.parts.values():
            part.check_row(row)
        self.functions.check_row(row)

    def check_trainable(self, rows: Sequence[Row]) -> None:
        for part in self.parts.values():
            part.check_trainable(rows)

    def for_held_out(self, rows: Sequence[Row], samples: int) -> Reward:
        parts = {name: part.for_held_out(rows, samples) for name, part in self.parts.items()}
        return CombinedReward(parts, self.functions, self.weights_by_part)

    def start(self, group: Group) -> None:
        for part in self.parts.values():
            part.start(group)

    def abandon(self) -> None:
        for part in self.parts.values():
            part.abandon()

    def require_verdicts(self, groups: Sequence[Group], results: Sequence[Scores]) -> None:
        for part in self.parts.values():
            part.require_verdicts(groups, results)

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        parts: list[dict[str, Scores]] = [{} for _ in groups]
        for name, part in self.parts.items():
            if chosen := [index for index, group in enumerate(groups) if part.applies_to(group.row)]:
                for index, scores in zip(chosen, part([groups[index] for index in chosen]), strict=True):
                    parts[index][name] = scores
        for name, results in (self.functions(groups) if groups else {}).items():
            for own, scores in zip(parts, results, strict=True):
                own[name] = scores
        return list(map(self._combine, groups, parts))

    def _combine(self, group: Group, parts: Mapping[str, Scores]) -> Scores:
        values = np.array([scores.rewards for scores in parts.values()], float)  # [parts, G]
        weights = self.weights_by_part
        skipped = np.isnan(values)
        # A process reward does not fail on a gold solution without steps: it has nothing to score there.
        needed = [
            name in self.parts and weights[name] != 0 and scores.metrics.get("no_gold_steps") != [1]
            for name, scores in parts.items()
        ]
        failed = [each.has_failed for each in group.responses]
        unscorable = skipped.all(0) | skipped[needed].any(0) | failed
        details: dict[str, list[Any]] = {"reward_parts": [dict.fromkeys(parts) for _ in unscorable]}
        metrics: dict[str, list[float]] = {}
        for (name, scores), own in zip(parts.items(), values, strict=True):
            for entry, value in zip(details["reward_parts"], own.tolist(), strict=True):
                entry[name] = None if math.isnan(value) else value
            metrics |= {f"reward/{name}": own[~np.isnan(own)].tolist()}
            for key, observed in scores.metrics.items():
                metrics[key] = metrics.get(key, []) + observed
            for key, items in scores.details.items():
                if key == "reward_extras" and key in details:
                    items = [old | new for old, new in zip(details[key], items, strict=True)]
                details[key] = items
        terms = [
            (weights[name], np.where(unscorable, np.nan, own).tolist(), scores.gate, scores.std_floor)
            for (name, scores), own in zip(parts.items(), values, strict=True)
        ]
        total = np.where(unscorable, np.nan, [weights[name] for name in parts] @ np.where(skipped, 0, values))
        notable = any(scores.notable for scores in parts.values())
        return Scores(total, details, metrics, parts=terms, notable=notable)


def weights_by_name(given: Sequence[float] | Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    if isinstance(given, Mapping):
        for name in given.keys() - set(names):
            raise UserError(f"reward.weights: the reward has no part '{name}'. {suggest(name, names)}")
        return {name: given.get(name, 1.0) for name in names}
    if given and len(given) != len(names):
        raise UserError(
            f"reward.weights has {len(given)} numbers for {len(names)} parts ({', '.join(names)}). "
            "Give one for each, or give them by name."
        )
    return dict(zip(names, given or [1.0] * len(names), strict=True))


def check_rows(reward: Reward, rows: Sequence[Row], *, all_parts: bool = False) -> None:
    """Refuses rows that the reward cannot score and, with `all_parts`, a part that would score none."""
    if rubric := reward.rubric:
        refuse_uncheckable(rows, has_judge=rubric.judge is not None)
    for row in rows:
        with checking_row():
            reward.check_row(row)
    has_functions = reward.functions and reward.functions.names
    if has_functions or any(part.reads_gold for part in reward.parts.values()):
        check_golds(rows)
    if reward.functions:
        reward.functions.check_arguments()
        for name, part in reward.parts.items():
            if all_parts and not any(map(part.applies_to, rows)):
                try:
                    part.check_row(rows[0])
                except UserError as error:
                    raise UserError(f"reward.parts: '{name}' would score no row. {error}") from None
