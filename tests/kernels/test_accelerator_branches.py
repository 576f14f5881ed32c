"""What the primitives do on an accelerator in place of a CPU's loops, run here on the CPU."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cort_jax.kernels import consensus, splice


@pytest.mark.parametrize("tokens", [0, 1, 2, 64, 301])
def test_doubling_gives_the_discounted_sums_of_float64(tokens):
    changes = np.random.default_rng(tokens).normal(size=(4, tokens)).astype(np.float32)
    decay = np.float32([[0], [0.6], [0.99], [1]])
    ahead = np.arange(tokens) - np.arange(tokens)[:, None]
    discounts = np.where(ahead >= 0, np.float64(decay[..., None]) ** abs(ahead), 0)
    expected = np.einsum("btn,bn->bt", discounts, changes)
    assert_allclose(jax.jit(splice._by_doubling)(changes, decay), expected, atol=2e-5)


@pytest.mark.parametrize(("max_iters", "tol"), [(1, 0.0), (21, 0.0), (1000, 1e-2)])
def test_rounds_taken_together_stop_where_single_ones_do(max_iters, tol):
    graphs = np.random.default_rng(0).random((6, 12, 12), np.float32)
    graphs = (graphs + graphs.mT) * (1 - np.eye(12, dtype=np.float32))

    def solve(together):
        return jax.vmap(lambda graph: consensus._equilibrium(graph, max_iters, tol, together))(graphs)

    assert_allclose(solve(16), solve(1), atol=1e-6)
