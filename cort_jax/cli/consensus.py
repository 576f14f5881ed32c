"""`cort consensus`."""

from pathlib import Path
from typing import Annotated

import typer

from cort_jax.cli.score import parse_columns
from cort_jax.errors import UserError


def consensus(
    file: Annotated[str, typer.Argument(help="Rows with `responses`, and `mean_logprobs` if you have them.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Reward settings, such as reward.mix=0.3.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A JSONL file for the rows with their labels.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(help="field=name: the file's column for a row field. Repeatable.")
    ] = None,
) -> None:
    """Pick each question's answer from its roll-outs with CoRE, beside the majority vote."""
    from cort_jax.rewards.config import RewardConfig
    from cort_jax.rewards.labelling import label_file
    from cort_jax.section import apply_overrides

    for override in overrides or ():
        if not override.startswith("reward."):
            raise UserError(f"'{override}' is not a reward setting. Give one file, then reward.key=value.")
    settings = apply_overrides({}, [item.removeprefix("reward.") for item in overrides or ()], RewardConfig)
    _, summary = label_file(file, settings, parse_columns(column), out)
    print(f"Questions: {summary.rows:,}. Responses: {summary.responses:,}.")
    width = max(map(len, summary.means))
    for name, (mean, count) in summary.means.items():
        print(f"  {name:<{width}}  {mean:8.4f}  n={count:,}")
    if out is not None:
        print(f"Wrote {out}")
