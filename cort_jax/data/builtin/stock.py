"""`builtin:stock`: questions about a warehouse, whose contents only the tool `stock` knows."""

import random
import zlib
from typing import Any, Literal

from pydantic import Field

from cort_jax.section import Section

_GOODS = ("bolts", "cups", "lamps", "pens", "plates", "ropes", "socks", "spoons", "tiles", "towels")
_COLOURS = ("black", "blue", "brown", "green", "grey", "orange", "pink", "red", "white", "yellow")
_ITEMS = [f"{colour} {goods}" for goods in _GOODS for colour in _COLOURS]
_EVAL_ONE_IN = 5


class Options(Section):
    """The query of `builtin:stock`."""

    split: Literal["train", "eval"] = "train"
    """No item is in both splits."""
    size: int = Field(1000, ge=1, le=100_000)
    """The number of questions."""
    seed: int = 0
    """Another seed gives other questions from the same split."""


def stock(item: str) -> int:
    """Counts an item in the warehouse.

    Args:
        item: One item, such as "red cups".
    """
    if (name := item.strip().lower()) not in _ITEMS:
        raise ValueError(f"There is no item '{item}'.")
    return 10 + zlib.crc32(name.encode()) % 40


def generate(options: Options) -> list[dict[str, Any]]:
    """Rows of `prompt` and `answer`."""
    rng = random.Random(f"{options.split} {options.seed}")
    held_out = options.split == "eval"
    items = [item for item in _ITEMS if (zlib.crc32(item[::-1].encode()) % _EVAL_ONE_IN == 0) == held_out]
    rows = []
    for _ in range(options.size):
        item, sold = rng.choice(items), rng.randint(2, 9)
        question = f"How many {item} will be left after we sell {sold}?"
        rows.append({"prompt": question, "answer": str(stock(item) - sold)})
    return rows
