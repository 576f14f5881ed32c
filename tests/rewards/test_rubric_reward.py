import jax
import numpy as np
import pytest

from cort_jax.data.rows import Criterion, Row
from cort_jax.errors import UserError
from cort_jax.rewards import rubric as module
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.rubric import RubricReward
from cort_jax.verifiers.constraints.registry import AS_WORDED

NO_COMMA = Criterion("No commas.", 1, "punctuation:no_comma")


def says(word, weight=1):
    return Criterion(f"Says {word}.", weight, "keywords:existence", {"keywords": [word]})


def score(rubric, texts, **options):
    group = Group(Row("rows.jsonl:1", rubric=tuple(rubric)), [Response(text) for text in texts])
    [scores] = RubricReward(RewardConfig(**options))([group])
    return scores


def test_worked_rewards_verdicts_and_metrics():
    rubric, texts = [says("cat", 3), NO_COMMA, says("dog", -2)], ["cat", "cat,", "cat dog", "dog,"]
    scores = score(rubric, texts)
    assert scores.rewards.tolist() == [1, 0.75, 0.5, 0]
    assert score(rubric, texts, clip=False).rewards.tolist() == [1, 0.75, 0.5, -0.5]
    assert score(rubric, texts, aggregate="aon").rewards.tolist() == [1, 0, 0, 0]
    assert scores.details["verdicts"][2:] == [[True, True, True], [False, False, True]]
    assert scores.metrics == {
        "csr": [1, 0.75, 0.5, 0],
        "aon": [1, 0, 0, 0],
        "checker_errors": [0, 0, 0, 0],
        "pass/keywords:existence": [1, 1, 1, 0, 1, 1, 0, 0],
        "pass/punctuation:no_comma": [1, 0, 1, 0],
    }


def test_loose_mode():
    assert score([NO_COMMA], ["Sure,\ncat"]).rewards.tolist() == [0]
    assert score([NO_COMMA], ["Sure,\ncat"], loose=True).rewards.tolist() == [1]


def test_thinking_earns_and_costs_nothing():
    texts = ["<think>cat</think>dog", "<think>a, b</think>cat", "<think>cat"]
    assert score([says("cat"), NO_COMMA], texts).rewards.tolist() == [0.5, 1, 0]


@pytest.mark.parametrize("blank", ["", " \n", "<think>hm"])
def test_a_blank_response_earns_the_least_possible(blank):
    for aggregate in ("csr", "aon"):
        assert score([says("dog", -1)], [blank, "cat"], aggregate=aggregate).rewards.tolist() == [0, 1]
    scores = score([says("cat"), says("dog", -2)], [blank, "dog", "bird"], clip=False)
    assert scores.rewards.tolist() == [-2, -2, 0]
    assert scores.details["verdicts"][0] == [False, False]


def test_a_checker_that_raises_is_counted_and_reported(monkeypatch, caplog):
    monkeypatch.setitem(AS_WORDED, NO_COMMA.check, lambda text: 1 / (text != "cat?") > 0)
    scores = score([says("cat"), NO_COMMA], ["cat", "cat?", "dog"])
    assert scores.rewards.tolist() == [1, 0, 0.5]
    assert scores.details["verdicts"][1] == [True, None]
    assert scores.metrics["checker_errors"] == [0, 1, 0]
    assert "rows.jsonl:1" in caplog.text and "ZeroDivisionError" in caplog.text
    assert np.isnan(score([NO_COMMA], ["cat?"]).rewards).all()


def test_the_kernel_sees_few_shapes_and_stays_on_the_cpu(monkeypatch):
    kernel, seen = module.rubric_reward, set()

    def spy(verdicts, weights, **options):
        seen.add((verdicts.shape, weights.shape, *verdicts.devices()))
        return kernel(verdicts, weights, **options)

    monkeypatch.setattr(module, "rubric_reward", spy)
    for size in range(1, 21):
        rewards = score([says("cat")] + [says("dog")] * (size - 1), ["cat"] * size).rewards
        np.testing.assert_allclose(rewards, [1 / size] * size, rtol=1e-6)
    assert seen == {((n, n), (n, n), jax.devices("cpu")[0]) for n in (16, 32)}


@pytest.mark.parametrize(
    ("rubric", "message"),
    [
        ((), "needs criteria"),
        ((NO_COMMA, Criterion("Is kind.")), "criterion 2: it has no `check`"),
        ((Criterion("x", 1, "keywords:existence"),), "criterion 1: .*needs the argument"),
        ((says("cat", 0),), "weight 0"),
    ],
)
def test_unscorable_rows_are_refused(rubric, message):
    with pytest.raises(UserError, match=f"rows.jsonl:7.*{message}"):
        RubricReward(RewardConfig()).check_row(Row("rows.jsonl:7", rubric=rubric))
