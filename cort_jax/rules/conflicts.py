"""Finds checked demands that no response can meet together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations

from cort_jax.rules.demands import Check, Demand, Limit, check_of, required_phrases
from cort_jax.verifiers.constraints import passes

# A response has at least as many of the first unit as of each of the others.
_AT_LEAST_AS_MANY = {
    "character": ("word", "sentence", "paragraph", "line"),
    "word": ("sentence", "paragraph", "bullet point", "numbered item", "list item"),
    "sentence": ("question", "bullet point", "numbered item", "list item"),
    "line": ("paragraph", "bullet point", "numbered item", "list item"),
    "list item": ("bullet point", "numbered item"),
    "Markdown mark": ("bullet point", "heading", "bold phrase", "italic phrase", "code block", "table"),
    "question mark": ("question",),
    "capital letter": ("all-caps word",),
}
_BANS = ("keywords:forbidden_words", "keywords:letter_frequency")
_CASES = ("capital letter", "lowercase letter", "all-caps word")  # a phrase matches in any case
_ONE_OF_A_KIND = ("language:response_language", "last_word:last_word_sent")


def find_conflicts(demands: Sequence[Demand]) -> Iterator[tuple[int, ...]]:
    """The indices of each set of demands that clash."""
    for one, other in combinations(range(len(demands)), 2):
        if any(_excludes(*pair) for pair in permutations((demands[one], demands[other]))):
            yield one, other
    yield from _parts_too_small(demands)


def _excludes(one: Demand, other: Demand) -> bool:
    for phrases in required_phrases(one):
        if all(_breaks(phrase, one, other) for phrase in phrases):
            return True
    if isinstance(one, Limit):
        return isinstance(other, Limit) and _limits_clash(one, other)
    if isinstance(other, Limit):
        return one.name == "format:title_case" and other.most == 0 and other.unit == "capital letter"
    if one.name in _ONE_OF_A_KIND:
        return one.name == other.name and one != other
    if one.name == "keywords:frequency" and one.args["relation"] == "less than":
        is_same = other.args.get("keyword", "").lower() == one.args["keyword"].lower()
        is_floor = is_same and other.args.get("relation") == "at least"
        return is_floor and other.args["frequency"] >= one.args["frequency"]
    if one.name == "detectable_format:json_format" and other.name == "house:starts_with":
        return not any(each[0] in "{[" for each in other.args["phrases"])
    return False


def _limits_clash(upper: Limit, lower: Limit) -> bool:
    if upper.most == lower.most == 0 and (upper.unit, lower.unit) == _CASES[:2]:
        return True
    is_bounded = upper.unit == lower.unit or lower.unit in _AT_LEAST_AS_MANY.get(upper.unit, ())
    return is_bounded and not upper.part and upper.most is not None and lower.least > upper.most


def _breaks(phrase: str, source: Demand, other: Demand) -> bool:
    """Whether a response that has the phrase, where `source` wants it, must fail `other`."""
    if isinstance(other, Limit):
        if other.unit in _CASES:
            return False
        if _is(source, "format:options"):  # the phrase is the whole response
            return not _passes(other, phrase)
        return other.most is not None and not _passes(replace(other, least=0), phrase)
    is_ceiling = other.name in _BANS or other.args.get("relation") == "less than"
    if is_ceiling or _is(source, "format:options"):
        return other.name != "language:response_language" and not _passes(other, phrase)
    for edge in ("starts", "ends"):
        if _is(source, f"house:{edge}_with") and other.name == f"house:not_{edge}_with":
            return not _passes(other, phrase)
        if _is(source, f"house:{edge}_with") and other.name == f"house:{edge}_with":
            # One of the two phrases must hold the other, unless one is only a closing mark.
            alone = Check(other.name, {"phrases": [phrase]})
            fits = any(_passes(alone, each) for each in other.args["phrases"]) or _passes(other, phrase)
            return not fits and all(any(map(str.isalnum, each)) for each in (phrase, *other.args["phrases"]))
    return False


def _is(demand: Demand, name: str) -> bool:
    return isinstance(demand, Check) and demand.name == name


def _passes(demand: Demand, text: str) -> bool:
    check = check_of(demand)
    return passes(check.name, check.args, text, reading="wording")


def _parts_too_small(demands: Sequence[Demand]) -> Iterator[tuple[int, ...]]:
    """Two sentences of at most ten words each cannot hold thirty words."""
    limits = [(index, each) for index, each in enumerate(demands) if isinstance(each, Limit)]
    whole = [(index, each) for index, each in limits if not each.part]
    for first, size in limits:
        if size.part not in ("sentence", "paragraph", "line") or size.most is None:
            continue
        for second, parts in whole:
            if parts.unit == size.part and parts.most is not None:
                room = size.most * parts.most
                too_large = (i for i, total in whole if total.unit == size.unit and total.least > room)
                yield from (tuple(sorted((first, second, third))) for third in too_large)
