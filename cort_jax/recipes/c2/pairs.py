"""Reads C2's preference pairs, checks that they fit the model, and decides which response is A."""

import random
from collections.abc import Callable
from typing import Any, Literal

from cort_jax.data.fields import plain_name
from cort_jax.data.pairs import ranked_pairs
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig, prompt_forms
from cort_jax.errors import UserError
from cort_jax.judges.local import LocalBackend
from cort_jax.judges.pairwise import Comparison, PairPrompts
from cort_jax.recipes.c2.config import C2Config
from cort_jax.recipes.stages import PromptField, Record
from cort_jax.verifiers.thinking import visible_text

PAIR: dict[str, Any] = {"prompt": PromptField, "a": str, "b": str, "answer": Literal["A", "B"]}
WITH_RUBRICS = PAIR | {"helpful": str | None, "misleading": str | None}


def comparison(record: Record) -> Comparison:
    return Comparison(record["prompt"], record["a"], record["b"])


def read_pairs(
    config: C2Config, source: str, say: Callable[[str], None], *, held_out: bool = False
) -> list[Record]:
    """Records of `place`, `prompt`, `a`, `b` and the better one's letter, `answer`."""
    columns = config.data.columns
    if held_out and columns:  # a public test set has its own layout
        names = {plain_name(name) for row in load_rows(source, columns={}) for name in row.columns}
        columns = {field: name for field, name in columns.items() if plain_name(name) in names}
    rows, skipped = ranked_pairs(
        load_rows(source, columns=columns)[: None if held_out else config.data.limit], visible_text
    )
    for reason, count in skipped.items():
        say(f"{source}: skipped {count:,} pairs {reason}.")
    rng, records = random.Random(config.seed), []
    for row in rows:
        swap = rng.random() < 0.5
        a, b = row.responses[:: -1 if swap else 1]
        prompt = prompt_forms(row, PromptConfig())[0]
        records.append({"place": row.place, "prompt": prompt, "a": a, "b": b, "answer": "AB"[swap]})
    return records


def fitting(
    config: C2Config,
    records: list[Record],
    backend: LocalBackend,
    prompts: PairPrompts,
    reply_tokens: int,
    say: Callable[[str], None],
) -> list[Record]:
    """The pairs that leave room for a rubric and a reply. `place` loses the file's name, which may change."""
    room = backend.files.spec.max_positions - config.synthesis.max_new_tokens - reply_tokens
    limit = min(config.data.max_tokens, room)
    cure = (
        "Raise data.max_tokens"
        if limit < room
        else "Shorten the rubrics and replies that the model must have room for"
    )
    encoded = backend.encode(
        [prompts.messages("critical", comparison(record).under("")) for record in records]
    )
    fits = [tokens is not None and len(tokens) <= limit for tokens in encoded]
    if not all(fits) and (config.data.too_long == "error" or not any(fits)):
        raise UserError(
            f"{records[fits.index(False)]['place']}: the pair's prompt is over {max(limit, 0):,} tokens. "
            f"{cure}, or set data.too_long=skip."
        )
    if not all(fits):
        say(f"Skipped {fits.count(False):,} of {len(fits):,} pairs, which are over {limit:,} tokens.")
    return [
        {**record, "place": record["place"].rpartition(", ")[2]}
        for record, fit in zip(records, fits, strict=True)
        if fit
    ]
