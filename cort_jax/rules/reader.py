"""Reads one rule: divides it into clauses, and gives each to a check or to the judge.

A rule is divided only where its clauses stand alone. In any doubt about that, the judge gets all of it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from cort_jax.rules.asides import without_asides
from cort_jax.rules.counts import ALWAYS_PRESENT, read_count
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
from cort_jax.rules.subjects import Named, with_reply_named
from cort_jax.rules.verbs import with_plain_verb
from cort_jax.rules.vocabulary import QUOTE, UNIT, symbols, unit_of
from cort_jax.verifiers.constraints.as_worded.text import count_mentions


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_SEPARATOR = _pattern(
    r"((?:(?<!\b[a-z])(?<!\bmax|\bmin|\betc)[.!]\s+|;\s*|,(?!\d{3})\s*|\s+[-–]+\s+|\s*—\s*|\s*\(|\)[.,]?\s*"
    rf"|:\s+|(?<={MARK.pattern})\s+(?=(?-i:[A-Z][a-z])))(?:(?:and|but|or|nor|then|plus)\s+)?"
    r"|\s+(?:and|but|or|nor|&)\s+"
    r"|\s+(?=(?:with no|without|even|regardless|no matter)\b))"
)
# A clause with one of these words may be an exception to its neighbour, or may widen it.
_CONDITION = _pattern(
    r"\b(?:if|when\w*|unless|except\w*|where\w*|while|until|otherwise|only|provided|depending|however|"
    r"(?:al)?though|apart|aside|besides|once|sometimes|usually|may|can|could|allowed|fine|ok|okay|optional|"
    r"acceptable|cases?|instead|longer|more|them|those|each|similar|such|etc|the like|synonyms?|variants?|"
    r"equivalents?|others?)\b"
)
_VERBS = (
    "be|stay|sound|remain|keep|use|say|write|reply|respond|answer|include|mention|add|ask|offer|give|provide|"
    "thank|greet|apologi[sz]e|acknowledge|explain|address|show|make|start|begin|end|close|finish|sign|"
    "suggest|promise|blame|share|discuss|reveal|tell|get|stick|focus|avoid|swear|guess|speculate|recommend|"
    "confirm|summari[sz]e|cite|treat|maintain|put|repeat|invent|lie|argue|refer|point|exceed|go|spell|"
    "empathi[sz]e|reassure|encourage|praise|check|describe|list|lead|state|help|speak|talk|call|quote"
)
_IMPERATIVE = _pattern(rf"(?:(?:please|also|always) )*(?:{_VERBS})\b")
_NEGATIVE = _pattern(r"(?:(?:please|also) )*(?:never|do not|don['’]?t|avoid|no)\b(?: use| using| include)?\b")
_KEEP_IT = r"(?:keep|make) (?:it|things|the tone|(?:your |all )?(?:replies|answers|responses|messages)) "
_MANNER = _pattern(
    rf"(?:(?:please|always) )*(?:(?:be |stay |sound |remain |{_KEEP_IT})(?!an? |the )"
    r"|(?:use|keep|maintain) an? [\w ,]+ tone$"
    r"|(?:use|write in) (?:the )?\w+ (?:english|spelling|language|voice)$)"
)
_SHORT = _pattern(
    rf"(?:(?:please|always) )*(?:be |{_KEEP_IT})?(?:short|brief|concise|tight|succinct)(?: and sweet)?"
    r"(?: (?:replies|answers|responses))?(?: only)?"
    r"|(?:don['’]?t|do not|never) (?:ramble|waffle)|no (?:essays|rambling|walls of text)|brevity(?: matters)?"
    r"|go easy|less is more|get to the point"
)
_EMPHASIS = _pattern(
    r"please|thanks|thank you|ever|always|period|full stop|seriously|at all|no exceptions?|inclusive|also|"
    r"not (?:even )?(?:one|once|a single one)|none(?: at all)?|no more|no less|no fewer|every time|important|"
    r"(?:add |with )?nothing (?:else|more|(?:before or )?after(?: it| that)?)|verbatim|word for word|"
    r"no other words (?:should|may) follow.{0,15}|"
    r"note|remember|rule|style|length|format(?:ting)?|tone|punctuation|wording|without exception|finally|"
    r"(?:including|counting) spaces|spaces included|case[- ]insensitive|(?:in )?any case|"
    r"s['’]il vous pla[iî]t|por favor|bitte|per favore|pls|plz|thx|ok|okay|of course|sorry|"
    r"no excuses|non-negotiable|(?:hard|strict) (?:limit|rule)|that['’]s (?:it|all)|brevity|"
    r"in (?:your|every|each) (?:entire )?(?:reply|response|answer)|"
    r"(?:even (?:if|when)|regardless|no matter|whatever)\b[^.;]*|[^\w\s]{1,3}"
)
_REPLACEMENT = re.compile(
    rf"(?:instead ,? ?)?(?:we )?(?:say|use|write|try|prefer) {QUOTE}(?: or {QUOTE})*(?: instead)?"
)
_MOST_CLAUSES = 24
_MOST_VERBS = 3
_LISTS = ("bullet point", "numbered item", "list item")
_PREPOSITION = _pattern(r"\b(?:in|on|at|to|for|with|about|from|of|like|as|that|which|and)\b")


@dataclass
class Reading:
    """`judged` has the parts that no check means, and `left_out` those that demand nothing more.

    `named` has the rule's own names for a text that were taken to mean the whole response, and `verb` is one
    that was taken to mean "use".
    """

    demands: list[Demand] = field(default_factory=list)
    judged: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    named: list[Named] = field(default_factory=list)
    verb: str | None = None


class _Clause(NamedTuple):
    """`demands` is None if no check means it. `separator` is what stood before it."""

    separator: str
    text: str
    demands: list[Demand] | None


def read_rule(rule: str) -> Reading:
    """Raises `Unclear` for a rule that has two readings."""
    quotations = Quotations(rule)
    reading = _best_reading(quotations)
    if not reading.demands:
        return Reading(judged=[rule])
    for demand in reading.demands:
        if isinstance(demand, Limit) and not _can_be_met(demand):
            raise Unclear("no response can meet it. Check its numbers.")
    return reading


def _best_reading(quotations: Quotations) -> Reading:
    """The first form of the rule that can be checked whole, or else the first that can be in part."""
    partial = Reading()
    for text, changes in _plainer_forms(quotations.masked, quotations.phrases):
        quotations.masked = text
        try:
            reading = _combined(_clauses(quotations), quotations)
        except _Entangled:
            continue
        left_out = [*reading.left_out, *map(quotations.unmasked, changes.left_out)]
        reading = replace(changes, demands=reading.demands, judged=reading.judged, left_out=left_out)
        if reading.demands and not reading.judged:
            return reading
        if reading.demands and not (partial.demands or reading.named or reading.verb):
            partial = reading
    return partial


def _plainer_forms(rule: str, phrases: Sequence[str]) -> Iterator[tuple[str, Reading]]:
    """From the rule as written to ever freer forms of it, each with a record of what was changed."""
    rest, asides = without_asides(rule, lambda text: _is_checkable(text, phrases))
    forms = {rule: Reading()}
    forms.setdefault(rest, Reading(left_out=asides))
    for text, changes in list(forms.items()):
        renamed, named = with_reply_named(text)
        forms.setdefault(renamed, replace(changes, named=named))
    yield from forms.items()
    for text, changes in forms.items():
        for plain, verb in islice(with_plain_verb(text), _MOST_VERBS):
            yield plain, replace(changes, verb=verb)


def _is_checkable(text: str, phrases: Sequence[str]) -> bool:
    try:
        return any(_read_clause(form, phrases, None) for form in (text, with_reply_named(text)[0]))
    except Unclear:
        return True


class _Entangled(Exception):
    """One clause may change what another means."""


def _can_be_met(limit: Limit) -> bool:
    return limit.is_possible and not (limit.most == 0 and limit.unit in ALWAYS_PRESENT)


def _read_clause(text: str, phrases: Sequence[str], nearby_unit: str | None) -> list[Demand] | None:
    clause = symbols(text)
    for read in (read_preference, read_options, read_form, read_start_or_end, read_presence, read_frequency):
        if demands := read(clause, phrases):
            return demands
    return read_count(clause, nearby_unit)


def _read_pair(text: str, phrases: Sequence[str]) -> list[Demand] | None:
    """Two demands on the whole response with no mark between, as in "reply in French in under 50 words"."""
    for joint in re.finditer(r"(?i) (?:in|of|using) ", text):
        first = _read_clause(text[: joint.start()], phrases, None) or []
        if len(first) != 1 or _NEGATIVE.match(text):
            continue
        second = _read_clause(f"in {text[joint.end() :]}", phrases, None)
        if second and (_is_of_the_whole(first[0]) or _is_language(second[0])) and not MARK.search(text):
            return first + second
    return None


def _is_language(demand: Demand) -> bool:
    return isinstance(demand, Check) and demand.name == "language:response_language"


def _is_of_the_whole(demand: Demand) -> bool:
    single = [Limit(unit, 1, 1) for unit in ("sentence", "paragraph", "line")]
    return _is_language(demand) or demand in (*single, Limit("Markdown mark", most=0))


def _clauses(quotations: Quotations) -> list[_Clause]:
    """From each place, takes the longest stretch that a reader knows."""
    pieces = ["", *_SEPARATOR.split(quotations.masked.strip().rstrip(".!;,)"))]
    separators, texts = pieces[::2], pieces[1::2]
    if len(texts) > _MOST_CLAUSES:  # only a list of words is that long
        return [_Clause("", quotations.masked, _read_clause(quotations.masked, quotations.phrases, None))]
    units = re.findall(UNIT, symbols(quotations.masked))
    nearby_unit = unit_of(units[0]) if units else None
    clauses: list[_Clause] = []
    doubt = None
    start = 0
    while start < len(texts):
        lead = _shared_negation(clauses, separators[start:], texts[start:])
        for end in range(len(texts), start, -1):
            text = lead + "".join(pieces[2 * start + 1 : 2 * end])
            try:
                demands = _read_clause(text, quotations.phrases, nearby_unit)
                demands = demands or _read_pair(text, quotations.phrases)
            except Unclear as unclear:
                doubt = unclear
                demands = []
            if demands is not None:
                break
        clauses.append(_Clause(separators[start], text, demands))
        start = end
    if doubt:
        _combined(clauses, quotations)  # a doubt does not matter in a rule that goes to the judge whole
        raise doubt
    return clauses


def _shared_negation(before: Sequence[_Clause], separators: Sequence[str], texts: Sequence[str]) -> str:
    """The words that the last clause lends to this one, as in "never swear or use emoji"."""
    text = texts[0]
    negation = _NEGATIVE.match(before[-1].text) if before else None
    joiner = separators[0].strip().lower()
    if negation is None or _NEGATIVE.match(text) or not re.fullmatch(r",|,? ?(?:or|nor|and)", joiner):
        return ""
    if _EMPHASIS.fullmatch(text):
        return ""
    is_list_with_or = re.match(r"(?:,\s*\|)*,?\s*n?or\b", "|".join(separators).lower())
    if _IMPERATIVE.match(text):
        # In "don't be dull, use emoji or hashtags", the "or" does not join verbs.
        if is_list_with_or and not _IMPERATIVE.match(texts[is_list_with_or[0].count("|")]):
            raise _Entangled
        return "Do not " if is_list_with_or else ""
    first = before[-1].text[negation.end() :]
    is_noun = len(text.split()) <= 2 and not re.search(
        r"\d|\b(?:not|only|always|just)\b", text, re.IGNORECASE
    )
    if is_noun and (before[-1].demands or len(first.split()) == 1) and not _IMPERATIVE.match(first.strip()):
        return f"{negation[0]} "
    if is_list_with_or:
        raise _Entangled
    return ""


def _combined(clauses: Sequence[_Clause], quotations: Quotations) -> Reading:
    reading = Reading()
    demands = [demand for clause in clauses for demand in clause.demands or ()]
    has_limit = any(isinstance(each, Limit) and each.unit in ALWAYS_PRESENT and each.most for each in demands)
    banned = [
        word for each in demands if isinstance(each, Check) for word in each.args.get("forbidden_words", ())
    ]
    kept: list[_Clause] = []
    for clause in clauses:
        text = clause.text.strip()
        is_replacement = banned and _REPLACEMENT.fullmatch(symbols(text))
        # Checks ignore case, so they cannot tell "iPhone" from "Iphone".
        if is_replacement and any(count_mentions(quotations.unmasked(text), word) for word in banned):
            raise _Entangled
        if is_replacement or (has_limit and _SHORT.fullmatch(text)):
            reading.left_out.append(quotations.unmasked(text))
        elif not text or _is_emphasis(clause):
            continue
        elif clause.demands is None and kept and kept[-1].demands is None:
            kept[-1] = kept[-1]._replace(text=kept[-1].text + clause.separator + clause.text)
        else:
            kept.append(clause)
    for index, clause in enumerate(kept):
        if not _stands_alone(clause, kept[:index]):
            raise _Entangled
        if clause.demands is None:
            text = quotations.unmasked(clause.text.strip())
            reading.judged.append(f"{text[0].upper()}{text[1:]}.")
    reading.demands = _merged([demand for clause in kept for demand in clause.demands or ()])
    return reading


def _is_emphasis(clause: _Clause) -> bool:
    """In "never say sorry and thanks", the last word is no aside."""
    text = clause.text.strip()
    is_listed = re.search(r"\b(?:and|or)\b", clause.separator) and not re.search(r"(?i)\bno", text)
    return bool(_EMPHASIS.fullmatch(text)) and not is_listed and not MARK.search(text)


def _stands_alone(clause: _Clause, before: Sequence[_Clause]) -> bool:
    text = clause.text.strip()
    is_negative = _NEGATIVE.match(text)
    is_alternative = re.search(r"\bor\b", clause.separator, re.IGNORECASE)
    if is_alternative and not (is_negative and before and _NEGATIVE.match(before[-1].text)):
        return False
    if clause.demands is None:
        if is_negative and not re.match(r" \w", text[is_negative.end() :]):
            return False  # in "never, even in jest, say X", it negates a later clause
        if _CONDITION.search(text) or (is_alternative and _PREPOSITION.search(text)):
            return False
        if before and re.search(r"[(:]|\bbut\b", clause.separator) and not _MANNER.match(text):
            return False
        return bool(is_negative or _IMPERATIVE.match(text))
    if not before:
        return True
    if re.match(r"(?i)(?:start|beginn|end|contain|includ)ing\b", text):
        return False  # "add hashtags, starting with X"
    last = before[-1]
    if last.demands is None and _REPLACEMENT.fullmatch(symbols(text)):
        return False  # "don't guess; say X" wants X only in place of a guess
    explains_last = re.search(r"[(:]|\bwith", clause.separator + text[:4])
    if last.demands is None and explains_last and not _MANNER.match(last.text):
        return False
    is_bare_and = clause.separator.strip().lower() == "and"
    if last.demands is None and _NEGATIVE.match(last.text) and is_bare_and and not is_negative:
        return bool(re.match(r"(?i)always|keep|stay", text))  # "never refuse and say X" bans the pair
    if is_bare_and and re.fullmatch(rf"\d+ {UNIT}", symbols(text)) and last.demands:
        return False  # "under 60 words and 3 sentences"
    return "REPLY" in symbols(text) or not any(_may_be_about(earlier, clause) for earlier in before)


def _may_be_about(earlier: _Clause, clause: _Clause) -> bool:
    """In "add a summary, and keep it under 20 words", the limit may be the summary's."""
    limits = [each for each in clause.demands or () if isinstance(each, Limit)]
    is_length = any(each.unit in ALWAYS_PRESENT and not each.part for each in limits)
    if earlier.demands is None:
        names_a_part = not (_MANNER.match(earlier.text) or _NEGATIVE.match(earlier.text))
        return names_a_part and (is_length or re.search(r"(?i)\bit\b|^in\b", clause.text) is not None)
    asks_for_list = any(
        isinstance(each, Limit) and each.least and each.unit in _LISTS for each in earlier.demands
    )
    may_be_each_item = asks_for_list and not re.search(r"(?i)\b(?:it|total|overall)\b", clause.text)
    return is_length and (may_be_each_item or any(map(_asks_for_a_part, earlier.demands)))


def _asks_for_a_part(demand: Demand) -> bool:
    if isinstance(demand, Limit):
        return demand.least > 0 and demand.unit in ("question", "heading", "table", "code block")
    return demand.name == "detectable_content:postscript" or demand.args.get("phrases") == ["?"]


def _merged(demands: Sequence[Demand]) -> list[Demand]:
    """One for each thing that is counted, and one for all banned words."""
    merged: dict[object, Demand] = {}
    for demand in demands:
        if isinstance(demand, Limit):
            key: object = (demand.unit, demand.part)
            earlier = merged.get(key)
            merged[key] = earlier.joined(demand) if isinstance(earlier, Limit) else demand
        elif demand.name == "keywords:forbidden_words":
            earlier = merged.get(demand.name)
            words = earlier.args["forbidden_words"] if isinstance(earlier, Check) else []
            merged[demand.name] = Check(
                demand.name, {"forbidden_words": words + demand.args["forbidden_words"]}
            )
        else:
            merged[repr(demand)] = demand
    return list(merged.values())
