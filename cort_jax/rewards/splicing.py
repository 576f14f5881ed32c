"""The value of each prefix of a response: the reward that it gets when its siblings' endings finish it.

    V_i(t) = mean over j ≠ i of R(y_i[:t] + y_j[t:])        V_i(T_i) = r_i

A short response is cut at every token. A long one is cut at a few, and then by halves wherever a criterion's
verdict differs between two cuts. So a verdict that changes and changes back between two cuts is missed, but
one that differs between the two responses never is.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest
from cort_jax.rewards.base import Group, Response, Reward, Scores
from cort_jax.rewards.function import Functions
from cort_jax.verifiers.thinking import visible_text

_TOKENS_SCORED = 4096  # in the first cuts of one pair of responses; up to 64 tokens, that is every cut
_FEWEST_SPANS = 3
_MOST_SPANS_HALVED = 8  # of one pair in one round, for a reward that changes at every token


class Sibling(NamedTuple):
    """A response, without its thinking. `cuts[t]` characters of `answer` are whole after t of its tokens."""

    response: Response
    thinking_tokens: int
    answer: str
    cuts: list[int]

    @classmethod
    def of(cls, response: Response, token_ends: Sequence[int]) -> "Sibling":
        """`token_ends` counts the characters of the whole text that are complete after each token."""
        answer = visible_text(response.text)
        start = len(response.text) - len(answer)
        thinking = sum(end <= start for end in token_ends) if start else 0
        return cls(response, thinking, answer, [0, *(end - start for end in token_ends[thinking:])])

    @property
    def length(self) -> int:
        return len(self.cuts) - 1

    def answer_with(self, other: "Sibling", cut: int) -> str:
        return self.answer[: self.cuts[cut]] + (other.answer[other.cuts[cut] :] if cut < other.length else "")

    def response_with(self, other: "Sibling", cut: int) -> Response:
        """With this one's thinking before it."""
        own, theirs = self.response, other.response
        thinking = own.text[: len(own.text) - len(self.answer)]
        ids = [
            *(own.token_ids or ())[: self.thinking_tokens + cut],
            *(theirs.token_ids or ())[other.thinking_tokens + cut :],
        ]
        return Response(thinking + self.answer_with(other, cut), ids, theirs.truncated and cut < other.length)


Splice = tuple[Sibling, Sibling, int]  # whose start, whose ending, and the cut
Scorer = Callable[[Sequence[Splice]], Sequence[float | None] | np.ndarray]


@dataclass(frozen=True)
class _Part:
    """A part of the reward, made of K terms: a rubric's criteria, or else the part itself.

    Attributes:
        scorers: For each term; None for one that is too dear to splice.
        known: `[G, K]`, the terms of the whole responses.
        total: `[N, K] -> [N]`.
    """

    weight: float
    scorers: Sequence[Scorer | None]
    known: np.ndarray
    total: Callable[[np.ndarray], np.ndarray] = lambda terms: terms[:, 0]


class Splicer:
    """Splices the parts of `reward` that code decides cheaply, and the user's `functions` that are named."""

    def __init__(self, reward: Reward, functions: Collection[str]) -> None:
        self._reward = reward
        self._functions = functions
        offered = reward.functions.names if reward.functions else []
        for name in functions:
            if name not in offered:
                cure = suggest(name, offered) if offered else "This run has none."
                raise UserError(f"credit.splice_functions: '{name}' is not a reward function. {cure}")
        self.whole_functions = [name for name in offered if name not in functions]

    def applies_to(self, row: Row) -> bool:
        """Whether any part of the row's reward is spliced."""
        rubric = self._reward.rubric
        has_checks = rubric is not None and any(criterion.check for criterion in rubric.criteria(row))
        has_math = any(part.is_math and part.applies_to(row) for part in self._reward.parts.values())
        return bool(self._functions) or has_checks or has_math

    def values(
        self, group: Group, scores: Scores, token_ends: Sequence[Sequence[int]]
    ) -> list[np.ndarray | None]:
        """For each response, V at each cut after its thinking, ending with its own reward.

        What is not spliced keeps the response's own value. A response with no reward, or no sibling that has
        one, gets None.
        """
        siblings = list(map(Sibling.of, group.responses, token_ends))
        scored = [index for index in range(len(siblings)) if not np.isnan(scores.rewards[index])]
        pairs = [(i, j) for i in scored for j in scored if i != j]
        if not pairs:
            return [None] * len(siblings)
        change = np.zeros((len(pairs), 1 + max(each.length for each in siblings)))
        for part in self._parts(group, scores):
            terms = [
                _trace(scorer, siblings, pairs, known)
                for scorer, known in zip(part.scorers, part.known.T, strict=True)
            ]
            totals = part.total(np.stack(terms, -1).reshape(-1, len(terms))).reshape(change.shape)
            change += part.weight * (totals - totals[:, -1:])
        means = dict(zip(scored, change.reshape(len(scored), len(scored) - 1, -1).mean(1), strict=True))
        return [
            scores.rewards[index] + means[index][: each.length + 1] if index in means else None
            for index, each in enumerate(siblings)
        ]

    def _parts(self, group: Group, scores: Scores) -> list[_Part]:
        reward, row, size = self._reward, group.row, len(group.responses)
        weights = reward.weights_by_part

        def whole(name: str, score: Callable[[Group], Scores]) -> _Part:
            def scorer(splices: Sequence[Splice]) -> np.ndarray:
                return score(
                    Group(row, [own.response_with(other, cut) for own, other, cut in splices])
                ).rewards

            values = [each[name] for each in scores.details["reward_parts"]] if name else scores.rewards
            return _Part(weights[name], [scorer], np.nan_to_num(np.array(values[:size], float))[:, None])

        parts = []
        for name, part in reward.parts.items():
            if (rubric := part.rubric) and part.applies_to(row):
                scorers = [
                    _of_answers(rubric.verdict_of(row, each)) if each.check else None
                    for each in rubric.criteria(row)
                ]
                known = rubric.counted(group, scores.details["verdicts"][:size])
                parts.append(_Part(weights[name], scorers, known, functools.partial(rubric.rewards_of, row)))
            elif part.is_math and part.applies_to(row):
                parts.append(whole(name, functools.partial(_score_one, part)))
        if functions := reward.functions:
            parts += [
                whole(name, functools.partial(_as_summed, functions, name, scores))
                for name in self._functions
            ]
        return [part for part in parts if part.weight]


