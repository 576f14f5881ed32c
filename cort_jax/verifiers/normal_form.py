"""Reads what kind of thing an answer is: a number, a choice, words, a formula, or a collection of those."""

import functools
import re
from dataclasses import dataclass, replace
from fractions import Fraction

from cort_jax.verifiers.notation import (
    FUNCTIONS,
    TEXT,
    closing_bracket,
    has_prose,
    plain_latex,
    split_outside_brackets,
)
from cort_jax.verifiers.numbers import NUMBER, number_value
from cort_jax.verifiers.units import MEASURE, currency_of, split_unit

MAX_ANSWER_LENGTH = 1000
MAX_DEPTH = 8
ROUNDED_DIGITS = 6
# "A" and "I" are also words, so they need a bracket, a stop or nothing after them.
CHOICE = re.compile(r"\(([A-J])\)|([A-J])(?:[*_]*(?:[).:](?!\w)|$))|([B-H])(?= (?!or\b|and\b)[a-z]{2})")
_GREEK = (
    r"\\(?i:(?:var)?(?:alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi"
    r"|chi|psi|omega|ell))(?![A-Za-z])"
)
# What can stand before `=` without making an equation: `x`, `a_1`, `f(x)`, `\angle ABC`, `total cost`.
NAME = re.compile(
    r"(?:m? ?\\(?:angle|triangle|Delta) ?)?\|?"
    rf"(?:[A-Za-z]|[A-Z]+|[A-Za-z]{{3,}}(?: [A-Za-z]+)*|{_GREEK}|\\frac\{{d\w\}}\{{d\w\}}"
    r"|\\(?:text|math[a-z]+|vec|bar|overline|(?:wide)?hat|overrightarrow)\{[A-Za-z ]+\})\|?"
    r"(?:_(?:\w|\{(?:[^{}]|\{[^{}]*\})*\}|\\text\{\w+\}))?'*(?:(?:\^\{-1\})? ?[(\[]-?[^-+()\[\]]+[)\]])?"
)

_INTEGER = re.compile(r"-?\d{1,100}", re.ASCII)
_HEDGE = re.compile(r"^(?:\\approx|=|(?:\\text\{)?(?:approximately|about|exactly)\b\}?|约) ?", re.IGNORECASE)
_LABEL = re.compile(r"\(([a-h]|i+)\) (?=[\w\\]|-\S)|([A-Za-z]{3,}(?: [A-Za-z]+)*) ?: ")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\S)")
_SEPARATOR = r",? ?\b(?:or|and)\b|,"
_RELATION = r"=|\\approx(?![a-z])|\\in(?![a-z])"
_INEQUALITY = r"[<>]|\\[lg]e(?![a-z])"
_VARIABLE = re.compile(rf"(?:[A-Za-z]|{_GREEK})(?:_\w|_\{{\w+\}})?")
_SET_BUILDER = re.compile(r"([A-Za-z]) ?(?:\\in ?(?:\\mathbb\{R\}|R) ?)?[|:](.+)")
_EXPONENT = re.compile(r" ?(?:\\times|\\cdot|\*) ?10\^\{([-+]?\d{1,3})\}|[eE]([-+]?\d{3})\b")
_REPEATING = re.compile(r"(?<![\d.])(\d{0,20})\.(\d{0,20}) ?\\(?:overline|bar) ?\{(\d{1,20})\}")
_PERCENT = re.compile(r" ?(?:\\?%|(?:\\text\{)?per ?cent\b\}?)")
_DEGREES = re.compile(r"\^\\circ ?(?:(?:\\text\{)?([CF])\b\}?)?")
_CLOCK = re.compile(r"0?(\d\d?)((?::[0-5]\d){1,2})(?!\d)")
_BASE = re.compile(r"\(?(-?[\dA-F]*\d[\dA-F.]*)\)? ?(?:_\{?\(?(\w+)|\(?(?:in )?base (\w+))\)?\}?")
_SENTENCE = re.compile(
    r"(?<![\\A-Za-z])(?:[A-Za-z]{3,} \w|(?:if|is|to|or|of)\b)|\w [A-Za-z]{3}|^(?:[A-Za-z]{3,}|[Nn]o)$"
)
_NOT_A_VARIABLE = re.compile(
    rf"{TEXT.pattern}|\\(?:{FUNCTIONS}|frac|binom|times|cdot|div|pi|infty|circ|[lr]floor|[lr]ceil)(?![A-Za-z])"
    rf"|(?<=\d)(?:e(?=[-+]?\d)|(?: ?(?:{MEASURE}|st|nd|rd|th)| [mgL])(?:/[a-z]+)?\b)"
)
# The parser would drop a part of each of these, or read it as arithmetic, so only their spelling counts.
_NOT_ALGEBRA = re.compile(
    r"\d{4}-\d\d-\d\d"
    r"|'|\\dots|\\pm|\\mp|\\approx|\d ?_|\d \d|\d/\d+/\d|\.\d*\.|[,:]$|^[,*/^=]|[-+*/^=]$|[^\x00-\x7f]|^\W*$"
)


