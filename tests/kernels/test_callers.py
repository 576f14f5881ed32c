"""The primitives as other people's code calls them: on meshes, with foreign arrays and with odd settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import cort_jax

_rng = np.random.default_rng(0)
VALUES, OTHERS = -_rng.random((2, 4, 6), np.float32)
MASK, ANSWERS = _rng.random((4, 6)) < 0.8, _rng.integers(3, size=(4, 6))
GRAPHS = _rng.random((4, 6, 6), np.float32)
GRAPHS = (GRAPHS + GRAPHS.mT) / 2
UNEMBEDDING = _rng.normal(size=(5, 6)).astype(np.float32)

CALLS = {
    "group_advantages": (VALUES, MASK),
    "token_contrast": (VALUES, OTHERS, MASK),
    "smoothstep": (-VALUES, -OTHERS),
    "margin_weights": (VALUES, MASK),
    "token_advantages": (VALUES[:, 0], OTHERS),
    "splice_advantages": (VALUES, MASK[:, 1:]),
    "rubric_reward": (MASK, -VALUES),
    "process_reward": (ANSWERS, MASK, ANSWERS[::-1], MASK),
    "replicator_dynamics": (GRAPHS,),
    "consensus_rewards": (ANSWERS, GRAPHS, VALUES),
    "majority_rewards": (ANSWERS,),
    "rubric_usefulness": (VALUES, OTHERS),
    "dpo_loss": (VALUES, OTHERS, OTHERS, VALUES),
}


class Foreign:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def mesh_of(kind):
    return jax.make_mesh((4,), ("data",), axis_types=(kind,))


def assert_same(found, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), found, expected)


@pytest.mark.parametrize("name", [*CALLS, "faithful"])
def test_a_primitive_gives_the_same_on_a_mesh_and_for_foreign_arrays(name):
    settings, name = ({"strict": False}, "process_reward") if name == "faithful" else ({}, name)

    def call(*arrays):
        return getattr(cort_jax, name)(*arrays, **settings)

    arrays = CALLS[name]
    expected = call(*arrays)
    assert_same(call(*map(Foreign, arrays)), expected)
    mapped = jax.shard_map(call, mesh=mesh_of(AxisType.Auto), in_specs=P("data"), out_specs=P("data"))
    assert_same(jax.jit(mapped)(*arrays), expected)
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        assert_same(call(*jax.device_put(arrays, P("data"))), expected)


def test_a_loss_over_log_probabilities_has_the_same_gradients_on_a_mesh():
    def loss(hidden, unembedding, targets, mask, advantages):
        logp = cort_jax.token_logprobs(hidden, unembedding, targets, temperature=0.7)
        return cort_jax.policy_loss(logp, logp, advantages, mask, denominator=4)

    def summed(*arrays):
        return jax.lax.psum(loss(*arrays), "data")

    arrays, specs = (GRAPHS, UNEMBEDDING, ANSWERS, MASK, VALUES), (P("data"), P(), *[P("data")] * 3)
    expected = jax.jit(jax.grad(loss, (0, 1)))(*arrays)
    assert_same(loss(*map(Foreign, arrays)), loss(*arrays))
    mapped = jax.shard_map(
        jax.grad(summed, (0, 1)), mesh=mesh_of(AxisType.Auto), in_specs=specs, out_specs=specs[:2]
    )
    assert_same(jax.jit(mapped)(*arrays), expected)
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        assert_same(jax.jit(jax.grad(loss, (0, 1)))(*jax.device_put(arrays, specs)), expected)


def test_one_advantage_for_each_response_goes_to_its_row_even_in_a_square_batch():
    logp, mask = jnp.zeros((2, 2)), jnp.ones((2, 2))
    gradient = jax.grad(cort_jax.policy_loss)(logp, logp, jnp.array([4.0, -8.0]), mask)
    assert gradient.tolist() == [[-1, -1], [2, 2]]
    with pytest.raises(ValueError, match=r"or \(2,\), one for each response.*\(3,\)"):
        cort_jax.policy_loss(logp, logp, jnp.zeros(3), mask)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("margin_weights", "eta", 5),
        ("margin_weights", "ramp", jnp.float32(50)),
        ("consensus_rewards", "temperature", 0),
        ("dpo_loss", "beta", -0.1),
    ],
)
def test_a_setting_outside_its_range_is_refused(name, setting, value):
    with pytest.raises(cort_jax.UserError, match=f"{name}: {setting} must be .*, but is {value:g}"):
        getattr(cort_jax, name)(*CALLS[name], **{setting: value})


@pytest.mark.parametrize("size", [1e13, 1e20, 3e38])
def test_huge_rewards_have_the_advantages_that_float64_gives(size):
    rewards = np.array([0, 1, -size, size / 2])
    centred = rewards - rewards.mean()
    assert_allclose(cort_jax.group_advantages(rewards), centred / rewards.std(ddof=1), rtol=1e-5)
    assert_allclose(cort_jax.group_advantages(rewards, normalize=False), centred, rtol=1e-5)


def test_a_jitted_primitive_can_still_be_compiled_ahead_of_time():
    assert_same(cort_jax.smoothstep.lower(25.0, 100.0).compile()(25.0, 100.0), 0.15625)


def test_a_static_setting_may_be_a_numpy_scalar():
    arrays = CALLS["process_reward"]
    assert_same(*(cort_jax.process_reward(*arrays, strict=flag) for flag in (np.True_, True)))
    kinds = np.str_("dapo"), "dapo"
    assert_same(*(cort_jax.policy_loss(VALUES, OTHERS, VALUES, MASK, kind=kind) for kind in kinds))
