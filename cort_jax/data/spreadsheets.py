"""Finds cells whose meaning a spreadsheet may have changed. Only the user knows what they were."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from cort_jax.data.row_problems import list_bad_rows
from cort_jax.data.rows import Row
from cort_jax.errors import UserError

_LISTED_GOLDS = 5
_TEXT_FIELDS = (
    *("prompt", "question", "problem", "base_prompt", "rubric"),
    *("response", "completion", "chosen", "rejected", "output_1", "output_2"),
)
# Excel's and Google Sheets' in any language, such as #DIV/0! and #¿NOMBRE?, and LibreOffice's.
_ERROR = re.compile(r"#(?:N/[ABD]|NV|Н/Д|[¡¿]?(?=[^a-z]+$)[^\W\d_]{3}[\w/]*[!?])|Err:\d{3}")
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec"
    "|mrz|mär|mai|okt|dez|janv|févr|mars|avr|juin|juil|août|déc|ene|abr|ago|dic|fev|set|out)"
)
_UNIT = r"(?:\s?(?:[%€°]|[^\W\d_]{1,5}))?"
_COMMA = re.compile(rf"(?:€ ?)?[-+−]?(?:\d+|\d{{1,3}}(?:[.\s]\d{{3}})+),\d+(?:[eE][-+]?\d+)?{_UNIT}")
_POINT = re.compile(rf"(?:€ ?)?[-+−]?[1-9]\d{{0,2}}\.\d{{3}}{_UNIT}")
_THOUSANDS_COMMAS = re.compile(rf"[-+−]?[1-9]\d{{0,2}},\d{{3}}{_UNIT}")
_DECIMAL_POINT = re.compile(r"[-+−]?\d*\.\d+")
_BRACKETED = re.compile(
    r"[$€£]? ?\([$€£]?(\d+(?:\.\d+)?%?|\d{1,3}(?:,\d{3})+\.\d+|[1-9]\d{0,2}(?:,\d{3})+)\)"
)
_AS_TEXT = "Retype it in a column formatted as text, or save the rows as JSONL if it is right."
_CHANGED = {
    rf"(?i)\d\d?(?:-|\. ?){_MONTH}\.?(?:[- ]\d{{2,4}})?|{_MONTH}\.?-\d{{1,4}}|\d\d?月\d\d?日"
    r"|\d\d?([-/.])\d\d?\1(?:19|20)\d\d(?: [\d:]+)?|(?:19|20)\d\d([-/])\d\d?\2\d\d?(?: [\d:]+)?"
    r"|\d\d?/\d\d?/\d\d": f"looks like a date that a spreadsheet made of a fraction or a range. {_AS_TEXT}",
    r"\d+:\d\d:00(?: [AP]M)?": f"looks like a time that a spreadsheet made of a ratio. {_AS_TEXT}",
    r"-?\d\.\d{4,5}E\+(?:1[1-9]|[2-9]\d)": f"looks like a long number that a spreadsheet rounded. {_AS_TEXT}",
    r"[-+−]?[1-9]\d{0,2}(?:\.\d{3}){2,}": "has points between its thousands. Remove them.",
    r"\d[\d.,]*-": "has a minus sign after the number. Put it in front.",
}
_MISSING = re.compile(r"NaN|nan|NAN|<?NA>?|(?i:n/a|n\.a\.)|NULL|null|\\N|[-–—?]")
_IF_MEANT = (
    "If a reward function of yours needs such answers as they are, ignore the field with "
    "`data.columns: {answer: null}` or `--column answer=null`. The function still gets the column."
)


class CsvPlace(str):
    """A row's place in a CSV or TSV file. The file's separator hints at how it writes numbers."""

    path: Path
    separator: str

    @classmethod
    def at(cls, path: Path, line: int, separator: str) -> Self:
        place = cls(f"{path}, line {line}")
        place.path, place.separator = path, separator
        return place


def check_texts(place: str, values: Mapping[str, Any]) -> None:
    """Raises `UserError`, without a place, where a spreadsheet's error stands for a row's text."""
    for name in _TEXT_FIELDS if isinstance(place, CsvPlace) else ():
        if isinstance(text := values.get(name), str) and len(text) < 20 and _ERROR.fullmatch(text.strip()):
            raise UserError(
                f"`{name}` is {text.strip()}, a spreadsheet's error. Text that starts with =, + or - becomes "
                "a formula there. Put the text back, in a column formatted as text."
            )


def check_golds(rows: Sequence[Row]) -> None:
    """Refuses gold answers that are missing or ambiguous. Call it if a reward or a metric reads them."""
    golds = [(row.place, row.answer.strip()) for row in rows if row.answer and len(row.answer) < 60]
    with_decimal_points = {
        place.path
        for place, gold in golds
        if isinstance(place, CsvPlace) and _DECIMAL_POINT.fullmatch(gold) and not _POINT.fullmatch(gold)
    }
    problems = [
        (cause.partition(". ")[0], f"{place}: the answer '{gold}' {cause}")
        for place, gold in golds
        if (cause := _damage(place, gold, with_decimal_points))
    ]
    if problems and not list_bad_rows(problems):
        raise UserError(f"{_listed([message for _, message in problems])}\n{_IF_MEANT}")


def _damage(place: str, gold: str, with_decimal_points: set[Path]) -> str | None:
    if _ERROR.fullmatch(gold):
        return "is a spreadsheet's error. Put the answer in its place, or remove the row."
    if _MISSING.fullmatch(gold):
        return (
            f"marks a missing value. Fill it in, or remove the row. If it is meant, write \\text{{{gold}}}."
        )
    if not isinstance(place, CsvPlace):
        return None
    if place.separator == ";" and _COMMA.fullmatch(gold):
        return f"is ambiguous, since files with semicolons often have decimal commas. {_comma_cure(gold)}"
    if place.separator == ";" and _POINT.fullmatch(gold) and place.path not in with_decimal_points:
        return (
            "is ambiguous, since files with semicolons often have points between thousands. "
            f"Write {gold.replace('.', '')} for a whole number, or {_as_decimal(gold)} for a decimal."
        )
    if _COMMA.fullmatch(gold) and not _THOUSANDS_COMMAS.fullmatch(gold):
        return f"may have a decimal comma. {_comma_cure(gold)}"
    if match := _BRACKETED.fullmatch(gold):
        pair = f", or '{gold.replace(',', ', ')}' for a pair" if "," in gold else ""
        return f"may be a spreadsheet's negative number. Write -{match[1]} or {match[1]}{pair}."
    return next((cause for pattern, cause in _CHANGED.items() if re.fullmatch(pattern, gold)), None)


def _comma_cure(gold: str) -> str:
    digits = re.sub(r"(?<=\d)[.\s](?=\d)", "", gold)
    whole = f", {gold.replace(',', '')} for a whole number" if _THOUSANDS_COMMAS.fullmatch(gold) else ""
    pair = f", or '{gold.replace(',', ', ')}' for two numbers" if digits == gold else ""
    return f"Write {_as_decimal(digits.replace(',', '.'))} for a decimal{whole}{pair}."


def _as_decimal(number: str) -> str:
    """With a fourth decimal place where three would look like thousands."""
    return re.sub(r"\.\d+", r"\g<0>0", number) if _POINT.fullmatch(number) else number


def _listed(problems: Sequence[str]) -> str:
    more = len(problems) - _LISTED_GOLDS
    return "\n".join([*problems[:_LISTED_GOLDS], *([f"And {more:,} more such answers."] if more > 0 else [])])
