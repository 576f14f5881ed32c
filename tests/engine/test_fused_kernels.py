"""The Pallas kernels, in the interpreter. `cort bench` checks them on a real GPU."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.fused_attention import fused_attention, most_readers
from cort_jax.engine.scheduler import Scheduler
from cort_jax.engine.trajectory import Trajectory
from cort_jax.models.grouped import expert_outputs
from cort_jax.models.spec import NO_WINDOW

PAGE, PAGES = 32, 64
LENGTHS = {1: [0, 40], 70: [3, 0, 31, 32, 95, 1, 64], 33: [120]}  # of the responses, by that of the prompt


@pytest.mark.parametrize(
    ("heads", "kv_heads", "rows", "window", "has_sinks"),
    [(14, 2, 16, NO_WINDOW, False), (3, 3, 10, 45, True), (6, 2, 512, 1, False)],
)
def test_fused_attention_equals_a_float64_softmax_over_each_rows_tokens(heads, kv_heads, rows, window, has_sinks):
    rung = Rung(rows, PAGES, PAGES)
    scheduler = Scheduler(200, CacheShape(PAGES, PAGES, PAGE, 8, (rung,), False, most_readers(heads, kv_heads)))
    for prompt, lengths in LENGTHS.items():
        scheduler.add([0] * prompt, [Trajectory(np.zeros(2), 200, tokens=[0] * n) for n in lengths], None)
    scheduler.admit()
    batch = scheduler.batch(rung, 0)
    rng = np.random.default_rng(0)
    keys, values = rng.standard_normal((2, PAGES, kv_heads, PAGE, 16), np.float32)
    q = rng.standard_normal((rows, heads, 16), np.float32)
    sinks = rng.standard_normal(heads, np.float32) if has_sinks else None

    inputs = q, batch.position, window, (keys, values), batch.tables, sinks
    found = np.asarray(jax.jit(lambda *inputs: fused_attention(*inputs, interpret=True))(*inputs))

    assert not found[len(scheduler.running) :].any()
    for row, request in enumerate(scheduler.running):
        own = len(request.trajectory.tokens) + 1
        slots = scheduler._prompt_zone.slots(request.group, 0, batch.position[row] + 1 - own)
        slots = np.array(slots + scheduler._response_zone.slots(request.number, 0, own))[-window:]
        k, v = (pool[slots // PAGE, :, slots % PAGE].repeat(heads // kv_heads, 1) for pool in (keys, values))
        scores = np.einsum("he,the->ht", q[row].astype(float), k) / 4
        weights = softmax(np.c_[scores, sinks] if has_sinks else scores, 1)[:, : len(slots)]
        np.testing.assert_allclose(found[row], np.einsum("ht,the->he", weights, v), atol=1e-5)


@pytest.mark.parametrize(("tokens", "biases"), [(3, False), (150, True)])
def test_the_experts_kernels_give_the_values_and_gradients_of_a_dense_product(tokens, biases):
    rng = np.random.default_rng(0)
    shapes = [(5, 96, 32), (5, 32, 48), *[(5, 96), (5, 32)] * biases]
    x, shares, *weights = (rng.standard_normal(each, np.float32) / 3 for each in [(tokens, 32), (tokens, 2), *shapes])
    chosen = np.array([rng.choice([0, 1, 3, 4], 2, False, [0.7, 0.1, 0.1, 0.1]) for _ in range(tokens)])

    def activation(y):
        return jnp.tanh(y[..., :48]) * y[..., 48:]

    def dense(x, shares, weights):
        first, last, first_bias, last_bias = (*(jnp.asarray(each)[chosen] for each in weights), 0, 0)[:4]
        inner = activation(jnp.einsum("nd,nafd->naf", x, first) + first_bias)
        return jnp.einsum("nad,na->nd", jnp.einsum("naf,nadf->nad", inner, last) + last_bias, shares)

    def fused(x, shares, weights):
        return expert_outputs(x, jnp.asarray(chosen), shares, weights, activation, "interpreted")

    def run(function):
        y, backward = jax.vjp(jax.jit(function), x, shares, tuple(weights))
        return jax.tree.leaves((y, backward(x)))

    for found, expected in zip(run(fused), run(dense), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)
