"""Renders rows as the token ids that the policy reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from cort_jax.data.chat_template import ChatTemplate
from cort_jax.data.contrast import contrast_fault
from cort_jax.data.control_tokens import CUT
from cort_jax.data.row_problems import checking_row, warn_about_rows
from cort_jax.data.rows import Criterion, Message, Prompt, Row
from cort_jax.data.turns import begun_turn, read_tools, template_variables
from cort_jax.data.wording import PromptConfig, as_messages, frame, prompt_forms, with_hidden
from cort_jax.errors import UserError
from cort_jax.verifiers.thinking import ends_in_opening, is_unclosed

__all__ = ["PromptConfig", "PromptRenderer", "RenderedPrompt", "render_rows"]

_BATCH_ROWS = 512

_Texts = tuple[str, str | None, str | None]


@dataclass(frozen=True)
class RenderedPrompt:
    """A row's prompts.

    Attributes:
        text: `sampled` as text.
        sampled: What the policy sees. Hidden criteria are never in it.
        with_criteria: x⁺, with every criterion. None if the row has no criteria-free form.
        without_criteria: x⁻, with none. None likewise.
        opens_thinking: The prompt ends inside a `<think>` block, so responses begin there.
    """

    text: str
    sampled: tuple[int, ...]
    with_criteria: tuple[int, ...] | None
    without_criteria: tuple[int, ...] | None
    opens_thinking: bool


class PromptRenderer:
    """Applies the `prompt` section and a `transformers` tokenizer to rows.

    `now` is the time for templates that print the date, as Llama 3.2's does. The criteria of
    `global_rubric` join x⁺ as hidden ones.
    """

    def __init__(
        self,
        tokenizer: Any,
        config: PromptConfig,
        now: datetime | None = None,
        global_rubric: Sequence[Criterion] = (),
    ) -> None:
        self.global_rubric = global_rubric
        self.tokenizer = tokenizer
        self.config = config
        self.template = ChatTemplate(tokenizer, config, now)
        bos = tokenizer.bos_token_id
        self._bos = [bos] if bos is not None and tokenizer("a")["input_ids"][0] == bos else []
        vocabulary = tokenizer.get_vocab()
        self.longest_token = max(map(len, vocabulary))
        # Rows share these objects, so that a stored token costs 8 bytes and not 40.
        self._ids = list(range(max(vocabulary.values()) + 1))
        if "probe" not in self.text("probe", "prompt.chat_template").lower():
            raise UserError("prompt.chat_template leaves the prompt out. It must print each of `messages`.")

    def texts(self, row: Row) -> _Texts:
        """The sampling prompt, x⁺ and x⁻, in the form that `encode` takes."""
        sampled, *replayed = prompt_forms(with_hidden(row, self.global_rubric), self.config)
        text = self.text(sampled, row.place, row)
        plus, minus = (
            None if form is None else text if form == sampled else self.text(form, row.place, row)
            for form in replayed
        )
        return text, plus, minus

    def text(self, prompt: Prompt, place: str, row: Row | None = None) -> str:
        """One prompt, in the form that `encode` takes. `row` gives the template its tools and variables."""
        try:
            variables = template_variables(row) if row else {}
            turns = self.conversation(prompt, variables.get("tools") or ())
            text = self.template.prompt(turns, variables)
            self.template.check_turns(turns, variables)
            return text
        except UserError as error:
            raise UserError(f"{place}: {error}") from error.__cause__

    def conversation(self, prompt: Prompt, tools: Sequence[Any] = ()) -> list[Message]:
        """The turns that the chat template is given."""
        return frame(self.template.prepare(as_messages(prompt), tools), self.config)

    def with_bos(self, tokens: list[int]) -> list[int]:
        """Begun by one BOS token, if the tokenizer begins texts so."""
        return tokens if tokens[: len(self._bos)] == self._bos else self._bos + tokens

    def encode(self, batch: Sequence[_Texts]) -> list[RenderedPrompt]:
        """Tokenises many rows' `texts` in one call, each distinct text once."""
        distinct = list(dict.fromkeys(text for texts in batch for text in texts if text is not None))
        ids: dict[str | None, tuple[int, ...]] = {}
        for text, tokens in zip(distinct, self.template.controls.encode(distinct), strict=True):
            ids[text] = tuple(map(self._ids.__getitem__, self.with_bos(tokens)))
        return [
            RenderedPrompt(
                text=sampled.replace(CUT, ""),
                sampled=ids[sampled],
                with_criteria=ids.get(plus),
                without_criteria=ids.get(minus),
                opens_thinking=ends_in_opening(sampled),
            )
            for sampled, plus, minus in batch
        ]

    def encode_replies(self, texts: Sequence[str], *, begun: bool = False) -> list[list[int]]:
        """Texts as tokens that follow a prompt or, if `begun`, the start of a reply.

        A control token that one spells out stays text.
        """
        controls = self.template.controls
        texts = [controls.as_text(text, in_reply=True) for text in texts]
        return [
            controls.encode_after("", text if begun else controls.channels.spelled(text)) for text in texts
        ]


