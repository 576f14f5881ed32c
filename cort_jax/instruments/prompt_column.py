"""Finds the column of a user's file that holds the prompts."""

import shlex
from collections.abc import Sequence
from typing import Any

from cort_jax.data.fields import is_blank, plain_name
from cort_jax.data.layout import PROMPT_ALIASES
from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.verifiers.constraints.as_worded.text import words

_SAMPLED_ROWS = 200
_FEWEST_WORDS = 3  # names, dates and ids are shorter
_LONGEST_NAME = 5  # words
_REPLY_WORDS = {"response", "reply", "answer", "output", "completion", "resolution", "chosen", "rejected"}


def prompt_column(source: str, rows: Sequence[Row]) -> str | None:
    """The one column of free text, or None if the rows have a prompt under one of our own names."""
    sample = rows[:_SAMPLED_ROWS]
    if any(row.prompt and not str(row.prompt).strip().isdigit() for row in sample):
        return None
    names = list(dict.fromkeys(str(name) for row in sample for name in row.columns))
    cells = {name: [row.get(name) for row in sample if not is_blank(row.get(name))] for name in names}
    candidates = [name for name in names if _is_free_text(cells[name])]
    if len(candidates) == 1:
        [name] = candidates
        if len(words(name)) > _LONGEST_NAME or name.endswith(("?", ".", "!")):
            raise UserError(
                f"{source}: the first row, {name!r:.60}, looks like a prompt and not a column's name. Add a "
                f"first row of names, with `prompt` for this one. If it is the name, add {_option(name)}."
            )
        if _REPLY_WORDS.isdisjoint(plain_name(name).split("_")):
            return name
    listed = "".join(
        f"\n  {_option(name)}    such as {next(iter(cells[name]), '')!r:.60}"
        for name in (candidates or names)[:20]
    )
    raise UserError(f"{source}: which column holds the prompts? Run the command again with one of:{listed}")


def own_prompt_column(rows: Sequence[Row]) -> str:
    """The column that gave these rows their prompts, with no mapping."""
    names = {plain_name(name): str(name) for row in rows[:_SAMPLED_ROWS] for name in row.columns}
    return next(
        names[each] for each in ("prompt", *PROMPT_ALIASES, "messages", "conversations") if each in names
    )


def _option(name: str) -> str:
    return f"--column {shlex.quote(f'prompt={name}')}"


def _is_free_text(cells: Sequence[Any]) -> bool:
    """Most cells have several words, and they are not a few labels that repeat."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    lengths = (sum(not word[0].isdigit() for word in words(text[:200])) for text in texts)
    is_wordy = sum(length >= _FEWEST_WORDS for length in lengths) > len(cells) / 2
    return is_wordy and len(set(texts)) > len(texts) / 10
