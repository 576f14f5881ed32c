"""Reads a clause that bounds a number: "at most 60 words", "no more than one emoji"."""

import re

from cort_jax.rules.demands import Demand, Limit, Unclear
from cort_jax.rules.vocabulary import UNIT, is_negated, is_only, symbol_of, unit_of, word_set
from cort_jax.verifiers.constraints.units import PARTS, plural

# Every response has some of these, so they can be counted but not banned.
ALWAYS_PRESENT = ("character", "word", "sentence", "paragraph", "line")
LISTED = ("bullet point", "numbered item", "list item")

_RELATIONS = ("MOST", "LEAST", "LESS", "MORE", "EXACTLY")
_OPPOSITES = {"MORE": "MOST", "LESS": "LEAST", "LEAST": "LESS"}
_NUMBER = re.compile(r"\b(\d{1,7})(?: (TO|or) (\d{1,7}))?\b(?!\.)")
# In "answer in a sentence" the article is a number, and in "use an emoji" it is none.
_ARTICLE_AS_NUMBER = re.compile(
    rf"\b(MOST|MORE|LEAST|to|in|as|write) a (?={'|'.join(map(symbol_of, ('sentence', 'paragraph', 'line')))})"
)
# What "no one-word answers" and "never reply with just one word" ban.
_ONLY_ONE = re.compile(
    rf"(?<!answer )\b1 {UNIT} (?:REPLY|answer|reply)\b"
    rf"|\b(?:answer|reply|respond) (?:with|in) (?:just |only )?1 {UNIT}$"
)
_KNOWN = word_set(
    """NOT CAP FLOOR ABOUT MOST LEAST LESS MORE EXACTLY only just at the long length overall hard strict go
    goes going run runs get gets come fit fits hold aim target include includes including contain
    contains containing consist consists comprise add put provide send produce return ask per allowed
    permitted may can let up into anything say structure structured format formatted organise organize
    split break divide present list form deliver separate explain on somewhere asks
    appear anywhere come comes hit reach"""
)


def read_bounds(clause: str, noun: str) -> tuple[int, int | None] | None:
    """The least and the most that a clause with one number allows. `noun` is what it counts."""
    [(number, joiner, second)] = _NUMBER.findall(clause)
    words = clause.split()
    relations = [each for each in _RELATIONS if each in words]
    negated = is_negated(clause)
    if negated is None or len(relations) > 1:
        return None
    if "ABOUT" in words:
        raise Unclear(
            f'"about {number}" has no bounds. Write "at most {number} {plural(noun)}", or give a range.'
        )
    if second:
        if relations or {"CAP", "FLOOR"} & set(words):
            raise Unclear(f"the limit may be {number} or {second}. Give one number, or only the range.")
        is_range = joiner == "TO" or int(second) == int(number) + 1
        return (int(number), int(second)) if is_range and not negated else None
    relation = relations[0] if relations else None
    if negated:
        if relation is None and noun in ALWAYS_PRESENT and _ONLY_ONE.search(clause):
            return 2, None
        if relation is None and number == "1" and noun not in ALWAYS_PRESENT:  # "not a single emoji"
            return (0, 0) if re.search(r"NOT (?:use |include )?1\b", clause) else None
        relation = _OPPOSITES.get(relation or "")
        if relation is None:
            return None
    relation = relation or _implied_relation(clause, int(number), noun)
    if {"may", "can", "allowed", "permitted"} & set(words) and relation not in ("MOST", "LESS"):
        return None
    count = int(number)
    return {
        "MOST": (0, count),
        "LESS": (0, count - 1),
        "LEAST": (count, None),
        "MORE": (count + 1, None),
        "EXACTLY": (count, count),
    }[relation]


def _implied_relation(clause: str, number: int, noun: str) -> str:
    words = clause.split()
    if "FLOOR" in words:
        return "LEAST"
    if "CAP" in words or re.search(r"\b(?:keep|kept|hold)\b.* to (?:only |just )?\d|\bfits? in", clause):
        return "MOST"
    if number == 0 or (number == 1 and noun in ALWAYS_PRESENT):
        return "EXACTLY"
    if noun in ("word", "character") or {"only", "just", "aim", "target", "stick"} & set(words):
        counted = f"{number} {noun if number == 1 else plural(noun)}"
        raise Unclear(f'it may mean "at most {counted}" or "exactly {counted}". Write one of those.')
    return "EXACTLY"


def has_one_number(clause: str) -> bool:
    return len(_NUMBER.findall(clause)) == 1


def without_number(clause: str) -> str:
    return _NUMBER.sub("", clause)


def read_count(clause: str, nearby_unit: str | None) -> list[Demand] | None:
    """`nearby_unit` is that of the clauses around, for one that leaves its own out or says "each"."""
    if not _NUMBER.search(clause):
        clause = _ARTICLE_AS_NUMBER.sub(r"\1 1 ", clause)
    if not has_one_number(clause) or re.fullmatch(rf"REPLY (?:of )?MORE \d+ {UNIT}", clause):
        return None  # "replies over 50 words" is the start of some other rule
    rest = without_number(re.sub(UNIT, "", clause))
    if not is_only(rest, _KNOWN | {"each", "every", "all", "any", "individual", "apiece"}):
        return None
    unit, part = _unit_and_part(clause, nearby_unit)
    if unit is None:
        if not re.search(UNIT, clause) and re.search("MOST|LESS|MORE|LEAST|CAP|FLOOR|TO|length|long", clause):
            raise Unclear("it does not say what is counted. Add words, sentences or characters.")
        return None
    if unit == "question" and re.search(r"\b(?:answer|reply|respond)\b", rest):
        return None
    bounds = read_bounds(clause, unit)
    if bounds is None:
        return None
    least, most = bounds
    if part and (least or most is None):
        return None
    return [Limit(unit, least, most, part)]


def _unit_and_part(clause: str, nearby_unit: str | None) -> tuple[str | None, str | None]:
    """What is counted, and in which part of the response. The first is None if they cannot be told."""
    units = [unit_of(each) for each in re.findall(UNIT, clause)]
    says_each = re.search(r"\b(?:each|apiece)\b", clause)
    if not units:
        return (None if says_each else nearby_unit), None
    if len(set(units)) == 1:
        if says_each and nearby_unit not in (None, units[0]):
            return (units[0], nearby_unit) if nearby_unit in PARTS else (None, None)
        return units[0], None
    counted = re.search(rf"\b\d+ ({UNIT})", clause)
    if len(set(units)) != 2 or counted is None:
        return None, None
    unit = unit_of(counted[1])
    [part] = set(units) - {unit}
    if unit in LISTED and part in LISTED:
        return None, None  # "keep lists to five bullets" is about each list, which no check counts
    # "Three sentences in a paragraph" and "bullets of ten words" also ask for the part itself.
    is_subject = re.search(UNIT, clause[: counted.start()])
    is_limit_on_each = is_subject or re.search(rf"(?:per|each|every|any) {UNIT}", clause)
    asks_for_part = re.search(rf"\b(?:an?|the|use|in|as|include) {UNIT}", clause) and "NOT" not in clause
    return (unit, part) if part in PARTS and is_limit_on_each and not asks_for_part else (None, None)
