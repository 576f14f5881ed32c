"""The Pallas kernels, in the interpreter. `cort bench` checks them on a real GPU."""

import functools
from dataclasses import replace
from itertools import chain
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.core import Tracer
from jax.experimental.pallas import triton as plgpu
from scipy.special import softmax

from cort_jax.bench.workload import SHAPES
from cort_jax.engine import fused_kernels, kernel_trials
from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.fused_attention import fused_attention, most_readers
from cort_jax.engine.fused_kernels import MOST_ERROR, KernelChoice
from cort_jax.engine.kernel_trials import Trial
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.scheduler import Scheduler
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.errors import UserError
from cort_jax.models.families import read_spec
from cort_jax.models.grouped import expert_outputs
from cort_jax.models.linear import project
from cort_jax.models.quantized import quantize
from cort_jax.models.spec import NO_WINDOW
from cort_jax.models.tensor_group import ALONE
from cort_jax.models.weights import build_decoder
from tests.engine import plain
from tests.tiny_models import TOKENS, random_tensors, write_config

PAGE, PAGES = 32, 64
LENGTHS = {1: [0, 40], 70: [3, 0, 31, 32, 95, 1, 64], 33: [120]}  # of the responses, by that of the prompt


@pytest.mark.parametrize(
    ("heads", "kv_heads", "rows", "window", "has_sinks"),
    [(14, 2, 16, NO_WINDOW, False), (3, 3, 10, 45, True), (6, 2, 512, 1, False)],
)
def test_fused_attention_equals_a_float64_softmax_over_each_rows_tokens(
    heads, kv_heads, rows, window, has_sinks
):
    rung = Rung(rows, PAGES, PAGES)
    scheduler = Scheduler(
        200, CacheShape(PAGES, PAGES, PAGE, 8, (rung,), False, most_readers(heads, kv_heads))
    )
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
    x, shares, *weights = (
        rng.standard_normal(each, np.float32) / 3 for each in [(tokens, 32), (tokens, 2), *shapes]
    )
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


@pytest.mark.parametrize(("rows", "shape"), [(3, (48, 96)), (20, (128, 1024))])
def test_the_int4_kernel_equals_a_product_with_the_widened_matrix(rows, shape):
    rng = np.random.default_rng(0)
    weight = replace(quantize(rng.standard_normal(shape), "int4"), kernel="interpreted")
    x = rng.standard_normal((rows, shape[1]), np.float32)
    assert "pallas_call" in str(jax.make_jaxpr(project)(x, weight))
    np.testing.assert_allclose(jax.jit(project)(x, weight), x @ weight.dense(float).T, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "changes", "tensor"),
    [("gpt_oss", {}, 2), ("qwen3", {"quantize": "int4"}, 1), ("gemma4_unified", {}, 1)],
)
def test_the_kernels_leave_samples_and_gradients_as_they_are(monkeypatch, tmp_path, variant, changes, tensor):
    """With a cache so small that rows wait and pages move."""
    monkeypatch.setattr(fused_kernels, "fast_kernels_lack", lambda *_: None)
    spec = replace(read_spec(write_config(tmp_path, variant, head_dim=16, intermediate_size=64)), **changes)
    prompts, lengths = [range(150), [7], range(9, 40)], [[200, 9, 140], [1, 60, 33], [17, 130, 5]]

    def run(kernels):
        devices = plain.on(tensor, tensor=tensor)
        devices.platform = "gpu"
        config = EngineConfig(dtype="float32", micro_batch_tokens=512, cache_tokens=768, kernels=kernels)
        decoder = build_decoder(spec, random_tensors(spec).get, devices.place)
        sampler = Sampler(TOKENS, (), config, devices)
        drawn = sampler.sample(decoder, prompts, 3, Sampling(200, lengths=lengths), [0])
        if not spec.routing:
            return drawn, {}
        groups = [TokenGroup(prompts[2], [each.tokens for each in drawn[2]])]
        inputs = {(0, member): LossInputs(member - 0.7, 1.0) for member in range(3)}
        grads = Passes(spec, TOKENS, config, devices).gradients(decoder, groups, inputs, LossSettings())[0]
        return drawn, plain.summed(grads)

    (drawn, grads), (expected, expected_grads) = run("fused"), run("plain")
    for found, each in zip(chain(*drawn), chain(*expected), strict=True):
        assert found.tokens == each.tokens
        np.testing.assert_allclose(found.logp, each.logp, atol=1e-3)
    assert not grads or plain.relative_error(grads, expected_grads) < 1e-4


