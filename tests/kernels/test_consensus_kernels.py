from collections import Counter

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cort_jax import consensus_rewards, majority_rewards, replicator_dynamics

SIZE = 16


def float64_consensus(answers, similarity, confidence, mix, temperature):
    edges = (answers[:, None] == answers) & (answers >= 0) & ~np.eye(len(answers), dtype=bool)
    affinity = edges * (1 - mix + mix * similarity)
    weights = np.exp(confidence / temperature)
    calibrated = affinity * np.sqrt(np.outer(weights, weights))
    mass = np.full(len(answers), 1 / len(answers))
    for _ in range(1000):
        before, mass = mass, mass * (calibrated @ mass) / (mass @ calibrated @ mass)
        if np.linalg.norm(mass - before) < 1e-6:
            break
    label = max(set(answers), key=lambda answer: mass[answers == answer].sum())
    rewards = (answers == label) * (calibrated @ mass) / (calibrated @ mass).max()
    return label, np.where(rewards > 0.999, 1, rewards), mass @ affinity @ mass, mass


def test_consensus_equals_float64_on_random_groups():
    rng = np.random.default_rng(0)
    answers = rng.integers(-1, 4, (5, 8, SIZE))
    similarity = rng.random((5, 8, SIZE, SIZE))
    similarity = (similarity + similarity.swapaxes(-1, -2)) / 2
    confidence = rng.normal(-1, 0.2, answers.shape)
    result = jax.device_get(consensus_rewards(answers, similarity, confidence, mix=0.7, temperature=0.4))
    for index in np.ndindex(5, 8):
        expected = float64_consensus(answers[index], similarity[index], confidence[index], 0.7, 0.4)
        for field, value in zip(result, expected, strict=True):
            assert_allclose(field[index], value, atol=1.1e-3)


def test_without_similarity_and_confidence_it_is_the_vote_ties_included():
    answers = np.random.default_rng(1).integers(-1, 3, (300, 128))
    counts = [Counter(row[row >= 0].tolist()).most_common(2) for row in answers]
    assert sum(first[1] == second[1] for first, second in counts) > 10
    expected = [first[0] for first, _ in counts]
    result = consensus_rewards(answers, np.full((128, 128), np.nan), np.zeros(128), mix=0.0)
    assert result.label.tolist() == majority_rewards(answers).label.tolist() == expected


def two_blocks(minority, majority, minority_affinity, majority_affinity, gap=0.0):
    answers = np.array([0] * majority + [1] * minority + [-1] * (SIZE - minority - majority))
    similarity = np.where(answers == 1, minority_affinity, majority_affinity) * np.ones((SIZE, 1))
    return consensus_rewards(answers, similarity, -1 + gap * (answers == 1), mix=1.0).label


def test_six_beat_nine_between_079_and_081():
    assert (two_blocks(6, 9, 0.79, 0.5), two_blocks(6, 9, 0.81, 0.5)) == (0, 1)


def test_the_recovery_threshold_falls_exponentially_with_the_confidence_gap():
    rng = np.random.default_rng(2)
    for _ in range(200):
        minority = rng.integers(2, 8)
        majority = rng.integers(minority + 1, SIZE - minority + 1)
        affinity, gap = rng.uniform(0.01, 0.07), rng.uniform(0, 0.5)
        threshold = (majority - 1) / (minority - 1) * affinity * np.exp(-gap / 0.25)
        assert two_blocks(minority, majority, threshold * 1.01, affinity, gap) == 1
        assert two_blocks(minority, majority, threshold * 0.99, affinity, gap) == 0


@pytest.mark.parametrize(
    ("answers", "confidence", "label", "rewards", "gate"),
    [
        ([-1, -1, -1, -1], [0, 0, 0, 0], -1, [0, 0, 0, 0], 0),
        ([0, 1, 2, 3], [0, 0, 0, 0], -1, [0, 0, 0, 0], 0),
        ([5, 5, 5, 5], [0, 0, 0, 0], 5, [1, 1, 1, 1], 0.75),
        ([5, 5, 5, 5], [-0.5, -0.52, -0.55, -0.51], 5, [1, 1, 1, 1], 0.75),
        ([9, 2, 2, 9], [0, 0, 0, 0], 9, [1, 0, 0, 1], 0.25),
        ([1, 1, 2, 2], [-3e38, -3e38, -1e4, -1e4], 2, [0, 0, 1, 1], 0.5),
        ([1, 1, 2, 3], [-1e4, -1e4, 0, 0], 1, [1, 1, 0, 0], 0.5),
        ([1, 1, 2, 2], [np.nan, np.inf, -2, -1], 2, [0, 0, 1, 1], 0.5),
        ([1, 1, 1, 2], [np.nan] * 4, 1, [1, 1, 1, 0], 2 / 3),
    ],
)
def test_degenerate_groups(answers, confidence, label, rewards, gate):
    result = consensus_rewards(np.array(answers), np.ones((4, 4)), np.array(confidence, float))
    assert (result.label, result.rewards.tolist()) == (label, rewards)
    assert_allclose(result.gate, gate, atol=0.01)
    assert_allclose(result.mass.sum(), label >= 0, atol=1e-6)


def test_majority_vote():
    result = majority_rewards(np.array([[4, 2, 2, 4], [-1, -1, -1, 7], [-1, -1, -1, -1]]))
    assert (result.label.tolist(), result.gate.tolist()) == ([4, -1, -1], [1, 0, 0])
    assert result.rewards.tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert result.mass.tolist() == [[0.5, 0, 0, 0.5], [0, 0, 0, 0], [0, 0, 0, 0]]


def test_replicator_dynamics_takes_its_limits_and_an_empty_graph():
    graphs = np.array([[[0, 2, 1], [2, 0, 0], [1, 0, 0]], np.zeros((3, 3))])
    one_round = [[1 / 2, 1 / 3, 1 / 6], [1 / 3] * 3]
    assert_allclose(replicator_dynamics(graphs, max_iters=1), one_round, atol=1e-6)
    assert_allclose(replicator_dynamics(graphs, tol=1.0), one_round, atol=1e-6)
    assert_allclose(replicator_dynamics(graphs)[0], [0.5, 0.5, 0], atol=1e-5)


def test_consensus_lowers_for_accelerators():
    inputs = np.zeros((2, 4), int), np.ones((2, 4, 4)), np.zeros((2, 4))
    assert "HIGHEST" in jax.export.export(consensus_rewards, platforms=("cuda", "tpu"))(*inputs).mlir_module()
