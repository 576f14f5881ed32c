"""Turns plain records into rows."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cort_jax.data.criteria import parse_ifeval, parse_rubric
from cort_jax.data.fields import as_list, as_number, as_prompt, as_text, is_blank, plain_name
from cort_jax.data.limits import MAX_RESPONSES, check_record
from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest

_TARGETS = (
    "chosen",
    "rejected",
    "output_1",
    "output_2",
    "label",
    "input",
    "system",
    "completion",
    "messages",
)
FIELDS = (
    "prompt",
    "rubric",
    "base_prompt",
    "instruction_id_list",
    "kwargs",
    "answer",
    "response",
    "responses",
    "mean_logprobs",
    *_TARGETS,
)
_PROMPT_ALIASES = ("question", "problem")
# Two ways to give the same thing. Mapping a column to one sets the other aside.
_RIVALS = ({"response", "responses"}, {"rubric", "instruction_id_list"}, {"prompt", *_PROMPT_ALIASES})


def parse_records(
    records: Iterable[tuple[str, Any]], *, source: str, columns: Mapping[str, str] | None = None
) -> list[Row]:
    """Parses `(place, record)` pairs. `columns` maps our field names to the records' own."""
    columns = dict(columns or {})
    for field in columns:
        if field not in FIELDS:
            raise UserError(f"Column mapping: '{field}' is not a row field. {suggest(field, FIELDS)}")
    rows = []
    names: set[str] = set()
    for place, record in records:
        try:
            rows.append(_parse_record(place, record, columns))
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        names.update(map(str, record))
    if not rows:
        raise UserError(f"{source} has no rows.")
    for field, name in columns.items():
        if plain_name(name) not in map(plain_name, names):
            raise UserError(f"{source} has no column '{name}' to use as `{field}`. {suggest(name, names)}")
    return rows


def missing_field(row: Row, field: str) -> UserError:
    """The error for a row that lacks a field, with the columns that it does have."""
    return UserError(
        f"{row.place} has no `{field}`; its columns are {', '.join(map(str, row.columns)):.200}. Fill it in, "
        f"or name the column that holds it: `--column {field}=NAME`, or `data.columns` in a config."
    )


def other_columns(row: Row, columns: Mapping[str, str] | None) -> dict[str, Any]:
    """The row's columns that are no field of ours, under their own name or a mapped one."""
    taken = {*FIELDS, *_PROMPT_ALIASES, *map(plain_name, (columns or {}).values())}
    return {name: value for name, value in row.columns.items() if plain_name(name) not in taken}


@functools.lru_cache(maxsize=256)
def _locate(names: tuple[Any, ...], mapping: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    """Which column holds each field. A mapped column no longer answers to its own name."""

    def find(wanted: str, among: Iterable[Any]) -> Any:
        matches = [name for name in among if plain_name(name) == plain_name(wanted)]
        if wanted in matches:
            return wanted
        if len(matches) > 1:
            raise UserError(f"both '{matches[0]}' and '{matches[1]}' could be `{wanted}`. Rename one.")
        return matches[0] if matches else None

    found = {field: find(name, names) for field, name in mapping}
    settled = set(found).union(*(rivals for rivals in _RIVALS if rivals & set(found)))
    free = [name for name in names if name not in found.values()]
    found |= {field: find(field, free) for field in (*FIELDS, *_PROMPT_ALIASES) if field not in settled}
    return {field: name for field, name in found.items() if name is not None}


def _parse_record(place: str, record: Any, columns: Mapping[str, str]) -> Row:
    if not isinstance(record, Mapping):
        raise UserError(f"a row must be a dict such as {{'prompt': '...'}}, not {record!r:.60}.")
    check_record(record)
    values = {field: record[name] for field, name in _locate(tuple(record), tuple(columns.items())).items()}
    prompts = (as_prompt(name, values.get(name)) for name in ("prompt", *_PROMPT_ALIASES))
    base_prompt = as_prompt("base_prompt", values.get("base_prompt"))
    ifeval = parse_ifeval(values.get("instruction_id_list"), values.get("kwargs"))
    rubric = parse_rubric(values.get("rubric"), in_prompt=base_prompt is not None)
    if ifeval and rubric:
        raise UserError("it has both `rubric` and `instruction_id_list`. Move all criteria into one.")
    responses, listed = _parse_responses(values.get("response"), values.get("responses"))
    return Row(
        place=place,
        prompt=next(filter(None, prompts), None),
        rubric=rubric or ifeval,
        rubric_in_prompt=bool(ifeval) or base_prompt is not None,
        base_prompt=base_prompt,
        answer=_parse_answer(values.get("answer")),
        responses=responses,
        mean_logprobs=_parse_logprobs(values.get("mean_logprobs"), len(responses)),
        columns=dict(record),
        targets={name: values[name] for name in _TARGETS if name in values},
        responses_listed=listed,
    )


def _parse_answer(value: Any) -> str | None:
    # A list or an object is no single gold answer, but a reward function may still want the column.
    if is_blank(value) or isinstance(value, list | tuple | Mapping | np.ndarray):
        return None
    return as_text("answer", value)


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
