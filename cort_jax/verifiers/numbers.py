"""Numbers as people write them: `$18`, `1,000`, `-3.5`, `3/4` and `\\frac{3}{4}` are each one number."""

import re
from fractions import Fraction

MAX_DIGITS = 100  # with two-digit exponents, every value then fits a float

_SEPARATOR = r"(?:,\\!\s?|\{,\}|\\,|,)"
_DECIMAL = (
    rf"(?:(?:\d{{1,3}}(?:{_SEPARATOR}\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d\d?\b)?"
)
# A dash straight after a word, a digit or a bracket is a hyphen or a subtraction.
_SIGN = r"(?<![\w)\]}%])[-−–]"
_CURRENCY = r"(?:\\?\$|[€£¥₹])"
_LATEX_FRACTION = rf"\\[dtc]?frac\s?(?:\{{-?{_DECIMAL}\}}|\d)\s?(?:\{{{_DECIMAL}\}}|\d)"
NUMBER = re.compile(
    rf"(?:{_SIGN})?(?:{_CURRENCY} ?(?:{_SIGN})?)?(?:{_LATEX_FRACTION}|{_DECIMAL}(?:/{_DECIMAL})?)"
)


def number_value(text: str) -> Fraction | None:
    """The exact value of a match of `NUMBER`, or None if it divides by zero or is absurdly long."""
    if len(text) > MAX_DIGITS:
        return None
    text = re.sub(rf"{_SEPARATOR}|{_CURRENCY}", "", text)
    if "frac" in text:
        parts = [braced or digit for braced, digit in re.findall(r"\{-?(.*?)\}|(\d)", text)]
    else:
        parts = text.lstrip("-−– ").split("/")
    top, bottom = Fraction(parts[0]), Fraction(parts[1] if len(parts) > 1 else 1)
    signs = len(re.findall(r"(?<![eE])[-−–]", text))
    return (-1) ** signs * top / bottom if bottom else None


def find_numbers(text: str) -> list[Fraction]:
    """Every number in the text, in order."""
    return [value for match in NUMBER.findall(text) if (value := number_value(match)) is not None]
