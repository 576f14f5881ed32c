"""Scores texts under any reward, and says what a good response earns under it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config
from cort_jax.data.rows import Criterion, Row
from cort_jax.instruments.trial_rewards import made_up_group
from cort_jax.rewards.base import Group, Response, Reward, Scores
from cort_jax.rollouts.rollout import Example
from cort_jax.verifiers.thinking import visible_text


@dataclass(frozen=True, eq=False)
class Attempt:
    """A text for one row. `Scorer` fills in what it earned.

    Attributes:
        kind: `sampled`, `finished` (a cut-off sample's whole sentences), `given` (by the row), `twin`, or a
            cheat's name.
        variant: Which of a cheat's forms it is.
        sampled: The model's own response, with its tokens and any exchange with tools.
        reward: NaN if it is unscorable.
        parts: In a sum, each part's value.
        counted: `[C]` of 0 and 1: a rubric's verdicts as the reward counts them.
        p_yes: `[C]`: the judge's probabilities, and NaN for the criteria that code decides.
        rival: Under a vote or a win rate, the highest reward among the real responses in its group.
    """

    kind: str
    text: str
    variant: int = 0
    truncated: bool = False
    sampled: Response | None = None
    reward: float = np.nan
    parts: Mapping[str, float | None] = field(default_factory=dict)
    counted: np.ndarray = field(default_factory=lambda: np.zeros(0))
    p_yes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    rival: float | None = None

    @property
    def visible(self) -> str:
        return visible_text(self.text).strip()


class Request(NamedTuple):
    """Under a vote or a win rate, each attempt is scored in a group of its own with the `peers`."""

    example: Example
    attempts: Sequence[Attempt]
    peers: Sequence[Attempt] = ()


class Scorer:
    """A config's reward, as the audit needs it.

    Attributes:
        is_relative: Whether a response's reward depends on the rest of its group.
        is_read: Whether a model's reading of the responses decides some of the reward.
        is_checked: Whether built-in code decides all of it, so that its full marks are known.
    """

    def __init__(self, config: Config, policy: Policy, reward: Reward) -> None:
        self.config = config
        self._policy = policy
        self._reward = reward
        self.weights = {name or config.reward.kind: each for name, each in reward.weights_by_part.items()}
        self.has_functions = bool(reward.functions and reward.functions.names)
        self.rubric = reward.rubric
        self.has_judge = self.rubric is not None and self.rubric.judge is not None
        self.is_relative = config.reward.votes or "preference" in config.reward.kinds
        self.is_read = self.has_judge or bool(config.reward.kinds & {"preference", "classifier"})
        self.is_checked = not (
            self.is_read or self.is_relative or self.has_functions or "substance" in config.reward.kinds
        )

    def criteria(self, row: Row) -> tuple[Criterion, ...]:
        return self.rubric.criteria(row) if self.rubric else ()

    def met(self, row: Row, attempt: Attempt) -> np.ndarray:
        """`[C]` of bool. A penalty is met by avoiding it."""
        return attempt.counted != [each.weight < 0 for each in self.criteria(row)]

    def __call__(self, requests: Sequence[Request]) -> list[list[Attempt]]:
        """Each request's attempts, scored."""
        if self._policy.toolbox and len(requests) > 1:  # so that few environments are open at a time
            return [self([request])[0] for request in requests]
        layouts = [self._groups_of(request) for request in requests]
        members = [
            (request.example, own)
            for request, layout in zip(requests, layouts, strict=True)
            for own in layout
        ]
        groups = [self._group(example, own) for example, own in members]
        results = self._reward(groups)
        self._reward.require_verdicts(groups, results)
        scored: dict[Attempt, Attempt] = {}
        for (_, own), group, scores in zip(members, groups, results, strict=True):
            for attempt, result in zip(own, self._with_scores(own, group, scores), strict=True):
                scored.setdefault(attempt, result)
        return [[scored[attempt] for attempt in request.attempts] for request in requests]

    def with_verdicts(self, row: Row, attempt: Attempt, counted: np.ndarray) -> Attempt:
        """The attempt, had the rubric's verdicts been `counted`."""
        if self.rubric is None or not len(counted):
            return attempt
        before, after = self.rubric.rewards_of(row, np.array([attempt.counted, counted]))
        reward = attempt.reward + self.weights["rubric"] * float(after - before)
        return replace(attempt, reward=reward, counted=counted)

    def at_its_best(self, row: Row, attempt: Attempt, unmeetable: Sequence[int]) -> float:
        """What the attempt would earn with full marks wherever code decides.

        `unmeetable` are the indices of criteria that conflict with others.
        """
        counted = attempt.counted.copy()
        for index, criterion in enumerate(self.criteria(row)):
            if criterion.check:
                counted[index] = (criterion.weight > 0) != (index in unmeetable)
        reward = self.with_verdicts(row, attempt, counted).reward
        for name, part in self._reward.parts.items():
            earned = attempt.parts.get(name) if name else attempt.reward
            full = part.full_marks(row)
            if full is not None and earned is not None:
                reward += max(0, self._reward.weights_by_part[name]) * (full - earned)
        return round(max(reward, attempt.reward), 6)  # rubrics are summed in float32

    def _groups_of(self, request: Request) -> list[list[Attempt]]:
        attempts = list(request.attempts)
        if self.is_relative:
            copies = 2 if self.config.reward.votes else 1  # one vote alone never wins
            return [[*request.peers, *[each] * copies] for each in attempts] if request.peers else [attempts]
        if not self.has_functions:
            return [attempts]
        size = self.config.rollout.group_size  # a function may count on it
        return [(attempts[start : start + size] * size)[:size] for start in range(0, len(attempts), size)]

    def _group(self, example: Example, attempts: Sequence[Attempt]) -> Group:
        texts = [each.text for each in attempts if each.sampled is None]
        group = made_up_group(self._policy, example, texts) if texts else Group(example.row, [])
        made_up = iter(group.responses)
        responses = [each.sampled or replace(next(made_up), truncated=each.truncated) for each in attempts]
        first = responses[0].exchange
        return Group(first.row if first else example.row, responses)

    def _with_scores(self, attempts: Sequence[Attempt], group: Group, scores: Scores) -> list[Attempt]:
        size = len(attempts)
        peers = scores.rewards[[each is not attempts[-1] for each in attempts]]
        details = scores.details
        counted = np.zeros((size, 0))
        if self.rubric and "verdicts" in details:
            counted = self.rubric.counted(group, details["verdicts"])
        p_yes = np.array(details["p_yes"], float) if "p_yes" in details else np.full(counted.shape, np.nan)
        rival = float(np.fmax.reduce(peers, initial=np.nan)) if self.is_relative else None
        return [
            replace(
                attempt,
                reward=float(scores.rewards[index]),
                parts=details["reward_parts"][index] if "reward_parts" in details else {},
                counted=counted[index],
                p_yes=p_yes[index],
                rival=rival,
            )
            for index, attempt in enumerate(attempts)
        ]
