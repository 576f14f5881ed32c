"""Finds each row field in a record: under its own name, under another tool's, or where a mapping says."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from cort_jax.data.criterion_keys import with_weight_from
from cort_jax.data.fields import from_json_text, is_blank, plain_name
from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest

Columns: TypeAlias = Mapping[str, str | None]

_PAIR_FIELDS = ("chosen", "rejected", "output_1", "output_2", "label")
_FOR_TEMPLATE = ("tools", "chat_template_kwargs")
TARGETS = (
    *_PAIR_FIELDS,
    *_FOR_TEMPLATE,
    "input",
    "system",
    "completion",
    "messages",
    "answer",
    "data_source",
)
FIELDS = (
    *("prompt", "rubric", "rubric_weights", "base_prompt", "instruction_id_list", "kwargs"),
    *("response", "responses", "mean_logprobs", *TARGETS),
)
PROMPT_ALIASES = ("question", "problem")
# Where other common layouts keep a field.
_ELSEWHERE = {"rubric": "rubrics", "messages": "conversations", "answer": "reward_model.ground_truth"}
# Other names for `rubric_weights`. In a row with no rubric, these are columns like any other.
_WEIGHT_LISTS = ("criterion_weights", "criteria_weights", "weights", "points")
# Two ways to give the same thing. Mapping a column to one sets the other aside.
_RIVALS = ({"response", "responses"}, {"rubric", "instruction_id_list"}, {"prompt", *PROMPT_ALIASES})
_ABSENT = object()


def check_fields(columns: Columns) -> None:
    for field in columns:
        if field not in FIELDS:
            raise UserError(f"Column mapping: '{field}' is not a row field. {suggest(field, FIELDS)}")


def find_fields(record: Mapping[Any, Any], columns: Columns) -> dict[str, Any]:
    """The value of each field that the record has."""
    values: dict[str, Any] = {}
    for field, name, steps in _locate(tuple(record), tuple(columns.items())):
        if not is_blank(values.get(field)):
            continue
        try:
            value = _follow(record[name], steps, str(name), is_rubric=field == "rubric")
        except UserError:
            if field in columns:
                raise
            continue  # a column that only shares verl's name
        if value is not _ABSENT:
            values[field] = value
    return values


def nested(record: Mapping[Any, Any], path: str) -> Any:
    """The value at a dotted path, or None."""
    value = _follow(record, tuple(path.split(".")), path)
    return None if value is _ABSENT else value


def column_names(columns: Columns) -> set[str]:
    """The plain names of the columns in which fields are looked for."""
    paths = [*FIELDS, *PROMPT_ALIASES, *_ELSEWHERE.values(), *filter(None, columns.values())]
    return {plain_name(name) for path in paths for name in (path, path.partition(".")[0])}


def no_such_column(source: str, field: str, path: str, names: Iterable[str]) -> UserError:
    head, _, rest = path.partition(".")
    if rest and plain_name(head) in map(plain_name, names):
        return UserError(f"{source}: no row's '{head}' holds '{rest}', to use as `{field}`. Check the path.")
    return UserError(f"{source} has no column '{path}' to use as `{field}`. {suggest(head, names)}")


def other_columns(row: Row, columns: Columns | None) -> dict[str, Any]:
    """The row's columns that are no field of ours, under their own name or a mapped one."""
    taken = {*FIELDS, *PROMPT_ALIASES, *_ELSEWHERE.values(), *map(plain_name, (columns or {}).values())}
    taken -= {"data_source", *_FOR_TEMPLATE}
    return {name: value for name, value in row.columns.items() if plain_name(name) not in taken}


@functools.lru_cache(maxsize=256)
def _locate(
    names: tuple[Any, ...], mapping: tuple[tuple[str, str | None], ...]
) -> list[tuple[str, Any, tuple[str, ...]]]:
    """Each field, a column that may hold it and the steps in. A column mapped whole loses its own name."""

    def find(path: str, among: Iterable[Any]) -> tuple[Any, tuple[str, ...]] | None:
        if (whole := _match(path, among)) is not None:
            return whole, ()
        head, *steps = path.split(".")
        return None if (name := _match(head, among)) is None else (name, tuple(steps))

    found = {field: find(path, names) if path else None for field, path in mapping}
    mapped = {field for field, path in mapping if path}
    settled = set(found).union(*(rivals for rivals in _RIVALS if rivals & mapped))
    settled |= set(PROMPT_ALIASES) if "prompt" in found else set()
    settled |= {"prompt", *PROMPT_ALIASES} if "messages" in mapped else set()
    free = [name for name in names if (name, ()) not in found.values()]
    places = list(found.items())
    for field in (*FIELDS, *PROMPT_ALIASES):
        paths = [field, _ELSEWHERE[field]] if field in _ELSEWHERE else [field]
        if field == "rubric_weights":
            paths += _WEIGHT_LISTS
        if field not in settled:  # verl scores by its `ground_truth`, whatever else the row has
            places += [(field, find(path, free)) for path in paths[:: -1 if field == "answer" else 1]]
    return [(field, *place) for field, place in places if place is not None]


def _match(wanted: str, among: Iterable[Any]) -> Any:
    matches = [name for name in among if plain_name(name) == plain_name(wanted)]
    if wanted in matches:
        return wanted
    if len(matches) > 1:
        raise UserError(f"both '{matches[0]}' and '{matches[1]}' could be `{wanted}`. Rename one.")
    return matches[0] if matches else None


def _follow(value: Any, steps: tuple[str, ...], column: str, *, is_rubric: bool = False) -> Any:
    """A step is a key, an index, or `*` for each item of a list. A rubric's items keep their weights."""
    for depth, step in enumerate(steps):
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            value = from_json_text(column, value)
        is_list = isinstance(value, list | tuple | np.ndarray)
        if isinstance(value, Mapping) and (key := step if step in value else _match(step, value)) is not None:
            value = value[key]
        elif is_list and step == "*":
            follow = _follow_in_criterion if is_rubric else _follow
            items = [follow(item, steps[depth + 1 :], column) for item in value]
            if items and all(item is _ABSENT for item in items):
                return _ABSENT
            return [None if item is _ABSENT else item for item in items]
        elif is_list and step.removeprefix("-").isdecimal() and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return _ABSENT
    return value


def _follow_in_criterion(item: Any, steps: tuple[str, ...], column: str) -> Any:
    if not steps:
        return item
    if isinstance(item, str) and item.lstrip().startswith("{"):
        item = from_json_text(column, item)
    inner = _follow(item, steps[:1], column)
    picked = _follow_in_criterion(inner, steps[1:], column)
    if isinstance(item, Mapping):
        item = {key: value for key, value in item.items() if value is not inner}
    return with_weight_from(item, picked)
