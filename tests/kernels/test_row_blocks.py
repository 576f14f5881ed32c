"""A large batch on a CPU is computed in blocks of rows, which must change no result."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import cort_jax
from cort_jax.kernels import row_blocks

_rng = np.random.default_rng(0)
VALUES, OTHERS = -_rng.random((2, 4, 6, 8), np.float32)
MASK = _rng.random((4, 6, 8)) < 0.8


def weights(values, others, mask):
    return cort_jax.margin_weights.__wrapped__.__wrapped__(values, mask, ramp=-others[:, :1, :1])


def splice(values, _, mask):
    return cort_jax.splice_advantages.__wrapped__.__wrapped__(values, mask[..., 1:])


def loss_gradient(values, others, mask):
    settings = {"kind": "gspo", "clip_low": 0.2, "ref_logp": 2 * others, "kl_coef": 0.1, "denominator": 24}
    return jax.grad(cort_jax.policy_loss)(values, others, others[..., 0] + 0.5, mask, **settings)


# The functions above go around the primitives' own `jit`, whose cache would keep the first block size.
@pytest.mark.parametrize("function", [weights, splice, loss_gradient])
def test_blocks_give_the_results_of_the_whole_batch_also_on_a_mesh(monkeypatch, function):
    def run(*arrays):
        return jax.jit(lambda *inputs: function(*inputs))(*arrays)

    arrays = VALUES, OTHERS, MASK
    expected = run(*arrays)
    monkeypatch.setattr(row_blocks, "LARGE", 0)
    monkeypatch.setattr(row_blocks, "BLOCK", 30)
    assert "platform_index" in str(jax.make_jaxpr(function)(*arrays))
    assert_allclose(run(*arrays), expected, atol=1e-6)
    mesh = jax.make_mesh((4,), ("data",), axis_types=(AxisType.Auto,))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=P("data"), out_specs=P("data"))
    assert_allclose(jax.jit(mapped)(*arrays), expected, atol=1e-6)
    with jax.set_mesh(jax.make_mesh((4,), ("data",), axis_types=(AxisType.Explicit,))):
        assert_allclose(run(*jax.device_put(arrays, P("data"))), expected, atol=1e-6)


def test_a_large_loss_holds_no_whole_intermediate():
    tokens = jax.ShapeDtypeStruct((640, 8, 4096), np.float32)
    mask = jax.ShapeDtypeStruct(tokens.shape, bool)
    memory = jax.jit(cort_jax.policy_loss).lower(tokens, tokens, tokens, mask).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.1 * 4 * tokens.size


def test_rows_with_no_fair_divisor_are_computed_whole():
    rows = jax.ShapeDtypeStruct((1_000_003, 8), np.float32)
    assert "scan" not in str(jax.make_jaxpr(lambda x: row_blocks.by_row_blocks(lambda y: y + 1, x))(rows))
