"""Reads a clause about the whole response's form: its language, its case or its format."""

import re
from collections.abc import Sequence

from cort_jax.rules.demands import Check, Demand, Limit, Unclear
from cort_jax.rules.quotations import has_blank
from cort_jax.rules.vocabulary import QUOTE, is_negated, is_only, symbol_of, word_set
from cort_jax.verifiers.constraints.language import LANGUAGES

_AROUND = word_set("NOT WITHOUT only entirely exclusively completely fully wholly solely throughout all the")
_SENTENCE, _WORD, _EMOJI, _QUOTATION_MARK = map(symbol_of, ("sentence", "word", "emoji", "quotation mark"))
_CAPITALS = r"(?:block )?(?:capital letters?|capitals|caps|upper[- ]?case(?: letters?)?)"
_LOWERCASE = r"lower[- ]?case(?: letters?)?|small letters"
_CODES = {name.lower(): code for code, name in LANGUAGES.items()} | {"farsi": "fa", "filipino": "tl"}
_LANGUAGE = "|".join([*_CODES, "chinese", "mandarin"])
_MARKED_POSTSCRIPT = (
    rf"post-?script (?:that )?(?:starting|starts|beginning|begins|marked)(?: with)? ({QUOTE})"
)

_IN_CAPITALS = rf"(?:in |only use |use only |only |be |all[- ])+{_CAPITALS}|{_CAPITALS} only"
_NO_CAPITALS = Limit("capital letter", most=0)
_NO_LOWERCASE = Limit("lowercase letter", most=0)

# A pattern, whether the clause negates it, the other words that it may have, and what it demands.
_FORMS: list[tuple[str, bool, str, Demand]] = [
    (
        r"(?:1 )?(?:(?:valid|raw|pure|well-formed|parse?able|machine-readable|strict) )*json(?: object)?",
        False,
        "return format formatted come send produce provide just wrap wrapped put",
        Check("detectable_format:json_format"),
    ),
    (r"plain[- ]?text", False, "format return send just", Limit("Markdown mark", most=0)),
    (_LOWERCASE, False, "type text contain", _NO_CAPITALS),
    (r"capital letters?|upper[- ]?case letters?|capitali[sz]ation", True, "", _NO_CAPITALS),
    (r"lower[- ]?case letters?", True, "", _NO_LOWERCASE),
    (_IN_CAPITALS, False, "type", _NO_LOWERCASE),
    (
        r"all[- ]caps(?: for emphasis)?|shout(?:ing)? in (?:all[- ])?caps",
        True,
        "",
        Limit("all-caps word", most=0),
    ),
    (r"title[- ]case", False, "", Check("format:title_case")),
    (r"linebreaks", True, "", Limit("line", most=1)),
    (
        rf"(?:wrap|wrapped|enclose|enclosed|put|surround|surrounded)(?: REPLY| it)? (?:in|with|inside) "
        rf"(?:{_QUOTATION_MARK}|quotes)",
        False,
        "",
        Check("startend:quotation"),
    ),
    (
        r"p\.?s\.?|post-?script(?: \( p\.?s\.? \)?)?",
        False,
        "add include end finish close at bottom",
        Check("detectable_content:postscript", {"postscript_marker": "P.S."}),
    ),
    (
        rf"(?:end|finish|close) (?:each|every) {_SENTENCE} with an {_EMOJI}"
        rf"|(?:each|every) {_SENTENCE} (?:must|should) end (?:with|in) an {_EMOJI}",
        False,
        "",
        Check("format:emoji"),
    ),
    (
        r"a title (?:wrapped |enclosed )?in double (?:angle|angular) brackets(?: ,)?(?: like LESS .* MORE)?",
        False,
        "include add put contain",
        Check("detectable_format:title"),
    ),
    (r"(?:start|begin|open)(?: REPLY)? with a verb", False, "", Check("words:start_verb")),
]
_EXAMPLE = r"(?: ,)?(?: \(? ?(?:like|such as|e\.g\.)(?: ,)? \S+(?: this\S*)?(?: \))?)?"
# A pattern whose group is a number, a check, and the argument that takes the number.
_COUNTED = [
    (
        rf"(?:LEAST (\d+)|a) placeholders?(?: ,)? (?:in|with|using) (?:square )?brackets{_EXAMPLE}",
        "detectable_content:number_placeholders",
        "num_placeholders",
    ),
    (
        rf"highlight LEAST (\d+) (?:key )?(?:phrases?|sections?|parts?|terms?) (?:with|in|using) "
        rf"(?:{symbol_of('asterisk')}|{symbol_of('Markdown mark')}){_EXAMPLE}",
        "detectable_format:number_highlighted_sections",
        "num_highlights",
    ),
    (r"EXACTLY (\d+) numbers?", "count:numbers", "N"),
    (rf"LEAST (\d+) (?:different|unique|distinct) {_WORD}", "count:unique_word_count", "N"),
]
_SIGNS = {"dollar": "$", "percent": "%", "euro": "€", "plus": "+"}
_TWO_READINGS = [
    (
        rf"in (?:all[- ])?{_CAPITALS}|capitals|caps|upper[- ]?case",
        'it may ban every capital, or words in capitals. Write "No capital letters" or "No all-caps words".',
    ),
    ("numbers", 'it may ban digits, or numbers in words too. Write "No digits" or "Never give a quantity".'),
    ("quotes", 'it may ban the marks or quoting. Write "No quotation marks" or "Never quote anyone".'),
    ("dash(?:es)?", 'it may or may not ban hyphens. Name the marks, as in "No em dashes or en dashes".'),
]


