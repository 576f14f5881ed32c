"""The commands around training: `init`, `check`, `report` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from cort_jax.cli.shared import ConfigFile, Overrides
from cort_jax.errors import UserError, suggest

_SHIPPED = Path(__file__).parents[1] / "configs"


def init(
    name: Annotated[str, typer.Argument(help="A shipped config, such as lora or cort/grpo.")] = "quickstart",
    out: Annotated[Path, typer.Option(help="The new file.")] = Path("config.yaml"),
    list_: Annotated[bool, typer.Option("--list", help="List the shipped configs.")] = False,
) -> None:
    """Write a config to start from."""
    from cort_jax.data.writers import replacing

    shipped = {
        path.relative_to(_SHIPPED).with_suffix("").as_posix(): path
        for path in sorted(_SHIPPED.rglob("*.yaml"))
    }
    if list_:
        for each, path in shipped.items():
            print(f"{each:<20}{path.read_text('utf-8').splitlines()[0].removeprefix('#')}")
        return
    if (name := name.removesuffix(".yaml")) not in shipped:
        raise UserError(f"No shipped config is named '{name}'. {suggest(name, shipped)}")
    if out.expanduser().exists():
        raise UserError(f"{out} already exists. Name a new file with --out.")
    with replacing(out) as file:
        file.write(shipped[name].read_text("utf-8"))
    family = name.partition("/")[0]
    print(f"Wrote {out}. Next: cort {family if family in ('c2', 'qubric') else 'train'} {out}")


def check(config: ConfigFile, overrides: Overrides = None) -> None:
    """Check a config and all its rows, without loading weights."""
    from cort_jax.training.config import load_config

    settings = load_config(config, overrides or ())
    from cort_jax.instruments.check import check

    check(settings)


def report(
    runs: Annotated[list[str], typer.Argument(help="Run folders.")],
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
) -> None:
    """Write a page of curves, samples and warnings."""
    from cort_jax.instruments.report import report

    for name, warnings in report(runs, out).items():
        for warning in warnings:
            print(f"{name}: {warning}")
    print(f"Wrote {out}")


def compare(
    configs: Annotated[
        list[str],
        typer.Argument(help="YAML configs, the baseline first, and section.key=value settings for all."),
    ],
    out: Annotated[str, typer.Option(help="A folder for the runs and the result.")] = "runs/compare",
    vary: Annotated[
        list[str] | None, typer.Option(help="key=one,other: try each config with each value. Repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="How many, counting up from the first config's run.seed.")] = 5,
    metric: Annotated[str, typer.Option(help="The held-out metric, as in eval.jsonl.")] = "reward",
    target: Annotated[
        float | None, typer.Option(help="Count the steps to this score. Default: half the baseline's gain.")
    ] = None,
    keep_weights: Annotated[
        bool,
        typer.Option("--keep-weights/--discard-weights", help="Keep or delete finished runs' checkpoints."),
    ] = True,
) -> None:
    """Train configs over the same seeds and test their difference. The same command again resumes."""
    from cort_jax.instruments.compare import compare
    from cort_jax.reports.comparison import verdicts

    overrides = [each for each in configs if "=" in each and not Path(each).is_file()]
    paths = [each for each in configs if each not in overrides]
    results = compare(
        paths,
        out,
        overrides=overrides,
        vary=vary or (),
        seeds=seeds,
        metric=metric,
        target=target,
        keep_weights=keep_weights,
    )
    print()
    for name, each in results["configs"].items():
        reach = "not reached" if each["median_steps"] is None else f"reached at step {each['median_steps']}"
        print(f"{name}: {metric} {each['mean']:.3f}; in the median, {results['target']:.3f} is {reach}")
    print("\n".join([*verdicts(results), *(f"Note: {note}" for note in results["notes"])]))
    print(f"Wrote {Path(out) / 'comparison.html'}")
