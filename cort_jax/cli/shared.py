"""Options and output that several commands have."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from cort_jax.errors import UserError
from cort_jax.terminal import printable, say

ConfigFile = Annotated[Path, typer.Argument(help="A YAML config.")]
Transform = Annotated[str | None, typer.Option(help="file.py:name: a function that reshapes each record.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Config settings, as section.key=value.")]
Columns = Annotated[
    list[str] | None, typer.Option(help="field=name: the column or dotted path for a row field. Repeatable.")
]


def _parse_step(text: str) -> int | str:
    if text.strip().lower() == "best":
        return "best"
    try:
        return int(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no step. Give a number, or best.") from None


MODEL_HELP = "A Hub name, a model folder or a run folder."
Model = Annotated[str, typer.Argument(help=MODEL_HELP)]
Step = Annotated[
    Any,
    typer.Option(
        parser=_parse_step,
        metavar="N|best",
        help="A run's checkpoint, or the best on its held-out rows. Default: the newest.",
    ),
]


def parse_columns(options: list[str] | None) -> dict[str, str | None]:
    """The mapping that repeated `--column field=name` options give."""
    columns: dict[str, str | None] = {}
    for option in options or ():
        field, _, name = option.partition("=")
        if not name:
            raise UserError(f"--column {option}: write field=name, such as --column response=output.")
        columns[field.strip()] = None if name == "null" else name
    return columns


def check_one_source(overrides: list[str] | None) -> list[str]:
    """The settings that follow a command's data. A shell turns an unquoted pattern into more files there."""
    for override in overrides or ():
        if "=" not in override and os.access(override, os.F_OK):
            raise UserError(
                f"'{override}' is a second file, where settings go. To read several files, name their "
                "folder, or put a pattern in quotes, as in 'shards/*.jsonl'."
            )
    return overrides or []


def reward_settings(given: Mapping[str, Any], overrides: list[str] | None) -> dict[str, Any]:
    """The `reward` section, with each `reward.key=value` applied."""
    from cort_jax.rewards.config import RewardConfig
    from cort_jax.section import apply_overrides

    for override in check_one_source(overrides):
        if not override.startswith("reward."):
            raise UserError(f"'{override}' is not a reward setting. Give one file, then reward.key=value.")
    return apply_overrides(given, [item.removeprefix("reward.") for item in overrides or ()], RewardConfig)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Shows the latest news on a terminal, and nothing elsewhere."""
    with Console(stderr=True).status("working") as status:
        yield lambda news: status.update(Text(printable(news)))


def print_means(means: Mapping[str, tuple[float, int]], out: Path | None) -> None:
    width = max((len(printable(name)) for name in means), default=0)
    for name, (mean, count) in means.items():
        say(f"  {printable(name):<{width}}  {mean:8.4f}  n={count:,}")
    if out is not None:
        say(f"Wrote {out}")
