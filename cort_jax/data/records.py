"""Turns plain records into rows."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cort_jax.data.fields import as_list, as_number, as_prompt, as_text, is_blank
from cort_jax.data.layout import PROMPT_ALIASES, TARGETS, Columns, check_fields, find_fields, no_such_column
from cort_jax.data.limits import MAX_RESPONSES, check_record
from cort_jax.data.row_problems import checking_row, list_bad_rows
from cort_jax.data.row_rubric import with_rubric
from cort_jax.data.rows import Prompt, Row
from cort_jax.data.spreadsheets import check_texts
from cort_jax.data.uncheckable import SKIP_ADVICE, Skipping, refuse_uncheckable, skip_uncheckable
from cort_jax.errors import UserError
from cort_jax.terminal import warn
from cort_jax.verifiers.constraints import OwnCheckers

_FULL_WIDTH_NUMBER = re.compile(r"[\d\s－＋．／％]+")
_SHORTEST_QUOTE = 20


def parse_records(
    records: Iterable[tuple[str, Any]],
    source: str,
    columns: Columns,
    own: OwnCheckers | None,
    skipping: Skipping | None = None,
) -> list[Row]:
    """Parses `(place, record)` pairs. `columns` maps our field names to the records' own."""
    check_fields(columns)
    rows = []
    found: set[str] = set()
    for place, record in records:
        with checking_row(place):
            if not isinstance(record, Mapping):
                raise UserError(f"a row must be a dict such as {{'prompt': '...'}}, not {record!r:.60}.")
            check_record(record)
            values = find_fields(record, columns)
            check_texts(place, values)
            row = _parse_record(place, record, values)
            row = with_rubric(row, values, columns, own, skipping=skipping is not None)
            rows.append(_with_context(row, values))
            found.update(values)
    if not rows:
        raise UserError(f"{source} has no rows.")
    for field, path in columns.items():
        if path and field not in found:
            raise no_such_column(source, field, path, {str(name) for row in rows for name in row.columns})
    _warn_of_look_alike_sources(rows)
    if skipping:
        return skip_uncheckable(rows, source, has_judge=skipping.has_judge)
    return _without_bad_instructions(rows)


def _without_bad_instructions(rows: list[Row]) -> list[Row]:
    """Refuses a bad `instruction_id_list`. A public set's own columns matter only to a rubric reward."""
    bad = [row for row in rows if row.uncheckable and not row.rubric_is_implied]
    listed = (
        (each.kind, f"{row.place}: {each.message} {SKIP_ADVICE}") for row in bad for each in row.uncheckable
    )
    if bad and not list_bad_rows(listed):
        refuse_uncheckable(rows, has_judge=True)
    if len(bad) == len(rows):
        raise UserError("No row is left.")
    return [row for row in rows if row.rubric_is_implied or not row.uncheckable]


def _warn_of_look_alike_sources(rows: Iterable[Row]) -> None:
    """A stray capital or full stop would split one source's metrics in two."""
    first: dict[str, str] = {}
    for name, place in {row.source: row.place for row in rows if row.source}.items():
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            warn(
                f"{place}: `data_source` is '{name}' here and '{other}' in other rows, so their metrics are "
                "reported apart. If they are one source, spell them alike."
            )


def missing_field(row: Row, field: str) -> UserError:
    """The error for a row that lacks a field, with the columns that it does have."""
    return UserError(
        f"{row.place} has no `{field}`; its columns are {', '.join(map(str, row.columns)):.200}. Fill it in, "
        f"or name the column that holds it: `--column {field}=NAME`, or `data.columns` in a config."
    )


def _parse_record(place: str, record: Mapping[Any, Any], values: Mapping[str, Any]) -> Row:
    """All but the rubric."""
    prompt, reply = _parse_prompt(values)
    base_prompt = as_prompt("base_prompt", values.get("base_prompt"))
    responses, listed = _parse_responses(values.get("response"), values.get("responses"))
    if not responses and all(is_blank(values.get(name)) for name in ("completion", "chosen")):
        responses = reply
    source = values.get("data_source")
    return Row(
        place=place,
        prompt=prompt,
        base_prompt=base_prompt,
        answer=_parse_answer(values.get("answer")),
        responses=responses,
        mean_logprobs=_parse_logprobs(values.get("mean_logprobs"), len(responses)),
        columns=dict(record),
        targets={name: values[name] for name in TARGETS if name in values},
        source=None if is_blank(source) else unicodedata.normalize("NFC", str(source).strip()),
        responses_listed=listed,
    )


