"""`cort consensus`."""

from pathlib import Path
from typing import Annotated

import typer

from cort_jax.cli.shared import Columns, Transform, parse_columns, print_means, reward_settings
from cort_jax.terminal import say


def consensus(
    file: Annotated[str, typer.Argument(help="Rows with `responses`, and `mean_logprobs` if you have them.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Reward settings, such as reward.mix=0.3.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A JSONL file for the rows with their labels.")] = None,
    column: Columns = None,
    transform: Transform = None,
) -> None:
    """Pick each question's answer from its roll-outs with CoRE, beside the majority vote."""
    from cort_jax.instruments.consensus import label_file

    settings = reward_settings({}, overrides)
    _, summary = label_file(file, settings, parse_columns(column), out, transform)
    say(f"Questions: {summary.rows:,}. Responses: {summary.responses:,}.")
    print_means(summary.means, out)
