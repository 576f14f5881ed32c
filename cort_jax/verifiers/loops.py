"""Tells whether a text repeats itself degenerately, as a model does when its sampling falls into a cycle.

Prose loops after a few repeats. Lists, tables, code and formulas repeat by nature, so they need many more.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

# The longest cycle that is sought, in tokens and in sentences. The bound keeps the time linear.
_LONGEST_CYCLE = 48

_IDEOGRAPH = r"\p{Han}\p{Hiragana}\p{Katakana}"
_UNSPACED = _IDEOGRAPH + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
# A token is at most 24 characters, so that a cycle inside one endless word or number shows too.
_TOKEN = regex.compile(rf"\d[\d.,]{{0,22}}\d|{_LETTER}(?:{_LETTER}|['’-](?={_LETTER})){{0,23}}|\S", regex.V1)
_IS_IDEOGRAPH = regex.compile(f"[{_IDEOGRAPH}]").match
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]").match
_IS_WORD = regex.compile(r"[\p{L}\p{N}]").match

_SENTENCE_MARKS = frozenset(".!?。！？।؟…")
_COMMAS = frozenset(",;，、；،")
_PROSE_MARKS = _SENTENCE_MARKS | _COMMAS | frozenset(":：\"'“”‘’「」—")
_SENTENCE_BREAK = regex.compile(r"(?<=[.!?…][\"”]?)\s+|(?<=[。！？।؟])")
_LIST_LABEL = regex.compile(r"\s*(?:[-*•]|\d{1,4}[.)])\s+")
_TABLE_OR_CODE = regex.compile(r"\t| {2}|.*\|")
_ROW_OF_NUMBERS = regex.compile(r"(?:[-\d.]++ ++)++[-\d.]*+")


class _Line(NamedTuple):
    text: str
    is_prose: bool


class _Sentence(NamedTuple):
    tokens: tuple[str, ...]
    stands_alone: bool  # it has a closing mark and no list label


def loops(text: str) -> bool:
    """Whether a word, a phrase or a sentence follows itself more often than sound writing has it."""
    lines = list(_lines(text.casefold().replace("**", "")))
    return _tokens_loop(lines) or _sentences_loop(lines)


def _lines(text: str) -> Iterator[_Line]:
    lines = text.splitlines()
    is_matrix = sum(bool(_ROW_OF_NUMBERS.fullmatch(line)) for line in lines) > 1
    in_fence = False
    for line in lines:
        in_fence ^= line.lstrip().startswith("```")
        is_laid_out = _TABLE_OR_CODE.match(line) or (is_matrix and _ROW_OF_NUMBERS.fullmatch(line))
        yield _Line(line, is_prose=not (in_fence or is_laid_out))


def _tokens_loop(lines: Sequence[_Line]) -> bool:
    tokens: list[str] = []
    in_prose: list[bool] = []
    for line in lines:
        found = _TOKEN.findall(line.text)
        tokens += found
        in_prose += [line.is_prose] * len(found)
    for start, period, length in _cycles(tokens):
        cycle = tokens[start : start + period]
        if _is_too_long(cycle, length, all(in_prose[start : start + length])):
            return True
    return False


def _is_too_long(cycle: Sequence[str], length: int, in_prose: bool) -> bool:
    """Whether `length` tokens that go round `cycle` are a loop."""
    repeats = length / len(cycle)
    words = _count_words(cycle)
    if not words:  # a rule under a heading, or in a table
        return length >= 256
    marks = {token for token in cycle if not (_IS_WORD(token) or _IS_UNSPACED(token))}
    lists_numbers = bool(marks & _COMMAS) and not any(token[0].isalpha() for token in cycle)
    if not in_prose or lists_numbers or marks - _PROSE_MARKS:
        return repeats >= 20 or (repeats >= 5 and length >= 120)
    if words > 2:  # the last repeat may lack its linking word
        return repeats * words >= 3 * words - 1
    if words > 1 or marks & _SENTENCE_MARKS:
        return repeats >= 3
    return repeats * words >= (6 if marks & _COMMAS else 4)


def _sentences_loop(lines: Sequence[_Line]) -> bool:
    sentences = [sentence for line in lines if line.is_prose for sentence in _sentences(line.text)]
    for start, period, length in _cycles([sentence.tokens for sentence in sentences]):
        cycle = sentences[start : start + period]
        worded = [each for each in cycle if _count_words([t for t in each.tokens if t[0].isalpha()]) >= 3]
        if worded and length >= period * (2 if any(each.stands_alone for each in worded) else 4):
            return True
    return False


def _sentences(line: str) -> Iterator[_Sentence]:
    label = _LIST_LABEL.match(line)
    for sentence in _SENTENCE_BREAK.split(line[label.end() :] if label else line):
        if tokens := tuple(_TOKEN.findall(sentence)):
            yield _Sentence(tokens, stands_alone=not label and not _SENTENCE_MARKS.isdisjoint(tokens[-2:]))


def _count_words(tokens: Sequence[str]) -> float:
    """Without spaces, a word is about two ideographs, or four letters of a script such as Thai."""
    return sum(
        0.5 if _IS_IDEOGRAPH(token) else 0.25 if _IS_UNSPACED(token) else bool(_IS_WORD(token))
        for token in tokens
    )


def _cycles(items: Sequence[object]) -> Iterator[tuple[int, int, int]]:
    """The start, the shortest period and the length of each stretch that goes round twice or more."""
    numbers: dict[object, int] = {}
    ids = np.array([numbers.setdefault(item, len(numbers)) for item in items])
    seen = set()
    for period in range(1, min(_LONGEST_CYCLE, len(ids) // 2) + 1):
        repeated = ids[period:] == ids[:-period]
        if np.count_nonzero(repeated) < period:
            continue
        stretches = np.flatnonzero(np.diff(repeated, prepend=False, append=False)).reshape(-1, 2)
        for start, end in stretches[stretches[:, 1] - stretches[:, 0] >= period].tolist():
            length = end - start + period
            if (start, length) not in seen:
                seen.add((start, length))
                yield start, period, length
