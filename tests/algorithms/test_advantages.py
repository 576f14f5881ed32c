import numpy as np
import pytest
from numpy.testing import assert_allclose

from cort_jax.algorithms.advantages import add_advantages
from cort_jax.config import load_config
from cort_jax.data.rows import Row
from cort_jax.rewards.base import Group, Response, Scores
from cort_jax.rewards.build import Rewards
from tests.tiny_runs import made_up_rollout

SIGNS = np.array([1, -1, 1, -1])
UNIT = 0.75**0.5  # the advantage in a group of two 1s and two 0s


def configure(*overrides):
    return load_config({"rollout": {"group_size": 4, "max_new_tokens": 10}}, overrides)


def advantages(config, *scores, lengths=(3, 3, 3, 3)):
    return add_advantages(
        [made_up_rollout([[0] * length for length in lengths])] * len(scores), scores, config
    )


def alternating(completions, **_):
    return [1, 0] * (len(completions) // 2)


def voted(config, texts):
    group = Group(Row("row 1", prompt="?"), [Response(text) for text in texts])
    return Rewards().build(config.reward, [alternating])([group])[0]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("part", "texts"), [("consensus", "1234"), ("majority", ["no idea"] * 4)])
def test_a_closed_gate_leaves_the_other_rewards_their_advantages(part, texts, standardize):
    config = configure(f"reward.parts=[{part}]", f"reward.standardize={standardize}")
    [group] = advantages(config, voted(config, texts))
    assert_allclose(group.advantages, UNIT * SIGNS, atol=1e-5)
    assert not group.constant


def test_a_closed_gate_does_not_hold_a_small_reward_to_the_floor():
    config = configure("reward.parts=[consensus]", "reward.weights=[1, 0.02]")
    [group] = advantages(config, voted(config, "1234"))
    assert_allclose(group.advantages, UNIT * SIGNS, atol=1e-3)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_gate_scales_its_own_part_and_no_other(standardize):
    config = configure("reward.parts=[consensus]", "reward.use_similarity=false")
    scores = voted(config, "7712")  # two agree, so the gate is 1/2
    [group] = advantages(config.changed("reward", standardize=standardize), scores)
    # The ungated sum is [2, 1, 1, 0], whose variance is 2/3.
    assert_allclose(group.advantages, np.array([0.75, -0.25, 0.25, -0.75]) / (2 / 3) ** 0.5, atol=1e-5)


@pytest.mark.parametrize("standardize", [False, True])
def test_parts_that_cancel_before_the_gate_give_no_huge_advantage(standardize):
    scores = Scores(np.ones(4), parts=[(1, [0, 1, 0, 1], 0.5, 0), (1, [1, 0, 1, 0], 1, 0)])
    [group] = advantages(configure().changed("reward", standardize=standardize), scores)
    assert_allclose(group.advantages, UNIT * SIGNS, atol=1e-4)


def test_the_floor_and_the_gate_survive_standardising_over_the_batch():
    config = configure("reward.parts=[consensus]", "reward.standardize=true")
    close, apart = [1, 1, 1, 0.998], [1, 0, 1, 0]
    [group] = advantages(config, Scores(np.array(close), parts=[(1, close, 1, 0.05)]))
    assert_allclose(group.advantages, [0.01, 0.01, 0.01, -0.03], atol=1e-4)
    [group] = advantages(config, Scores(np.array(apart), parts=[(1, apart, 0.1, 0.05)]))
    assert_allclose(group.advantages, 0.1 * UNIT * SIGNS, atol=1e-5)
    small = [0.01, 0, 0.01, 0]  # a function on a small scale is not held to consensus's floor
    [group] = advantages(config, Scores(np.array(small), parts=[(1, [0] * 4, 0, 0.05), (1, small, 1, 0)]))
    assert_allclose(group.advantages, UNIT * SIGNS, atol=1e-3)


def test_resampling_looks_at_the_reward_before_the_overlong_penalty():
    wrong, mixed = Scores(np.zeros(4)), Scores(np.array([0.0, 0, 0, 1]))
    groups = advantages(configure("loss.kind=dapo"), wrong, mixed, lengths=(3, 3, 3, 10))
    assert [group.constant for group in groups] == [True, False]


@pytest.mark.parametrize("standardize", [False, True])
def test_a_huge_reward_does_not_erase_its_group(standardize):
    rewards = [0, 1, -1e20, 1]
    scores = Scores(np.array(rewards), parts=[(1, rewards, 1, 0)])
    [group] = advantages(configure().changed("reward", standardize=standardize), scores)
    assert_allclose(group.advantages, [0.5, 0.5, -1.5, 0.5], atol=1e-5)