@dataclass(frozen=True)
class NormalForm:
    """What is known of an answer. `(C) 42` has a choice and a number; `x = 5 km` a name, a number and a unit.

    Attributes:
        key: The value's spelling. Equal keys mean equal values.
        latex: The value for the symbolic checker, or None if algebra does not apply to it.
        slack: How far a rounded decimal may be from its value.
        brackets: "," for a list, "{}" for a set, "U" for a union, ":" for a ratio, or such as "(]".
        relation: The whole equation or inequality, if it could be written in another way.
        result: The right side of an equation such as `m + n = 41`.
        rounded: What follows `\\approx`.
    """

    key: str
    latex: str | None = None
    choice: str | None = None
    number: Fraction | None = None
    percent: bool = False
    slack: Fraction = Fraction(0)
    unit: str | None = None
    base: str | None = None
    name: str | None = None
    brackets: str = ""
    members: tuple["NormalForm", ...] = ()
    relation: str | None = None
    result: "NormalForm | None" = None
    rounded: "NormalForm | None" = None

    def formulas(self) -> list[str]:
        """The parts that take algebra to compare."""
        own = [self.latex] if self.latex and self.number is None else []
        return own + [formula for member in self.members for formula in member.formulas()]


@functools.lru_cache(maxsize=2**14)
def normal_form(answer: str) -> NormalForm:
    form = _form(answer)
    currency = currency_of(answer)
    if currency and form.number is not None and (form.unit or "/").startswith("/"):
        return replace(form, unit=currency + (form.unit or ""))
    return form


def _form(answer: str) -> NormalForm:
    if _INTEGER.fullmatch(answer):
        return NormalForm(answer, answer, number=Fraction(int(answer)))
    if len(answer) > MAX_ANSWER_LENGTH:
        return NormalForm(answer)
    if NUMBER.fullmatch(answer) and (number := _quantity(answer.lstrip("$"))):
        return number
    text = plain_latex(answer)
    if match := CHOICE.match(text):
        choice, rest = match[match.lastindex or 0], text[match.end() :]
        if not rest:
            return NormalForm(choice.lower(), choice=choice)
        # `(A)(B)` is a product, and `(A) or (B)` names no single choice.
        if rest[0] == " " and not re.search(r"\([A-J]\)|\b[A-J]\)|^ (?:[-+=]|or|and) |\bor [A-J]\b", rest):
            return replace(_read(rest, 0), choice=choice)
    return _read(text, 0)


def _read(text: str, depth: int) -> NormalForm:
    text = _HEDGE.sub("", text.strip())
    if depth > MAX_DEPTH:
        return NormalForm(_key(text))
    depth += 1
    return (
        _quantity(text)
        or _list(text, depth)
        or _named(text, depth)
        or _inequality(text, depth)
        or _bracketed(text, depth)
        or _single(text)
    )


def _key(text: str) -> str:
    return re.sub(r"(?<=\b[a-z]) ?\\cdot (?=[a-z])|(?<!\d) | (?!\d)", "", TEXT.sub(r"\1", text))