def _score_one(reward: Reward, group: Group) -> Scores:
    return reward([group])[0]


def _as_summed(functions: Functions, name: str, known: Scores, splices: Group) -> Scores:
    """A function's None counts as 0 beside other parts, as it does in the sum. Alone, it gives no value."""
    scores = functions.score(name, splices)
    alone = all(
        value is None
        for parts in known.details["reward_parts"]
        for key, value in parts.items()
        if key != name
    )
    return scores if alone else Scores(np.nan_to_num(scores.rewards))


def _of_answers(verdict: Callable[[str], bool | None]) -> Scorer:
    remembered = functools.lru_cache(maxsize=4096)(verdict)  # short splices often repeat
    return lambda splices: [remembered(own.answer_with(other, cut)) for own, other, cut in splices]


def _trace(
    scorer: Scorer | None, siblings: Sequence[Sibling], pairs: Sequence[tuple[int, int]], known: np.ndarray
) -> np.ndarray:
    """`[pairs, 1 + the longest]`: one term at each cut. It is interpolated between the scored ones."""
    own, other = np.array(pairs).T
    lengths = np.array([each.length for each in siblings])
    cuts = np.arange(lengths.max() + 1)
    values = np.where((cuts >= lengths[own, None]) | (scorer is None), known[own, None], np.nan)
    if scorer is None:
        return values
    values[:, 0] = np.where(lengths[own] > 0, known[other], known[own])

    def score(pair: np.ndarray, cut: np.ndarray) -> None:
        splices = zip(own[pair].tolist(), other[pair].tolist(), cut.tolist(), strict=True)
        if chosen := [(siblings[i], siblings[j], t) for i, j, t in splices]:
            found = np.array(scorer(chosen), float)
            values[pair, cut] = np.where(np.isnan(found), values[pair, cut], found)

    # A function may read the thinking, so the other's answer after this one's thinking has its own value.
    thinks = np.array([each.thinking_tokens > 0 for each in siblings])
    thinking_pairs = np.flatnonzero((thinks[own] | thinks[other]) & (lengths[own] > 0))
    score(thinking_pairs, np.zeros_like(thinking_pairs))

    edges = [_first_cuts(length) for length in lengths.tolist()]
    pair = np.repeat(np.arange(len(pairs)), [len(edges[i]) - 1 for i in own])
    low, high = (np.concatenate([edges[i][side] for i in own]) for side in (slice(-1), slice(1, None)))
    score(pair[low > 0], low[low > 0])
    while len(
        halved := _worth_halving(pair, np.abs(values[pair, high] - values[pair, low]) * (high - low > 1))
    ):
        pair, low, high = pair[halved], low[halved], high[halved]
        middle = (low + high) // 2
        score(pair, middle)
        pair, low, high = np.tile(pair, 2), np.concatenate([low, middle]), np.concatenate([middle, high])
    for row in values:
        scored = ~np.isnan(row)
        row[:] = np.interp(cuts, cuts[scored], row[scored])
    return values


def _first_cuts(length: int) -> np.ndarray:
    spans = min(length, max(_FEWEST_SPANS, _TOKENS_SCORED // max(length, 1)))
    return np.arange(spans + 1) * length // max(spans, 1)


def _worth_halving(pair: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The indices of each pair's spans with the largest changes. NaN, from a failed check, is no change."""
    changed = np.flatnonzero(change > 0)
    ordered = changed[np.lexsort((-change[changed], pair[changed]))]
    rank = np.arange(len(ordered)) - np.searchsorted(pair[ordered], pair[ordered])
    return ordered[rank < _MOST_SPANS_HALVED]
