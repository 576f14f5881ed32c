"""C2 at inference: sample a rubric, judge with it, and judge again without it if it is not trusted."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from cort_jax.config_files import read_config
from cort_jax.data.fields import as_prompt, as_text
from cort_jax.data.rows import Prompt
from cort_jax.engine.config import EngineConfig
from cort_jax.errors import UserError
from cort_jax.judges.calls import Request
from cort_jax.judges.chat import Chat, open_backend
from cort_jax.judges.config import ChatConfig
from cort_jax.judges.pairwise import Comparison, PairPrompts
from cort_jax.judges.verdicts import read_verdict
from cort_jax.section import Section
from cort_jax.verifiers.thinking import visible_text

CARD, PROMPTS = "reward_model.yaml", "reward_model_prompts"


class Card(Section):
    """All that a reward model needs beside its prompts. A model is a subfolder, a path or a Hub name."""

    format: Literal[1] = 1
    generator: str | None = None
    verifier: str
    critical: bool
    system: str | None = None
    chat_template_args: dict[str, Any]
    rubric_tokens: int
    verdict_tokens: int
    temperature: float
    top_p: float
    seed: int


@dataclass(frozen=True)
class Judgement:
    """The verdict on one pair, in one order.

    Attributes:
        answer: `A` or `B`; None if the verifier gave neither, or the pair is too long for it.
        rubric: What the generator wrote.
        used_rubric: False if the answer comes from judging without the rubric.
        replies: The verifier's replies: with the rubric, then without it if it came to that.
        well_formed: Whether each of them keeps the format.
        tokens: Prompt and reply tokens of every call, cached or not.
        too_long: Whether there is no answer because the pair does not fit the verifier.
    """

    answer: str | None = None
    rubric: str | None = None
    used_rubric: bool = False
    replies: tuple[str, ...] = ()
    well_formed: bool = True
    tokens: int = 0
    too_long: bool = False


def judgement_record(judgement: Judgement) -> dict[str, Any]:
    """As it is written to a file, which has `too_long` only where that is true."""
    record = asdict(judgement)
    if not judgement.too_long:
        del record["too_long"]
    return record


class SelectiveJudge:
    """With no generator, it judges without rubrics. If it is not `critical`, it follows every rubric."""

    def __init__(self, card: Card, prompts: PairPrompts, generator: Chat | None, verifier: Chat) -> None:
        self._card, self._prompts, self._generator, self._verifier = card, prompts, generator, verifier
        self.chats = list(dict.fromkeys(chat for chat in (generator, verifier) if chat))

    def __call__(self, cases: Sequence[Comparison]) -> list[Judgement]:
        results = self._ask(cases, self._write_rubrics(cases), with_rubric=True)
        return self._ask(cases, results, with_rubric=False)

    def _write_rubrics(self, cases: Sequence[Comparison]) -> list[Judgement]:
        if self._generator is None:
            return [Judgement()] * len(cases)
        card = self._card
        requests = [
            Request(
                self._prompts.messages("generator", case),
                card.rubric_tokens,
                card.temperature,
                card.top_p,
                card.seed,
            )
            for case in cases
        ]
        return [
            Judgement(rubric=reply.text.strip() or None, tokens=reply.prompt_tokens + reply.reply_tokens)
            for reply in self._generator.write(requests)
        ]

    def _ask(
        self, cases: Sequence[Comparison], before: Sequence[Judgement], *, with_rubric: bool
    ) -> list[Judgement]:
        """Judges the cases that have a rubric, or else those that still have no answer."""
        critical, results = self._card.critical and with_rubric, list(before)
        asked = {
            index: self._prompts.to_judge(case.under(old.rubric if with_rubric else None), critical=critical)
            for index, (case, old) in enumerate(zip(cases, before, strict=True))
            if (old.rubric if with_rubric else old.answer is None)
        }
        replies = self._verifier.write(
            [Request(messages, self._card.verdict_tokens) for messages in asked.values()]
        )
        for index, reply in zip(asked, replies, strict=True):
            old, case = results[index], cases[index]
            verdict = read_verdict(reply.text, with_rubric=critical, graded=f"{case.a}\n{case.b}")
            answer = verdict.answer if not critical or verdict.rubric_label == "helpful" else None
            results[index] = replace(
                old,
                answer=answer,
                used_rubric=with_rubric and answer is not None,
                replies=(*old.replies, reply.text),
                well_formed=old.well_formed and verdict.well_formed,
                tokens=old.tokens + reply.prompt_tokens + reply.reply_tokens,
                too_long=reply.failure == "too_long",
            )
        return results


def open_judges(
    card: Card, folder: Path, prompts: PairPrompts, engine: EngineConfig | None, **settings: Any
) -> SelectiveJudge:
    """`settings` are those of `ChatConfig`."""
    chats = {
        name: open_chat(name, folder, card.chat_template_args, engine, **settings)
        for name in {card.generator, card.verifier}
        if name
    }
    return SelectiveJudge(card, prompts, chats.get(card.generator or ""), chats[card.verifier])


def open_chat(
    name: str, folder: Path, template_args: dict[str, Any], engine: EngineConfig | None, **settings: Any
) -> Chat:
    config = ChatConfig(model=locate(name, folder), chat_template_args=template_args, **settings)
    return Chat(config, open_backend(config, engine))


def locate(name: str, folder: Path) -> str:
    return str(folder / name) if (folder / name / "config.json").is_file() else name


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise UserError(
            f"{folder} has no {CARD}. Give the `dir` of a `cort c2` run that has trained its models."
        )
    return read_config(Card, folder / CARD)


def open_reward_model(folder: str | os.PathLike[str], engine: EngineConfig | None = None) -> SelectiveJudge:
    path = Path(folder).expanduser()
    card = read_card(path)
    return open_judges(card, path, PairPrompts(path / PROMPTS, card.system), engine)


class RewardModel:
    """The generator and the verifier that `cort c2` trained in `folder`. Weights load on first use."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._judge = open_reward_model(folder)

    def judge(self, prompt: Prompt, a: str, b: str) -> Judgement:
        """Which of two responses is better. `prompt` is text or a list of messages."""
        return self.judge_many([(prompt, a, b)])[0]

    def judge_many(self, pairs: Iterable[tuple[Prompt, str, str]]) -> list[Judgement]:
        """The same for many `(prompt, a, b)`, in batches."""
        return self._judge(
            [
                Comparison(
                    as_prompt("prompt", prompt) or "",
                    visible_text(as_text("a", a)),
                    visible_text(as_text("b", b)),
                )
                for prompt, a, b in pairs
            ]
        )
