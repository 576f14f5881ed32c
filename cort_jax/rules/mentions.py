"""Reads a clause that bans or requires something: quoted words, or a unit such as emoji."""

import re
from collections.abc import Sequence

from cort_jax.rules.counts import ALWAYS_PRESENT, has_one_number, read_bounds, without_number
from cort_jax.rules.demands import Check, Demand, Limit, Unclear
from cort_jax.rules.quotations import has_blank
from cort_jax.rules.vocabulary import (
    QUOTE,
    UNIT,
    is_negated,
    is_only,
    symbol_of,
    unit_of,
    unit_of_mark,
    word_set,
)
from cort_jax.verifiers.constraints.as_worded.text import count_mentions

_ITEM = r"[QU]\d+"
_LIST = re.compile(rf"{_ITEM}(?:(?: (?:,|or|nor|and|/|any|an?))* {_ITEM})*")
_QUOTES = rf"{QUOTE}(?:(?: (?:,|or|nor|and|/))* {QUOTE})*"
_WORD = symbol_of("word")
# "Banned words:", "any of these phrases" and the like, before a list of quotations.
_LIST_HEADING = re.compile(
    rf"\b(?:(?:these|those|the following|following|the|this|filler|buzz) )*(?:{_WORD}|phrases?|terms?|"
    r"keywords?|expressions?|buzzwords)\b(?: (?:or|and|/) phrases)?|\b(?:these|the following|this)\b"
)
_ONE_OF = re.compile(r"\b(?:LEAST )?1(?: LEAST)? of\b|\beither\b|\bany of\b")
_PUTS_IN = word_set(
    """say says saying said mention mentions mentioned mentioning include includes included including
    contain contains containing add adding put putting appear appears use uses using used insert feature
    have has with in as format formatted structure present provide required mandatory need needs write
    work"""
)
_AROUND = _PUTS_IN | word_set(
    "NOT WITHOUT into anywhere somewhere whatsoever both the formatting form give return"
)
_IN_BANS = word_set(
    """any all allowed permitted ok okay acceptable may can send share reveal post type text at entirely
    completely from"""
)
_STYLES = {"Markdown mark", "HTML tag", "bold phrase", "italic phrase", "digit", "code block"}
_START = (
    r"(?:start(?:s|ing)?|begin(?:s|ning)?|open(?:s|ing|er)?|lead|kick|prefix|preface|greet(?:ing)?|first)"
)
_END = r"(?:end(?:s|ing)?|finish(?:es)?|clos(?:es?|ing)|concludes?|sign(?:ed|s|-?off|ature)?|wrap|last|final)"
_AT_AN_END = word_set("NOT WITHOUT off up out on the very exactly EXACTLY may can saying say at only put")
_LINES = "|".join(symbol_of(unit) for unit in ("character", "word", "sentence", "line"))
_LISTS = "|".join(symbol_of(unit) for unit in ("bullet point", "numbered item"))
_CLOSING_MARKS = {"question": "?", "question mark": "?", "exclamation mark": "!", "full stop": "."}
_PREFERENCES = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<lead>.*?)(?P<good>{_QUOTES}) (?:, |and |but )*(?:NOT|instead of|rather than|in place of|MORE) "
        rf"(?P<bad>{_QUOTES})",
        rf"(?P<lead>.*?)(?:replace|swap|change) (?P<bad>{_QUOTES}) (?:with|for|by|to) (?P<good>{_QUOTES})",
        rf"(?P<lead>)instead of (?:saying )?(?P<bad>{_QUOTES}) (?:, )?(?:say|use|write) (?P<good>{_QUOTES})",
    )
]


def _texts(symbols: str, phrases: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(phrases[int(each[1:])] for each in re.findall(QUOTE, symbols)))


def _one_list(clause: str) -> tuple[str, str] | None:
    """The clause's list of things and the rest of it. Two lists may belong to verbs that differ."""
    lists = _LIST.findall(clause)
    return (lists[0], _LIST.sub("", clause)) if len(lists) == 1 else None


