"""Decides free-text criteria."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cort_jax.data.rows import Message
from cort_jax.engine.config import EngineConfig
from cort_jax.judges.calls import Backend, Failure, Request
from cort_jax.judges.chat import Chat, open_backend
from cort_jax.judges.config import JudgeConfig
from cort_jax.judges.templates import Template

_NUMBERED = re.compile(
    r"^[^\w\n]*(?:criterion )?(\d{1,4})[^\w\n]+(yes|no)[*_\"' ]*(?:[.,:;(—–-]|$)", re.I | re.M
)


@dataclass(frozen=True)
class Case:
    """A response, the turns before it, and the statements to check."""

    conversation: Sequence[Message]
    response: str
    criteria: Sequence[str]


class Ruling(NamedTuple):
    """`met` and the probability `yes` are None exactly if there is a `failure`."""

    met: bool | None
    yes: float | None
    failure: Failure | None = None


class Judge:
    def __init__(
        self, config: JudgeConfig, backend: Backend | None = None, engine: EngineConfig | None = None
    ) -> None:
        self.config = config
        self.template = Template(
            config.template or Path(__file__).with_name("prompts") / f"{config.per_call}.jinja",
            needs=["response", "criterion" if config.per_call == "criterion" else "criteria"],
            offers=["conversation"],
        )
        self.chat = Chat(config, backend or open_backend(config, engine))

    def grade(self, cases: Sequence[Case]) -> list[list[Ruling]]:
        """One ruling for each criterion of each case."""
        if self.config.per_call == "rubric":
            return self._grade_whole(cases)
        prompts = [
            [
                self.template.messages(conversation=c.conversation, response=c.response, criterion=t)
                for t in c.criteria
            ]
            for c in cases
        ]
        return self.answer(prompts)

    def answer(self, families: Sequence[Sequence[Sequence[Message]]]) -> list[list[Ruling]]:
        """Answers any yes-or-no prompts. Those of one family begin alike."""
        requests = [
            Request(messages, self.config.max_new_tokens, family=number)
            for number, family in enumerate(families, 1)
            for messages in family
        ]
        rulings = (self._ruling(reply.yes, reply.failure) for reply in self.chat.decide(requests))
        return [[next(rulings) for _ in family] for family in families]

    def _grade_whole(self, cases: Sequence[Case]) -> list[list[Ruling]]:
        asked = [case for case in cases if case.criteria]
        prompts = (self.template.messages(**vars(case)) for case in asked)
        replies = self.chat.write_in_form(
            [Request(messages, self.config.max_new_tokens) for messages in prompts],
            lambda index, text: bool(_read_numbered(text, len(asked[index].criteria))),
        )
        graded = (
            [self._ruling(None, reply.failure)] * len(case.criteria)
            if reply.failure
            else [self._ruling(yes, None) for yes in _read_numbered(reply.text, len(case.criteria))]
            for case, reply in zip(asked, replies, strict=True)
        )
        return [next(graded) if case.criteria else [] for case in cases]

    def _ruling(self, yes: float | None, failure: Failure | None) -> Ruling:
        return Ruling(None, None, failure) if yes is None else Ruling(yes >= self.config.threshold, yes)


def _read_numbered(text: str, count: int) -> list[float]:
    """The verdicts in order; empty unless every number has one and only one."""
    found = sorted({(int(number), word.lower()) for number, word in _NUMBERED.findall(text)})
    complete = [number for number, _ in found] == list(range(1, count + 1))
    return [float(word == "yes") for _, word in found] if complete else []
