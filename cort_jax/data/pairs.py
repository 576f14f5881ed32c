"""Reads what a row gives to learn from: a preference pair, or one response to imitate."""

import dataclasses
import os
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cort_jax.data.fields import as_number, as_prompt, as_text, is_blank, plain_name
from cort_jax.data.layout import PROMPT_ALIASES, nested
from cort_jax.data.records import missing_field, with_system
from cort_jax.data.row_problems import checking_row, naming_place
from cort_jax.data.rows import Message, Prompt, Row
from cort_jax.data.turns import is_wanted, reply_text, tidy_turn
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
_SPEAKER = re.compile(r"^assistant:", re.IGNORECASE | re.MULTILINE)
_PROMPT_COLUMNS = {"prompt", *PROMPT_ALIASES, "instruction", "input", "query"}


@dataclass(frozen=True)
class Pair:
    """Two responses to `row.prompt`, which `row.replies` has as turns.

    `label` is 1 or 2 for the better one, `TIE`, or None if not known.
    """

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
    with naming_place(row.place):
        if start := shared_start(row):
            row, given = dataclasses.replace(row, prompt=start), {n: given[n][len(start) :] for n in names}
        history, first, second = _diverging(*(_turns(name, given[name]) for name in names))
        if {first[0]["role"], second[0]["role"]} != {"assistant"}:
            raise UserError(
                f"`{names[0]}` and `{names[1]}` differ before the assistant replies. Give one history."
            )
        if not all(is_wanted(turn) for turn in (*first, *second) if turn["role"] == "assistant"):
            raise UserError(
                "a turn of a response is marked as not to be learned, but a pair is compared whole. "
                "Remove the mark or the turn."
            )
        label = (TIE if _marked_as_tie(row) else 1) if ranked else _label(given.get("label"))
        prompt, outputs = _prompt(row, history), (reply_text(first), reply_text(second))
    return Pair(dataclasses.replace(_with_prompt(row, prompt), replies=(first, second)), outputs, label)


def shared_start(row: Row) -> str:
    """The prompt of a pair that is two whole transcripts as text; otherwise empty.

    It ends after their last shared `Assistant:`, or else after their last shared word.
    """
    texts = [row.targets.get(name) for name in ("chosen", "rejected")]
    if row.prompt is not None or not is_blank(row.targets.get("input")):
        return ""
    if not all(isinstance(text, str) and isinstance(as_prompt("chosen", text), str) for text in texts):
        return ""
    shared = os.path.commonprefix([str(text) for text in texts])  # noqa: RUF071
    if labels := list(_SPEAKER.finditer(shared)):
        return shared[: labels[-1].end()]
    # Beside a prompt column that is blank or not mapped, these are replies that happen to start alike.
    if _PROMPT_COLUMNS.intersection(map(plain_name, row.columns)):
        return ""
    return shared.rstrip(string.ascii_letters + string.digits).rstrip()


def ranked_pairs(rows: Iterable[Row], seen: Callable[[str], str] = str) -> tuple[list[Row], Counter[str]]:
    """Rows whose `responses` are the chosen and the rejected one, and how many were skipped, by reason.

    `seen` gives the part of a response that counts.
    """
    kept: list[Row] = []
    skipped: Counter[str] = Counter()
    for row in rows:
        with checking_row():
            pair = read_pair(row)
            if pair.label is None:
                raise missing_field(row, "label")
            outputs, order = tuple(map(seen, pair.outputs)), 1 if pair.label == 1 else -1
            if any(text.strip() and not seen(text).strip() for text in pair.outputs):
                skipped["with a response that is all thinking"] += 1
            elif outputs[0].strip() == outputs[1].strip():
                skipped["with identical responses"] += 1
            elif pair.label == TIE:
                skipped["that are ties"] += 1
            else:
                replies = pair.row.replies[::order]
                kept.append(dataclasses.replace(pair.row, responses=outputs[::order], replies=replies))
    if not kept:
        raise UserError(f"{row.place}: every pair is a tie or has identical responses. Add some that differ.")
    return kept, skipped


