import gc
import logging
import os
from pathlib import Path

import jax
import pytest

from cort_jax.cli.app import main

jax.config.update("jax_num_cpu_devices", 4)
if not os.environ.get("CORT_TEST_GPU"):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is what takes the time


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Identical programs compile once in a session, and nothing is written to the user's own cache."""
    from jax.experimental.compilation_cache import compilation_cache

    compilation_cache.set_cache_dir(str(tmp_path_factory.mktemp("xla")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    compilation_cache.reset_cache()


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """Only `peers` tests may ask the Hugging Face Hub."""
    if not request.node.get_closest_marker("peers"):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def caplog(caplog):
    """Also hears our logger, which does not pass its warnings on to the root."""
    logger = logging.getLogger("cort_jax")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("CORT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CORT_TEST_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a two-layer Llama that writes short runs of five characters."""
    from tests.tiny_models import write_narrow_model

    return write_narrow_model(tmp_path_factory.mktemp("tiny_model"), "12 ,=")


@pytest.fixture(scope="session")
def smollm2():
    """Its Hub name, once `transformers` has downloaded it. Some mirrors serve files but cannot list them."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    AutoTokenizer.from_pretrained(name)
    AutoModelForCausalLM.from_pretrained(name)
    return name


@pytest.fixture(scope="session")
def engine_parts():
    return {}


@pytest.fixture(scope="module", autouse=True)
def few_memory_maps(engine_parts):
    """Each compiled program keeps memory maps, and XLA crashes at Linux's limit of 65,530 for a process."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        engine_parts.clear()
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def traced_once(engine_parts, monkeypatch):
    """Lets runs share samplers and passes. Tracing their programs again would take most of a test's time."""
    from cort_jax.algorithms import policy

    def shared(build):
        def find(*settings):
            devices = settings[-1]
            key = (build, *settings[:-1], devices.count, devices.group, getattr(devices, "_sharded", None))
            if key not in engine_parts:
                engine_parts[key] = build(*settings)
            return engine_parts[key]

        return find

    monkeypatch.setattr(policy, "Sampler", shared(policy.Sampler))
    monkeypatch.setattr(policy, "Passes", shared(policy.Passes))


@pytest.fixture
def runs(tiny_model, tmp_path):
    from tests.tiny_runs import Runs

    return Runs(tiny_model, tmp_path)


@pytest.fixture
def cort(capsys, tmp_path, monkeypatch):
    """Runs a command in the test's folder, checks its status, and returns its output or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A scripted server. Replies are cached under the test's own folder."""
    from tests.fake_server import FakeServer

    monkeypatch.setenv("HOME", str(tmp_path))
    with FakeServer() as running:
        yield running