def _without_heading(clause: str) -> str:
    return " ".join(_LIST_HEADING.sub("", clause).split()) if re.search(QUOTE, clause) else clause


def _bans(texts: Sequence[str]) -> list[Demand]:
    words = [text for text in texts if not unit_of_mark(text)]
    marks: list[Demand] = [Limit(unit, most=0) for unit in map(unit_of_mark, texts) if unit]
    return [Check("keywords:forbidden_words", {"forbidden_words": words}), *marks] if words else marks


def read_presence(clause: str, phrases: Sequence[str]) -> list[Demand] | None:
    """As in "Never say X or Y", "no emoji", "always mention X"."""
    clause = _without_heading(clause)
    is_choice = _ONE_OF.search(clause) is not None
    found = _one_list(_ONE_OF.sub("", clause).replace("LEAST 1 times", ""))
    negated = is_negated(clause)
    if found is None or negated is None or re.search(rf"\bthe {UNIT}", clause):
        return None
    items, rest = found
    texts = _texts(items, phrases)
    units = [unit_of(each) for each in re.findall(UNIT, items)]
    if set(units) & set(ALWAYS_PRESENT) or any(map(has_blank, texts)):
        return None
    if "question" in units:
        if re.search(r"\b(?:answer|reply|respond)\b", rest.partition("ask")[0]):
            return None
        rest = re.sub(r"\bask(?:ing)?\b", "include", rest)
    if re.search(rf"\b(?:be|NOT get|keep|stay|make|it|as|answer|reply|respond)(?: with)? {QUOTE}", clause):
        return None  # the words may describe the reply, or be all of it
    if negated:
        is_ban = is_only(rest, _AROUND | _IN_BANS)
        return [*_bans(texts), *(Limit(unit, most=0) for unit in units)] if is_ban else None
    is_list = re.search(rf"\bbe (?:an? )?(?:{_LISTS})\b", clause)
    if not is_only(rest, _AROUND) or not (is_list or _PUTS_IN & set(rest.split())):
        return None
    joiners = set(items.split())
    if texts and not is_choice and ("/" in joiners or {"and", "or"} <= joiners):
        raise Unclear('it does not say which are all needed. Write "Include X and Y" or "Include X or Y".')
    if is_choice or joiners & {"or", "/"}:
        if units:
            return None
        return [Check("house:includes_one_of", {"phrases": texts})]
    if _STYLES & set(units) and re.search(rf"\b(?:in|as) (?:an? )?{UNIT}|use {symbol_of('digit')}", clause):
        return None  # "write in bold" is about the whole text
    required: list[Demand] = [Check("keywords:existence", {"keywords": texts})] if texts else []
    return [*required, *(Limit(unit, least=1) for unit in units)]


def read_frequency(clause: str, phrases: Sequence[str]) -> list[Demand] | None:
    """As in "Say X at most twice"."""
    clause = _without_heading(clause)
    texts = _texts(clause, phrases)
    if len(texts) != 1 or has_blank(texts[0]) or not has_one_number(clause):
        return None
    if not re.search(rf"\d (?:times?|uses?|{QUOTE})\b", clause):
        return None
    known = _AROUND | word_set(
        "MOST LEAST LESS MORE EXACTLY CAP FLOOR ABOUT time times only just per may can repeat"
    )
    if not is_only(without_number(re.sub(QUOTE, "", clause)), known):
        return None
    bounds = read_bounds(clause, "time")
    if bounds is None:
        return None
    least, most = bounds
    [keyword] = texts
    if unit := unit_of_mark(keyword):
        return [Limit(unit, least, most)]
    if bounds == (1, 1):
        return [Check("keywords:word_once", {"keyword": keyword})]
    if bounds == (1, None):
        return [Check("keywords:existence", {"keywords": texts})]
    limits = [("at least", least)] * bool(least) + ([] if most is None else [("less than", most + 1)])
    return [
        Check("keywords:frequency", {"keyword": keyword, "relation": relation, "frequency": frequency})
        for relation, frequency in limits
    ]


