"""Reads arguments that are not JSON: OLMo 3 writes them as Python does, and Gemma 4 in its own way."""

import json
import re
from collections.abc import Callable
from typing import Any

from cort_jax.tools.calls import Malformed, read_json, without_repeats

GEMMA_QUOTE = '<|"|>'

_SPACE = re.compile(r"\s*")
_BARE_KEY = re.compile(r"[^\s:=,'\"<{}\[\]()][^:=,{}\[\]()]*")
_WORD = re.compile(r"[\w.+-]+")
_SINGLE_QUOTED = re.compile(r"'((?:[^'\\]|\\.)*)'", re.S)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
# From the inside of single quotes to the inside of double ones.
_REQUOTED = {"\\'": "'", '"': '\\"', "\n": "\\n"}


def read_pairs(text: str, place: int, separator: str, closing: str) -> tuple[dict[str, Any], int]:
    """The keys and values from `place` to `closing`, and the place after that."""

    def read_pair(text: str, place: int) -> tuple[tuple[str, Any], int]:
        bare = _BARE_KEY.match(text, place)
        key, place = (bare[0].strip(), bare.end()) if bare else _read_value(text, place)
        place = _after_space(text, place)
        if not isinstance(key, str) or not text.startswith(separator, place):
            raise Malformed(f"Each argument must be like name{separator}value.")
        value, place = _read_value(text, place + len(separator))
        return (key, value), place

    try:
        pairs, end = _read_items(text, place, closing, read_pair)
    except RecursionError:
        raise Malformed("The arguments are nested too deeply.") from None
    return without_repeats(pairs), end


def _read_items(
    text: str, place: int, closing: str, read: Callable[[str, int], tuple[Any, int]]
) -> tuple[list[Any], int]:
    items = []
    while not text.startswith(closing, place := _after_space(text, place)):
        item, place = read(text, place)
        items.append(item)
        place = _after_space(text, place)
        if not text.startswith((",", closing), place):
            raise Malformed(f"A value must be followed by a comma or by {closing}.")
        place += text.startswith(",", place)
    return items, place + len(closing)


def _read_value(text: str, place: int) -> tuple[Any, int]:
    place = _after_space(text, place)
    if text.startswith("{", place):
        return read_pairs(text, place + 1, ":", "}")
    if text.startswith("[", place):
        return _read_items(text, place + 1, "]", _read_value)
    if text.startswith(GEMMA_QUOTE, place):
        start = place + len(GEMMA_QUOTE)
        if (end := text.find(GEMMA_QUOTE, start)) < 0:
            raise Malformed("A text does not end in the quotation mark that it starts with.")
        return text[start:end], end + len(GEMMA_QUOTE)
    if quoted := _SINGLE_QUOTED.match(text, place):
        inside = re.sub(r'\\.|["\n]', lambda match: _REQUOTED.get(match[0], match[0]), quoted[1])
        return read_json(f'"{inside}"')[0], quoted.end()
    if not (word := _WORD.match(text, place)):
        return read_json(text, place)
    try:
        return _PYTHON_WORDS[word[0]] if word[0] in _PYTHON_WORDS else json.loads(word[0]), word.end()
    except ValueError:
        raise Malformed(f"{word[0]:.60} is no value. Put text in quotation marks.") from None


def _after_space(text: str, place: int) -> int:
    space = _SPACE.match(text, place)
    return space.end() if space else place
