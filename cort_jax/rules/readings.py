"""Joins a rule's clauses into one reading, if each stands alone. In any doubt, the judge gets all of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from cort_jax.rules.clauses import EMPHASIS, IMPERATIVE, NEGATIVE, Clause, Entangled, any_case
from cort_jax.rules.counts import ALWAYS_PRESENT, LISTED
from cort_jax.rules.demands import Check, Demand, Limit
from cort_jax.rules.quotations import MARK, Quotations
from cort_jax.rules.subjects import Named
from cort_jax.rules.vocabulary import QUOTE, UNIT, symbols
from cort_jax.verifiers.constraints.as_worded.text import count_mentions

# A clause with one of these words may be an exception to its neighbour, or may widen it.
_CONDITION = any_case(
    r"\b(?:if|when\w*|unless|except\w*|where\w*|while|until|otherwise|only|provided|depending|however|"
    r"(?:al)?though|apart|aside|besides|once|sometimes|usually|may|can|could|allowed|fine|ok|okay|optional|"
    r"acceptable|cases?|instead|longer|more|them|those|each|similar|such|etc|the like|synonyms?|variants?|"
    r"equivalents?|others?)\b"
)
_KEEP_IT = r"(?:keep|make) (?:it|things|the tone|(?:your |all )?(?:replies|answers|responses|messages)) "
_MANNER = any_case(
    rf"(?:(?:please|always) )*(?:(?:be |stay |sound |remain |{_KEEP_IT})(?!an? |the )"
    r"|(?:use|keep|maintain) an? [\w ,]+ tone$"
    r"|(?:use|write in) (?:the )?\w+ (?:english|spelling|language|voice)$)"
)
_SHORT = any_case(
    rf"(?:(?:please|always) )*(?:be |{_KEEP_IT})?(?:short|brief|concise|tight|succinct)(?: and sweet)?"
    r"(?: (?:replies|answers|responses))?(?: only)?"
    r"|(?:don['’]?t|do not|never) (?:ramble|waffle)|no (?:essays|rambling|walls of text)|brevity(?: matters)?"
    r"|go easy|less is more|get to the point"
    rf"|(?:{_KEEP_IT})?(?:tweet|sms|text)[- ](?:length|sized?)"
)
_PROSE = any_case(r"(?:(?:write|reply|answer) in |use )?(?:plain |flowing )?(?:prose|paragraphs)(?: only)?")
# Beside the demand, a clause of this form only says it another way.
_RESTATEMENTS: list[tuple[Demand, re.Pattern[str]]] = [
    (Limit("bullet point", most=0), _PROSE),
    (Limit("list item", most=0), _PROSE),
    (Limit("Markdown mark", most=0), any_case("no formatting")),
    (
        Limit("digit", most=0),
        any_case(r"(?:spell|write)(?: out)?(?: all)? numbers(?: out)?(?: (?:in|as) words)?"),
    ),
    (
        Check("detectable_format:json_format"),
        any_case(r"no (?:prose|commentary|preamble|(?:other|extra) text)"),
    ),
]
_REPLACEMENT = re.compile(
    rf"(?:instead ,? ?)?(?:we )?(?:say|use|write|try|prefer) {QUOTE}(?: or {QUOTE})*(?: instead)?"
)
_PREPOSITION = any_case(r"\b(?:in|on|at|to|for|with|about|from|of|like|as|that|which|and)\b")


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


def combined(clauses: Sequence[Clause], quotations: Quotations) -> Reading:
    reading = Reading()
    demands = [demand for clause in clauses for demand in clause.demands or ()]
    has_limit = any(isinstance(each, Limit) and each.unit in ALWAYS_PRESENT and each.most for each in demands)
    banned = [
        word for each in demands if isinstance(each, Check) for word in each.args.get("forbidden_words", ())
    ]
    kept: list[Clause] = []
    for clause in clauses:
        text = clause.text.strip()
        is_replacement = banned and _REPLACEMENT.fullmatch(symbols(text))
        # Checks ignore case, so they cannot tell "iPhone" from "Iphone".
        if is_replacement and any(count_mentions(quotations.unmasked(text), word) for word in banned):
            raise Entangled
        is_restatement = any(each in demands and form.fullmatch(text) for each, form in _RESTATEMENTS)
        if is_replacement or is_restatement or (has_limit and _SHORT.fullmatch(text)):
            reading.left_out.append(quotations.unmasked(text))
        elif not text or _is_emphasis(clause):
            continue
        elif clause.demands is None and kept and kept[-1].demands is None:
            kept[-1] = kept[-1]._replace(text=kept[-1].text + clause.separator + clause.text)
        else:
            kept.append(clause)
    for index, clause in enumerate(kept):
        if not _stands_alone(clause, kept[:index]):
            raise Entangled
        if clause.demands is None:
            text = quotations.unmasked(clause.text.strip())
            reading.judged.append(f"{text[0].upper()}{text[1:]}.")
    reading.demands = _merged([demand for clause in kept for demand in clause.demands or ()])
    return reading


def _is_emphasis(clause: Clause) -> bool:
    """In "never say sorry and thanks", the last word is no aside."""
    text = clause.text.strip()
    is_listed = re.search(r"\b(?:and|or)\b", clause.separator) and not re.search(r"(?i)\bno", text)
    return bool(EMPHASIS.fullmatch(text)) and not is_listed and not MARK.search(text)


def _stands_alone(clause: Clause, before: Sequence[Clause]) -> bool:
    text = clause.text.strip()
    is_negative = NEGATIVE.match(text)
    is_alternative = re.search(r"\bor\b", clause.separator, re.IGNORECASE)
    if is_alternative and not (is_negative and before and NEGATIVE.match(before[-1].text)):
        return False
    if "then" in clause.separator.lower() and any(map(_bounds_length, before)):
        return False  # in "answer in one sentence, then explain", the limit is on the first part
    if clause.demands is None:
        if is_negative and not re.match(r" \w", text[is_negative.end() :]):
            return False  # in "never, even in jest, say X", it negates a later clause
        if _CONDITION.search(text) or (is_alternative and _PREPOSITION.search(text)):
            return False
        if before and re.search(r"[(:]|\bbut\b", clause.separator) and not _MANNER.match(text):
            return False
        return bool(is_negative or IMPERATIVE.match(text))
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
    if last.demands is None and NEGATIVE.match(last.text) and is_bare_and and not is_negative:
        return bool(re.match(r"(?i)always|keep|stay", text))  # "never refuse and say X" bans the pair
    if is_bare_and and re.fullmatch(rf"\d+ {UNIT}", symbols(text)) and last.demands:
        return False  # "under 60 words and 3 sentences"
    return "REPLY" in symbols(text) or not any(_may_be_about(earlier, clause) for earlier in before)


def _bounds_length(clause: Clause) -> bool:
    limits = [each for each in clause.demands or () if isinstance(each, Limit)]
    return any(each.unit in ALWAYS_PRESENT and not each.part for each in limits)


def _may_be_about(earlier: Clause, clause: Clause) -> bool:
    """In "add a summary, and keep it under 20 words", the limit may be the summary's."""
    is_length = _bounds_length(clause)
    if earlier.demands is None:
        names_a_part = not (_MANNER.match(earlier.text) or NEGATIVE.match(earlier.text))
        return names_a_part and (is_length or re.search(r"(?i)\bit\b|^in\b", clause.text) is not None)
    asks_for_list = any(
        isinstance(each, Limit) and each.least and each.unit in LISTED for each in earlier.demands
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
            words = words + demand.args["forbidden_words"]
            merged[demand.name] = Check(demand.name, {"forbidden_words": words})
        else:
            merged[repr(demand)] = demand
    return list(merged.values())
