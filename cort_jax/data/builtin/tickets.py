"""`builtin:tickets`: a shop's support tickets, which all have the same four house rules."""

import functools
import random
import re
from importlib import resources
from typing import Any, Literal

import yaml

from cort_jax.section import Section

_RUBRIC = [
    {
        "text": 'Start with "Thanks for writing".',
        "check": "house:starts_with",
        "args": {"phrases": ["Thanks for writing"]},
    },
    {
        "text": "Use from 15 to 40 words.",
        "check": "house:between",
        "args": {"least": 15, "most": 40, "unit": "word"},
    },
    {
        "text": 'Never say "sorry" or "unfortunately".',
        "check": "keywords:forbidden_words",
        "args": {"forbidden_words": ["sorry", "unfortunately"]},
    },
    {"text": "Ask the customer a question.", "check": "house:at_least", "args": {"N": 1, "unit": "question"}},
]


class Options(Section):
    """The query of `builtin:tickets?key=value`."""

    split: Literal["train", "tune", "eval"] = "train"
    """Each split has its own problems and products."""
    seed: int = 0
    """Chooses the order."""


def generate(options: Options) -> list[dict[str, Any]]:
    """Records with a ticket as the `prompt`, and the house rules as the `rubric`."""
    tickets = list(_products_by_ticket()[options.split])
    random.Random(options.seed).shuffle(tickets)
    return [{"prompt": ticket, "rubric": _RUBRIC} for ticket in tickets]


def names_the_product(ticket: str, response: str) -> bool:
    """A test that a reply is about its ticket, which no rule asks for."""
    [product] = [split[ticket] for split in _products_by_ticket().values() if ticket in split]
    return bool(re.search(rf"\b{product.split()[-1]}", response, re.IGNORECASE))


@functools.cache
def _products_by_ticket() -> dict[str, dict[str, str]]:
    material = yaml.safe_load(resources.files(__package__).joinpath("tickets.yaml").read_text("utf-8"))
    return {
        name: {
            problem.format(product): product for problem in split["problems"] for product in split["products"]
        }
        for name, split in material.items()
    }