def _collection(brackets: str, members: list[NormalForm]) -> NormalForm:
    if len(members) == 1:
        return members[0]
    spellings = (f"{each.name}={each.key} {each.unit} {each.base}" for each in members)
    return NormalForm(f"{brackets}<{';'.join(spellings)}>", brackets=brackets, members=tuple(members))


def _list(text: str, depth: int) -> NormalForm | None:
    """`3, 8`, `x < 1 or x > 3`, `1, 2; 3, 4` and `1 \\pm \\sqrt{2}`."""
    if len(rows := split_outside_brackets(text, ";")[::2]) > 1:
        forms = [_read(row, depth) for row in rows]
        return _collection(",", [_collection("()", [*f.members]) if f.brackets == "," else f for f in forms])
    if not re.search(r"[(\[]|\\\{", text):  # the comma in `(1,200)` separates
        text = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    parts = split_outside_brackets(text, _SEPARATOR)
    items = [signed for item in parts[::2] for signed in _both_signs(item)]
    if len(items) == 1:
        return None
    members = [_read(item, depth) for item in items]
    if not any(separator.endswith("or") for separator in parts[1::2]):
        return _collection(",", members)
    if any(each.choice for each in members):  # a guess between choices is not a selection of them
        return NormalForm(_key(text))
    are_bounds = all(re.search(rf"{_INEQUALITY}|\\in\b", item) for item in items)
    if are_bounds and all(each.members for each in members):
        return _collection("U", members)
    numbers, names = {each.number for each in members}, {each.name for each in members} - {None}
    is_restated = len(numbers) == 1 and None not in numbers and len(names) <= 1
    return members[0] if is_restated else _collection(",", members)


def _both_signs(text: str) -> list[str]:
    """With several `\\pm`, nothing says whether the signs go together."""
    if text.count(r"\pm") != 1 or text.startswith(r"\{"):
        return [text]
    return [re.sub(r"\\pm ?", a, text).replace(r"\mp", b) for a, b in ("+-", "-+")]


def _named(text: str, depth: int) -> NormalForm | None:
    """`x = 5`, `x \\in [1, 2]`, `2 + 3 = 5` and `(a) 5` are values. `x + y = 5` is an equation."""
    if label := _LABEL.match(text):
        value = _read(text[label.end() :], depth)
        return replace(value, name=value.name or (label[1] or label[2]).lower())
    parts = split_outside_brackets(text, _RELATION)
    if len(parts) == 1 or not all(parts) or len(split_outside_brackets(text, _INEQUALITY)) > 1:
        return None
    if parts[-2] == "=" and _VARIABLE.fullmatch(parts[-1]) and not _has_variable(parts[0]):
        parts.reverse()
    first, value = parts[0], _read(parts[-1], depth)
    if parts[-2] == r"\approx" and not _has_variable(parts[-3]):
        exact = _read(" ".join(parts[:-2]), depth)
        return replace(exact, rounded=replace(value, name=exact.name))
    equation = f"{first}={parts[-1]}"
    if NAME.fullmatch(first):
        name = "=".join(_key(side) for side in parts[:-1:2] if _VARIABLE.fullmatch(side)) or _key(first)
        relation = equation if value.latex and _has_variable(value.latex) else None
        return replace(value, name=name.lower() if has_prose(name) else name, relation=relation)
    names = _read(first, depth).members if first.startswith("(") else ()
    if names and len(names) == len(value.members):
        named = [replace(each, name=name.key) for name, each in zip(names, value.members, strict=True)]
        return _collection(value.brackets, named)
    if parts[-2] == r"\in":
        return NormalForm(_key(text))
    is_working = any(not _has_variable(side) for side in parts[:-1:2]) or _SENTENCE.search(first)
    if is_working or (len(parts) > 3 and not _has_variable(parts[-1])):
        return value
    asks_for_it = not re.search(r"\d", first) and not _has_variable(parts[-1]) and value.number != 0
    result = value if asks_for_it else None
    return NormalForm(_key(text), relation=text.replace(r"\approx", "="), result=result)


def _has_variable(text: str) -> bool:
    return bool(re.search("[A-Za-z]", _NOT_A_VARIABLE.sub("", text)))


