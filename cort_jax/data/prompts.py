"""Renders rows as the token ids that the policy reads."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from cort_jax.data.rows import Prompt, Row
from cort_jax.data.wording import PromptConfig, as_messages, frame, prompt_forms
from cort_jax.errors import UserError

__all__ = ["PromptConfig", "PromptRenderer", "RenderedPrompt", "render_rows"]

_BATCH_ROWS = 512
# Marks a cut inside a control token that a row's text spells out. It never reaches the tokenizer.
_CUT = uuid.uuid4().hex

_Texts = tuple[str, str | None, str | None]


@dataclass(frozen=True)
class RenderedPrompt:
    """A row's prompts.

    Attributes:
        text: `sampled` as text.
        sampled: What the policy sees. Hidden criteria are never in it.
        with_criteria: x⁺, with every criterion. None if the row has no criteria-free form.
        without_criteria: x⁻, with none. None likewise.
        opens_thinking: The prompt ends in `<think>`, so responses begin inside that block.
    """

    text: str
    sampled: tuple[int, ...]
    with_criteria: tuple[int, ...] | None
    without_criteria: tuple[int, ...] | None
    opens_thinking: bool


class PromptRenderer:
    """Applies the `prompt` section and a `transformers` tokenizer to rows.

    `now` is the time for templates that print the date, as Llama 3.2's does.
    """

    def __init__(self, tokenizer: Any, config: PromptConfig, now: datetime | None = None) -> None:
        self.tokenizer = tokenizer
        self.config = config
        self._template = _dated(_chat_template(tokenizer, config), now or datetime.now())
        bos = tokenizer.bos_token_id
        self._bos = [bos] if bos is not None and tokenizer("a")["input_ids"][0] == bos else []
        added = tokenizer.added_tokens_decoder.values()
        self._controls = [token.content for token in added if token.special and len(token.content) > 1]
        self._control_start = re.compile(f"(?={'|'.join(map(re.escape, self._controls)) or '(?!)'}).", re.S)
        vocabulary = tokenizer.get_vocab()
        self.longest_token = max(map(len, vocabulary))
        # Rows share these objects, so that a stored token costs 8 bytes and not 40.
        self._ids = list(range(max(vocabulary.values()) + 1))
        if self._template is not None and "probe" not in self.text("probe", "prompt.chat_template").lower():
            raise UserError("prompt.chat_template leaves the prompt out. It must print each of `messages`.")

    def texts(self, row: Row) -> _Texts:
        """The sampling prompt, x⁺ and x⁻, in the form that `encode` takes."""
        sampled, *replayed = prompt_forms(row, self.config)
        text = self.text(sampled, row.place)
        plus, minus = (
            None if form is None else text if form == sampled else self.text(form, row.place)
            for form in replayed
        )
        return text, plus, minus

    def encode(self, batch: Sequence[_Texts]) -> list[RenderedPrompt]:
        """Tokenises many rows' `texts` in one call, each distinct text once."""
        distinct = list(dict.fromkeys(text for texts in batch for text in texts if text is not None))
        ids: dict[str | None, tuple[int, ...]] = {}
        pieces = [text.split(_CUT) for text in distinct]
        for text, head, (_, *rest) in zip(
            distinct, self._tokenize([p[0] for p in pieces]), pieces, strict=True
        ):
            tokens = head + self._continue(rest)
            if tokens[: len(self._bos)] != self._bos:
                tokens = self._bos + tokens
            ids[text] = tuple(map(self._ids.__getitem__, tokens))
        return [
            RenderedPrompt(
                text=sampled.replace(_CUT, ""),
                sampled=ids[sampled],
                with_criteria=ids.get(plus),
                without_criteria=ids.get(minus),
                opens_thinking=sampled.rstrip().endswith("<think>"),
            )
            for sampled, plus, minus in batch
        ]

    def encode_replies(self, texts: Sequence[str]) -> list[list[int]]:
        """Texts as tokens that follow a prompt. A control token that one spells out stays text."""
        return [self._continue(self._cut_controls(text).split(_CUT)) for text in texts]

    def _continue(self, pieces: Sequence[str]) -> list[int]:
        # Behind a control token, which is then dropped, SentencePiece adds no leading space.
        lead = self._controls[:1]
        tails = self._tokenize(["".join([*lead, piece]) for piece in pieces])
        return [token for tail in tails for token in tail[len(lead) :]]

    def _cut_controls(self, text: str) -> str:
        return self._control_start.sub(rf"\g<0>{_CUT}", text)

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(texts, **options)["input_ids"]

    def text(self, prompt: Prompt, place: str) -> str:
        """One prompt, in the form that `encode` takes."""
        messages = as_messages(prompt)
        if self._template is None:
            return "\n\n".join(message["content"] for message in frame(messages, self.config))
        messages = [{**message, "content": self._cut_controls(message["content"])} for message in messages]
        try:
            return self.tokenizer.apply_chat_template(
                frame(messages, self.config),
                chat_template=self._template,
                add_generation_prompt=True,
                tokenize=False,
                **self.config.chat_template_args,
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise UserError(
                f"{place}: the chat template failed: {error}. Check the messages, prompt.system, "
                "prompt.chat_template and prompt.chat_template_args."
            ) from error


def _dated(template: str | None, now: datetime) -> str | None:
    """Writes the date into the template, since `transformers` passes it no function of ours."""
    call = r"""strftime_now\(\s*(['"])(.*?)\1\s*\)"""
    return template and re.sub(call, lambda match: repr(now.strftime(match[2])), template)


def _chat_template(tokenizer: Any, config: PromptConfig) -> str | None:
    if config.chat_template == "none":
        return None
    if config.chat_template == "model":
        return tokenizer.get_chat_template() if tokenizer.chat_template else None
    try:
        return Path(config.chat_template).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(
            f"prompt.chat_template must be `model`, `none` or the path of a UTF-8 Jinja file: {error}"
        ) from None


def render_rows(
    rows: Sequence[Row], renderer: PromptRenderer, *, contrast: bool
) -> tuple[list[tuple[Row, RenderedPrompt]], int]:
    """The rows that fit `prompt.max_tokens`, with their prompts, and how many were skipped.

    With `contrast`, each row must have x⁺ and x⁻, and they must fit too.
    """
    limit = renderer.config.max_tokens
    needed = 3 if contrast else 1

    def fits(row: Row, size: int, most: int, unit: str) -> bool:
        if size > most and renderer.config.too_long == "error":
            raise UserError(
                f"{row.place}: the prompt has {size:,} {unit}, which is over prompt.max_tokens={limit}. "
                "Raise that limit, or set prompt.too_long=skip."
            )
        return size <= most

    kept = []
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = []
        for row in rows[start : start + _BATCH_ROWS]:
            texts = renderer.texts(row)
            if contrast and texts[2] is None:
                raise UserError(
                    f"{row.place}: CoRT needs the prompt without its criteria, and this row has none. "
                    "Add `base_prompt` to the row, or use credit.kind=uniform."
                )
            # Text that no tokenisation could fit is refused without the cost of trying.
            characters = max(len((text or "").replace(_CUT, "")) for text in texts[:needed])
            if fits(row, characters, limit * renderer.longest_token, "characters"):
                batch.append((row, texts))
        for (row, _), prompt in zip(batch, renderer.encode([texts for _, texts in batch]), strict=True):
            forms = (prompt.sampled, prompt.with_criteria, prompt.without_criteria)[:needed]
            if fits(row, max(len(form or ()) for form in forms), limit, "tokens"):
                kept.append((row, prompt))
    if rows and not kept:
        raise UserError(f"All {len(rows):,} prompts are over prompt.max_tokens={limit}. Raise that limit.")
    return kept, len(rows) - len(kept)
