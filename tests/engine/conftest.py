import pytest

from cort_jax.models.families import read_spec
from tests.tiny_models import random_tensors, write_config


@pytest.fixture(scope="session")
def spec(tmp_path_factory):
    """Like Qwen's, its embedding table has rows that the tokenizer lacks."""
    return read_spec(write_config(tmp_path_factory.mktemp("spec"), vocab_size=384))


@pytest.fixture
def tensors(spec):
    return random_tensors(spec)