def _inequality(text: str, depth: int) -> NormalForm | None:
    """Bounds on one variable are an interval."""
    parts = split_outside_brackets(text, _INEQUALITY)
    if len(parts) == 1:
        return NormalForm(_key(text), relation=text) if re.search(r"\\ne\b", text) else None
    if all(sign in (">", r"\ge") for sign in parts[1::2]):
        parts = [{">": "<", r"\ge": r"\le"}.get(part, part) for part in reversed(parts)]
    if len(parts) == 3 and _VARIABLE.fullmatch(parts[0]) and not _VARIABLE.fullmatch(parts[2]):
        parts = [r"-\infty", "<", *parts]
    elif len(parts) == 3 and _VARIABLE.fullmatch(parts[2]) and not _VARIABLE.fullmatch(parts[0]):
        parts = [*parts, "<", r"\infty"]
    is_interval = len(parts) == 5 and NAME.fullmatch(parts[2]) and {*parts[1::2]} <= {"<", r"\le"}
    if not (is_interval and all(parts)):
        return NormalForm(_key("".join(parts)), relation=text if all(parts) else None)
    brackets = ("(" if parts[1] == "<" else "[") + (")" if parts[3] == "<" else "]")
    interval = _collection(brackets, [_read(parts[0], depth), _read(parts[4], depth)])
    relation = text if _has_variable(parts[0] + parts[4]) else None
    return replace(interval, name=_key(parts[2]), relation=relation)


def _bracketed(text: str, depth: int) -> NormalForm | None:
    """Unions, ratios of several terms, tuples, intervals and sets."""
    if len(parts := split_outside_brackets(text, r"\\cup(?![a-z])")[::2]) > 1:
        return _collection("U", [_read(part, depth) for part in parts])
    if len(parts := split_outside_brackets(text, ":")[::2]) > 2 and not _CLOCK.fullmatch(text):
        return _collection(":", [_read(part, depth) for part in parts])
    if text == r"\mathbb{R}":
        text = r"(-\infty, \infty)"
    start = 1 if text.startswith(r"\{") else 0
    if not text.startswith(("(", "[", "{"), start) or closing_bracket(text, start) != len(text) - 1:
        return None
    inside = text[start + 1 : -1 - start].strip()
    if text[start] == "{":
        if not inside:
            return NormalForm(r"\emptyset")
        if builder := _SET_BUILDER.fullmatch(inside):
            return replace(_read(builder[2], depth), name=None)
        form = _read(inside.replace(",", ", ") if ", " not in inside else inside, depth)
        return _collection("{}", [*form.members]) if form.brackets == "," else form
    items = split_outside_brackets(inside, ", " if ", " in inside and _THOUSANDS.search(inside) else ",")[::2]
    brackets = text[0] + text[-1] if len(items) == 2 else "()"  # they matter only to an interval
    return _collection(brackets, [_read(item, depth) for item in items])


def _quantity(text: str) -> NormalForm | None:
    """A number with its power of ten, its percent sign and its unit."""
    text = re.sub(r"^\+ ?|^(-) ", r"\1", _REPEATING.sub(_repeating_decimal, text))
    if grouped := re.match(r"-?\d{1,3}(?: \d{3})+(?![\d/])", text):
        text = grouped[0].replace(" ", "") + text[grouped.end() :]
    whole = re.match(r"(-?)(\d{1,100})(?: (?=\d+/\d)| ?(?=\\frac))", text)
    match = NUMBER.match(text[whole.end() :] if whole else text)
    if not match or (value := number_value(match[0])) is None or re.match(r"-?0\d*,", text):
        return None
    if whole:
        if not 0 < value < 1:
            return None
        value = (int(whole[2]) + value) * (-1 if whole[1] else 1)

    slack = Fraction(0)
    decimal = re.fullmatch(r"-?(\d*)\.(\d+)(?:[eE]([-+]?\d+))?", match[0])
    if decimal and len((decimal[1] + decimal[2]).lstrip("0")) >= ROUNDED_DIGITS:
        slack = Fraction(10) ** (int(decimal[3] or 0) - len(decimal[2])) / 2
    rest, factor = match.string[match.end() :], Fraction(1)
    if (exponent := _EXPONENT.match(rest)) and not whole:
        rest, factor = rest[exponent.end() :], Fraction(10) ** int(exponent[1] or exponent[2])
    sign = _PERCENT.match(rest) or _DEGREES.match(rest)
    percent = bool(sign and sign.re is _PERCENT)
    unit = (sign[1] or "degree") if sign and not percent else None
    if rest := rest[sign.end() if sign else 0 :].rstrip():
        # After a measurement such as `2.5`, a letter on its own is a unit and not a factor.
        if (decimal or exponent) and re.fullmatch(" [sKNJVW]", rest):
            rest = rf"\text{{{rest[1]}}}"
        left, scale, named = split_unit(f"0{rest}", 1)
        unit = named or unit
        if left != "0":
            return None
        factor *= scale
    value *= factor
    is_decimal = not whole and not re.search("/|frac", match[0])
    latex = str(value) if is_decimal else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
    return NormalForm(_key(text), latex, number=value, percent=percent, slack=slack * factor, unit=unit)


