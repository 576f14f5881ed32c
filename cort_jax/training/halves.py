"""Halves held-out rows, so that settings are chosen on other rows than those that report the score."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.training.holdout import Split

Half: TypeAlias = Literal["tuning", "reported"]
HALVES = get_args(Half)


def half_of(rows: Sequence[Row], half: Half | None, split: Split) -> list[Row]:
    """The rows of every other question. Rows that ask the same stay together, as `split` tells them."""
    if half is None:
        return list(rows)
    keys = [split.question_key(row) for row in rows]
    questions = list(dict.fromkeys(keys))
    if len(questions) == 1:
        raise UserError(
            f"{rows[0].place}: the held-out rows have one prompt, so they cannot be halved into rows to tune "
            "on and rows to report. Add held-out rows."
        )
    chosen = set(questions[1::2] if half == "tuning" else questions[::2])
    return [row for row, key in zip(rows, keys, strict=True) if key in chosen]
