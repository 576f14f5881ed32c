"""Finds the final answer in a solution."""

import re

from cort_jax.verifiers.normal_form import CHOICE, SCALES, has_prose, normal_form
from cort_jax.verifiers.numbers import NUMBER

# How far past a marker the answer is sought, and after how many markers. Responses that loop have thousands.
_REACH = 1000
_MARKERS = 50

ANSWER_PHRASE = re.compile(r"\banswer\b[*_]{0,2}(?: to (?:\w+ ){1,3}?(?=is))? ?(?:is\b|:)", re.IGNORECASE)
_BRACE = re.compile(r"\\(?:boxed|fbox) ?\{|\\.|[{}]", re.DOTALL)
_MATH_SPAN = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$([^$\n]+?)(?<!\\)\$(?!\d)", re.DOTALL
)
_LEAD_IN = re.compile(r"^(?:[\s:*_]|\b(?:option|choice|approximately|about|therefore|thus)\b,?)+", re.I)
_SENTENCE_END = re.compile(r"\.[*_]*(?:\s|$)|\n|[,;]? (?:because|since|which|so|as)\b")
_REMARK = re.compile(r"(?:in|un)?(?:not|correct|right|wrong|known|clear|valid|deed|the|as)\b", re.IGNORECASE)
_LIST_START = re.compile(r"[:* \r]*\n\s*1[.)] ")
_WORKING_START = re.compile(r"[A-Za-z]{2}.*\d|\d[^\n]*=", re.DOTALL)
_QUANTITY = re.compile(
    rf"(?:(?<![\w.,/])\d{{1,9}} (?=\d/\d)|(?<![\w.,/])\d{{1,9}} ?(?=\\[dt]?frac))?{NUMBER.pattern}"
    rf"(?: ?\\?%| (?:percent|{'|'.join(SCALES)})\b)?"
)


def extract_answer(text: str) -> str | None:
    """What follows `####`, else what is in `\\boxed{}`, else what follows "answer is", else the last number.

    Of several of one kind the last wins. A response that is only a choice letter or a formula is its own
    answer. Pass the text without its thinking block.
    """
    text = text.strip()
    if marked := _after_hashes(text) or _boxed(text) or _after_phrase(text):
        return marked
    if "\n" not in text and len(text) <= _REACH:
        formula = ("\\" in text or "^" in text) and not has_prose(text)
        if formula or normal_form(text).choice:
            return text
    return _last_number(text)


def gold_answer(text: str) -> str | None:
    """The answer in an `answer` field, which holds either a worked solution or the answer alone."""
    text = text.strip()
    if "####" in text:
        return text.rpartition("####")[2].strip().partition("\n")[0] or None
    if marked := _boxed(text) or _after_phrase(text):
        return marked
    return (_last_number(text) if "\n" in text and "\\begin" not in text else None) or text or None


def _last_number(text: str) -> str | None:
    lines = map(_QUANTITY.findall, reversed(text.splitlines()))
    return next((numbers[-1] for numbers in lines if numbers), None)


def _after_hashes(text: str) -> str | None:
    pieces = text.split("####")[1:][-_MARKERS:]
    for distance, piece in enumerate(reversed(pieces)):
        line, _, rest = piece.strip().partition("\n")
        line = line[:_REACH].strip("#: \r")
        if not line or ANSWER_PHRASE.search(line):
            continue
        if boxed := _boxed(line):
            return boxed
        form = normal_form(line)
        # `####` also opens a Markdown heading, which has words and is followed by its section.
        closes = distance == 0 and not rest and not re.match(r"\W*(?:step\b|\d+\. )", line, re.IGNORECASE)
        if form.number is not None or (form.choice and not has_prose(line)):
            return line
        if closes and (answer := _opening_answer(line)):
            return answer
    return None


def _boxed(text: str) -> str | None:
    if "\\boxed" not in text and "\\fbox" not in text:
        return None
    opened: list[int | None] = []
    last = (0, 0)
    for match in _BRACE.finditer(text):
        token = match[0]
        if token == "}":
            start = opened.pop() if opened else None
            if start is not None and start > last[0] and text[start : match.start()].strip():
                last = (start, match.start())
        elif token != "\\{" and token.endswith("{"):
            opened.append(None if token == "{" else match.end())
    return text[slice(*last)].strip() or None


def _after_phrase(text: str) -> str | None:
    for match in reversed(list(ANSWER_PHRASE.finditer(text))[-_MARKERS:]):
        following = text[match.end() : match.end() + _REACH]
        # "Answer:" often introduces the whole working, whose first number is not the result.
        is_working = match[0].endswith(":") and _WORKING_START.match(_LEAD_IN.sub("", following))
        if not (is_working or _LIST_START.match(following)) and (answer := _opening_answer(following)):
            return answer
    return None


def _opening_answer(text: str) -> str | None:
    """The answer with which `text` begins, or None if it begins with a remark such as "correct"."""
    text = _LEAD_IN.sub("", text)
    phrase = _SENTENCE_END.split(text, maxsplit=1)[0].strip(" \r*_")
    span = _MATH_SPAN.match(text)
    if span and span.end() >= len(phrase):
        return span[span.lastindex or 0].strip() or None
    if choice := CHOICE.match(phrase):
        form = normal_form(phrase)
        return choice[0] if form.choice and form.number is None else phrase
    if not has_prose(phrase):
        return phrase if re.search(r"\w", phrase) else None
    if "=" in phrase and (result := _QUANTITY.search(phrase.rpartition("=")[2])):
        return result[0]
    span, number = _MATH_SPAN.search(phrase), _QUANTITY.search(phrase)
    if span and not has_prose(span[0]) and (not number or span.start() <= number.start()):
        return span[span.lastindex or 0].strip() or None
    if number:
        return None if phrase.lower().startswith("not ") else number[0]
    return phrase if len(phrase.split()) <= 3 and not _REMARK.match(phrase) else None
