"""Divides a rule into clauses, and finds the demands of each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cort_jax.rules.counts import read_count
from cort_jax.rules.demands import Check, Demand, Limit, Unclear
from cort_jax.rules.forms import read_form
from cort_jax.rules.mentions import (
    read_frequency,
    read_options,
    read_preference,
    read_presence,
    read_start_or_end,
)
from cort_jax.rules.quotations import MARK, Quotations
from cort_jax.rules.vocabulary import UNIT, symbols, unit_of


def any_case(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_SEPARATOR = any_case(
    r"((?:(?<!\b[a-z])(?<!\bmax|\bmin|\betc)[.!]\s+|;\s*|,(?!\d{3})\s*|\s+[-–]+\s+|\s*—\s*|\s*\(|\)[.,]?\s*"
    rf"|:\s+|(?<={MARK.pattern})\s+(?=(?-i:[A-Z][a-z])))(?:(?:and|but|or|nor|then|plus)\s+)?"
    r"|\s+(?:and|but|or|nor|&)\s+"
    r"|\s+(?=(?:with no|without|even|regardless|no matter)\b))"
)
_VERBS = (
    "be|stay|sound|remain|keep|use|say|write|reply|respond|answer|include|mention|add|ask|offer|give|provide|"
    "thank|greet|apologi[sz]e|acknowledge|explain|address|show|make|start|begin|end|close|finish|sign|"
    "suggest|promise|blame|share|discuss|reveal|tell|get|stick|focus|avoid|swear|guess|speculate|recommend|"
    "confirm|summari[sz]e|cite|treat|maintain|put|repeat|invent|lie|argue|refer|point|exceed|go|spell|"
    "empathi[sz]e|reassure|encourage|praise|check|describe|list|lead|state|help|speak|talk|call|quote"
)
IMPERATIVE = any_case(rf"(?:(?:please|also|always) )*(?:{_VERBS})\b")
NEGATIVE = any_case(r"(?:(?:please|also) )*(?:never|do not|don['’]?t|avoid|no)\b(?: use| using| include)?\b")
EMPHASIS = any_case(
    r"please|thanks|thank you|ever|always|period|full stop|seriously|at all|no exceptions?|inclusive|also|"
    r"not (?:even )?(?:one|once|a single one)|none(?: at all)?|no more|no less|no fewer|every time|important|"
    r"(?:add |with )?nothing (?:else|more|(?:before or )?after(?: it| that)?)|verbatim|word for word|"
    r"(?:in )?(?:those|these|that|the) exact (?:words?|phrases?|wording)|literally|"
    r"exactly (?:that|as written)|"
    r"no other words (?:should|may) follow.{0,15}|"
    r"note|remember|rule|style|length|format(?:ting)?|tone|punctuation|wording|without exception|finally|"
    r"(?:including|counting) spaces|spaces included|case[- ]insensitive|(?:in )?any case|"
    r"s['’]il vous pla[iî]t|por favor|bitte|per favore|pls|plz|thx|ok|okay|of course|sorry|"
    r"no excuses|non-negotiable|(?:hard|strict) (?:limit|rule)|that['’]s (?:it|all)|brevity|"
    r"in (?:your|every|each) (?:entire )?(?:reply|response|answer)|"
    r"(?:even (?:if|when)|regardless|no matter|whatever)\b[^.;]*|[^\w\s]{1,3}"
)
_MOST_CLAUSES = 24


class Clause(NamedTuple):
    """`demands` is None if no check means it. `separator` is what stood before it."""

    separator: str
    text: str
    demands: list[Demand] | None


class Entangled(Exception):
    """One clause may change what another means."""


def read_clause(text: str, phrases: Sequence[str], nearby_unit: str | None) -> list[Demand] | None:
    clause = symbols(text)
    for read in (read_preference, read_options, read_form, read_start_or_end, read_presence, read_frequency):
        if demands := read(clause, phrases):
            return demands
    return read_count(clause, nearby_unit)


def _read_pair(text: str, phrases: Sequence[str]) -> list[Demand] | None:
    """Two demands on the whole response with no mark between, as in "reply in French in under 50 words"."""
    for joint in re.finditer(r"(?i) (?:in|of|using) ", text):
        first = read_clause(text[: joint.start()], phrases, None) or []
        if len(first) != 1 or NEGATIVE.match(text):
            continue
        second = read_clause(f"in {text[joint.end() :]}", phrases, None)
        if second and (_is_of_the_whole(first[0]) or _is_language(second[0])) and not MARK.search(text):
            return first + second
    return None


def _is_language(demand: Demand) -> bool:
    return isinstance(demand, Check) and demand.name == "language:response_language"


def _is_of_the_whole(demand: Demand) -> bool:
    single = [Limit(unit, 1, 1) for unit in ("sentence", "paragraph", "line")]
    return _is_language(demand) or demand in (*single, Limit("Markdown mark", most=0))


def divide(quotations: Quotations) -> tuple[list[Clause], Unclear | None]:
    """From each place, takes the longest stretch that a reader knows. Also gives any doubt about one."""
    pieces = ["", *_SEPARATOR.split(quotations.masked.strip().rstrip(".!;,)"))]
    separators, texts = pieces[::2], pieces[1::2]
    if len(texts) > _MOST_CLAUSES:  # only a list of words is that long
        return [Clause("", quotations.masked, read_clause(quotations.masked, quotations.phrases, None))], None
    units = re.findall(UNIT, symbols(quotations.masked))
    nearby_unit = unit_of(units[0]) if units else None
    clauses: list[Clause] = []
    doubt = None
    start = 0
    while start < len(texts):
        lead = _shared_negation(clauses, separators[start:], texts[start:])
        for end in range(len(texts), start, -1):
            text = lead + "".join(pieces[2 * start + 1 : 2 * end])
            try:
                demands = read_clause(text, quotations.phrases, nearby_unit)
                demands = demands or _read_pair(text, quotations.phrases)
            except Unclear as unclear:
                doubt = unclear
                demands = []
            if demands is not None:
                break
        clauses.append(Clause(separators[start], text, demands))
        start = end
    return clauses, doubt


def _shared_negation(before: Sequence[Clause], separators: Sequence[str], texts: Sequence[str]) -> str:
    """The words that the last clause lends to this one, as in "never swear or use emoji"."""
    text = texts[0]
    negation = NEGATIVE.match(before[-1].text) if before else None
    joiner = separators[0].strip().lower()
    if negation is None or NEGATIVE.match(text) or not re.fullmatch(r",|,? ?(?:or|nor|and)", joiner):
        return ""
    if EMPHASIS.fullmatch(text):
        return ""
    is_list_with_or = re.match(r"(?:,\s*\|)*,?\s*n?or\b", "|".join(separators).lower())
    if IMPERATIVE.match(text):
        # In "don't be dull, use emoji or hashtags", the "or" does not join verbs.
        if is_list_with_or and not IMPERATIVE.match(texts[is_list_with_or[0].count("|")]):
            raise Entangled
        return "Do not " if is_list_with_or else ""
    first = before[-1].text[negation.end() :]
    is_qualified = re.search(r"\d|\b(?:not|only|always|just)\b", text, re.IGNORECASE)
    is_noun = len(text.split()) <= 2 and not is_qualified
    if is_noun and (before[-1].demands or len(first.split()) == 1) and not IMPERATIVE.match(first.strip()):
        return f"{negation[0]} "
    if is_list_with_or:
        raise Entangled
    return ""
