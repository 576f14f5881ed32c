"""`builtin:questions`: everyday questions under checked criteria, whose answers are in no row."""

import functools
import itertools
import random
import re
from importlib import resources
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import Field

from cort_jax.section import Section
from cort_jax.verifiers.constraints import describe

_Checks = list[tuple[str, dict[str, Any]]]
_HOUSE_RULES: _Checks = [
    ("house:starts_with", {"phrases": ["Good question!"]}),
    ("house:at_most", {"N": 25, "unit": "word"}),
    ("house:at_most", {"N": 0, "unit": "list item"}),
    ("house:ends_with", {"phrases": ["Happy to help!"]}),
]


class Options(Section):
    """The query of `builtin:questions?key=value`."""

    split: Literal["train", "tune", "eval"] = "train"
    """Each split has its own kinds of question, first words and keywords."""
    size: int | None = Field(None, ge=1, le=100_000)
    """Rows; by default one for each question. Beyond that, questions return under other criteria."""
    rules: Literal["varied", "house"] = "varied"
    """`varied` draws each row's criteria. `house` gives every row the same four."""
    seed: int = 0
    """Chooses the order and the criteria."""


class _Split(NamedTuple):
    answers: dict[str, list[str]]  # by question
    first_words: list[str]
    keywords: list[str]


def generate(options: Options) -> list[dict[str, Any]]:
    """Records with a criteria-free `prompt`, and a `rubric` of four checked criteria."""
    split = _splits()[options.split]
    rng = random.Random(f"{options.split} {options.seed}")
    questions = rng.sample(list(split.answers), len(split.answers))
    chosen = itertools.islice(itertools.cycle(questions), options.size or len(questions))
    return [
        {
            "prompt": question,
            "rubric": _rubric(_HOUSE_RULES if options.rules == "house" else _drawn(split, rng)),
        }
        for question in chosen
    ]


def is_right(question: str, response: str) -> bool:
    """Whether the response names the question's answer, as a whole word or its plural."""
    [answers] = [split.answers[question] for split in _splits().values() if question in split.answers]
    return any(re.search(rf"\b{re.escape(answer)}(e?s)?\b", response, re.IGNORECASE) for answer in answers)


def _drawn(split: _Split, rng: random.Random) -> _Checks:
    """A first word, two keywords and a length."""
    least = rng.randint(8, 12)
    return [
        ("combination:repeat_prompt", {"prompt_to_repeat": rng.choice(split.first_words)}),
        *(("keywords:existence", {"keywords": [word]}) for word in rng.sample(split.keywords, 2)),
        ("count:word_count_range", {"min_words": least, "max_words": least + 14}),
    ]


def _rubric(checks: _Checks) -> list[dict[str, Any]]:
    return [{"text": describe(check, args), "check": check, "args": args} for check, args in checks]


@functools.cache
def _splits() -> dict[str, _Split]:
    material = yaml.safe_load(resources.files(__package__).joinpath("questions.yaml").read_text("utf-8"))
    splits = {}
    for name, split in material.items():
        answers = {
            phrasing.format(subject): answer.split("|")
            for kind in split["kinds"].values()
            for phrasing, (subject, answer) in zip(
                itertools.cycle(kind.get("ask", ["{}"])), kind["answers"].items()
            )
        }
        splits[name] = _Split(answers, split["first_words"], split["keywords"])
    return splits
