"""`cort score`."""

from pathlib import Path
from typing import Annotated

import typer

from cort_jax.errors import UserError


def score(
    file: Annotated[str, typer.Argument(help="Rows with `response` or `responses`: a file or hf:NAME.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Reward settings, such as reward.aggregate=aon.")
    ] = None,
    reward: Annotated[
        str | None, typer.Option(help="The reward kind. Default: rubric, or function with --function.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A JSONL file for the rows with their rewards.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(help="field=name: the file's column for a row field. Repeatable.")
    ] = None,
    function: Annotated[
        list[str] | None, typer.Option(help="file.py:name: a reward function. Repeatable.")
    ] = None,
) -> None:
    """Score the responses in a file and print the mean reward and metrics."""
    from cort_jax.rewards.config import RewardConfig
    from cort_jax.rewards.scoring import score_and_summarize
    from cort_jax.section import apply_overrides

    for override in overrides or ():
        if not override.startswith("reward."):
            raise UserError(f"'{override}' is not a reward setting. Give one file, then reward.key=value.")
    given = {key: value for key, value in {"kind": reward, "functions": function}.items() if value}
    settings = apply_overrides(
        given, [item.removeprefix("reward.") for item in overrides or ()], RewardConfig
    )
    _, summary = score_and_summarize(file, settings, parse_columns(column), None, out)
    print(f"Rows: {summary.rows:,}. Responses: {summary.responses:,}. Unscorable: {summary.unscorable:,}.")
    width = max(map(len, summary.means), default=0)
    for name, (mean, count) in summary.means.items():
        print(f"  {name:<{width}}  {mean:8.4f}  n={count:,}")
    if out is not None:
        print(f"Wrote {out}")


def parse_columns(options: list[str] | None) -> dict[str, str]:
    """The mapping that repeated `--column field=name` options give."""
    columns = {}
    for option in options or ():
        field, _, name = option.partition("=")
        if not name:
            raise UserError(f"--column {option}: write field=name, such as --column response=output.")
        columns[field.strip()] = name
    return columns
