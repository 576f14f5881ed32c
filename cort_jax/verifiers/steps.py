"""The intermediate values of a worked solution, and how well they follow from each other."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cort_jax.kernels.process import STEP_TOLERANCE
from cort_jax.verifiers.answers import ANSWER_PHRASE
from cort_jax.verifiers.numbers import NUMBER, find_numbers, number_value

_FINAL_ANSWER = re.compile(rf"(?:####\s*(?={NUMBER.pattern})|{ANSWER_PHRASE.pattern}).*", re.IGNORECASE)
_DECORATION = r"(?:[ \t*]|\\\(|\\boxed\{|\\mathbf\{){0,6}"
_ANNOTATED = re.compile(rf"<<[^<>]*= ?({NUMBER.pattern}) ?>>")
_AFTER_EQUALS = re.compile(rf"(?<![<>!])={_DECORATION}({NUMBER.pattern})")
_AFTER_WORD = re.compile(rf"\b(?:is|equals|total|result)\b(?: of|:)?{_DECORATION}({NUMBER.pattern})", re.I)


@dataclass(frozen=True)
class Step:
    """A value that a solution works out, and the line that does it."""

    value: Fraction
    line: str


def find_steps(text: str, *, gold: bool = False) -> list[Step]:
    """Each line's `<<a=b>>` results or, failing those, its last number after `=`. The final answer is none.

    A response with no such step falls back on numbers after "is", "equals", "total" or "result". A gold
    solution does not, since those words also introduce the question's own numbers.
    """
    lines = [_FINAL_ANSWER.sub("", line) for line in text.splitlines()]
    found = [(_ANNOTATED.findall(line) or _AFTER_EQUALS.findall(line)[-1:], line) for line in lines]
    if not gold and not any(numbers for numbers, _ in found):
        found = [(_AFTER_WORD.findall(line), line) for line in lines]
    values = ((number_value(number), line) for numbers, line in found for number in numbers)
    return [Step(value, line) for value, line in values if value is not None]


def value_codes(steps: Sequence[Step], gold: Sequence[Step]) -> tuple[list[int], list[int]]:
    """Small integers that are equal where the values match, since float32 would merge large values.

    A step that matches no gold value gets −1.
    """
    distinct: list[Fraction] = []

    def code(value: Fraction) -> int:
        return next((i for i, known in enumerate(distinct) if abs(value - known) <= STEP_TOLERANCE), -1)

    for step in gold:
        if code(step.value) < 0:
            distinct.append(step.value)
    return [code(step.value) for step in steps], [code(step.value) for step in gold]


def is_valid_trace(steps: Sequence[Step], question: str | None = None) -> bool:
    """Whether each step has a number that is a sum, difference, product or quotient of earlier ones.

    Without `question` those come from the step before, and the first step is exempt. With it they come from
    the question and all earlier steps. Steps on one line count as one, and a trace with none is not valid.
    """
    lines = [_numbers(line) for line, _ in itertools.groupby(step.line for step in steps)]
    if question is None:
        return bool(lines) and all(_follows(line, before) for before, line in itertools.pairwise(lines))
    known = _numbers(question)
    for line in lines:
        if not _follows(line, known):
            return False
        known += line
    return bool(lines)


def _numbers(text: str) -> list[float]:
    # In a calculation `12/3` is two numbers as well as one.
    spaced = text.replace("/", " / ")
    halves = Counter(find_numbers(text)) | Counter(find_numbers(spaced))
    return [float(value) for value in halves.elements()]


def _follows(numbers: list[float], known: list[float]) -> bool:
    values, counts = np.unique(known, return_counts=True)
    left, right = values[:, None], values[None, :]
    usable = ~np.diag(counts < 2)  # a number combines with itself only if it was written twice
    with np.errstate(all="ignore"):
        results = np.stack([left + right, left - right, left * right, left / right])[:, usable]
    return any((np.abs(results - number) <= STEP_TOLERANCE).any() for number in set(numbers))