@pytest.mark.slow
def test_each_trial_sees_a_kernel_that_matches_and_one_that_does_not(monkeypatch):
    monkeypatch.setattr(kernel_trials, "_CALLS", 1)

    def errors():
        return [
            kernel_trials.attention_trial(2, 1, 16, 300, "interpreted").error,
            kernel_trials.experts_trial(32, 16, "interpreted").error,
            kernel_trials.int4_trial(32, 64, "interpreted").error,
        ]

    assert max(errors()) < MOST_ERROR / 2
    monkeypatch.setattr("jax.experimental.pallas.triton.dot", functools.partial(_wrong_dot, plgpu.dot))
    assert min(errors()) > MOST_ERROR


def _wrong_dot(dot, *operands, **options):
    return 1.05 * dot(*operands, **options)


def _refused(*_):
    raise jax.errors.JaxRuntimeError("Out of shared memory\nand more")


@pytest.mark.parametrize(
    ("capability", "changes", "trial", "remark"),
    [
        ("9.0", {}, lambda *_: Trial(0.004, 2.5), None),
        ("9.0", {}, lambda *_: Trial(0.004, 0.9), "only 0.90 of its speed"),
        ("9.0", {}, lambda *_: Trial(np.inf, 2.5), "differs"),
        ("8.6", {}, _refused, "does not run here (Out of shared memory)"),
        ("7.5", {}, None, "Ampere"),
        ("9.0", {"head_width": 96}, None, "power of two"),
    ],
)
def test_a_kernel_is_used_only_where_it_matches_and_wins(
    monkeypatch, caplog, capsys, capability, changes, trial, remark
):
    fused_kernels._once.cache_clear()
    monkeypatch.setattr(kernel_trials, "attention_trial", trial)
    device = SimpleNamespace(platform="gpu", compute_capability=capability)
    devices = SimpleNamespace(devices=[device], group=ALONE, least_of_hosts=float)
    spec = replace(SHAPES["qwen3-4b"], **changes)
    choice = KernelChoice(EngineConfig(), devices)
    assert choice("attention", spec) == (None if remark else "compiled") and choice("experts", spec) is None
    assert [remark in each for each in caplog.messages] == [True] * bool(remark)
    assert ("2.5 times as fast" in capsys.readouterr().err) == (not remark)
    if not trial:
        with pytest.raises(UserError, match=remark):
            KernelChoice(EngineConfig(kernels="fused"), devices)("attention", spec)


def test_hosts_agree_on_a_kernel_outside_any_trace(monkeypatch, tmp_path):
    """`process_allgather` fails inside one."""
    monkeypatch.setattr(fused_kernels, "fast_kernels_lack", lambda *_: "a GPU")
    spec = replace(read_spec(write_config(tmp_path, "qwen3_moe")), quantize="int4")
    devices = plain.on(1, "fsdp")
    decoder = build_decoder(spec, random_tensors(spec).get, devices.place)
    traced = []
    monkeypatch.setattr(
        devices, "least_of_hosts", lambda x: traced.append(isinstance(jnp.ones(1), Tracer)) or x
    )
    monkeypatch.setattr(devices, "devices", [SimpleNamespace(platform="gpu")])
    Sampler(TOKENS, (), EngineConfig(), devices).programs.weights(decoder)
    Passes(spec, TOKENS, EngineConfig(), devices)
    assert traced == [False] * 4
