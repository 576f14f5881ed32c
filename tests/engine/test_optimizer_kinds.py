"""Muon and Adafactor on stacked layers, against references that see one tensor at a time."""

import functools
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

from cort_jax.algorithms.config import OptimConfig
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.update import State, apply_gradients, initial_state
from cort_jax.models.families import read_spec
from cort_jax.models.spec import Lora
from cort_jax.models.weights import build_decoder, named_tensors, tensor_shapes, trained
from tests.engine.plain import relative_error
from tests.tiny_models import write_config

LR, DECAY = 0.01, 0.5


def is_layer_matrix(name, tensor):
    return ".layers." in name and tensor.ndim == 2


def problem(spec):
    """Weights and three gradients. Each tensor has a scale of its own, so mixing layers up shows."""
    rng = np.random.default_rng(0)
    return [
        {
            name: (rng.standard_normal(shape) * rng.uniform(0.02, 0.3)).astype(np.float32)
            for name, shape in tensor_shapes(spec).items()
        }
        for _ in range(4)
    ]


@functools.cache
def our_changes(spec, kind, count=1):
    devices = MeshDevices(jax.devices()[:count], sharded=True)
    rule = Optimizer(OptimConfig(kind=kind, lr=LR, weight_decay=DECAY, max_grad_norm=None), 1).rule()
    start, *gradients = problem(spec)
    weights, *gradients = (trained(build_decoder(spec, x.get, devices.place)) for x in (start, *gradients))
    state, apply = (
        State(weights, devices.placed(initial_state)(rule, weights)),
        devices.reduce(apply_gradients),
    )
    for grads in gradients:
        state, _ = apply(state, rule, grads)
    return {name: tensor - start[name] for name, tensor in named_tensors(state.decoder)}


def optax_changes(spec, transformation, names):
    start, *gradients = ({name: each[name] for name in names} for each in problem(spec))
    weights, state, update = start, jax.jit(transformation.init)(start), jax.jit(transformation.update)
    for grads in gradients:
        updates, state = update(grads, state, weights)
        weights = {name: weights[name] + np.asarray(updates[name]) for name in names}
    return {name: weights[name] - start[name] for name in names}


def assert_each_close(found, expected, tolerance=1e-4):
    assert expected and found.keys() == expected.keys()
    for name in expected:
        assert relative_error({name: found[name]}, {name: expected[name]}) < tolerance, name


def matrices(params):
    return {name: tensor.ndim == 2 for name, tensor in params.items()}


def muon_in_float64(weight, gradients):
    start, momentum = weight, 0
    for step, grad in enumerate(gradients, 1):
        momentum = 0.95 * momentum + 0.05 * grad.astype(np.float64)
        ahead = 0.95 * momentum / (1 - 0.95 ** (step + 1)) + 0.05 * grad / (1 - 0.95**step)
        left, values, right = np.linalg.svd(ahead, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        weight = weight - LR * (0.2 * max(weight.shape) ** 0.5 * (left * values) @ right + DECAY * weight)
    return weight - start


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """It has biases, a head of its own, and matrices both wide enough to factor and too narrow."""
    folder = tmp_path_factory.mktemp("wide")
    return read_spec(
        write_config(
            folder, model_type="qwen2", hidden_size=128, intermediate_size=160, tie_word_embeddings=False
        )
    )


@pytest.mark.parametrize("lora", [None, Lora(4, 8.0, ("down_proj", "k_proj"))], ids=["full", "lora"])
def test_muon_equals_a_float64_svd_of_each_layer(wide, lora):
    spec = replace(wide, lora=lora)
    start, *gradients = problem(spec)
    found = {name: x for name, x in our_changes(spec, "muon").items() if is_layer_matrix(name, x)}
    assert len(found) == spec.layers * (4 if lora else 7)
    expected = {name: muon_in_float64(start[name], [each[name] for each in gradients]) for name in found}
    assert_each_close(found, expected)


def test_muon_equals_optax_on_single_matrices_and_leaves_the_rest_to_adamw(wide):
    found = our_changes(wide, "muon")
    inner = [name for name, tensor in found.items() if is_layer_matrix(name, tensor)]
    rest = found.keys() - inner
    assert {"lm_head.weight", "model.embed_tokens.weight", "model.layers.1.self_attn.q_proj.bias"} < rest
    muon = optax.contrib.muon(LR, weight_decay=DECAY, consistent_rms=0.2)
    adamw = optax.adamw(LR, weight_decay=DECAY, mask=matrices)
    assert_each_close(found, optax_changes(wide, muon, inner) | optax_changes(wide, adamw, rest))


def test_adafactor_equals_optax_on_single_tensors(wide):
    found = our_changes(wide, "adafactor")
    adafactor = optax.adafactor(LR, weight_decay_rate=LR * DECAY, weight_decay_mask=matrices)
    assert_each_close(found, optax_changes(wide, adafactor, found))


def test_adafactor_does_not_factor_over_very_many_layers():
    norms = {"model.layers.input_layernorm.weight": jax.ShapeDtypeStruct((130, 200), np.float32)}
    state = jax.eval_shape(Optimizer(OptimConfig(kind="adafactor"), 1).rule().transformation().init, norms)
    assert (130, 200) in [leaf.shape for leaf in jax.tree.leaves(state)]


@pytest.mark.parametrize("kind", ["muon", pytest.param("adafactor", marks=pytest.mark.slow)])
def test_sharding_changes_no_result(wide, kind):
    assert_each_close(our_changes(wide, kind, 4), our_changes(wide, kind))
