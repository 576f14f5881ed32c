"""`cort report` and `cort compare`."""

import math
import os
from pathlib import Path
from typing import Annotated

import typer

from cort_jax.cli.shared import Columns, Step, Transform, parse_columns
from cort_jax.engine.startup import keep_off_accelerators
from cort_jax.errors import UserError
from cort_jax.terminal import say

_FOR_CONFIGS = ("vary", "seeds", "target", "keep_weights", "tune", "tune_seeds")
_FOR_RUNS = ("step", "data", "column", "transform")


def report(
    runs: Annotated[list[str], typer.Argument(help="Run folders.")],
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
) -> None:
    """Write a page of curves, samples and warnings."""
    keep_off_accelerators()
    from cort_jax.instruments.report import report

    for name, warnings in report(runs, out).items():
        for warning in warnings:
            say(f"{name}: {warning}")
    say(f"Wrote {out}")


def compare(
    context: typer.Context,
    configs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUNS_OR_CONFIGS...",
            help="Run folders or YAML configs, the baseline first, and section.key=value settings for all.",
        ),
    ],
    out: Annotated[
        str | None,
        typer.Option(help="For runs, the page (comparison.html). For configs, a folder (runs/compare)."),
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(help="key=one,other: try each config with each value. Repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="How many, counting up from the first config's run.seed.")] = 5,
    metric: Annotated[str, typer.Option(help="The held-out metric, as in eval.jsonl.")] = "reward",
    target: Annotated[
        float | None, typer.Option(help="Count the steps to this score. Default: half the largest gain.")
    ] = None,
    keep_weights: Annotated[
        bool,
        typer.Option("--keep-weights/--discard-weights", help="Keep or delete finished runs' checkpoints."),
    ] = True,
    tune: Annotated[
        str | None, typer.Option(help="key=one,other: first find each config's best value, on other seeds.")
    ] = None,
    tune_seeds: Annotated[int, typer.Option(help="How many seeds each of those values is tried on.")] = 1,
    step: Step = None,
    data: Annotated[str | None, typer.Option(help="Rows to compare runs on. Default: their own.")] = None,
    column: Columns = None,
    transform: Transform = None,
) -> None:
    """Compare finished runs row by row. Or train configs over the same seeds, and test their difference.

    With configs, the same command again resumes.
    """
    from cort_jax.instruments.compare import compare
    from cort_jax.instruments.compare_finished import compare_finished
    from cort_jax.reports.comparison import verdicts

    overrides = [each for each in configs if "=" in each and not os.access(each, os.F_OK)]
    paths = [each for each in configs if each not in overrides]
    if _are_runs(paths, context):
        if data is None and (column or transform):
            raise UserError("--column and --transform are for the rows of --data. Leave them out.")
        page = Path(out or "comparison.html")
        lines = compare_finished(
            paths,
            page,
            metric=metric,
            step=step,
            data=data,
            overrides=overrides,
            columns=parse_columns(column),
            transform=transform,
        )
        say("\n".join([*lines, f"Wrote {page}"]))
        return
    out = out or "runs/compare"
    results = compare(
        paths,
        out,
        overrides=overrides,
        vary=vary or (),
        seeds=seeds,
        metric=metric,
        target=target,
        keep_weights=keep_weights,
        tune=tune,
        tune_seeds=tune_seeds,
    )
    say()
    for name, each in results["configs"].items():
        reach = "not reached" if each["median_steps"] is None else f"reached at step {each['median_steps']}"
        speed = (
            "" if math.isnan(results["target"]) else f"; in the median, {results['target']:.3f} is {reach}"
        )
        tuned = f", at {results['tuning'][name]['chosen']}" if tune else ""
        say(f"{name}{tuned}: {metric} {each['mean']:.3f}{speed}")
    say("\n".join([*verdicts(results), *(f"Note: {note}" for note in results["notes"])]))
    say(f"Wrote {Path(out) / 'comparison.html'}")


def _are_runs(paths: list[str], context: typer.Context) -> bool:
    """Whether they are runs, and not configs. Options that are for the other kind are refused."""
    from cort_jax.runs.folder import names_a_folder

    runs = list(filter(names_a_folder, paths))
    if runs and (other := next((path for path in paths if path not in runs), None)):
        raise UserError(f"{runs[0]} is a folder, and {other} is not. Give only runs, or only configs.")
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in (_FOR_CONFIGS if runs else _FOR_RUNS) and source and source.name == "COMMANDLINE":
            name = "/".join([*option.opts, *option.secondary_opts])
            raise UserError(f"{name} is for comparing {'configs' if runs else 'runs'}. Leave it out.")
    return bool(runs)
