"""Finds a criterion's text and weight under other tools' names. Errors here carry no place."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from cort_jax.data.fields import as_flag, as_number, is_blank, plain_name
from cort_jax.errors import UserError, suggest

WEIGHT_WORDS = {"critical": 3.0, "important": 2.0, "optional": 1.0}

_KEYS = ("text", "weight", "check", "args", "hidden", "tags")
_SYNONYMS = {"criterion": "text", "points": "weight"}
# Each of these is the text only if no earlier name is given. Otherwise it is a note.
_OTHER_TEXTS = ("requirement", "point", "description")
_WEIGHTS = ("weight", "points", "score")
_WEIGHT_LIKE = re.compile(r"weight|points?$|score|importance|priority")
_IDENTIFIER = re.compile(r"(?:^|_)(?:id|idx|index|no|num|number|order|position|version)$|^(?:name|title)$")
_PENALTY = re.compile(r"(?:is_)?(?:a_)?(?:penalty|negative|pitfall|deduction)")
_REWARD = re.compile(r"(?:is_)?positive")


def with_our_keys(item: Mapping[Any, Any]) -> dict[str, Any]:
    """Other tools' criteria carry notes, which are dropped. One that may be a key of ours is refused."""
    # Null means the default, but a NaN weight is a failed calculation and must be refused.
    given = {plain_name(k): v for k, v in item.items() if isinstance(v, float) or not is_blank(v)}
    if not given.keys() & set(_WEIGHTS):
        for name in {"points", "score"}.intersection(map(plain_name, item)):
            raise UserError(f"its `{name}` value is empty, so it may be a reward or a penalty. Fill it in.")
    if "score" in given and not given.keys() & {"weight", "points"}:
        given["weight"] = given.pop("score")
    texts = [name for name in _OTHER_TEXTS if isinstance(given.get(name), str)]
    if texts and not given.keys() & {"text", "criterion"}:
        given["criterion"] = given.pop(texts[0])
    names = (*_KEYS, *_SYNONYMS)
    known: dict[str, Any] = {}
    notes: dict[str, Any] = {}
    for key, value in given.items():
        if key in names:
            if (ours := _SYNONYMS.get(key, key)) != key and ours in given:
                raise UserError(f"it has both `{key}` and `{ours}`. Keep one.")
            known[ours] = value
        elif "criterion" not in given or difflib.get_close_matches(key, set(names) - {"tags"}, cutoff=0.75):
            raise UserError(f"unknown key '{key:.60}'. {suggest(key[:60], names)}")
        else:
            notes[key] = value
    _check_notes(notes, known.get("weight"))
    return known


def with_weight_from(holder: Any, picked: Any) -> Any:
    """A criterion that a column mapping picked out, with those of `holder`'s keys that bear on its weight."""
    if not isinstance(holder, Mapping) or not isinstance(picked, str | Mapping):
        return picked
    beside = {
        key: value
        for key, value in holder.items()
        if plain_name(key) in _WEIGHTS
        or any(_may_be_weight(*note) or _marks_penalty(*note) for note in _flattened({key: value}))
    }
    if not beside:
        return picked
    return {**beside, **({"criterion": picked} if isinstance(picked, str) else picked)}


def _check_notes(notes: Mapping[str, Any], weight: Any) -> None:
    is_negative = str(weight).lstrip().startswith(("-", "−"))
    for key, value in _flattened(notes):
        if weight is None and _may_be_weight(key, value):
            raise UserError(
                f"it has no `weight`, and its `{key:.60}` of {value!r:.40} may be one. "
                "Rename that to `weight`, or give a `weight` beside it."
            )
        if _marks_penalty(key, value) and not is_negative:
            raise UserError(
                f"its `{key:.60}` of {value!r:.40} makes it a penalty, but its weight would reward it. "
                "Give it a negative `weight`."
            )


def _flattened(notes: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in notes.items():
        if isinstance(value, Mapping):
            yield from _flattened(value)
        elif not is_blank(value):
            yield plain_name(key), value


def _may_be_weight(key: str, value: Any) -> bool:
    if _IDENTIFIER.search(key):
        return False
    try:
        as_number(key, value)
    except UserError:
        is_word = isinstance(value, str) and len(value.split()) == 1
        return is_word and (bool(_WEIGHT_LIKE.search(key)) or plain_name(value) in WEIGHT_WORDS)
    return True


def _marks_penalty(key: str, value: Any) -> bool:
    """As `is_penalty: true`, `positive: false` and `type: negative` do."""
    try:
        return bool((_PENALTY if as_flag(key, value) else _REWARD).fullmatch(key))
    except UserError:
        return isinstance(value, str) and key != "title" and bool(_PENALTY.fullmatch(plain_name(value)))
