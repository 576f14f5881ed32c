"""Advantages, credit, rubric and process rewards, against worked numbers and float64 loops."""

import doctest
import importlib
import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cort_jax
from cort_jax.kernels.advantages import floored_advantages


@pytest.mark.parametrize("name", ["advantages", "consensus", "credit", "loss", "process", "rubric"])
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(f"cort_jax.kernels.{name}"))
    assert result.attempted and not result.failed


def test_the_import_is_light():
    script = (
        "import sys; from cort_jax import consensus_rewards, group_advantages, policy_loss, token_logprobs; "
        "print([name for name in ('transformers', 'flax', 'orbax') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("normalize", [True, False])
def test_advantages_equal_float64(normalize):
    rng = np.random.default_rng(0)
    rewards = (rng.normal(size=(10, 20, 5)) + rng.choice([0, 1000], (10, 20, 1))).astype(np.float32)
    valid = rng.random(rewards.shape) < 0.7
    rewards[rng.random(rewards.shape) < 0.1] = np.nan
    expected = np.zeros(rewards.shape)
    for index in np.ndindex(10, 20):
        keep = valid[index] & ~np.isnan(rewards[index])
        kept = rewards[index][keep].astype(float)
        if len(kept) > 1 and np.ptp(kept) > 1e-6 * max(1, np.abs(kept).max()):
            expected[index][keep] = (kept - kept.mean()) / (kept.std(ddof=1) + 1e-6 if normalize else 1)
    assert_allclose(cort_jax.group_advantages(rewards, valid, normalize=normalize), expected, atol=1e-5)


def test_constant_groups_get_exact_zeros_and_finite_gradients():
    rewards = jnp.array([[0.7] * 8, [0.7] * 7 + [0.7000001], [1.0] + [jnp.nan] * 7, [jnp.inf] * 8])
    assert not cort_jax.group_advantages(rewards).any()
    assert not jax.grad(lambda r: (cort_jax.group_advantages(r) * jnp.arange(8)).sum())(rewards).any()


def test_a_std_floor_keeps_residue_small_and_leaves_real_spread_alone():
    rewards = np.array([[1, 0.998, 0.999], [0, 1, 2]])
    assert_allclose(floored_advantages(rewards, std_floor=0.05), [[0.02, -0.02, 0], [-1, 0, 1]], atol=1e-5)


def test_credit_equals_float64_and_ignores_padding():
    rng = np.random.default_rng(1)
    with_criteria, without = -rng.exponential(3, (2, 4, 6, 9))
    mask = np.arange(9) < rng.integers(0, 10, (4, 6, 1))
    with_criteria[~mask], without[~mask] = np.nan, -np.inf
    advantages = rng.normal(size=(4, 6))
    expected = np.zeros(mask.shape)
    for index in np.ndindex(4, 6):
        if (real := mask[index]).any():
            contrast = (with_criteria - without)[index][real]
            raw = 1 + 1.5 * 0.104 * (1 / (1 + np.exp(-2 * (contrast - 0.3))) - 0.5)
            expected[index][real] = raw / raw.mean() * advantages[index]

    def weights(logp):
        contrast = cort_jax.token_contrast(logp, without, mask)
        ramp = cort_jax.smoothstep(20, 100)
        return cort_jax.margin_weights(contrast, mask, eta=1.5, tau=2.0, bias=0.3, ramp=ramp)

    assert_allclose(cort_jax.token_advantages(advantages, weights(with_criteria)), expected, atol=1e-5)
    gradient = jax.jit(jax.grad(lambda logp: jnp.square(weights(logp)).sum()))(with_criteria)
    assert np.isfinite(gradient).all() and gradient[mask].any() and not gradient[~mask].any()
    assert not jax.grad(lambda w: cort_jax.token_advantages(2.0, w).sum())(jnp.ones(3)).any()


def test_credit_is_uniform_without_strength_ramp_or_contrast():
    contrast, mask = np.array([5.0, -1e30, 2.0]), np.ones(3, bool)
    assert cort_jax.margin_weights(contrast, mask, eta=0.0).tolist() == [1, 1, 1]
    assert cort_jax.margin_weights(contrast, mask, ramp=cort_jax.smoothstep(0, 100)).tolist() == [1, 1, 1]
    assert_allclose(cort_jax.margin_weights(np.full(3, 4.0), mask), 1, rtol=1e-6)
    assert cort_jax.smoothstep(0, 0) == 1


def test_rubric_rewards_equal_float64():
    rng = np.random.default_rng(2)
    weights = rng.choice([-2, -0.5, 0, 0, 1, 3], (300, 4))
    verdicts = np.where(weights == 0, np.nan, rng.integers(0, 2, weights.shape))
    shares, perfect = [], []
    for row in zip(verdicts, weights, strict=True):
        pairs = [(verdict, weight) for verdict, weight in zip(*row, strict=True) if weight]
        earned, positive = sum(v * w for v, w in pairs), sum(w for _, w in pairs if w > 0)
        shares.append(earned / positive if positive else 1 - earned / sum(row[1]) if pairs else 0)
        perfect.append(bool(pairs) and all(v == (w > 0) for v, w in pairs))
    assert_allclose(cort_jax.rubric_reward(verdicts, weights, clip=False), shares, atol=1e-6)
    assert_allclose(cort_jax.rubric_reward(verdicts, weights), np.clip(shares, 0, 1), atol=1e-6)
    assert_allclose(cort_jax.rubric_reward(verdicts, weights, all_or_nothing=True), perfect)


@pytest.mark.parametrize("all_or_nothing", [False, True])
def test_a_missing_verdict_makes_the_rubric_unscorable(all_or_nothing):
    assert np.isnan(cort_jax.rubric_reward(np.array([1, np.nan]), np.ones(2), all_or_nothing=all_or_nothing))


def test_process_rewards_equal_a_search_over_all_matchings():
    rng = np.random.default_rng(3)
    # Neighbours on this grid match and their neighbours do not, so greedy matching could go wrong.
    values, gold = rng.integers(0, 6, (200, 5)) * 7e-6, rng.integers(0, 6, (200, 3)) * 7e-6
    mask, gold_mask = rng.random(values.shape) < 0.6, rng.random(gold.shape) < 0.7
    faithful, strict = np.zeros((2, 200))
    for i in range(200):
        near = np.abs(gold[i][gold_mask[i], None] - values[i][mask[i]]) <= 1e-5
        if near.size:
            faithful[i] = near.any(1).mean() * (0.95 if near.shape[1] > 1.5 * len(near) else 1)
            wide = near if len(near) <= near.shape[1] else near.T
            choices = itertools.permutations(range(wide.shape[1]), len(wide))
            strict[i] = max(wide[range(len(wide)), choice].sum() for choice in choices) / wide.shape[1]
    inputs = np.where(mask, values, np.nan), mask, gold, gold_mask
    assert_allclose(cort_jax.process_reward(*inputs, strict=False), faithful, atol=1e-6)
    assert_allclose(cort_jax.process_reward(*inputs), strict, atol=1e-6)


def test_primitives_map_over_devices_and_compute_in_float32():
    def everything(x):
        mask = x > 0.2
        return (
            cort_jax.group_advantages(x, mask),
            cort_jax.token_advantages(x[..., 0], cort_jax.margin_weights(x, mask)),
            cort_jax.rubric_reward(mask, x),
            cort_jax.process_reward(x, mask, x[..., :2], mask[..., :2], strict=True),
            cort_jax.consensus_rewards(mask.astype(int), x[..., None] * x[..., None, :], x).mass,
        )

    x = jnp.asarray(np.random.default_rng(4).random((1, 3, 6)), jnp.bfloat16)
    for mapped, batched in zip(jax.pmap(jax.vmap(everything))(x), jax.jit(everything)(x), strict=True):
        assert mapped.dtype == jnp.float32
        assert_allclose(mapped, batched, atol=1e-5)
