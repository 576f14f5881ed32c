"""`cort serve`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from cort_jax.cli.shared import Model, Overrides, Step
from cort_jax.terminal import say


def serve(
    model: Model,
    overrides: Overrides = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="CORT_SERVE_KEY", help="The key that clients must send. Prefer the variable."),
    ] = None,
    context: Annotated[
        int | None, typer.Option(min=2, help="The most tokens of a prompt with its response. Default: 4,096.")
    ] = None,
    step: Step = None,
) -> None:
    """Serve a model through the OpenAI protocol, until Ctrl-C."""
    from cort_jax.instruments.serve import open_server

    server = open_server(model, overrides or (), step, host=host, port=port, key=api_key, context=context)
    with server as (url, endpoint), suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        say(f"Serving {endpoint.name} at {url}, with a context of {endpoint.context:,} tokens.")
        while True:
            endpoint.service.step()
