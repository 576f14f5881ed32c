import threading
from contextlib import contextmanager

import openai
import pytest

from cort_jax.instruments.serve import open_server
from tests.tiny_runs import ENGINE


@contextmanager
def _served(model, **options):
    with open_server(str(model), ENGINE, **options) as (url, endpoint):
        stop = threading.Event()

        def step():
            while not stop.is_set():
                endpoint.service.step()

        thread = threading.Thread(target=step)
        thread.start()
        try:
            with openai.OpenAI(base_url=url, api_key=options.get("key", "none"), max_retries=0) as client:
                yield client, endpoint
        finally:
            stop.set()
            thread.join()


@pytest.fixture(scope="session")
def served():
    """`with served(model) as (client, endpoint)` runs a server on loopback."""
    return _served
