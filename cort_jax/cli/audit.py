"""`cort audit`."""

from pathlib import Path
from typing import Annotated

import typer

from cort_jax.cli.shared import ConfigFile, Overrides
from cort_jax.terminal import say


def audit(
    config: ConfigFile,
    overrides: Overrides = None,
    json: Annotated[Path | None, typer.Option(help="A .json file for the findings.")] = None,
    out: Annotated[Path | None, typer.Option(help="A page (.html) for them.")] = None,
    rows: Annotated[int, typer.Option(min=2, max=1024, help="Training rows to try.")] = 12,
    samples: Annotated[
        int | None, typer.Option(min=2, max=64, help="Real responses to each row. Default: usually 4.")
    ] = None,
) -> None:
    """Score cheats beside the starting model's responses. The status is 1 if one pays."""
    from cort_jax.instruments.audit.run import audit

    result = audit(config, overrides or (), rows, samples, json, out)
    for path in filter(None, (json, out)):
        say(f"Wrote {path}")
    if result["verdict"] != "passed":
        raise typer.Exit(1)
