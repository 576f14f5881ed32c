"""Reads a file of rules as people type it: with bullets, numbers, headings and lists under a lead-in."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cort_jax.errors import UserError

MAX_RULES = 200
MAX_RULE_CHARACTERS = 2000
_MAX_FILE_CHARACTERS = 200_000

_LABEL = re.compile(
    r"(?:[-*+>](?=\s|[A-Za-z][^*]*$)|[•◦▪■●○‣·–—✓✔✅☐\uf0b7\uf0a7]\ufe0f?|\[[ xX]?\]"
    r"|\(?(?:\d{1,3}|[a-z]|[ivx]{2,4})\)|\d{1,3}(?:\.\d{1,2})*\.(?!\d)|[a-z]\.(?=\s)"
    r"|\d{1,3}(?=\t| [-–] [A-Z]|: [A-Z])(?: [-–]|:)?"
    r"|(?i:rule) #?\d{1,3}\s?[-–:.)]|#\d{1,3}[:.)]?(?=\s))\s*"
)
_EMPHASIS = re.compile(r"""(?<![\w"'“‘*])(\*{1,2}|__)(?=[\w"'“‘])(.+?)\1(?![\w*])""")
_TITLE = re.compile(r"(?i)(?:[\w'’&-]+ ){0,4}(?:rules|guidelines|guide)(?: for [\w ]+)?(?: \(?v?[\d.]+\)?)?")
_COMMAND = re.compile(r"(?i)\b(?:follow|use|obey|respect|explain|break|mention|cite|quote|never|not|no|to)\b")
# A heading with one of these words changes what the lines under it mean.
_LEADS_IN = re.compile(
    r"(?i)\b(?:never|not|no|don['’]?ts?|avoid|banned|forbidden|prohibited|always|must|should|if|when|unless|"
    r"for|only|except|include|required|say|use|with|mention)\b"
)
_GENERAL = re.compile(
    r"(?i).*\b(?:rules|guidelines|guide)\b.*|(?:please )?(?:do['’]?s?|always)"
    r"(?: (?:and|&) don['’]?ts)?|(?:general|basics|style|tone|voice|length|format(?:ting)?|language|wording|"
    r"punctuation|content|structure|other|misc|vocabulary|words|greetings?|sign-?offs?|and|&|of|[ ,/])+"
)
_CONDITION = re.compile(
    r"(?i)\b(?:if|when|unless|except)\b|\bfor (?!(?:\w+ )?(?:replies|responses|team|bot)$)"
)
_DONTS = re.compile(r"(?i)don['’]?ts|things to avoid|what not to do")
_NEGATED = re.compile(r"(?i)(?:never|do not|don['’]?t|no|avoid)\b")
_OF_WORDS = re.compile(r"(?i)\b(?:words?|phrases?|terms?|say)\b")


class Line(NamedTuple):
    """A rule, or a heading that is none."""

    number: int
    text: str
    is_heading: bool = False


class _Typed(NamedTuple):
    number: int
    text: str
    indent: int
    is_item: bool
    is_heading: bool
    follows_gap: bool


def read_rule_lines(path: Path) -> list[Line]:
    lines = list(_with_lead_ins(_typed_lines(_read_text(path))))
    rules = [line for line in lines if not line.is_heading]
    if not rules:
        raise UserError(f"{path} has no rules. Write one on each line, such as: Keep it under 60 words.")
    if len(rules) > MAX_RULES:
        raise UserError(f"{path} has {len(rules):,} rules, over the limit of {MAX_RULES}. Keep fewer.")
    for rule in rules:
        if len(rule.text) > MAX_RULE_CHARACTERS:
            raise UserError(
                f"{path}, line {rule.number}: the rule is over the limit of {MAX_RULE_CHARACTERS:,} "
                "characters. Divide it into several."
            )
    return lines


def _read_text(path: Path) -> str:
    not_text = UserError(f"{path} is not plain UTF-8 text. Save it as UTF-8 text, with a rule on each line.")
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Give a text file with a rule on each line.") from None
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text or text.startswith(("{\\rtf", "%PDF")):
        raise not_text
    if len(text) > _MAX_FILE_CHARACTERS:
        raise UserError(f"{path} is over the limit of {_MAX_FILE_CHARACTERS:,} characters. Is it the rules?")
    return re.sub("[\u200b\u2060\ufeff\u00ad]", "", unicodedata.normalize("NFC", text))


def _typed_lines(text: str) -> list[_Typed]:
    """Without their bullets and emphasis. An item that wraps, or a sentence that does, is one line."""
    lines: list[_Typed] = []
    follows_gap = True
    for number, raw in enumerate(text.split("\n"), 1):
        body = raw.strip()
        if not any(map(str.isalnum, body)):  # blank, or a line of dashes
            follows_gap = True
            continue
        indent = len(raw) - len(raw.lstrip())
        is_item = _LABEL.match(body) is not None
        for _ in range(2):  # a bullet, and then a number or a box
            body = body[label.end() :] if (label := _LABEL.match(body)) else body
        is_heading = re.match(r"#+\s", body) is not None
        body = " ".join(body.lstrip("#").split() if is_heading else body.split())
        if len(body) <= MAX_RULE_CHARACTERS:
            body = _EMPHASIS.sub(r"\2", body)
        line = _Typed(number, body, indent, is_item, is_heading or body.endswith(":"), follows_gap)
        if lines and _continues(lines[-1], line):
            lines[-1] = lines[-1]._replace(text=f"{lines[-1].text} {body}", is_heading=line.is_heading)
        else:
            lines.append(line)
        follows_gap = False
    return lines


def _continues(last: _Typed, line: _Typed) -> bool:
    if line.is_item or line.follows_gap or last.is_heading:
        return False
    is_unfinished = re.search(r"(?:,|\b(?:and|or|the|a|of|than|to|with|unless|if))$", last.text[-10:])
    is_sequel = re.match(r"(?i)unless\b|except\b", line.text)
    return bool(is_unfinished or is_sequel or (last.is_item and line.indent > last.indent))


def _with_lead_ins(lines: list[_Typed]) -> Iterator[Line]:
    """A heading such as "Never say:" or "For refunds:" is part of each rule under it."""
    index = 0
    while index < len(lines):
        line = lines[index]
        title = line.text.rstrip(": ")
        is_title = index == 0 and _TITLE.fullmatch(title) and not _COMMAND.search(title)
        under = _lines_under(line, lines[index + 1 :]) if line.is_heading else []
        is_general = _GENERAL.fullmatch(title) and not _CONDITION.search(title)
        leads_in = line.text.endswith(":") or _LEADS_IN.search(title) or _DONTS.fullmatch(title)
        if under and leads_in and not is_general:
            yield from _led_by(line.number, title, under)
            index += len(under)
        else:
            yield Line(line.number, _unwrapped(line.text), line.is_heading or bool(is_title))
        index += 1


def _unwrapped(rule: str) -> str:
    """A spreadsheet puts quotes around a whole rule, and doubles those inside it."""
    wrapped = re.fullmatch(r'["“]((?:[^"“”]|"")+)["”]', rule)
    return wrapped[1].replace('""', '"') if wrapped else rule


def _lines_under(heading: _Typed, following: list[_Typed]) -> list[_Typed]:
    under: list[_Typed] = []
    for line in following:
        is_nested = line.indent > heading.indent
        if line.is_heading or (heading.is_item and not is_nested):
            break
        if under and (line.is_item != under[0].is_item or line.indent < under[0].indent):
            break
        if under and line.follows_gap and not (is_nested or line.is_item):
            break
        under.append(line)
    return under


def _led_by(number: int, title: str, under: list[_Typed]) -> Iterator[Line]:
    if _DONTS.fullmatch(title):
        title = "Don't"
    if _OF_WORDS.search(title) and not _CONDITION.search(title):
        items = (line.text.rstrip(",;") for line in under)
        yield Line(number, f"{title}: {', '.join(items)}")
        return
    for line in under:
        is_already_negated = _NEGATED.fullmatch(title) and _NEGATED.match(line.text)
        yield Line(line.number, line.text if is_already_negated else f"{title}: {line.text}")
