import json

import numpy as np
import pytest

from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.instruments.score import score
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.math_metrics import difficulty_band, math_metrics, pass_at_k
from cort_jax.verifiers.symbolic import SymbolicChecker, Verdict

GOLD = "16 - 7 = <<16-7=9>>9\n9 * 2 = <<9*2=18>>18\n#### 18"
TEXTS = [
    "16 - 7 = 9\n9 * 2 = 18\nThe answer is 18.",
    "16 - 7 = 9\n9 * 3 = 27\nThe answer is 27.",
    "#### 18",
    "a = 1\nb = 9\nc = 18\nd = 101\n#### 5",
]


def group(texts, answer=GOLD):
    return Group(Row("row 1", "16 eggs, 7 used, $2 each?", answer=answer), [Response(text) for text in texts])


def scores(texts, answer=GOLD, **settings):
    return Rewards().build(RewardConfig(**settings))([group(texts, answer)])[0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kind": "outcome"}, [1, 0, 1, 0]),
        ({"kind": "process", "process_mode": "faithful"}, [1, 0.5, 0, 0.95]),
        ({"kind": "process"}, [1, 0.5, 0, 0.5]),
        ({"kind": "hybrid", "process_mode": "faithful"}, [1, 0.45, 0.1, 0.855]),
        ({"kind": "hybrid", "process_weight": 0.5}, [1, 0.25, 0.5, 0.25]),
    ],
)
def test_worked_rewards_with_accuracy_apart(settings, expected):
    result = scores(TEXTS, **settings)
    np.testing.assert_allclose(result.rewards, expected, atol=1e-6)
    assert result.metrics["accuracy"] == [1, 0, 1, 0]


def test_thinking_is_not_graded():
    texts = [f"<think>{TEXTS[0]}", f"<think>{TEXTS[0]}</think>No idea.", f"<think>#### 3</think>{TEXTS[0]}"]
    result = scores(texts, kind="hybrid")
    assert result.rewards.tolist() == [0, 0, 1]
    assert result.metrics["no_answer"] == [1, 1, 0]


def test_gold_without_steps_is_unscorable_only_where_process_counts():
    assert np.isnan(scores(["#### 18"], "18", kind="process").rewards).all()
    assert np.isnan(scores(["#### 18"], "18", kind="hybrid").rewards).all()
    assert scores(["#### 18"], "18", kind="hybrid", process_weight=0).rewards.tolist() == [1]


def test_large_step_values_stay_apart():
    result = scores(["n = 123456788", "n = 123456789"], "n = 123456789\n#### 123456789", kind="process")
    assert result.rewards.tolist() == [0, 1]


@pytest.mark.parametrize("failure", [Verdict.ERROR, Verdict.TIMEOUT])
def test_a_checker_failure_is_counted_apart_from_a_wrong_answer(monkeypatch, failure):
    monkeypatch.setattr(SymbolicChecker, "compare", lambda *_: failure)
    result = scores(["\\boxed{x + 1}", "#### 17"], kind="outcome")
    assert result.rewards.tolist() == [0, 0]
    assert result.metrics[f"checker_{failure.value}"] == [1, 0]
    assert result.details["correct"] == [None, False]


@pytest.mark.parametrize("answer", [None, "3 + 4 = 7\n#### "])
def test_a_row_without_an_answer_is_refused(answer):
    with pytest.raises(UserError, match=r"row 1.*`answer`"):
        Rewards().build(RewardConfig(kind="outcome")).check_row(group([], answer).row)


def test_evaluation_metrics_of_a_worked_group():
    metrics, unlabelled, bare = math_metrics([group(TEXTS), group(TEXTS, None), group(TEXTS[1:], "18")])
    assert metrics == pytest.approx(
        {
            **{"accuracy": 0.5, "pass@1": 0.5, "pass@2": 5 / 6, "pass@4": 1, "cot_pass@1": 1},
            **{"maj@1": 0.5, "maj@2": 1, "maj@4": 1},
            **{"no_answer": 0, "checker_timeout": 0, "checker_error": 0},
            **{"trace_validity": 0.5, "trace_validity_with_question": 0.5},
            **{"chain_length_deviation": 1, "process_step_ratio": 0.5},
        }
    )
    assert unlabelled == {}
    assert (bare["pass@3"], bare["maj@3"]) == (1, 0)
    assert "trace_validity" not in bare


def test_pass_at_k_is_unbiased():
    chance, samples = 0.3, 4
    weights = [n * chance**c * (1 - chance) ** (samples - c) for c, n in enumerate([1, 4, 6, 4, 1])]
    mean = sum(weight * pass_at_k(samples, correct, 2) for correct, weight in enumerate(weights))
    assert mean == pytest.approx(1 - 0.7**2)


def test_difficulty_bands():
    bands = [difficulty_band(Row("", answer="x = 1\n" * steps + "#### 1")) for steps in (0, 3, 4, 7, 8)]
    assert bands == [None, "easy", "medium", "medium", "hard"]


def read(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def test_outcome_agrees_with_the_published_gsm8k_labels(test_data):
    rows = [
        {"answer": row["ground_truth"], "response": item["solution"], "published": item["is_correct"]}
        for row in read(test_data / "gsm8k" / "example_model_solutions.jsonl")
        for item in row.values()
        if isinstance(item, dict)
    ]
    agreements = [row["reward"] == row["published"] for row in score(rows, reward="outcome")]
    assert len(agreements) == 5276
    assert all(agreements)


def test_every_gsm8k_solution_scores_one_against_itself(test_data):
    solutions = [
        row["answer"] for name in ("train", "test") for row in read(test_data / f"gsm8k/{name}.jsonl")
    ]
    results = Rewards().build(RewardConfig(kind="hybrid"))([group([text], text) for text in solutions])
    assert len(results) == 8792
    for text, result in zip(solutions, results, strict=True):
        assert result.metrics["accuracy"] == [1], text
        unscorable = np.isnan(result.rewards[0])
        assert ("<<" not in text) if unscorable else result.rewards[0] == 1, text
