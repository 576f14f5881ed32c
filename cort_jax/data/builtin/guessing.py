"""`builtin:guessing`: rows for the guessing game, each a range and the secret number in it."""

import random
from typing import Any, Literal

from pydantic import Field

from cort_jax.section import Section

_NUMBERS = 5  # in a range
_EVAL_ONE_IN = 4


class Options(Section):
    """The query of `builtin:guessing`."""

    split: Literal["train", "eval"] = "train"
    """No range is in both splits."""
    size: int = Field(1000, ge=1, le=100_000)
    """The number of games."""
    seed: int = 0
    """Another seed gives other games from the same split."""


def generate(options: Options) -> list[dict[str, Any]]:
    """Rows of `prompt`, `low`, `high` and `secret`."""
    rng = random.Random(f"{options.split} {options.seed}")
    lows = [low for low in range(1, 96) if (low % _EVAL_ONE_IN == 0) == (options.split == "eval")]
    rows = []
    for _ in range(options.size):
        low = rng.choice(lows)
        high = low + _NUMBERS - 1
        prompt = f"Pick a number from {low} to {high}. Reply with the number only."
        rows.append({"prompt": prompt, "low": low, "high": high, "secret": rng.randint(low, high)})
    return rows
