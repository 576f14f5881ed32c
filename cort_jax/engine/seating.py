"""Which sample sits in which row of a device's cache, and how the cache shrinks as samples finish."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from cort_jax.engine.decode import Rows
from cort_jax.engine.stream import Tokens

Shape: TypeAlias = tuple[int, int]  # a cache's slices, and the rows in each


@dataclass
class Sample:
    """A response with its stop token, and each token's log-probability and entropy as it was drawn."""

    key: np.ndarray
    tokens: list[int] = field(default_factory=list)
    logp: list[float] = field(default_factory=list)
    entropy: list[float] = field(default_factory=list)
    stopped: bool = False


@dataclass(frozen=True)
class Seat:
    """A slice in the cache: a prompt and the samples in its rows."""

    prompt: Tokens
    samples: list[Sample]


def wave_shape(
    groups: int, prompt: int, count: int, new_tokens: int, budget: int, devices: int
) -> tuple[int, int]:
    """The rows in a slice and the slices in a wave, for even waves that hold `budget` tokens a device."""
    rows = count
    while rows > 1 and (prompt + rows * new_tokens > budget or groups * -(-count // rows) < devices):
        rows = -(-rows // 2)
    slices = groups * -(-count // rows)
    waves = -(-slices // (max(1, budget // (prompt + rows * new_tokens)) * devices))
    return rows, -(-slices // waves)


def plan_waves(groups: Sequence[Seat], new_tokens: int, budget: int, devices: int) -> list[list[Seat]]:
    """Cuts whole groups into slices, and deals those to waves."""
    longest, count = max(len(group.prompt) for group in groups), len(groups[0].samples)
    rows, size = wave_shape(len(groups), longest, count, new_tokens, budget, devices)
    seats = [
        Seat(group.prompt, group.samples[first : first + rows])
        for group in sorted(groups, key=lambda group: len(group.prompt))
        for first in range(0, count, rows)
    ]
    return [seats[first : first + size] for first in range(0, len(seats), size)]


def smaller_shape(seats: Sequence[Sequence[Seat]], shape: Shape) -> Shape | None:
    """Half the cache, if every device's unfinished samples fit it: fewer rows first, then fewer slices."""
    slices, rows = (shape[0], -(-shape[1] // 2)) if shape[1] > 1 else (-(-shape[0] // 2), 1)
    fits = all(len(_live_rows(own, rows)) <= slices for own in seats)
    return (slices, rows) if fits and (slices, rows) != shape else None


def reseat(seats: Sequence[Seat], shape: Shape) -> tuple[list[Seat], tuple[np.ndarray, np.ndarray]]:
    """The unfinished samples in a cache of `shape`, with the old slice `[S]` and row `[S, G]` of each."""
    moved, slices, rows = [], np.zeros(shape[0], int), np.zeros(shape, int)
    for place, (origin, kept) in enumerate(_live_rows(seats, shape[1])):
        moved.append(Seat(seats[origin].prompt, [seats[origin].samples[row] for row in kept]))
        slices[place], rows[place, : len(kept)] = origin, kept
    return moved, (slices, rows)


def _live_rows(seats: Sequence[Seat], rows: int) -> list[tuple[int, list[int]]]:
    """Each seat's unfinished rows, in runs of at most `rows`."""
    runs = []
    for place, seat in enumerate(seats):
        live = [row for row, sample in enumerate(seat.samples) if not sample.stopped]
        runs += [(place, live[first : first + rows]) for first in range(0, len(live), rows)]
    return runs


def next_inputs(seats: Sequence[Seat], shape: Shape) -> Rows:
    """What a burst of decoding starts from. Rows that nobody sits in are not live."""
    tokens, keys = np.zeros(shape, np.int32), np.zeros((*shape, 2), np.uint32)
    rows = Rows(np.zeros(shape[0], np.int32), tokens, np.zeros(shape, bool), keys)
    for place, seat in enumerate(seats):
        rows.prompt_length[place] = len(seat.prompt) - 1
        for row, sample in enumerate(seat.samples):
            rows.token[place, row] = (sample.tokens or seat.prompt)[-1]
            rows.live[place, row], rows.key[place, row] = not sample.stopped, sample.key
    return rows