def _says(clause: str, pattern: str, negated: bool, known: str = "") -> re.Match[str] | None:
    """The pattern's match, if the clause says nothing besides."""
    match = re.search(rf"(?<!\S)(?:{pattern})(?!\S)", clause)
    if match is None or is_negated(clause) != negated:
        return None
    rest = clause[: match.start()] + clause[match.end() :]
    known += " allowed permitted may can any include add contain text" * negated
    return match if is_only(rest, _AROUND | word_set(known)) else None


def read_form(clause: str, phrases: Sequence[str]) -> list[Demand] | None:
    clause = re.sub(
        r"(?:, |and |with )*NOT (?:else|(?:before or )?after it|around it)$|NOT but", "only", clause
    )
    for pattern, message in _TWO_READINGS:
        if _says(clause, pattern, True, "any type") and not re.search(r"(?<!in )all[- ]caps", clause):
            raise Unclear(message)
    for pattern, negated, known, demand in _FORMS:
        if _says(clause, pattern, negated, known):
            return [demand]
    if language := _says(clause, _LANGUAGE, False, "language speak communicate"):
        if language[0] not in _CODES:
            raise Unclear('Chinese has two scripts. Write "Simplified Chinese" or "Traditional Chinese".')
        return [Check("language:response_language", {"language": _CODES[language[0]]})]
    if letter := _says(clause, rf"letter_(\w)|letter ({QUOTE})", True):
        character = letter[1] or phrases[int(letter[2][1:])]
        args = {"letter": character, "let_relation": "less than", "let_frequency": 1}
        return [Check("keywords:letter_frequency", args)] if len(character) == 1 else None
    if sign := _says(clause, rf"({'|'.join(_SIGNS)}) (?:signs?|symbols?)", True):
        return [Check("keywords:forbidden_words", {"forbidden_words": [_SIGNS[sign[1]]]})]
    if last := _says(clause, rf"(?:end|finish) (?:each|every) {_SENTENCE} with ({QUOTE})", False):
        word = phrases[int(last[1][1:])]
        is_words = word[-1].isalnum() and not has_blank(word)
        return [Check("last_word:last_word_sent", {"last_word": word})] if is_words else None
    if marker := _says(clause, _MARKED_POSTSCRIPT, False, "add include end finish close at"):
        return [Check("detectable_content:postscript", {"postscript_marker": phrases[int(marker[1][1:])]})]
    if repeats := _says(clause, rf"(?:any |the same |a )?{_WORD} MORE (\d+) times", True, "repeat appear"):
        return [Check("words:repeats", {"small_n": int(repeats[1])})]
    for pattern, name, argument in _COUNTED:
        if counted := _says(clause, pattern, False, "include includes contain contains add leave put"):
            return [Check(name, {argument: int(counted[1] or 1)})]
    return None