def render_rows(
    rows: Sequence[Row], renderer: PromptRenderer, *, contrast: bool, missing_ok: bool = False
) -> tuple[list[tuple[Row, RenderedPrompt]], int]:
    """The rows that fit `prompt.max_tokens`, with their prompts, and how many were skipped.

    With `contrast`, x⁺ and x⁻ must fit too, and each row must have them unless `missing_ok`.
    """
    limit = renderer.config.max_tokens
    needed = 3 if contrast else 1
    skipped: list[Row] = []

    def fits(row: Row, size: int, most: int, unit: str) -> bool:
        if size > most and renderer.config.too_long == "error":
            raise UserError(
                f"{row.place}: the prompt has {size:,} {unit}, which is over prompt.max_tokens={limit}. "
                "Raise that limit, or set prompt.too_long=skip."
            )
        if size > most:
            skipped.append(row)
        return size <= most

    kept = []
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = []
        for row in rows[start : start + _BATCH_ROWS]:
            with checking_row():
                texts = renderer.texts(row)
                if contrast and not missing_ok and texts[2] is None:
                    raise UserError(
                        f"{row.place}: credit needs a prompt without the criteria, and this row has none. "
                        "Add `base_prompt`, or set credit.missing=uniform to train such rows as GRPO does."
                    )
                # Text that no tokenisation could fit is refused without the cost of trying.
                characters = max(len((text or "").replace(CUT, "")) for text in texts[:needed])
                if fits(row, characters, limit * renderer.longest_token, "characters"):
                    batch.append((row, texts))
        for (row, _), prompt in zip(batch, renderer.encode([texts for _, texts in batch]), strict=True):
            if (begun := begun_turn(row.prompt)) and is_unclosed(begun["content"]):
                prompt = replace(prompt, opens_thinking=True)
            forms = (prompt.sampled, prompt.with_criteria, prompt.without_criteria)[:needed]
            with checking_row():
                if fits(row, max(len(form or ()) for form in forms), limit, "tokens"):
                    kept.append((row, prompt))
    if rows and not kept:
        raise UserError(f"All {len(rows):,} prompts are over prompt.max_tokens={limit}. Raise that limit.")
    warn_about_rows(_remarks([row for row, _ in kept], renderer))
    if contrast:
        faults = ((row, contrast_fault(row, p.with_criteria, p.without_criteria)) for row, p in kept)
        warn_about_rows((row.place, fault.remark) for row, fault in faults if fault)
    return kept, len(skipped)


def _remarks(rows: Sequence[Row], renderer: PromptRenderer) -> Iterator[tuple[str, str]]:
    """What the rows and the config give that the model will not see, or that may be a mistake."""
    template = renderer.template
    cause = "the chat template does not use" if template.exists else "there is no chat template to use"

    def unused(place: str, given: Mapping[str, Any]) -> list[tuple[str, str]]:
        names = [name for name in given if not template.mentions(name)]
        return [(place, f"{cause} {name!r:.40}, so it has no effect.") for name in names]

    yield from unused("prompt.chat_template_args", renderer.config.chat_template_args)
    for row in rows:
        yield from unused(row.place, template_variables(row))
        if read_tools(row) is None:
            yield row.place, "`tools` is not a list of JSON schemas, so the model does not see it."
        if begun_turn(row.prompt):
            yield row.place, "the prompt ends in an assistant's turn, which responses continue."
