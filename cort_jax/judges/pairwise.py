"""Asks a model which of two responses is better: for its verdict, or for the exact margin behind one."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cort_jax.data.rows import Message, Prompt
from cort_jax.data.wording import as_plain_text
from cort_jax.engine.stream import TokenGroup, Tokens, shared_length
from cort_jax.judges.calls import Deliver, Reply, Request
from cort_jax.judges.chat import Chat
from cort_jax.judges.local import LocalBackend
from cort_jax.judges.templates import load_templates
from cort_jax.judges.verdicts import LETTERS, TAGS, analysis_of, write_verdict

_PAIR = ("prompt", "a", "b")
_TEMPLATES = {
    "generator": (_PAIR, ()),  # writes a rubric
    "plain": (_PAIR, ()),  # judges without one
    "follow": ((*_PAIR, "rubric"), ()),  # judges by it
    "critical": ((*_PAIR, "rubric"), ()),  # judges it too
}
_MARGINS_IN_A_DELIVERY = 64


@dataclass(frozen=True)
class Comparison:
    prompt: Prompt
    a: str
    b: str
    rubric: str | None = None

    def swapped(self) -> "Comparison":
        return dataclasses.replace(self, a=self.b, b=self.a)

    def under(self, rubric: str | None) -> "Comparison":
        return dataclasses.replace(self, rubric=rubric)


class PairPrompts:
    def __init__(self, folder: str | Path | None = None, system: str | None = None) -> None:
        self.templates = load_templates(
            Path(__file__).with_name("prompts") / "pairwise", folder, _TEMPLATES, TAGS
        )
        self._system = [] if system is None else [{"role": "system", "content": system}]

    def messages(self, template: str, case: Comparison) -> list[Message]:
        values = {"prompt": as_plain_text(case.prompt), "a": case.a, "b": case.b, "rubric": case.rubric}
        return [*self._system, *self.templates[template].messages(**values)]

    def to_judge(self, case: Comparison, *, critical: bool) -> list[Message]:
        return self.messages("plain" if case.rubric is None else "critical" if critical else "follow", case)


def margins(
    chat: Chat, prompts: PairPrompts, cases: Sequence[Comparison], analysis_tokens: int
) -> list[Reply]:
    """Replies whose `margin` is `log p(A) − log p(B)` at the answer, after a greedy analysis in `text`."""
    asked = [prompts.to_judge(case, critical=False) for case in cases]
    analyses: Sequence[str | None] = [None] * len(cases)
    if analysis_tokens:
        analyses = [
            analysis_of(reply.text)
            for reply in chat.write([Request(each, analysis_tokens) for each in asked])
        ]
    requests = [
        Request([*messages, {"role": "assistant", "content": analysis}], analysis_tokens)
        for messages, analysis in zip(asked, analyses, strict=True)
    ]
    assert isinstance(chat.backend, LocalBackend)  # a server gives no exact log-probabilities
    return chat.ask("margin", functools.partial(_score_letters, chat.backend), requests)


def diverging_tails(prompt: Tokens, replies: Sequence[Tokens]) -> TokenGroup:
    """Only the tokens in which the replies differ. A tokenizer may merge a letter with the tag around it."""
    start = shared_length(replies)
    end = shared_length([reply[:start:-1] for reply in replies])
    return TokenGroup(
        [*prompt, *replies[0][:start]], [reply[start : len(reply) - end] for reply in replies], whole=True
    )


def _score_letters(backend: LocalBackend, requests: Sequence[Request], deliver: Deliver) -> None:
    positions = backend.files.spec.max_positions
    for first in range(0, len(requests), _MARGINS_IN_A_DELIVERY):
        part = dict(enumerate(requests[first : first + _MARGINS_IN_A_DELIVERY], first))
        replies = dict.fromkeys(part, Reply(failure="too_long", detail=f"over {positions:,} positions"))
        groups = {}
        for (index, request), prompt in zip(
            part.items(), backend.encode([r.messages[:-1] for r in part.values()]), strict=True
        ):
            analysis = request.messages[-1]["content"]
            verdicts = backend.renderer.encode_replies(
                [write_verdict(analysis, letter) for letter in LETTERS]
            )
            if prompt and len(prompt) + max(request.max_tokens, *map(len, verdicts)) <= positions:
                groups[index] = diverging_tails(prompt, verdicts)
                replies[index] = Reply(
                    analysis or "", prompt_tokens=len(prompt), reply_tokens=len(verdicts[0])
                )
        logp = backend.passes.score(backend.decoder, list(groups.values()), 1.0) if groups else {}
        for place, index in enumerate(groups):
            margin = float(logp[place, 0].sum(dtype=float) - logp[place, 1].sum(dtype=float))
            replies[index] = dataclasses.replace(replies[index], margin=margin)
        deliver(replies)
