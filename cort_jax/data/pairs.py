"""Reads what a row gives to learn from: a preference pair, or one response to imitate."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cort_jax.data.fields import as_number, as_prompt, as_text, is_blank, plain_name
from cort_jax.data.layout import nested
from cort_jax.data.records import in_context, missing_field
from cort_jax.data.rows import Message, Prompt, Row
from cort_jax.data.wording import as_messages
from cort_jax.errors import UserError

TIE = "tie"
_LABELS: dict[str, int | str] = {
    "1": 1,
    "a": 1,
    "output_1": 1,
    "2": 2,
    "b": 2,
    "output_2": 2,
    "tie": TIE,
    "equal": TIE,
}


@dataclass(frozen=True)
class Pair:
    """Two responses to `row.prompt`. `label` is 1 or 2 for the better one, `TIE`, or None if not known."""

    row: Row
    outputs: tuple[str, str]
    label: int | str | None


def read_pair(row: Row) -> Pair:
    """From `chosen` and `rejected`; or from `output_1` and `output_2`, or two `responses`, and a `label`."""
    given = row.targets
    ranked = _has(given, "chosen") or _has(given, "rejected")
    names = ("chosen", "rejected") if ranked else ("output_1", "output_2")
    if not ranked and len(row.responses) == 2 and not _has(given, "output_1"):
        given = {**given, **dict(zip(names, row.responses, strict=True))}
    for name in names:
        if not _has(given, name):
            raise missing_field(row, name if any(_has(given, each) for each in names) else "chosen")
    try:
        (history, first), (other_history, second) = (_last_reply(name, given[name]) for name in names)
        if history != other_history:
            raise UserError(f"`{names[0]}` and `{names[1]}` differ before their last turn. Give one history.")
        label, prompt = (
            (TIE if _marked_as_tie(row) else 1) if ranked else _label(given.get("label")),
            _prompt(row, history),
        )
    except UserError as error:
        raise UserError(f"{row.place}: {error}") from None
    return Pair(_with_prompt(row, prompt), (first, second), label)


def ranked_pairs(rows: Iterable[Row], seen: Callable[[str], str] = str) -> tuple[list[Row], Counter[str]]:
    """Rows whose `responses` are the chosen and the rejected one, and how many were skipped, by reason.

    `seen` gives the part of a response that counts.
    """
    kept: list[Row] = []
    skipped: Counter[str] = Counter()
    for pair in map(read_pair, rows):
        if pair.label is None:
            raise missing_field(pair.row, "label")
        outputs = tuple(map(seen, pair.outputs))
        if any(text.strip() and not part.strip() for text, part in zip(pair.outputs, outputs, strict=True)):
            skipped["with a response that is all thinking"] += 1
        elif outputs[0].strip() == outputs[1].strip():
            skipped["with identical responses"] += 1
        elif pair.label == TIE:
            skipped["that are ties"] += 1
        else:
            kept.append(dataclasses.replace(pair.row, responses=outputs[:: 1 if pair.label == 1 else -1]))
    if not kept:
        raise UserError(
            f"{pair.row.place}: every pair is a tie or has identical responses. Add some that differ."
        )
    return kept, skipped


def demonstration(row: Row) -> Row:
    """The row with the one response to imitate: its `response`, `completion`, `chosen` or last message."""
    if len(row.responses) == 1:
        return with_context(row)
    name = next((name for name in ("completion", "chosen", "messages") if _has(row.targets, name)), None)
    if name is None:
        raise missing_field(row, "response")
    try:
        history, text = _last_reply(name, row.targets[name])
        prompt = _prompt(row, history)
    except UserError as error:
        raise UserError(f"{row.place}: {error}") from None
    return dataclasses.replace(_with_prompt(row, prompt), responses=(text,))


def with_context(row: Row) -> Row:
    """The row with the prompt that these objectives would train on."""
    return _with_prompt(row, _prompt(row, []))


def _has(values: Any, name: str) -> bool:
    """Empty text is a response, and a bad one; null is none."""
    return isinstance(values.get(name), str) or not is_blank(values.get(name))


def _marked_as_tie(row: Row) -> bool:
    """UltraFeedback names one response `chosen` even where the two have the same score."""
    if _LABELS.get(plain_name(row.targets.get("label"))) == TIE:
        return True
    chosen, rejected = (nested(row.columns, f"score_{side}") for side in ("chosen", "rejected"))
    if is_blank(chosen) or is_blank(rejected):
        return False
    return as_number("score_chosen", chosen) == as_number("score_rejected", rejected)


def _last_reply(name: str, value: Any) -> tuple[list[Message], str]:
    """A response's text, and the turns before it if it came as a conversation."""
    turns = as_prompt(name, [value] if isinstance(value, dict) else value)
    if not isinstance(turns, list):
        return [], as_text(name, value)
    if turns[-1]["role"] != "assistant":
        raise UserError(
            f"`{name}` ends in a `{turns[-1]['role']}` turn. End it with the `assistant`'s reply."
        )
    return turns[:-1], turns[-1]["content"]


def _prompt(row: Row, history: list[Message]) -> Prompt | None:
    """With Alpaca's `input` after the instruction, and Orca's `system` before it."""
    prompt = in_context(row.prompt, input=row.targets.get("input"))
    if prompt is None and "instruction" not in map(plain_name, row.columns):
        prompt = as_prompt("input", row.targets.get("input"))
    said = {turn["content"].strip() for turn in history}
    if (
        history
        and prompt is not None
        and any(
            turn["content"].strip() not in said for turn in as_messages(prompt) if turn["role"] != "system"
        )
    ):
        raise UserError("the responses come with turns of their own that leave out `prompt`. Keep only one.")
    return in_context(history or prompt, system=row.targets.get("system"))


def _with_prompt(row: Row, prompt: Prompt | None) -> Row:
    if prompt is None:
        raise missing_field(row, "prompt")
    return dataclasses.replace(row, prompt=prompt)


def _label(value: Any) -> int | str | None:
    if is_blank(value):
        return None
    label = None if isinstance(value, bool | np.bool_) else _LABELS.get(plain_name(value).removesuffix(".0"))
    if label is None:
        raise UserError(
            f"`label` is {value!r:.40}, and must be 1 or A, 2 or B, or tie. "
            "0 is refused, since it means the first output in some data sets and a tie in others."
        )
    return label
