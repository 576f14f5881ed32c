"""`cort explain`: CoRT's credit for each token of given responses."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cort_jax.data.records import missing_field
from cort_jax.data.writers import to_json, write_jsonl
from cort_jax.engine.stream import TokenGroup, round_up
from cort_jax.kernels.credit import margin_weights
from cort_jax.rewards.scoring import Data, Location, read_rows
from cort_jax.training.config import CreditConfig
from cort_jax.training.progress import Progress
from cort_jax.training.saved import SavedModel


def explain(
    data: Data,
    *,
    model: Location,
    overrides: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    step: int | None = None,
    out: Location | None = None,
) -> list[dict[str, Any]]:
    """Each row with `tokens`, `token_ids`, `logp_with`, `logp_without` and `weights` at full ramp.

    A row with `responses` gets a list of each. The arguments are those of `evaluate`.
    """
    rows = read_rows(data, columns, out)
    for row in rows:
        if not row.responses:
            raise missing_field(row, "response")
    with Progress() as progress:
        progress.doing("downloading or reading the tokenizer")
        saved = SavedModel(model, overrides, step)
        policy, tokenizer = saved.policy, saved.policy.files.tokenizer
        examples, skipped = policy.examples(rows, 0, contrast=True)
        progress.skipped(skipped, saved.config.prompt.max_tokens)
        groups, pieces = [], []
        for row, prompt, _ in examples:
            encoded = tokenizer(
                list(row.responses),
                add_special_tokens=False,
                split_special_tokens=True,
                return_offsets_mapping=True,
                verbose=False,
            )
            policy.check_fit(row, prompt, max(map(len, encoded["input_ids"])), contrast=True)
            groups += [
                TokenGroup(form or (), encoded["input_ids"])
                for form in (prompt.with_criteria, prompt.without_criteria)
            ]
            pieces.append(list(map(_pieces, row.responses, encoded["offset_mapping"])))
        progress.doing("downloading or reading the weights")
        decoder = saved.load()
        progress.doing("replaying")
        logp = policy.passes.score(decoder, groups, saved.config.rollout.temperature)

    records = []
    for index, (row, _, _) in enumerate(examples):
        plus, minus = (
            [logp.get((2 * index + side, member), np.zeros(0)) for member in range(len(row.responses))]
            for side in (0, 1)
        )
        fields: dict[str, Any] = {
            "tokens": pieces[index],
            "token_ids": groups[2 * index].responses,
            "logp_with": plus,
            "logp_without": minus,
            "weights": [_weights(a - b, saved.config.credit) for a, b in zip(plus, minus, strict=True)],
        }
        records.append(
            to_json({**row.columns, **{k: v if row.responses_listed else v[0] for k, v in fields.items()}})
        )
    if out is not None:
        write_jsonl(os.fspath(out), records)
    return records


def _pieces(text: str, offsets: Sequence[tuple[int, int]]) -> list[str]:
    """Each token's text; they join to `text`. A character split across tokens goes whole to the first."""
    ends = [end for _, end in offsets[:-1]] + [len(text)] * bool(offsets)
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _weights(contrast: np.ndarray, credit: CreditConfig) -> np.ndarray:
    size = round_up(len(contrast) + 1, 512)  # few shapes, so few compiles
    padded, mask = np.pad(contrast, (0, size - len(contrast))), np.arange(size) < len(contrast)
    return np.asarray(margin_weights(padded, mask, eta=credit.eta, tau=credit.tau, bias=credit.bias))[mask]
