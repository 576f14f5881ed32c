"""A prompt and the responses that were sampled for it: the unit that every stage of a step passes on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cort_jax.data.prompts import RenderedPrompt
from cort_jax.data.rows import Message, Row
from cort_jax.data.targets import Target
from cort_jax.engine.stream import TokenGroup, Tokens
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.rewards.base import Group, Response, Scores
from cort_jax.rollouts.exchange import Exchange

_BY_RESPONSE = ("texts", "tokens", "logp", "entropy", "truncated", "loss_mask")
_OPTIONAL = ("rewards", "advantages", "verdicts", "versions", "drawn", "exchanges")


class Example(NamedTuple):
    """`targets` are the responses that DPO and supervised training learn from, with their stop token."""

    row: Row
    prompt: RenderedPrompt
    targets: tuple[Target, ...] = ()

    @property
    def token_group(self) -> TokenGroup:
        return TokenGroup(self.prompt.sampled, self.targets, whole=True)

    @property
    def rollout_fields(self) -> dict[str, Any]:
        prompt = self.prompt
        forms = {
            "prompt_with_criteria": prompt.with_criteria,
            "prompt_without_criteria": prompt.without_criteria,
        }
        return {"row": self.row, "prompt_text": prompt.text, "prompt_tokens": prompt.sampled, **forms}


class Branch(NamedTuple):
    """What an agent drew for response `member` before it rewrote its history, as a rollout of its own."""

    member: int
    rollout: "Rollout"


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
            response that has no reward. It is always false for a result's or an observation's tokens.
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
        messages: With several turns, each response's turns and their answers, as TRL gives them to rewards.
        stale: Whether earlier weights than the model's drew the responses, as under `rollout.lag`.
        versions: `[T]` each: the `Model.step` of the weights that drew each token.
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
    versions: list[np.ndarray] | None = None
    # The rest is for the trainer.
    drawn: list[np.ndarray] | None = None  # with tools, `[T]` each: true for the model's own tokens
    exchanges: list[Exchange] | None = None
    branches: Sequence[Branch] = ()  # what an agent drew before it rewrote its history
    branch_of: Branch | None = None  # in such a branch, the response that it belongs to
    scores: Scores = field(default_factory=lambda: Scores(np.zeros(0)))  # all that the reward reported
    constant: bool = False  # the rewards, before any overlong penalty, give no response an advantage
    max_new_tokens: int = 1  # the length limit that they were drawn under
    weights_id: Any = None  # which weights drew the responses

    @classmethod
    def of(
        cls,
        example: Example,
        trajectories: Sequence[Trajectory],
        texts: list[str],
        sampling: Sampling,
        exchanges: list[Exchange] | None = None,
    ) -> Self:
        """Only the tokens that the model drew count in the loss."""
        return cls(
            texts=texts,
            tokens=[each.tokens for each in trajectories],
            logp=[np.array(each.logp, np.float32) for each in trajectories],
            entropy=[np.array(each.entropy, np.float32) for each in trajectories],
            versions=[np.array(each.versions, np.int32) for each in trajectories],
            truncated=[not each.stopped for each in trajectories],
            loss_mask=[each.drawn for each in trajectories],
            drawn=[each.drawn for each in trajectories] if exchanges else None,
            exchanges=exchanges,
            temperature=float(sampling.temperature or 1),
            max_new_tokens=sampling.max_new_tokens,
            **example.rollout_fields,
        )

    def __repr__(self) -> str:
        return f"Rollout({self.row.place!r}, texts={self.texts!r})"

    @property
    def messages(self) -> list[list[Message]] | None:
        return [each.messages for each in self.exchanges] if self.exchanges else None

    def model_tokens_only(self, values: Sequence[Any]) -> list[Any]:
        """Of each response's `[T]` values, those of the tokens that the model drew."""
        if self.drawn is None:
            return list(values)
        return [np.asarray(each)[mask] for each, mask in zip(values, self.drawn, strict=True)]

    @property
    def lengths(self) -> list[int]:
        lengths = list(map(len, self.model_tokens_only(self.tokens)))
        for member, branch in self.branches:
            lengths[member] += branch.lengths[0]
        return lengths

    @property
    def limited_lengths(self) -> list[int]:
        """For the overlong penalty: the model's own tokens, or those of an agent's longest call."""
        longest = [each.longest_call for each in self.exchanges or ()] or [None] * len(self.tokens)
        return [whole if call is None else call for whole, call in zip(self.lengths, longest, strict=True)]

    def staleness(self, step: int) -> np.ndarray:
        """For each of the model's tokens, by how many steps its weights are older than those of `step`."""
        return step - np.concatenate(self.model_tokens_only(self.versions)) if self.versions else np.zeros(0)

    @property
    def group(self) -> Group:
        """The form that rewards take."""
        means = [sum(logp.tolist()) / max(len(logp), 1) for logp in self.model_tokens_only(self.logp)]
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
        values = {name: value[:count] for name, value in values.items() if value is not None}
        return replace(self, branches=[each for each in self.branches if each.member < count], **values)

    def scored_branches(self) -> list["Rollout"]:
        """Each branch with the reward and the advantage of its response, and masked if that is."""
        return [
            replace(
                branch,
                rewards=self.rewards[member : member + 1],
                advantages=self.advantages[member : member + 1],
                loss_mask=[
                    branch.loss_mask[0] & bool(self.advantages[member] or self.loss_mask[member].any())
                ],
                stale=self.stale,
                branch_of=Branch(member, self),
            )
            for member, branch in self.branches
        ]
