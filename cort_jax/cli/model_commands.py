"""The commands that run a model: `train`, `plan`, `bench`, `generate`, `eval`, `explain` and `export`."""

import re
from pathlib import Path
from typing import Annotated

import typer

import cort_jax
from cort_jax.cli.shared import (
    MODEL_HELP,
    Columns,
    ConfigFile,
    Model,
    Overrides,
    Step,
    Transform,
    check_one_source,
    parse_columns,
)
from cort_jax.data.limits import MAX_GROUP_SIZE
from cort_jax.engine.startup import keep_off_accelerators
from cort_jax.errors import UserError
from cort_jax.terminal import printable, say


def train(config: ConfigFile, overrides: Overrides = None) -> None:
    """Train a model. The same command again resumes the run."""
    cort_jax.train(config, overrides=overrides or ())


def plan(
    config: ConfigFile,
    accelerator: Annotated[
        str, typer.Option(help="A name such as t4, rtx4090, h100 or v5p, or a device's memory in GiB.")
    ],
    overrides: Overrides = None,
    count: Annotated[int, typer.Option(min=1, help="Devices, over all hosts.")] = 1,
) -> None:
    """Estimate the memory that each device needs and find settings that fit, without loading weights."""
    keep_off_accelerators()
    from cort_jax.config import load_config
    from cort_jax.instruments.plan import describe_plan

    say(describe_plan(load_config(config, overrides or ()), accelerator, count))


def bench(
    overrides: Annotated[
        list[str] | None, typer.Argument(help="As engine.key=value, lora.rank=16 or workload.prompts=64.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="A shape, such as qwen2.5-1.5b. Default: qwen2.5-0.5b, or small on a CPU."),
    ] = None,
    json: Annotated[Path | None, typer.Option(help="A file for the results.")] = None,
    primitives: Annotated[
        bool, typer.Option("--primitives", help="Check and time the array functions, and not the engine.")
    ] = False,
) -> None:
    """Check the engine on this machine's devices and time it, with random weights and no network."""
    if primitives:
        if model is not None or overrides:
            raise UserError("--primitives runs no model. Leave out --model and the settings.")
        from cort_jax.bench.primitives import bench_primitives

        bench_primitives(json)
        return
    from cort_jax.bench.run import bench

    bench(model, overrides or (), json)


def generate(
    model: Model,
    prompt: Annotated[
        str | None, typer.Argument(help="The prompt, in quotes. Leave it out with --data.")
    ] = None,
    overrides: Overrides = None,
    data: Annotated[
        str | None, typer.Option(help="Rows of prompts: a file, hf:NAME or builtin:NAME.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A JSONL file for those rows, each with a `response`.")
    ] = None,
    samples: Annotated[
        int, typer.Option("--samples", "-n", min=1, max=MAX_GROUP_SIZE, help="Responses to each prompt.")
    ] = 1,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="Default: rollout.max_new_tokens.")
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(min=0, help="0 is greedy. Default: rollout.temperature.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other responses.")] = 0,
    column: Columns = None,
    transform: Transform = None,
    step: Step = None,
) -> None:
    """Print a model's response to a prompt, or write its responses to a file of them."""
    if data is not None and prompt is not None and "=" in prompt:  # with --data, it is the first setting
        overrides = [prompt, *(overrides or ())]
        prompt = None
    if (prompt is None) == (data is None) or (data is None) != (out is None):
        raise UserError("Give either one prompt, in quotes, or both --data FILE and --out FILE.jsonl.")
    if prompt is not None and (column or transform):
        raise UserError("--column and --transform are for the rows of --data. Leave them out.")
    if prompt is not None and not all("=" in each for each in overrides or ()):
        raise UserError("More than one word stands where the prompt goes. Put the prompt in quotes.")
    from cort_jax.instruments.generate import Generation

    generation = Generation(model, overrides or (), step, samples, max_new_tokens, temperature, seed)
    if data is not None and out is not None:
        say(f"Wrote {generation.write(data, out, parse_columns(column), transform):,} rows to {out}")
        return
    for number, text in enumerate(generation.texts(prompt or ""), 1):
        say(f"--- {number} ---\n{text}" if samples > 1 else text)


def evaluate(
    model: Model,
    data: Annotated[
        str | None,
        typer.Argument(
            help="A file, a folder, a quoted pattern, hf:NAME or builtin:NAME. Default: a run's own set."
        ),
    ] = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="A JSONL file for the responses and their scores.")] = None,
    responses: Annotated[
        Path | None, typer.Option(help="A JSONL file of responses, as official scorers read them.")
    ] = None,
    column: Columns = None,
    transform: Transform = None,
    step: Step = None,
) -> None:
    """Sample responses, and print each metric with its 95% interval."""
    if data is not None and re.match(r"[a-z]+(\.[\w-]+)+=", data):  # no data, so it is the first setting
        overrides = [data, *(overrides or ())]
        data = None
    result = cort_jax.evaluate(
        model,
        data,
        overrides=check_one_source(overrides),
        columns=parse_columns(column),
        transform=transform,
        step=step,
        out=out,
        responses=responses,
    )
    width = max(len(printable(name)) for name in result.means)
    say(f"{'metric':<{width}}  {'mean':>8}  {'95% interval':>20}  {'rows':>6}")
    for name, mean in result.means.items():
        interval = "{:.4f} to {:.4f}".format(*result.intervals[name]) if result.counts[name] > 1 else "-"
        say(f"{printable(name):<{width}}  {mean:8.4f}  {interval:>20}  {result.counts[name]:6,}")
    for path in filter(None, (out, responses)):
        say(f"Wrote {path}")


def explain(
    file: Annotated[str, typer.Argument(help="Rows with criteria and a `response`.")],
    model: Annotated[str, typer.Option(help=MODEL_HELP)],
    out: Annotated[
        Path, typer.Option(help="A page (.html), or the rows with their tokens and weights (.jsonl).")
    ],
    overrides: Overrides = None,
    column: Columns = None,
    transform: Transform = None,
    step: Step = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first this many rows.")] = None,
    advantages: Annotated[
        bool,
        typer.Option("--advantages", help="Score each row's responses as a group, under any credit.kind."),
    ] = False,
) -> None:
    """Write the credit that a rule gives to each token of a response."""
    records = cort_jax.explain(
        file,
        model=model,
        overrides=check_one_source(overrides),
        columns=parse_columns(column),
        transform=transform,
        step=step,
        limit=limit,
        advantages=advantages,
        out=out,
    )
    say(f"Wrote {len(records):,} rows to {out}")


def export(
    run: Annotated[str, typer.Argument(help="A run folder.")],
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    step: Step = None,
    dtype: Annotated[str, typer.Option(help="float32, or bfloat16 for half the size.")] = "float32",
    adapter: Annotated[bool, typer.Option("--adapter", help="LoRA: the adapter alone, for PEFT.")] = False,
) -> None:
    """Write a run's weights as a Hugging Face model folder."""
    keep_off_accelerators()
    say(f"The model is in {cort_jax.export(run, folder, step=step, dtype=dtype, adapter=adapter)}")
