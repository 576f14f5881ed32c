"""`cort score`."""

from pathlib import Path
from typing import Annotated

import typer

from cort_jax.cli.shared import Columns, parse_columns, print_means, reward_settings


def score(
    file: Annotated[str, typer.Argument(help="Rows with `response` or `responses`: a file or hf:NAME.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Reward settings, such as reward.aggregate=aon.")
    ] = None,
    reward: Annotated[
        str | None, typer.Option(help="The reward kind. Default: rubric, or function with --function.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A JSONL file for the rows with their rewards.")] = None,
    column: Columns = None,
    function: Annotated[
        list[str] | None, typer.Option(help="file.py:name: a reward function. Repeatable.")
    ] = None,
) -> None:
    """Score the responses in a file and print the mean reward and metrics."""
    from cort_jax.rewards.scoring import score_and_summarize

    given = {key: value for key, value in {"kind": reward, "functions": function}.items() if value}
    settings = reward_settings(given, overrides)
    _, summary = score_and_summarize(file, settings, parse_columns(column), None, out)
    print(f"Rows: {summary.rows:,}. Responses: {summary.responses:,}. Unscorable: {summary.unscorable:,}.")
    print_means(summary.means, out)
