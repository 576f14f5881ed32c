"""Separates a value from the unit or the noun that follows it."""

import re
from collections import Counter
from collections.abc import Iterator

from cort_jax.verifiers.notation import FUNCTIONS, TEXT

SCALES = {
    **{"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12},
    **{"百": 10**2, "千": 10**3, "万": 10**4, "百万": 10**6, "千万": 10**7, "亿": 10**8, "万亿": 10**12},
}
# Two answers that both name one of these must name the same one.
_SPELLINGS = {
    "mm": "millimet(?:er|re)s?",
    "cm": "centimet(?:er|re)s?",
    "m": "met(?:er|re)s?",
    "km": "kilomet(?:er|re)s?|kms",
    "in": "inch(?:es)?",
    "ft": "foot|feet",
    "yd": "yards?",
    "mi": "miles?",
    "mph": "MPH",
    "kph": "kmph",
    "knot": "knots",
    "acre": "acres",
    "hectare": "hectares",
    "mg": "milligrams?",
    "g": "grams?",
    "kg": "kgs|kilograms?",
    "oz": "ounces?",
    "lb": "lbs|pounds?",
    "ton": "tons|tonnes?",
    "mL": "ml|millilit(?:er|re)s?",
    "L": "lit(?:er|re)s?",
    "gallon": "gallons|gal",
    "quart": "quarts",
    "pint": "pints",
    "cup": "cups",
    "ms": "milliseconds?",
    "s": "secs?|seconds?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "day": "days",
    "week": "weeks",
    "month": "months",
    "year": "years",
    "cent": "cents",
    "dollar": "dollars|USD",
    "euro": "euros|EUR",
    "yen": "yuan",
    "rupee": "rupees",
    "degree": "degrees",
    "rad": "radians?",
    "mol": "moles?",
    "N": "[Nn]ewtons?",
    "J": "[Jj]oules?",
    "kJ": "kilojoules?",
    "W": "[Ww]atts?",
    "kW": "kilowatts?",
    "V": "[Vv]olts?",
    "amp": "amps|amperes?",
    "ohm": "ohms",
    "cal": "calories?",
    "C": "[Cc]elsius",
    "F": "[Ff]ahrenheit",
    "K": "[Kk]elvins?",
    "am": r"a\.m|AM|A\.M",
    "pm": r"p\.m|PM|P\.M",
}
_KNOWN = re.compile(
    r"(?:(?P<prefix>square|sq|cubic|cu)\.? )?(?:"
    + "|".join(f"(?P<{name}>{name}|{others})" for name, others in _SPELLINGS.items())
    + r"|(?P<symbol>[kMGm]?(?:Wh|[JNWV]|Hz|eV|Pa)|[kKMGT]B|ns|nm|dm|A|[mk]A|kcal))(?![A-Za-z])"
    + r"(?P<suffix> ?\^\{-?[1-4]\}| squared| cubed)?"
)
# In running text, a lone letter or "in" is more often not a unit.
MEASURE = "|".join(
    [name for name in _SPELLINGS if len(name) > 1 and name != "in"] + list(_SPELLINGS.values())
)
_PER = re.compile(r"/ ?|\bper |(?<!\bin )(?<!\bfor )\b(?:an?|each|every) ")
_TIMES = re.compile(r" ?(?:\\cdot|-) ?| +(?!in\b|am\b)")
_BEFORE_A_SCALE = re.compile(r"^degrees? (?=[CF]\b|[Cc]elsius|[Ff]ahrenheit)")
_ABBREVIATED_RATES = {"mph": "mi/h", "kph": "km/h"}
_CURRENCIES = {"$": "dollar", "€": "euro", "£": "lb", "¥": "yen", "₹": "rupee"}  # "pounds" is read as lb
_CALENDAR = {"day", "week", "month", "year"}
_AMOUNTS = {"", "cent", "h", "min", "s", *_CALENDAR, *_CURRENCIES.values()}

_SHORT = (
    r"[mckn]m|[mk]g|kgs|m[lLs]|ft|in|yd|mi|lbs?|oz|hrs?|mph|kph|sq|cu"
    r"|[ap]\.?m|[AP]\.?M|k?Hz|[kM]?eV|k?Pa|k?Wh|k[JWN]|[kKMGT]B"
)
_WORD = r"(?=[A-Za-z]*[aeiouy]|[A-Z]+s|USD|EUR|GBP)(?!abc|xyz)[A-Za-z]{3}"
_MARKED = r"(?:\\mu ?)?\\text\{|\\(?:Omega|AA)\b|[\u3040-\u9fff]"
_AFTER_NUMBER = re.compile(
    rf"(?<=[\d}}%])(?: ?(?:{_MARKED}|(?:{_SHORT}|st|nd|rd|th|m/s)\b|/(?:{_WORD}|hr\b)|\((?:{_WORD}|{_SHORT}))"
    rf"|[ -]{_WORD}|{_WORD}[a-z]{{2}}| (?:a|of) | \(?[mgL]\b| \((?=[^)]*{_WORD}))"
)
# After a formula, a few letters are more often a product.
_AFTER_FORMULA = re.compile(rf"(?<=[\w}})!])(?: ?(?:{_MARKED})| \(?(?:{_WORD}[a-z]|(?:[ck]m|kg|ft)\b))")
_UNIT = re.compile(r"(?:[^\W\d_]|[ ./'()-]|\^\{-?\d\}|\\(?:cdot|mu|Omega|AA)\b)*")
_CHANGES_THE_VALUE = re.compile(
    rf"\b(?:(?!sec\b)(?:{FUNCTIONS})|pi|or|and|not|if|least|most|plus|minus|factorial|root|mod|base|wrong"
    r"|(?:times|over|by|than) [a-z]|halves|thirds|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths)\b"
    r"|^\W*(?:squared|cubed)|以[上下]|[多余]$|分之"
)
_SCALE = re.compile(f"(?:{'|'.join(sorted(SCALES, key=len, reverse=True))})(?![A-Za-z]) ?", re.IGNORECASE)


def split_unit(text: str, number_end: int | None = None) -> tuple[str, int, str | None]:
    """The value, the factor of a word such as "million", and the unit's name if it is a known one.

    `number_end` is where the value ends, if it is a plain number. With no unit, the value is all of `text`.
    """
    starts = _AFTER_FORMULA.finditer(text) if number_end is None else [_AFTER_NUMBER.match(text, number_end)]
    for start in filter(None, starts):
        words = TEXT.sub(r" \1", text[start.start() :])
        if not _UNIT.fullmatch(words) or _CHANGES_THE_VALUE.search(words):
            break
        words, factor = words.strip(" (-"), 1
        while scale := _SCALE.match(words):
            words, factor = words[scale.end() :].lstrip(), factor * SCALES[scale[0].strip().lower()]
        return text[: start.start()], factor, _known_unit(words)
    return text, 1, None


def currency_of(answer: str) -> str | None:
    """The unit that a sign before an amount names. Two dollar signs enclose a formula."""
    sign = re.fullmatch(r"-?\\?([$€£¥₹]) ?[\d.][^$]*", answer.strip())
    return _CURRENCIES[sign[1]] if sign else None


def units_conflict(first: str | None, second: str | None) -> bool:
    """Whether two units differ. One may leave out what its question implies, as "$5" does for "$5 an hour".

    A distance is no speed, though, so `km` differs from `km/h`.
    """
    if not first or not second:
        return False
    top, _, bottom = first.partition("/")
    other_top, _, other_bottom = second.partition("/")
    is_temperature = {top, other_top} in ({"degree", "C"}, {"degree", "F"})
    if top and other_top and top != other_top and not is_temperature:
        return True
    if bottom and other_bottom:
        return bottom != other_bottom
    return not ({top, other_top} & _AMOUNTS or (bottom or other_bottom) in {"", *_CALENDAR})


def _known_unit(words: str) -> str | None:
    """`km/h` for "kilometres per hour", `in^2` for "square inches", and `/h` for "apples an hour"."""
    powers: Counter[str] = Counter()
    for number, part in enumerate(_PER.split(_BEFORE_A_SCALE.sub("", words))):
        for name, power in _factors(part.strip(" (")):
            top, _, bottom = _ABBREVIATED_RATES.get(name, name).partition("/")
            powers[top] += -power if number else power
            powers[bottom] -= bool(bottom)
    top, bottom = (
        "·".join(
            name if power * sign == 1 else f"{name}^{power * sign}"
            for name, power in sorted(powers.items())
            if power * sign > 0
        )
        for sign in (1, -1)
    )
    return f"{top}/{bottom}" if bottom else top or None


def _factors(words: str) -> Iterator[tuple[str, int]]:
    """The known units with which the words begin, each with its power."""
    at = 0
    while known := _KNOWN.match(words, at):
        name = known["symbol"] or next(name for name in _SPELLINGS if known[name])
        power = known["prefix"] or known["suffix"] or "1"
        exponent = re.search(r"-?\d", power)
        yield name, int(exponent[0]) if exponent else 2 if "sq" in power else 3
        if not (times := _TIMES.match(words, known.end())):
            return
        at = times.end()
