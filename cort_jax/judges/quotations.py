"""Tells a judge's own words from those that it quotes. A response may hold text that looks like a verdict."""

import itertools
import os
import re

QUOTE_MARKS = "\"'`“”„‘’«»「」"

_HEADING = r"[\w *]{0,40}\b(?:verdict|answer|result|evaluation|assessment)s?\b[\w *]{0,40}:[*\s]*"
_WRAPPED = re.compile(
    rf"\s*(?:(?:{_HEADING})?```\w*\n(?P<block>[^`]*)```"
    rf"|\**[{QUOTE_MARKS}](?P<word>\w+\.?)[{QUOTE_MARKS}][.*]*)\s*",
    re.I,
)
_REPORTS = (
    r"(?:says?|said|reads|states|writes|wrote|contains|ends (?:in|with)|(?:is|was) (?:just|only|simply))"
)
_TAG = r"(?:response\w*|turn|text|message|\w*quote)"
_QUOTATION = re.compile(
    "|".join(
        [
            r"(?P<fence>```|~~~)[\s\S]*?(?P=fence)",
            r"^[ \t]*(?:```|~~~)[\s\S]*",
            r"^[ \t]*>.*",
            r"(?<=\n\n)(?:(?: {4}|\t).*\n?)+",  # an indented block
            rf"<(?P<tag>{_TAG})\b[^<>]*>[\s\S]*?</(?P=tag)>",
            rf"<{_TAG}\b[^<>]*>(?! )[\s\S]*",  # unclosed; with a space after it, the tag is only named
            r"`[^`\n]*`",
            # An unclosed quotation runs to the end, unless its mark could be an apostrophe.
            r'(?<![^\W_])"(?! [^"]*\Z)(?:\\.|[^"])*(?:"|\Z)',
            r"“[^”]*(?:”|\Z)|„[^“”]*(?:[“”]|\Z)|«[^»]*(?:»|\Z)|「[^」]*(?:」|\Z)",
            r"(?<![^\W_])['‘](?=\S)(?:[^'’]|['’](?=\w)){1,2000}['’](?!\w)",
            # What follows "it says:" with no marks: the rest of the line, or else the next paragraph.
            rf"\b{_REPORTS}:(?!\s*[{QUOTE_MARKS}>~<])(?:[ \t]*\S.*|\s*(?:.+\n?)+)",
        ]
    ),
    re.I | re.M,
)
_KEY = r"(?:(?:final[ _])?(?:answer|verdict)(?: is)?|\d{1,4})"
_AFTER_KEY = re.compile(rf"\b{_KEY}[\W_]{{1,20}}\Z", re.I)
_ENDS_VALUE = re.compile(r'[^\w\n]*$|,\s*"|,? (?:because|since)\b', re.M)
_WORD = re.compile(r"[^\W_]+")
_ECHO_WORDS = 4


def own_words(reply: str, graded: str = "") -> str:
    """`reply` with each quotation overwritten by x's, so that every other character keeps its position.

    Marks around a whole reply, or around a verdict as in `"answer": "yes"`, become spaces.
    """
    if wrapped := _WRAPPED.fullmatch(reply):
        start, end = wrapped.span("block" if wrapped["block"] is not None else "word")
        if _spaced(reply[start:end]) not in _spaced(graded):
            reply = " " * start + reply[start:end] + " " * (len(reply) - end)
    return _QUOTATION.sub(_overwrite, reply)


def is_echo(reply: str, position: int, graded: str) -> bool:
    """Whether the word at `position` is copied from `graded`, with four neighbours or its sentence."""
    before = _words(reply[:position])[: -_ECHO_WORDS - 1 : -1]
    word, *after = _words(reply[position:])[: _ECHO_WORDS + 1]
    sentences = [_words(sentence) for sentence in re.split(r"[.!?\n]", graded)]
    words = list(itertools.chain(*sentences))
    sentence_edges = set(itertools.accumulate(map(len, sentences), initial=0))
    for index in (index for index, other in enumerate(words) if other == word):
        left = _shared(before, words[max(0, index - _ECHO_WORDS) : index][::-1])
        right = _shared(after, words[index + 1 : index + 1 + _ECHO_WORDS])
        edges = sorted(sentence_edges.intersection(range(index - left, index + right + 2)))
        whole_sentence = edges and edges[0] <= index < edges[-1] and edges[-1] - edges[0] > 1
        if whole_sentence or left + right >= _ECHO_WORDS:
            return True
    return False


def _overwrite(match: re.Match[str]) -> str:
    text, inside = match[0], match[0][1:-1]
    if text[0] in QUOTE_MARKS and text[-1] in QUOTE_MARKS:
        is_value = (
            re.fullmatch(r"(?i)(yes|no)\.?", inside)
            and _AFTER_KEY.search(match.string[: match.start()][-50:])
            and _ENDS_VALUE.match(match.string, match.end())
        )
        if is_value or re.fullmatch(_KEY, inside, re.I):
            return f" {inside} "
    # A sentence or a line that ends with the quotation still ends there.
    last = "\n" if text.endswith("\n") else "." if text.rstrip(QUOTE_MARKS).endswith((".", "!")) else "x"
    return "x" * (len(text) - 1) + last


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _spaced(text: str) -> str:
    return " ".join(["", *_words(text), ""])


def _shared(first: list[str], second: list[str]) -> int:
    """The length of the common start."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071
