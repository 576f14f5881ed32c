"""Decides free-text criteria."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cort_jax.data.rows import Message
from cort_jax.engine.config import EngineConfig
from cort_jax.errors import UserError
from cort_jax.judges.calls import Backend, Failure, Reply, Request
from cort_jax.judges.chat import Chat, open_backend
from cort_jax.judges.config import JudgeConfig
from cort_jax.judges.templates import Template
from cort_jax.judges.yes_no import read_numbered
from cort_jax.terminal import warn

_DEFAULT_THRESHOLD = JudgeConfig.model_fields["threshold"].default
_PROBE_SECONDS = 30.0
_TRIAL_CALLS = 8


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
    """`needs_probabilities` names a setting that a plain yes or no would defeat, besides `threshold`."""

    def __init__(
        self,
        config: JudgeConfig,
        backend: Backend | None = None,
        engine: EngineConfig | None = None,
        needs_probabilities: str | None = None,
    ) -> None:
        self.config = config
        has_threshold = config.threshold != _DEFAULT_THRESHOLD
        self._needs_probabilities = needs_probabilities or (
            f"threshold={config.threshold}" if has_threshold else None
        )
        self._gave_probabilities = config.url is None
        self.template = Template(
            config.template or Path(__file__).with_name("prompts") / f"{config.per_call}.jinja",
            needs=["response", "criterion" if config.per_call == "criterion" else "criteria"],
            offers=["conversation"],
        )
        self.chat = Chat(config, backend or open_backend(config, engine))
        if config.per_call == "rubric" and has_threshold:
            raise UserError(
                f"threshold={config.threshold} needs probabilities, and per_call=rubric reads none. "
                f"Set per_call=criterion, or threshold={_DEFAULT_THRESHOLD}."
            )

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
        return self.answer(prompts, [case.response for case in cases])

    def answer(
        self, families: Sequence[Sequence[Sequence[Message]]], graded: Sequence[str] | None = None
    ) -> list[list[Ruling]]:
        """Answers any yes-or-no prompts. Those of a family begin alike, and are about one `graded` text."""
        requests = [
            Request(
                messages, self.config.max_new_tokens, family=index + 1, graded=graded[index] if graded else ""
            )
            for index, family in enumerate(families)
            for messages in family
        ]
        # A few calls go first, so that a server with no probabilities is refused before the rest are paid.
        first = _TRIAL_CALLS if self._needs_probabilities and not self._gave_probabilities else 0
        replies = self._decide(self.chat, requests[:first]) + self._decide(self.chat, requests[first:])
        rulings = (self._ruling(reply.yes, reply.failure) for reply in replies)
        return [[next(rulings) for _ in family] for family in families]

    def check_threshold(self) -> None:
        """If a threshold is set, makes one short call to learn whether the server gives log-probabilities."""
        if self._needs_probabilities is None or self.config.url is None:
            return
        once = {"cache": None, "retries": 0, "timeout": min(self.config.timeout, _PROBE_SECONDS)}
        config = self.config.model_copy(update=once)
        question = [{"role": "user", "content": "Is snow cold? Answer Yes or No."}]
        [reply] = self._decide(Chat(config, open_backend(config)), [Request(question, config.max_new_tokens)])
        if reply.failure:
            warn(
                f"{self._needs_probabilities} needs log-probabilities. Whether {config.model} gives them is "
                f"unknown: a trial call failed ({reply.detail or reply.failure})."
            )

    def _grade_whole(self, cases: Sequence[Case]) -> list[list[Ruling]]:
        asked = [case for case in cases if case.criteria]
        prompts = (self.template.messages(**vars(case)) for case in asked)
        replies = self.chat.write_in_form(
            [Request(messages, self.config.max_new_tokens) for messages in prompts],
            lambda index, text: bool(_verdicts_in(text, asked[index])),
        )
        graded = (
            [self._ruling(None, reply.failure)] * len(case.criteria)
            if reply.failure
            else [self._ruling(yes, None) for yes in _verdicts_in(reply.text, case)]
            for case, reply in zip(asked, replies, strict=True)
        )
        return [next(graded) if case.criteria else [] for case in cases]

    def _ruling(self, yes: float | None, failure: Failure | None) -> Ruling:
        return Ruling(None, None, failure) if yes is None else Ruling(yes >= self.config.threshold, yes)

    def _decide(self, chat: Chat, requests: Sequence[Request]) -> list[Reply]:
        """Once the server has given probabilities, a verdict that lacks a needed one only fails itself."""
        if not requests:
            return []
        replies = chat.decide(requests, needs_probabilities=self._needs_probabilities is not None)
        self._gave_probabilities |= any(reply.yes is not None for reply in replies)
        word_only = any(reply.word_only for reply in replies)
        if self._needs_probabilities and word_only and not self._gave_probabilities:
            raise UserError(
                f"{self._needs_probabilities} needs log-probabilities, and the server of {self.config.model} "
                "gives none with its verdicts. Leave that setting out, or use a server that gives them."
            )
        return replies


def _verdicts_in(reply: str, case: Case) -> list[float]:
    return [float(met) for met in read_numbered(reply, len(case.criteria), case.response)]