def _parse_prompt(values: Mapping[str, Any]) -> tuple[Prompt | None, tuple[str, ...]]:
    """Without a prompt, a conversation gives one, and its last turn may be a response."""
    prompts = (as_prompt(name, values.get(name)) for name in ("prompt", *PROMPT_ALIASES))
    if prompt := next(filter(None, prompts), None):
        return prompt, ()
    turns = as_prompt("messages", values.get("messages"))
    if not isinstance(turns, list):
        return None, ()
    return (turns[:-1] or None, (turns[-1]["content"],)) if turns[-1]["role"] == "assistant" else (turns, ())


def _with_context(row: Row, values: Mapping[str, Any]) -> Row:
    """With Alpaca's `input` after the instruction, and the `system` prompt before it."""
    more = values.get("input")
    # Data for a reward function, such as a list of test cases, is no text. A conversation is already whole.
    is_text = isinstance(more, str | int | float) and not is_blank(more)
    has_instruction = not all(is_blank(values.get(name)) for name in ("prompt", *PROMPT_ALIASES))
    more = as_text("input", more) if is_text and has_instruction else None
    prompt, base_prompt = (
        with_system(_with_input(form, more), values.get("system")) for form in (row.prompt, row.base_prompt)
    )
    became_list = isinstance(row.prompt, str) and isinstance(prompt, list)
    return replace(row, prompt=prompt, base_prompt=base_prompt, system_before_text=became_list)


def _with_input(prompt: Prompt | None, more: str | None) -> Prompt | None:
    if prompt is None or more is None:
        return prompt
    if isinstance(prompt, str):
        return prompt if _quotes(prompt, more) else f"{prompt}\n\n{more}"
    asked = [index for index, turn in enumerate(prompt) if turn["role"] == "user"]
    if not asked or any(_quotes(turn["content"], more) for turn in prompt):
        return prompt
    turns = [dict(turn) for turn in prompt]
    turns[asked[-1]]["content"] += f"\n\n{more}"
    return turns


def with_system(prompt: Prompt | None, system: Any) -> Prompt | None:
    """The system prompt goes first, unless the conversation's own already holds it."""
    if prompt is None or is_blank(system):
        return prompt
    text = as_text("system", system)
    first, *rest = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if first["role"] not in ("system", "developer"):
        return [{"role": "system", "content": text}, first, *rest]
    if _quotes(first["content"], text):
        return prompt
    return [{**first, "content": f"{text}\n\n{first['content']}".rstrip()}, *rest]


def _quotes(text: str, part: str) -> bool:
    """A short part, such as `3`, may be in the text by chance. It counts as a line, or after a colon."""
    part = part.strip()
    if part not in text or len(part) >= _SHORTEST_QUOTE:
        return part in text
    return re.search(rf"(?:^|:)[ \t]*{re.escape(part)}\s*$", text, re.MULTILINE) is not None


def _parse_answer(value: Any) -> str | None:
    # A list or an object is no single gold answer, but a reward function may still want the column.
    if is_blank(value) or isinstance(value, list | tuple | Mapping | np.ndarray):
        return None
    text = as_text("answer", value)
    return unicodedata.normalize("NFKC", text) if _FULL_WIDTH_NUMBER.fullmatch(text) else text


def _parse_responses(one: Any, many: Any) -> tuple[tuple[str, ...], bool]:
    if is_blank(many):
        # Empty text is a response, and a bad one; null is none.
        return ((as_text("response", one),) if isinstance(one, str) or not is_blank(one) else ()), False
    if not is_blank(one):
        raise UserError("it has both `response` and `responses`. Keep one, or map the one to use.")
    texts = as_list("responses", many)
    if len(texts) > MAX_RESPONSES:
        raise UserError(f"{len(texts):,} responses are over the limit of {MAX_RESPONSES:,}. Split the row.")
    return tuple(as_text(f"responses[{i}]", text) for i, text in enumerate(texts)), True


def _parse_logprobs(value: Any, count: int) -> tuple[float, ...] | None:
    if is_blank(value):
        return None
    values = as_list("mean_logprobs", value)
    if len(values) != count:
        raise UserError(f"it has {count} responses and {len(values)} `mean_logprobs`. Give one for each.")
    return tuple(math.nan if is_blank(item) else as_number("mean_logprobs", item) for item in values)
