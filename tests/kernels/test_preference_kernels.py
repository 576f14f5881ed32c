import jax
import numpy as np
import pytest

from cort_jax import dpo_loss, rubric_usefulness


@pytest.mark.parametrize(
    ("without", "by_margin"),
    [
        (2, {3: 1, 2: 0, 1: 0, 0: 0, -1: -1}),
        (-2, {1: 1, 0: 0, -1: 0, -2: 0, -3: -1}),
        (0, {1: 1, 0: 0, -1: -1, np.nan: 0}),
        (np.nan, {1: 0, -1: 0}),
    ],
)
def test_each_sign_case_of_the_margin_rule(without, by_margin):
    assert rubric_usefulness(np.array(list(by_margin)), without).tolist() == list(by_margin.values())


@pytest.mark.parametrize("seed", range(3))
def test_dpo_loss_and_its_gradient_against_float64(seed):
    logp = np.float32(-300 * np.random.default_rng(seed).random((4, 4, 5)))
    margin = 0.5 * (np.float64(logp[0]) - logp[2] - logp[1] + logp[3])
    for run in (lambda f: f, jax.vmap, jax.pmap):
        loss = run(lambda *sides: dpo_loss(*sides, beta=0.5))(*logp)
        np.testing.assert_allclose(loss, np.logaddexp(0, -margin), atol=1e-4, rtol=1e-5)
    gradient = jax.grad(lambda sides: dpo_loss(*sides, beta=0.5).sum())(logp)
    slope = 0.5 * np.exp(-np.logaddexp(0, margin))
    np.testing.assert_allclose(gradient, [-slope, slope, 0 * slope, 0 * slope], atol=1e-5)


def test_dpo_loss_is_finite_at_extremes():
    assert dpo_loss(np.array([0, -1e6]), np.array([-1e6, 0]), 0, 0).tolist() == pytest.approx([0, 1e5])
