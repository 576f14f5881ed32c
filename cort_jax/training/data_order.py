"""Which rows each step trains on: a function of the seed and the step, so that a resumed run repeats it."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.runs.folder import Stretch

_HALF = Fraction(1, 2)


class DataOrder:
    """Sources with weights take turns in that proportion. Each walks through its own epochs."""

    def __init__(
        self, rows: Sequence[Row], weights: Mapping[str, float], prompts: int, seed: int, shuffle: bool = True
    ) -> None:
        self._prompts, self._seed, self._shuffle = prompts, seed, shuffle
        self._members: list[Sequence[int]] = [
            [index for index, row in enumerate(rows) if row.source == name] for name in weights
        ] or [range(len(rows))]
        for name, members in zip(weights, self._members, strict=False):
            if not members:
                raise UserError(f"data.train.{name}: every row was skipped, so it cannot have its share.")
        self._shares = _shares(weights)
        self._offset = 0
        self._shifts = [0] * len(self._members)

    def resume(self, stretches: Sequence[Stretch]) -> None:
        """Goes on from each source's next row, though earlier steps had other sizes or weights."""
        self._offset = row_offset(stretches)
        shifts = np.zeros(len(self._members), int)
        for count, (before, after) in enumerate(itertools.pairwise(stretches), 2):
            if after.continues_rows:
                place = row_offset(stretches[:count]) + after.start * after.config.rollout.prompts
                shifts += _turns_before(place, _shares(before.config.data.weights))
                shifts -= _turns_before(place, _shares(after.config.data.weights))
            else:
                shifts[:] = 0
        self._shifts = shifts.tolist()

    def rows_before(self, step: int) -> int:
        """How many rows the steps before this one took, without resampling. Steps count from 0."""
        return self._offset + step * self._prompts

    def rows(self, step: int, round_: int = 0) -> list[int]:
        """The rows of a step counted from 0. Each round of resampling has a shuffled order of its own."""
        taken = _turns_before(self.rows_before(step), self._shares)
        chosen = []
        for _ in range(self._prompts):
            source = _next_source(taken, self._shares)
            members = self._members[source]
            epoch, index = divmod(taken[source] + self._shifts[source], len(members))
            key = (self._seed, round_, max(epoch, 0), *([source] if source else ()))
            shuffled = self._shuffle or round_
            chosen.append(members[_epoch_order(len(members), key)[index] if shuffled else index])
            taken[source] += 1
        return chosen


def row_offset(stretches: Sequence[Stretch]) -> int:
    """How many more rows the run has taken than if every step had had the last `rollout.prompts`."""
    offset = 0
    for before, after in itertools.pairwise(stretches):
        more = after.start * (before.config.rollout.prompts - after.config.rollout.prompts)
        offset = offset + more if after.continues_rows else 0
    return offset


def _shares(weights: Mapping[str, float]) -> list[Fraction]:
    shares = [Fraction(weight) for weight in weights.values()] or [Fraction(1)]
    return [share / sum(shares) for share in shares]


def _next_source(taken: Sequence[int], shares: Sequence[Fraction]) -> int:
    """A source's n-th turn is due at (n + ½) / share."""
    return min(range(len(shares)), key=lambda source: (taken[source] + _HALF) / shares[source])


def _turns_before(place: int, shares: Sequence[Fraction]) -> list[int]:
    """How many of the first `place` rows each source gives."""
    # These turns were all due earlier, which leaves only a few to count one by one.
    taken = [math.floor(max(0, place - len(shares)) * share + _HALF) for share in shares]
    for _ in range(sum(taken), place):
        taken[_next_source(taken, shares)] += 1
    return taken


@functools.lru_cache(maxsize=128)
def _epoch_order(rows: int, key: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(key).permutation(rows)
