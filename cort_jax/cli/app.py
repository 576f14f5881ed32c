"""The `cort` command. Each command imports what it needs, so that `--help` is quick."""

import logging
import sys
from typing import Annotated

import typer

from cort_jax import __version__
from cort_jax.cli import audit, chat, configs, consensus, model_commands, pipelines, results, score, serve
from cort_jax.engine.startup import claim_gpu_memory
from cort_jax.errors import TrainingError, UserError
from cort_jax.exiting import abandoning_workers
from cort_jax.terminal import PrintableLogRecord, print_traceback, say

app = typer.Typer(
    help="Reinforcement learning of language models with fine-grained rewards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(configs.init)
app.command()(configs.check)
app.command()(audit.audit)
app.command()(model_commands.train)
app.command()(model_commands.plan)
app.command()(model_commands.bench)
app.command()(model_commands.generate)
app.command("eval")(model_commands.evaluate)
app.command()(score.score)
app.command()(score.agreement)
app.command()(consensus.consensus)
app.command()(model_commands.explain)
app.command()(results.report)
app.command()(results.compare)
app.command()(model_commands.export)
app.command()(chat.chat)
app.command()(serve.serve)
app.command()(pipelines.qubric)
app.command()(pipelines.c2)
app.command()(pipelines.prefer)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"cort_jax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declares the options that come before a command."""


@abandoning_workers()
def main(arguments: list[str] | None = None) -> None:
    claim_gpu_memory()
    logging.setLogRecordFactory(PrintableLogRecord)
    try:
        app(arguments, prog_name="cort")
    except (UserError, TrainingError) as error:
        say(f"error: {error}", sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except BaseException:
        sys.excepthook = print_traceback  # set here, since Typer installs its own when it starts
        raise