def demonstration(row: Row) -> Row:
    """The row with the one response to imitate: its `response`, `completion`, `chosen` or last message."""
    name = next((name for name in ("completion", "chosen", "messages") if _has(row.targets, name)), "")
    if not name and len(row.responses) != 1:
        raise missing_field(row, "response")
    with naming_place(row.place):
        if after := turns_after_last_reply(row):
            turns = as_messages(as_prompt("messages", row.targets["messages"]) or [])
            if isinstance(row.prompt, list) and row.prompt[-1] == turns[-1]:  # the whole log was the prompt
                row = dataclasses.replace(row, prompt=None)
            *history, reply = turns[:-after]
        else:
            *history, reply = (
                [_own_reply(row)] if len(row.responses) == 1 else _turns(name, row.targets[name])
            )
        prompt, text = _prompt(row, history), reply_text([reply])
    return dataclasses.replace(_with_prompt(row, prompt), responses=(text,), replies=([reply],))


def turns_after_last_reply(row: Row) -> int:
    """If a log is what the row gives to imitate, the turns that no reply follows, such as a user's thanks."""
    if len(row.responses) == 1 or any(_has(row.targets, name) for name in ("completion", "chosen")):
        return 0
    turns = as_prompt("messages", row.targets.get("messages"))
    roles = [turn["role"] for turn in reversed(turns)] if isinstance(turns, list) else []
    return roles.index("assistant") if "assistant" in roles else 0


def earlier_replies(row: Row) -> list[Row]:
    """Of a demonstration, one for each of the assistant's turns in its prompt that answers another turn."""
    turns = as_messages(row.prompt or "")
    places = [n for n in range(1, len(turns) - 1) if turns[n]["role"] == "assistant" != turns[n - 1]["role"]]
    return [
        dataclasses.replace(
            row,
            place=f"{row.place}, message {n + 1}",
            prompt=turns[:n],
            responses=(reply_text([turns[n]]),),
            replies=([turns[n]],),
        )
        for n in places
        if any(turn["role"] == "user" for turn in turns[:n])
    ]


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


def _own_reply(row: Row) -> Message:
    """The row's one response. If that is the text of the last of its `messages`, the whole message."""
    reply = {"role": "assistant", "content": row.responses[0]}
    try:
        last = _turns("messages", row.targets.get("messages"))[-1]
    except UserError:  # beside a `response`, the column need not be a conversation
        return reply
    return last if last["content"] == reply["content"] else reply


def _diverging(first: Sequence[Message], second: Sequence[Message]) -> tuple[list[Message], ...]:
    """The turns that two conversations start with, and the rest of each, which is at least one turn."""
    most = min(len(first), len(second)) - 1
    shared = next((n for n in range(most) if tidy_turn(first[n]) != tidy_turn(second[n])), most)
    return list(first[:shared]), list(first[shared:]), list(second[shared:])


def _turns(name: str, value: Any) -> list[Message]:
    """A response as turns that end in the assistant's. They may start with the prompt's."""
    turns = as_prompt(name, [value] if isinstance(value, dict) else value)
    if not isinstance(turns, list):
        return [{"role": "assistant", "content": as_text(name, value)}]
    if turns[-1]["role"] != "assistant":
        raise UserError(
            f"`{name}` ends in a `{turns[-1]['role']}` turn. End it with the `assistant`'s reply."
        )
    return turns


def _prompt(row: Row, history: list[Message]) -> Prompt | None:
    """From the row's own prompt and the turns that come with its response. A lone `input` is a prompt."""
    prompt = row.prompt
    if prompt is None and "instruction" not in map(plain_name, row.columns):
        prompt = as_prompt("input", row.targets.get("input"))
    said = {turn["content"].strip() for turn in history}
    asked = {turn["content"].strip() for turn in as_messages(prompt or []) if turn["role"] != "system"}
    if history and prompt is not None and not asked <= said:
        if history[0]["role"] != "assistant":
            raise UserError(
                "the responses come with turns of their own that leave out `prompt`. Keep only one."
            )
        history = [*as_messages(prompt), *history]
    whole = history or prompt
    for turn in reversed(as_messages(prompt or [])):
        if turn["role"] == "system" and turn["content"].strip() not in said:
            whole = whole if turn in as_messages(whole or []) else with_system(whole, turn["content"])
    return with_system(whole, row.targets.get("system"))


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
