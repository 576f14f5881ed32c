"""Options and output that several commands have."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from cort_jax.errors import UserError

ConfigFile = Annotated[Path, typer.Argument(help="A YAML config.")]
Transform = Annotated[str | None, typer.Option(help="file.py:name: a function that reshapes each record.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="Config settings, as section.key=value.")]
Columns = Annotated[
    list[str] | None, typer.Option(help="field=name: the column or dotted path for a row field. Repeatable.")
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


def reward_settings(given: Mapping[str, Any], overrides: list[str] | None) -> dict[str, Any]:
    """The `reward` section, with each `reward.key=value` applied."""
    from cort_jax.rewards.config import RewardConfig
    from cort_jax.section import apply_overrides

    for override in overrides or ():
        if not override.startswith("reward."):
            raise UserError(f"'{override}' is not a reward setting. Give one file, then reward.key=value.")
    return apply_overrides(given, [item.removeprefix("reward.") for item in overrides or ()], RewardConfig)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Shows the latest news on a terminal, and nothing elsewhere."""
    with Console(stderr=True).status("working") as status:
        yield lambda news: status.update(Text(news))


def print_means(means: Mapping[str, tuple[float, int]], out: Path | None) -> None:
    width = max(map(len, means), default=0)
    for name, (mean, count) in means.items():
        print(f"  {name:<{width}}  {mean:8.4f}  n={count:,}")
    if out is not None:
        print(f"Wrote {out}")
