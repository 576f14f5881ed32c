import jax
import numpy as np
import pytest

from cort_jax.engine import forward
from cort_jax.engine.micro_batches import MicroBatching
from cort_jax.engine.recurrence import solve_unit_lower
from cort_jax.engine.stream import TokenGroup
from cort_jax.models.families import read_spec
from cort_jax.models.weights import abstract_decoder
from tests.tiny_models import TOKENS, write_config


@pytest.mark.parametrize(("branch", "size"), [("cpu", 32), ("cpu", 5), ("default", 64)])
def test_a_chunks_system_is_solved_as_in_float64_even_if_one_key_repeats(branch, size, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, **branches: branches[branch](*args))
    rng = np.random.default_rng(0)
    given, keys, others = rng.standard_normal((3, size, 8))
    for overlap in (keys @ others.T / 32, np.ones((size, size))):  # the second one's powers grow very large
        expected = np.linalg.solve(np.eye(size) + np.tril(overlap, -1), given)
        np.testing.assert_allclose(solve_unit_lower(np.float32(overlap), given), expected, atol=1e-5)


def test_a_cpu_gradient_calls_no_lapack_routine_since_those_can_deadlock(tmp_path):
    spec = read_spec(write_config(tmp_path, "qwen3_5"))
    compute = forward.Compute(np.dtype("float32"), TOKENS, 16)
    [[packed]] = MicroBatching(128, 128, chunk=32).rounds([TokenGroup([1, 2], [[3, 4]])], 1)
    gradient = jax.grad(lambda weights, stream: forward.score(weights, 1.0, stream, compute=compute).sum())
    assert "lapack_" not in jax.jit(gradient).lower(abstract_decoder(spec), packed.stream).as_text()
