"""Reduces an answer to what can be compared without algebra: a number, a choice letter or plain text."""

import functools
import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from cort_jax.verifiers.numbers import NUMBER, number_value

MAX_ANSWER_LENGTH = 1000
ROUNDED_DIGITS = 6
SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# "A" and "I" are also words, so they need a bracket, a stop or nothing after them.
CHOICE = re.compile(r"\(([A-J])\)|([A-J])(?:[*_]*(?:[).:](?!\w)|$))|([B-H])(?= (?!or\b|and\b)[a-z]{2})")

_MATH_WORDS = "pi|sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|mod|and|or|inf"
_PROSE = re.compile(rf"(?<![\\A-Za-z])(?!(?:{_MATH_WORDS})\b)[A-Za-z]{{3}}")
_TEXT_COMMAND = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:bf|rm)|mbox) ?\{([^{}]*)\}")
_DECORATION = re.compile(r"\\(?:left|right|displaystyle)\b|(?<!\\)\\[!()\[\]]|\\?\$|[€£¥₹]|^[*_`]+|[*_`]+$")
_SPACE = re.compile(r"(?:(?<!\\)\\[,;: ]|\\q?quad\b|[~\s])+")
_GROUPED = re.compile(r"-?\d{1,3}(?:,? \d{3})+")
_PERCENT = re.compile(r"\\?%|percent\b|per cent\b")
_DEGREES = re.compile(r"(?:\^ ?\{?\\circ\}?|°|\\degree) ?[CF]?")
_SHORT_UNITS = "[mck]m|[mk]g|m[lL]|ft|in|yd|mi|lbs?|oz|hrs?|min|sec|mph|sq|cu|st|nd|rd|th"
_UNIT = re.compile(r"[A-Za-z][A-Za-z./'’ -]*(?:\^ ?\{?[23]\}?|[²³])?")
_NOT_A_UNIT = re.compile(r"\b(?:pi|sqrt|sin|cos|tan|log|ln|or|squared|cubed|factorial|halves|thirds)\b")
_UNIT_START = re.compile(rf" ?(?:{_SHORT_UNITS})\b| [mgL]\b| [A-Za-z]{{3}}| (?:a|of) ")


@dataclass(frozen=True)
class NormalForm:
    """`(C) 42` has both a choice and a number. `slack` is how far a rounded decimal may be from its value."""

    key: str
    choice: str | None = None
    number: Fraction | None = None
    percent: bool = False
    slack: Fraction = Fraction(0)

    @property
    def is_formula(self) -> bool:
        return self.number is None and self.choice is None and not (self.key.isalpha() and len(self.key) > 2)


def has_prose(text: str) -> bool:
    """Whether there is a word of three letters or more outside LaTeX commands."""
    return bool(_PROSE.search(re.sub(r"\\(?:begin|end)\{\w+\}", "", _TEXT_COMMAND.sub("", text))))


@functools.lru_cache(maxsize=2**14)
def normal_form(answer: str) -> NormalForm:
    """Drops decoration, currency, separators and units."""
    if len(answer) > MAX_ANSWER_LENGTH:
        return NormalForm(answer)
    text = re.sub(r",\\! ?", ",", answer.strip().rstrip("."))
    text = _DECORATION.sub("", _TEXT_COMMAND.sub(r" \1", text))
    text = _SPACE.sub(" ", text).strip(" .")
    choice = None
    if match := CHOICE.match(text):
        rest = text[match.end() :].strip()
        # `(A)(B)` is a product, and `(A) or (B)` names no single choice.
        if not rest or (text[match.end()] == " " and not re.search(r"\([A-J]\)|\b[A-J]\)|^[-+=] ", rest)):
            choice, text = match[match.lastindex or 0], rest
    in_text_command = bool(re.search(r"\d\}? ?(?:\\[, ])?\\(?:text|mbox|mathrm)", answer))
    quantity = _quantity(_result(text), in_text_command)
    key = choice or re.sub(r"\\[dt]frac", r"\\frac", text).replace(" ", "")
    if key.isalpha() or not re.search(r"[\\^=+*/(-]", key):
        key = key.casefold() if not re.search(r"\d", key) else text
    return NormalForm(key, choice, *quantity) if quantity else NormalForm(key, choice)


def _result(text: str) -> str:
    """The right side of `x = 5`, `2 + 3 = 5` or `a + b = 2 + 3 = 5`, but not of the equation `x + y = 5`."""
    *left, right = text.split("=")
    if not left or re.search(r"[<>;]|,(?!\d{3})|\b(?:or|and)\b", text):
        return text
    is_result = len(left) > 1 or re.fullmatch(r"[A-Za-z]\w* ?|[^A-Za-z]*", left[0].replace("\\times", ""))
    return right.strip() if is_result else text


def _quantity(text: str, unit_is_marked: bool) -> tuple[Fraction, bool, Fraction] | None:
    """The value, whether it is a percentage, and the slack."""
    text = re.sub(r"^\+|^([-−]) ", r"\1", text)
    if (grouped := _GROUPED.match(text)) and ", " not in grouped[0]:
        text = grouped[0].replace(" ", "") + text[grouped.end() :]
    whole = re.match(r"(-?)(\d+)(?: (?=\d+/\d)| ?(?=\\[dt]?frac))", text)
    match = NUMBER.match(text[whole.end() :] if whole else text)
    if not match or (value := number_value(match[0])) is None:
        return None
    if whole:
        if not 0 < value < 1:
            return None
        value = (int(whole[2]) + value) * (-1 if whole[1] else 1)

    suffix = match.string[match.end() :]
    scale = SCALES.get(suffix.split()[0].lower(), 1) if suffix.strip() else 1
    percent = _PERCENT.match(suffix.strip())
    unit = suffix.strip()[percent.end() if percent else 0 :].strip()
    if unit and not _DEGREES.fullmatch(unit):
        looks_like_unit = unit_is_marked or percent or _UNIT_START.match(suffix)
        if not (looks_like_unit and _UNIT.fullmatch(unit)) or _NOT_A_UNIT.search(unit) or unit in ("i", "e"):
            return None

    slack = Fraction(0)
    if re.fullmatch(r"-?\d*\.\d+", match[0]) and len(Decimal(match[0]).as_tuple().digits) >= ROUNDED_DIGITS:
        slack = Fraction(1, 2 * 10 ** len(match[0].partition(".")[2]))
    return value * scale, bool(percent), slack
