"""`cort init` and `cort check`."""

from pathlib import Path
from typing import Annotated

import typer

from cort_jax.cli.shared import Columns, ConfigFile, Overrides, parse_columns
from cort_jax.engine.startup import keep_off_accelerators
from cort_jax.errors import UserError, suggest
from cort_jax.terminal import say

_SHIPPED = Path(__file__).parents[1] / "configs"


def init(
    name: Annotated[
        str | None, typer.Argument(help="A shipped config, such as lora or cort/grpo. Default: quickstart.")
    ] = None,
    data: Annotated[str | None, typer.Option(help="Your prompts: a CSV, JSONL or Parquet file.")] = None,
    rules: Annotated[Path | None, typer.Option(help="Your rules in plain English, one on each line.")] = None,
    column: Columns = None,
    model: Annotated[str | None, typer.Option(help="The model to train on them.")] = None,
    judge: Annotated[str | None, typer.Option(help="The model for rules that code cannot check.")] = None,
    judge_url: Annotated[str | None, typer.Option(help="The judge's OpenAI-compatible server.")] = None,
    out: Annotated[Path, typer.Option(help="The new file.")] = Path("config.yaml"),
    list_: Annotated[bool, typer.Option("--list", help="List the shipped configs.")] = False,
) -> None:
    """Write a config to start from: a shipped one, or one for your own prompts and rules."""
    if not any((data, rules, column, model, judge, judge_url)):
        _write_shipped(name or "quickstart", out, list_)
        return
    if name or list_:
        raise UserError(
            "A shipped config takes only --out. For your own files, give just --data and --rules."
        )
    if not data or not rules:
        raise UserError("Give both --data, the file of prompts, and --rules, the file of rules.")
    if judge_url and not judge:
        raise UserError("--judge-url needs --judge: the server's name for the model.")
    _check_is_new(out)
    from cort_jax.instruments.first_config import write_first_config

    judging = {key: value for key, value in (("model", judge), ("url", judge_url)) if value}
    write_first_config(data, rules, out, columns=parse_columns(column), model=model, judge=judging)


def _check_is_new(out: Path) -> None:
    if out.expanduser().exists():
        raise UserError(f"{out} already exists. Name a new file with --out.")


def _write_shipped(name: str, out: Path, list_: bool) -> None:
    from cort_jax.data.writers import replacing

    shipped = {
        path.relative_to(_SHIPPED).with_suffix("").as_posix(): path
        for path in sorted(_SHIPPED.rglob("*.yaml"))
    }
    if list_:
        for each, path in shipped.items():
            say(f"{each:<20}{path.read_text('utf-8').splitlines()[0].removeprefix('#')}")
        return
    if (name := name.removesuffix(".yaml")) not in shipped:
        raise UserError(f"No shipped config is named '{name}'. {suggest(name, shipped)}")
    _check_is_new(out)
    with replacing(out) as file:
        file.write(shipped[name].read_text("utf-8"))
    family = name.partition("/")[0]
    say(f"Wrote {out}. Next: cort {family if family in ('c2', 'qubric') else 'train'} {out}")


def check(config: ConfigFile, overrides: Overrides = None) -> None:
    """Check a config and all its rows, without loading weights."""
    keep_off_accelerators()
    from cort_jax.config import load_config

    settings = load_config(config, overrides or ())
    from cort_jax.instruments.check import check

    check(settings)