def read_start_or_end(clause: str, phrases: Sequence[str]) -> list[Demand] | None:
    """As in "Start with X", "sign off as X", "never end on a question"."""
    clause, names_a_line = re.subn(rf"\b(first|last|final|opening|closing) (?:{_LINES})\b", r"\1", clause)
    clause = re.sub(r"\b(first|last|final) (?:in|of) REPLY", r"\1", clause)
    clause = re.sub(r"\bgreet (?:the |every |each )?(?:customers?|users?|people|them)\b", "greet", clause)
    clause = re.sub(r" and NOT (?:else|after it|more)$| (?:by )?asking", "", clause)
    found = _one_list(_ONE_OF.sub("", _without_heading(clause)))
    negated = is_negated(clause)
    if found is None or negated is None:
        return None
    items, rest = found
    starts = re.search(rf"\b{_START}\b", rest)
    ends = re.search(rf"\b{_END}\b", rest)
    if bool(starts) == bool(ends) or not is_only(re.sub(rf"\b(?:{_START}|{_END})\b", "", rest), _AT_AN_END):
        return None
    if not negated and ("and" in items.split() or {"may", "can"} & set(rest.split())):
        return None
    texts = _texts(items, phrases)
    for unit in map(unit_of, re.findall(UNIT, items)):
        if starts or unit not in _CLOSING_MARKS or re.search(rf"\bthe {UNIT}", clause):
            return None
        texts.append(_CLOSING_MARKS[unit])
    # "The first line must have X" does not say where in the line.
    if any(map(has_blank, texts)) or (names_a_line and re.search(r"\b(?:has|have|uses?|in)\b(?! to)", rest)):
        return None
    name = f"house:{'not_' * negated}{'starts' if starts else 'ends'}_with"
    return [Check(name, {"phrases": texts})]


def read_preference(clause: str, phrases: Sequence[str]) -> list[Demand] | None:
    """The rule "say X, not Y" bans Y. It does not require X, which a response may have no use for."""
    match = next(filter(None, (pattern.fullmatch(clause) for pattern in _PREFERENCES)), None)
    if match is None or not is_only(match["lead"], {"say", "prefer", "spell"}):
        return None
    banned = _texts(match["bad"], phrases)
    # Checks ignore case, so they cannot tell "iPhone" from "Iphone".
    if any(count_mentions(good, bad) for good in _texts(match["good"], phrases) for bad in banned):
        return None
    return None if any(map(has_blank, banned)) else _bans(banned)


def read_options(clause: str, phrases: Sequence[str]) -> list[Demand] | None:
    """As in "Answer only X or Y"."""
    clause = re.sub(r"(?:, |and )*NOT (?:else|more)$|NOT but", "only", clause)
    if bare := re.search(r"\byes (?:or|/) NOT\b", clause):
        texts = ["yes", "no"]
        rest = clause.replace(bare[0], "")
    elif (found := _one_list(clause)) and re.search(r"\bor\b|/|\b1 of\b", clause) and "U" not in found[0]:
        texts = _texts(found[0], phrases)
        rest = found[1]
    else:
        return None
    known = word_set("only just either EXACTLY 1 of the these following simple")
    if len(texts) < 2 or not is_only(rest, known) or any("/" in text or has_blank(text) for text in texts):
        return None
    words = set(rest.split())
    if not re.search(r"\b(?:answer|reply|respond|output|REPLY)\b", rest) or {"use", "have"} & words:
        return None
    if not {"only", "just", "EXACTLY", "be"} & words:
        raise Unclear(
            'the reply may have to be just that, or to include it. Write "Answer only ..." or "Include ...".'
        )
    return [Check("format:options", {"options": "/".join(texts)})]