def _repeating_decimal(match: re.Match[str]) -> str:
    whole, fixed, period = match.groups()
    value = Fraction(f"0{whole}.{fixed}0") + Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(fixed))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _single(text: str) -> NormalForm:
    """A time, a numeral in some base, a ratio, words or a formula."""
    bare = re.sub(" +", " ", TEXT.sub(r" \1", text)).replace("{ ", "{").strip()
    if (clock := _CLOCK.match(text)) and (time := split_unit(text, clock.end()))[0] == clock[0]:
        # `2:00 pm` is also `2 pm`, and `5:12` may be a ratio, but `2:10` is not one in lowest terms.
        hours, minutes = int(clock[1]), int(clock[2][1:3])
        number = Fraction(hours) if time[2] in ("am", "pm") and clock[2] == ":00" else None
        if not time[2] and len(clock[2]) == 3 and minutes > 9 and Fraction(hours, minutes).numerator == hours:
            number = Fraction(hours, minutes)
        return NormalForm(f"{hours}{clock[2]}", number=number, unit=time[2])
    if numeral := _BASE.fullmatch(bare):
        base = numeral[2] or numeral[3]
        return replace(_quantity(numeral[1]) or NormalForm(numeral[1]), latex=None, base=base)
    if len(terms := split_outside_brackets(text, ":")[::2]) == 2 and all(terms) and not has_prose(text):
        return _quantity("/".join(terms)) or _single("({})/({})".format(*terms))
    if choice := re.fullmatch(r"([A-J])\)?", bare):
        return NormalForm(choice[1].lower(), choice=choice[1])
    if not re.search(r"[\d\\]", bare) and (_SENTENCE.search(bare) or has_prose(text) != has_prose(bare)):
        if re.fullmatch("[A-J]+", bare) and list(bare) == sorted(set(bare)):
            return NormalForm(bare.lower(), bare, choice=bare)
        return NormalForm(_key(re.sub("^(?:an?|the) ", "", bare.casefold())))

    value, factor, unit = split_unit(text)
    if value != text and (_SENTENCE.search(value) or factor != 1):
        value, unit = text, None
    if not re.search(FUNCTIONS.replace("sqrt|", ""), value):
        value = _DEGREES.sub("", value)
    value = _REPEATING.sub(_repeating_decimal, value.removeprefix("+").strip())
    if value != text and value.endswith((")", "]")) and (point := _bracketed(value, MAX_DEPTH - 1)):
        return point
    spoken = TEXT.sub(r" \1 ", re.sub(r"_\{?\\text\{\w+\}", "", value))
    if _NOT_ALGEBRA.search(value) or _SENTENCE.search(re.sub(" +", " ", spoken)):
        return NormalForm(_key(value).casefold() if has_prose(spoken) else _key(value), unit=unit)
    choices = value if re.fullmatch("[A-J]{2}", value) and value[0] < value[1] else None
    return NormalForm(_key(value), value, choice=choices, unit=unit)
