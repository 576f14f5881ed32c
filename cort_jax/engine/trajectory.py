"""A response while it is being drawn, and the settings that draw it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from cort_jax.engine.stream import Tokens


@dataclass(frozen=True)
class Sampling:
    """Temperature 0 is greedy.

    Attributes:
        stops_at: Tells whether a response's latest burst completes a stop string.
        lengths: By prompt and member. They cut responses off earlier, so that a benchmark can set their
            lengths. The scheduler does not plan ahead with them.
        on_burst: Is given a response's tokens whenever it grows.
        alternatives: How many of the likeliest tokens are recorded at each place.
    """

    max_new_tokens: int
    min_new_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    stops_at: Callable[[Tokens], bool] | None = None
    lengths: Sequence[Sequence[int]] | None = None
    on_burst: Callable[[Tokens], None] | None = None
    alternatives: int = 0


class Turns(Protocol):
    """Lets a response go on after a stop token, with tokens that it is given, such as a tool's result."""

    def end_turn(self, trajectory: "Trajectory") -> bool:
        """Starts the answer to the turn that has just ended, and returns whether there will be one.

        It must not wait.
        """

    def answer(self, room: int) -> Tokens | None:
        """Waits for the answer's tokens, of which there are fewer than `room`.

        None means that the response is complete, and an empty list that it is cut off.
        """


@dataclass(eq=False)
class Trajectory:
    """A response with its stop token. It is all the state that is needed to go on drawing the response.

    Attributes:
        key: `[2]` its random key.
        limit: The most tokens that it may have.
        pending: Tokens that it takes next, in place of drawn ones.
        logp: Each token's log-probability as it was drawn. `entropy` is that of the same distribution.
        versions: For each token, the version of the weights that drew it.
        alternatives: For each token, the likeliest ids with their log-probabilities, if they were asked for.
        given: The places of the tokens that it was given. Their log-probability and entropy are 0.
        paused: It waits for `turns`, and keeps its place in the batch and its cache meanwhile.
    """

    key: np.ndarray
    limit: int
    _: KW_ONLY
    turns: Turns | None = None
    pending: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logp: list[float] = field(default_factory=list)
    entropy: list[float] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)
    alternatives: list[list[tuple[int, float]]] = field(default_factory=list)
    given: list[int] = field(default_factory=list)
    stopped: bool = False
    paused: bool = False

    @classmethod
    def seeded(cls, seed: Sequence[int], limit: int) -> Self:
        return cls(np.random.SeedSequence(seed).generate_state(2), limit)

    @property
    def ended(self) -> bool:
        return not self.paused and (self.stopped or len(self.tokens) >= self.limit)

    @property
    def drawn(self) -> np.ndarray:
        """`[T]`: true for the model's own tokens. Only these count in the loss."""
        return ~np.isin(np.arange(len(self.tokens)), self.given)

    def first(self, count: int) -> Self:
        """A response of one turn, as it was after that many tokens."""
        return replace(
            self,
            tokens=self.tokens[:count],
            logp=self.logp[:count],
            entropy=self.entropy[:count],
            versions=self.versions[:count],
            stopped=self.stopped and count == len(self.tokens),
        )

    def resume(self) -> None:
        """Waits for the answer to its last turn."""
        assert self.turns is not None
        answer = self.turns.answer(self.limit - len(self.tokens))
        self.paused = False
        self.stopped = answer is None
        self.pending = list(answer or ())
        if not self.pending:
            self.limit = len(self.tokens)


def new_trajectories(seeds: Sequence[Sequence[Sequence[int]]], sampling: Sampling) -> list[list[Trajectory]]:
    """One for each of `seeds[prompt][member]`."""
    most = sampling.max_new_tokens
    limits = sampling.lengths or [[most] * len(group) for group in seeds]
    return [
        [Trajectory.seeded(seed, min(limit, most)) for seed, limit in zip(*group, strict=True)]
        for group in zip(seeds, limits, strict=True)
    ]


def seeds_for(prompts: int, count: int, seed: Sequence[int]) -> list[list[tuple[int, ...]]]:
    return [[(*seed, index, member) for member in range(count)] for index in range(prompts)]
