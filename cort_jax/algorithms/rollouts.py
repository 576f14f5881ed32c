"""A prompt and the responses that were sampled for it: the unit that every stage of a step passes on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from cort_jax.data.rows import Message, Row
from cort_jax.engine.stream import TokenGroup, Tokens
from cort_jax.errors import UserError
from cort_jax.rewards.base import Group, Response, Scores
from cort_jax.tools.episode import Exchange

_BY_RESPONSE = ("texts", "tokens", "logp", "entropy", "truncated", "loss_mask")
_OPTIONAL = ("rewards", "advantages", "verdicts", "drawn", "exchanges")


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """One prompt and its G responses. Each list has one item for each response, whose length is T tokens.

    Attributes:
        texts: The responses as rewards see them, without the stop token. With tools, the last turn of each,
            without its calls.
        tokens: Their token ids, with the stop token.
        logp: `[T]` each: the log-probabilities of those tokens when they were drawn.
        entropy: `[T]` each: the entropy of the distribution that each token was drawn from, in nats.
        truncated: Whether each response was cut off by the length limit.
        loss_mask: `[T]` each: true for the tokens that count in the loss. In training, it is false for a
            response that has no reward. It is always false for a tool's tokens.
        temperature: The one in every log-probability of these responses; 1 after greedy decoding.
        row: The prompt's row. `row["name"]` is one of its columns, and `row.rubric` holds its criteria.
        prompt_text: The prompt as the model read it, inside its chat template.
        prompt_tokens: The same as token ids.
        prompt_with_criteria: The ids of the prompt with every criterion, hidden ones included.
        prompt_without_criteria: Those of the prompt with no criterion. Both are None if the row has no
            such form.
        rewards: `[G]`, in training. NaN marks a response that could not be scored.
        advantages: `[G]`, in training: the rewards, standardised within the group.
        credit: `[T]` each, for a credit function under `credit.base`: that rule's advantage for each token.
        verdicts: `[G, C]`, in training under a rubric of C criteria: 1 where a criterion holds, else 0, and
            NaN where that is unknown.
        messages: With tools, each response's turns and its tools' results, as TRL gives them to rewards.
        stale: Whether earlier weights than the model's drew the responses, as under `rollout.lag`.
    """

    texts: list[str]
    tokens: list[list[int]]
    logp: list[np.ndarray]
    entropy: list[np.ndarray]
    truncated: list[bool]
    loss_mask: list[np.ndarray]
    temperature: float
    row: Row
    prompt_text: str
    prompt_tokens: Tokens
    prompt_with_criteria: Tokens | None = None
    prompt_without_criteria: Tokens | None = None
    rewards: Any = None
    advantages: Any = None
    verdicts: Any = None
    stale: bool = False
    credit: Any = None
    # The rest is for the trainer.
    drawn: list[np.ndarray] | None = None  # with tools, `[T]` each: true for the model's own tokens
    exchanges: list[Exchange] | None = None
    scores: Scores = field(default_factory=lambda: Scores(np.zeros(0)))  # all that the reward reported
    constant: bool = False  # the rewards, before any overlong penalty, give no response an advantage
    max_new_tokens: int = 1  # the length limit that they were drawn under
    weights_id: Any = None  # which weights drew the responses

    def __repr__(self) -> str:
        return f"Rollout({self.row.place!r}, texts={self.texts!r})"

    @property
    def messages(self) -> list[list[Message]] | None:
        return [each.messages for each in self.exchanges] if self.exchanges else None

    def own(self, values: Sequence[Any]) -> list[Any]:
        """Of each response's `[T]` values, those of the tokens that the model drew."""
        if self.drawn is None:
            return list(values)
        return [np.asarray(each)[mask] for each, mask in zip(values, self.drawn, strict=True)]

    @property
    def lengths(self) -> list[int]:
        return list(map(len, self.own(self.tokens)))

    @property
    def group(self) -> Group:
        """The form that rewards take."""
        means = [sum(logp.tolist()) / max(len(logp), 1) for logp in self.own(self.logp)]
        exchanges: Sequence[Exchange | None] = self.exchanges or (None,) * len(means)
        # A response that ran out of turns was cut off too, before it could answer.
        cut_off = [
            truncated or bool(exchange and exchange.counts["out_of_turns"])
            for truncated, exchange in zip(self.truncated, exchanges, strict=True)
        ]
        return Group(self.row, list(map(Response, self.texts, self.tokens, cut_off, means, exchanges)))

    def token_group(self, keep: Iterable[Any]) -> TokenGroup:
        """The form that the engine takes. A response that is not kept is left empty, and costs nothing."""
        pairs = zip(self.tokens, keep, strict=True)
        return TokenGroup(self.prompt_tokens, [ids if kept else () for ids, kept in pairs])

    def first(self, count: int) -> Self:
        """With only the first `count` responses."""
        values = {name: getattr(self, name) for name in (*_BY_RESPONSE, *_OPTIONAL)}
        return replace(self, **{name: value[:count] for name, value in values.items() if value is not None})


def advantages_by_token(rollouts: Sequence[Rollout], advantages: Any, source: str) -> list[list[np.ndarray]]:
    """`advantages[rollout][response]`, each a number or `[T]`, as `[T]` arrays that are 0 outside the mask.

    `source` opens each error, as in "Credit function 'mine' returned".
    """
    if _length(advantages) != len(rollouts):
        raise UserError(
            f"{source} {_describe(advantages)} for {len(rollouts)} rollouts, the first of them from "
            f"{rollouts[0].row.place}. Give one item for each rollout, as advantages[rollout][response]."
        )
    spread = []
    for rollout, own in zip(rollouts, advantages, strict=True):
        if _length(own) != len(rollout.tokens):
            raise UserError(
                f"{source} {_describe(own)} for the {len(rollout.tokens)} responses to {rollout.row.place}. "
                "Give one item for each response: a number, or one number for each of its tokens."
            )
        own = np.asarray(own) if hasattr(own, "shape") else own  # a device's array is fetched once
        spread.append(
            [
                _spread(value, np.asarray(mask, bool), source, f"response {index} to {rollout.row.place}")
                for index, (value, mask) in enumerate(zip(own, rollout.loss_mask, strict=True))
            ]
        )
    return spread


def _spread(value: Any, mask: np.ndarray, source: str, place: str) -> np.ndarray:
    try:
        numbers = np.asarray(value)
        with np.errstate(over="ignore"):
            numbers = numbers.astype(np.float32, casting="same_kind")
    except (TypeError, ValueError):
        raise UserError(f"{source} {value!r:.60} for {place}. Give numbers.") from None
    if numbers.shape not in ((), mask.shape):
        raise UserError(
            f"{source} an array of shape {numbers.shape} for {place}, which has {len(mask)} tokens. "
            "Give one number, or one for each token, the stop token included."
        )
    numbers = np.where(mask, numbers, np.float32(0))
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise UserError(
            f"{source} {numbers[bad[0]]} for token {bad[0]} of {place}. Give finite numbers: "
            "look for a division by 0, or for a reward that is NaN."
        )
    return numbers


def _length(value: Any) -> int | None:
    is_sequence = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return len(value) if is_sequence else None


def _describe(value: Any) -> str:
    return f"{value!r:.60}" if _length(value) is None else f"a list of {len(value)}"
