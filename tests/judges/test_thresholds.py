import pytest

from cort_jax import UserError
from cort_jax.judges.config import JudgeConfig
from cort_jax.judges.judge import Case, Judge
from tests.fake_server import chances, completion, prompt_of

CASES = [Case([], f"Reply {number}.", ["It counts."]) for number in range(100)]
LIKELY = completion("Yes", logprobs=chances({"Yes": 0.8, "No": 0.2}))


def test_a_threshold_is_refused_after_a_few_calls_and_works_once_the_server_gives_probabilities(
    server, tmp_path
):
    settings = server.model(cache=tmp_path / "replies.sqlite")
    assert Judge(JudgeConfig(**settings)).grade(CASES[:2])[0][0].met  # the cache now holds bare words
    with pytest.raises(UserError, match=r"threshold=0\.9 needs log-probabilities"):
        Judge(JudgeConfig(**settings, threshold=0.9)).grade(CASES)
    assert len(server.requests) <= 10
    server.script = lambda _: LIKELY
    rulings = Judge(JudgeConfig(**settings, threshold=0.9)).grade(CASES[:12])
    assert rulings == [[(False, pytest.approx(0.8), None)]] * 12


def test_one_verdict_without_a_probability_does_not_pass_the_threshold(server):
    server.script = lambda request: "Yes" if "Reply 1." in prompt_of(request) else LIKELY
    rulings = Judge(JudgeConfig(**server.model(threshold=0.9, cache=None))).grade(CASES[:3])
    assert [each[0].met for each in rulings] == [False, None, False]


def test_a_threshold_is_refused_for_whole_rubrics(server):
    with pytest.raises(UserError, match="per_call=rubric reads none"):
        Judge(JudgeConfig(**server.model(threshold=0.9, per_call="rubric")))


def test_training_refuses_it_before_the_weights_load(server, runs, monkeypatch):
    monkeypatch.delattr("cort_jax.runs.load.WeightSource.weights")
    with pytest.raises(UserError, match="needs log-probabilities"):
        runs.train(
            f"reward.judge={server.model(threshold=0.9)}", rows=[{"prompt": "Hi.", "rubric": ["Kind."]}]
        )
