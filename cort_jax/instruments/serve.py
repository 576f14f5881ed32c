"""`cort serve`: a model or a run behind the OpenAI protocol."""

import hmac
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlette.middleware.trustedhost import TrustedHostMiddleware

from cort_jax.errors import UserError
from cort_jax.runs.folder import StepChoice
from cort_jax.runs.load import open_source, warn_of_unread_settings
from cort_jax.runs.progress import Progress
from cort_jax.serving.endpoint import Caller, Endpoint
from cort_jax.serving.prompts import Prompts
from cort_jax.serving.server import LOOPBACK, is_loopback, listen, serving
from cort_jax.serving.service import Service

CAPACITY = 1024  # responses that run or wait
_CONTEXT = 4096
# A client brings its own tools, so none of the run's code is imported.
_NO_CODE = ("rollout.tools=[]", "rollout.environment=null", "rollout.agent=null")


@contextmanager
def open_server(
    model: str,
    overrides: Sequence[str] = (),
    step: StepChoice = None,
    *,
    host: str = LOOPBACK,
    port: int = 0,
    key: str | None = None,
    context: int | None = None,
) -> Iterator[tuple[str, Endpoint]]:
    """Yields the base URL and the endpoint. Requests are answered while the caller steps its service."""
    if not key and not is_loopback(host):
        raise UserError(f"--host {host} lets other machines in, so it needs a key. Set CORT_SERVE_KEY.")
    with listen(host, port) as listener:
        endpoint = _open_endpoint(model, overrides, step, key, context)
        app: Any = endpoint.app()
        if not key:  # a web page could otherwise reach it, by pointing a name of its own at loopback
            app = TrustedHostMiddleware(app, allowed_hosts=[host, LOOPBACK, "localhost", "[::1]"])
        with serving(app, listener) as url:
            yield url, endpoint


def _open_endpoint(
    model: str, overrides: Sequence[str], step: StepChoice, key: str | None, context: int | None
) -> Endpoint:
    with Progress() as progress:
        progress.doing("downloading or reading the tokenizer")
        source, step = open_source(model, [*overrides, *_NO_CODE], step)
        warn_of_unread_settings(overrides)
        policy = source.policy
        rollout = source.config.rollout
        positions = policy.files.spec.max_positions
        trained = source.config.prompt.max_tokens + rollout.max_new_tokens
        context = context or min(positions, max(_CONTEXT, trained))
        if context > positions:
            raise UserError(f"--context {context} is over the model's {positions:,} positions. Lower it.")
        progress.doing("downloading or reading the weights")
        generator = policy.sampler.open(
            source.weights(step),
            rows=CAPACITY,
            longest_prompt=context,
            limit=context,
            version=step,
            mixed=True,
        )

    def find_caller(given: str) -> Caller | None:
        return Caller() if not key or hmac.compare_digest(given.encode(), key.encode()) else None

    return Endpoint(
        name=Path(model).resolve().name if Path(model).exists() else model,  # clients learn no path
        prompts=Prompts(policy.renderer, policy.files, context - 1),
        service=Service(generator, CAPACITY),
        context=context,
        usual=policy.sampling(rollout.temperature, rollout.max_new_tokens),
        detokenizer=policy.collector.detokenizer,
        find_caller=find_caller,
    )
