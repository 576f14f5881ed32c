import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from cort_jax import token_logprobs


def inputs(shape, vocabulary, width=8, seed=0):
    rng = np.random.default_rng(seed)
    hidden, unembedding = (rng.standard_normal((*axes, width), np.float32) for axes in (shape, [vocabulary]))
    targets = rng.integers(vocabulary, size=shape)
    targets.flat[0], targets.flat[-1] = 0, vocabulary - 1
    return hidden, unembedding, targets, rng.standard_normal(shape, np.float32)


def exact(hidden, unembedding, targets, weights, temperature=1.0):
    """Float64 log-probabilities, and the gradients of their weighted sum.

    The temperature's is given per token: its terms cancel, so its rounding grows with their number.
    """
    hidden, unembedding = np.asarray(hidden, np.float64), np.asarray(unembedding, np.float64)
    logits = hidden @ unembedding.T / temperature
    logp, chosen = log_softmax(logits, -1), np.arange(len(unembedding)) == targets[..., None]
    d_logits = (chosen - np.exp(logp)) * (weights * chosen.any(-1))[..., None] / temperature
    d_unembedding = d_logits.reshape(-1, len(unembedding)).T @ hidden.reshape(-1, hidden.shape[-1])
    d_temperature = -(d_logits * logits).sum() / targets.size
    return (logp * chosen).sum(-1), d_logits @ unembedding, d_unembedding, d_temperature


def with_gradients(hidden, unembedding, targets, weights, temperature=1.0):
    logp, pull = jax.vjp(
        lambda h, u, t: token_logprobs(h, u, targets, temperature=t), hidden, unembedding, temperature
    )
    d_hidden, d_unembedding, d_temperature = pull(weights)
    return logp, d_hidden, d_unembedding, d_temperature / targets.size


def assert_close(found, expected, tolerance=2e-5):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(a, float), b, rtol=0, atol=tolerance * max(1, np.abs(b).max()))


@pytest.mark.parametrize(
    ("shape", "vocabulary"), [((1,), 1), ((2, 3, 5), 37), ((256,), 2048), ((1031,), 4099), ((7,), 17_001)]
)
@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_values_and_gradients_match_float64(shape, vocabulary, temperature):
    arrays = inputs(shape, vocabulary)
    assert_close(jax.jit(with_gradients)(*arrays, temperature), exact(*arrays, temperature))


def test_large_logits_do_not_overflow():
    hidden, *rest = inputs((2, 3, 5), 37)
    assert_close(jax.jit(with_gradients)(100 * hidden, *rest, 1.0), exact(100 * hidden, *rest), 2e-4)


@pytest.mark.parametrize("ignored", [slice(0, 300), slice(500, None), slice(None, None, 3), slice(None)])
@pytest.mark.parametrize("target", [-100, 4099])
def test_ignored_targets_give_zero_whatever_lies_under_them(ignored, target):
    hidden, unembedding, targets, weights = inputs((1031,), 4099)
    targets[ignored] = target
    expected = exact(hidden, unembedding, targets, weights)
    hidden[ignored] = weights[ignored] = np.nan
    assert_close(jax.jit(with_gradients)(hidden, unembedding, targets, weights, 1.0), expected)


@pytest.mark.parametrize("transform", [jax.vmap, jax.pmap])
def test_it_maps_over_rows_of_different_lengths(transform):
    hidden, unembedding, targets, weights = inputs((4, 300), 37)
    targets[np.arange(300) >= np.array([[300], [0], [5], [257]])] = -1
    mapped = transform(jax.jit(with_gradients), in_axes=(0, None, 0, 0))
    logp, d_hidden, d_unembedding, d_temperature = map(
        np.asarray, mapped(hidden, unembedding, targets, weights)
    )
    found = logp, d_hidden, d_unembedding.sum(0), d_temperature.mean()
    assert_close(found, exact(hidden, unembedding, targets, weights))


def test_bfloat16_inputs_are_summed_in_float32():
    hidden, unembedding, *rest = inputs((300,), 4099)
    arrays = hidden.astype(jnp.bfloat16), unembedding.astype(jnp.bfloat16), *rest
    found, expected = jax.jit(with_gradients)(*arrays), exact(*arrays)
    assert [x.dtype for x in found[:3]] == [jnp.float32, jnp.bfloat16, jnp.bfloat16]
    assert_close(found[:1], expected[:1])
    assert_close(found[1:], expected[1:], 2e-2)


def test_no_tokens_give_no_values():
    assert token_logprobs(np.zeros((2, 0, 4)), np.ones((3, 4)), np.zeros((2, 0), int)).shape == (2, 0)


def test_tokens_by_vocabulary_is_never_held_whole():
    """The logits alone would take 5 GB."""
    tokens, vocabulary, width = 8192, 151_936, 1024
    gradient = jax.value_and_grad(lambda *arrays: token_logprobs(*arrays).sum(), (0, 1))
    program = jax.jit(gradient).lower(
        jax.ShapeDtypeStruct((tokens, width), jnp.float32),
        jax.ShapeDtypeStruct((vocabulary, width), jnp.float32),
        jax.ShapeDtypeStruct((tokens,), jnp.int32),
    )
    assert 0 < program.compile().memory_analysis().temp_size_in_bytes < 10**9
