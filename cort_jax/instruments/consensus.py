"""Picks an answer for each question from roll-outs that were made elsewhere."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cort_jax.data.layout import Columns
from cort_jax.data.records import missing_field
from cort_jax.data.rows import Row
from cort_jax.data.sources import read_rows
from cort_jax.data.spreadsheets import check_golds
from cort_jax.data.writers import with_results, write_jsonl
from cort_jax.errors import UserError
from cort_jax.instruments.score import Summary, as_group, summarize
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.voting import VotingReward
from cort_jax.section import parse_section


def label_file(
    source: str,
    settings: Mapping[str, Any] | None = None,
    columns: Columns | None = None,
    out: str | Path | None = None,
    transform: str | None = None,
) -> tuple[list[dict[str, Any]], Summary]:
    """Each row with its `label`, `majority`, `rewards` and `gate`, and a summary.

    Args:
        source: Rows with `responses`, and optionally `mean_logprobs` and `answer`.
        settings: The config's `reward` section. The kind is `consensus` unless it says `majority`.
        columns: Maps our field names to the data's own.
        out: A JSONL file to write the rows to.
        transform: The `file.py:name` of a function of each record.
    """
    given = {"kind": "consensus", **(settings or {})}
    config = parse_section(RewardConfig, given, where="consensus", prefix="reward")
    if config.kind not in ("consensus", "majority"):
        raise UserError(f"reward.kind={config.kind} takes no vote. Choose consensus or majority.")
    rows = read_rows(source, columns, out, transform)
    for row in rows:
        _check_row(row)
    check_golds(rows)
    votes = VotingReward(config).vote([as_group(row) for row in rows])
    records = [
        with_results(
            row.columns,
            {
                "label": vote.label,
                "majority": vote.majority,
                "rewards": vote.scores.rewards.tolist(),
                "gate": vote.scores.gate,
            },
        )
        for row, vote in zip(rows, votes, strict=True)
    ]
    if out is not None:
        write_jsonl(out, records)
    return records, summarize([vote.scores for vote in votes])


def _check_row(row: Row) -> None:
    if row.responses and not row.responses_listed:
        raise UserError(f"{row.place} has one `response`. List all of a question's roll-outs in `responses`.")
    if not row.responses:
        raise missing_field(row, "responses")
    if any(logprob > 0 for logprob in row.mean_logprobs or () if math.isfinite(logprob)):
        raise UserError(
            f"{row.place}: `mean_logprobs` has a value above 0. Give each response's mean token "
            "log-probability, not a probability, a loss or a perplexity."
        )
