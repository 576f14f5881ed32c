"""A run's logs and last words must describe what it trained on, and how it was measured."""

import numpy as np
import pytest

from cort_jax.instruments.report import report
from cort_jax.reports.history import History
from cort_jax.reports.symptoms import SymptomWatch, warnings_for
from tests.tiny_runs import MATH_ROWS, RUBRIC_ROWS, lengths, read, saved_steps

pytestmark = pytest.mark.usefixtures("traced_once")

HELD = [{"prompt": "Held one."}, {"prompt": "Held two."}]


def held_out_scores(*scores):
    remaining = iter(scores)

    def reward(prompts, completions, **_):
        return [next(remaining)] * len(prompts) if "Held" in prompts[0] else lengths(completions)

    return [reward]


def test_each_new_best_is_saved(runs, capsys):
    settings = "run.steps=5", "eval.every=1", "run.keep=1", "optim.lr=0"
    run = runs.train(*settings, functions=held_out_scores(0, 0.5, 0.9, 0.9, 0.3, 0.1), eval_rows=HELD)
    assert saved_steps(run) == [2, 5]
    assert "best held-out reward is that of step 2" in capsys.readouterr().out


def test_a_pattern_over_both_files_does_not_train_on_the_held_out_one(runs):
    runs.file(RUBRIC_ROWS[:2], "train.jsonl")
    data = f"data.train={runs.folder}/*.jsonl", f"data.eval={runs.file(RUBRIC_ROWS[2:], 'test.jsonl')}"
    run = runs.train(*data, rows=None)
    assert {group["prompt"] for group in read(run / "samples.jsonl")} == {"Task A.", "Task B."}


def test_a_vote_may_train_on_the_evaluated_rows_and_the_figure_says_so(runs, capsys):
    run = runs.train("reward.kind=majority", "run.steps=1", rows=MATH_ROWS[:3], eval_rows=MATH_ROWS[2:])
    printed = capsys.readouterr().out
    assert "Held-out" not in printed and "1 of the 2 rows were trained on" in printed
    assert read(run / "eval.jsonl")[-1]["trained_on"] == 0.5
    report([run], runs.folder / "page.html")
    assert "Held-out" not in (runs.folder / "page.html").read_text("utf-8")


def test_before_and_after_are_under_one_reward_when_a_resume_changes_it(runs, capsys):
    def paying(amount):
        return [lambda prompts, **_: [amount] * len(prompts)]

    runs.train("optim.lr=0", "run.steps=1", functions=paying(0.9), eval_rows=HELD)
    capsys.readouterr()
    for steps in (2, 3):
        run = runs.train("optim.lr=0", f"run.steps={steps}", functions=paying(0.5), eval_rows=HELD)
        printed = capsys.readouterr().out
        assert "reward on 2 rows: 0.500 -> 0.500" in printed and "best held-out" not in printed
    logged = [(line["reward"], line.get("start", {}).get("reward")) for line in read(run / "eval.jsonl")]
    assert logged == [(0.9, None), (0.9, None), (0.5, 0.5), (0.5, None)]
    assert 1 in saved_steps(run)  # the best under the earlier reward


@pytest.mark.slow
def test_a_run_whose_score_rose_while_it_learned_to_loop_says_that_it_failed(runs, capsys):
    def ones(completions, **_):
        return [text.count("1") - len(text.replace("1", "")) for text in completions]

    rows = [{"prompt": f"Held {n}."} for n in range(8)]
    settings = "optim.lr=0.03", "run.steps=8", "eval.temperature=1"
    with pytest.MonkeyPatch.context() as patch:  # ten characters are too few for a real loop
        patch.setattr("cort_jax.training.quality.loops", lambda text: "1111" in text)
        run = runs.train(*settings, functions=[ones], eval_rows=rows)
    printed = capsys.readouterr().out
    assert "The run has failed as of step 8. Its score rose" in printed and "No checkpoint" in printed
    assert report([run], runs.folder / "page.html")[str(run)][0].startswith("The run has failed")


def test_the_logged_advantages_are_those_that_were_trained_on(runs):
    def by_position(rollouts, model):
        return [[np.arange(len(ids)) / 10 for ids in each.tokens] for each in rollouts]

    def by_response(rollouts, model):
        return [np.arange(len(each.tokens)) for each in rollouts]

    group = read(runs.train("run.steps=1", credit=by_position) / "samples.jsonl")[0]
    for advantages, ids in zip(group["advantages"], group["token_ids"], strict=True):
        np.testing.assert_allclose(advantages, np.arange(len(ids)) / 10, atol=1e-6)
    group = read(runs.train("run.steps=1", credit=by_response, name="other") / "samples.jsonl")[0]
    assert group["advantages"] == list(range(8))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (lambda n: {"reward": 0.95}, "too easy"),
        (lambda n: {"reward": 0.02}, "too hard"),
        (lambda n: {"reward": 0.3, "constant_reward": 0.0}, "too hard"),
        (lambda n: {"reward": n - 40.0, "constant_reward": -19.0}, "too easy"),
        (lambda n: {"reward": 0.5, "constant_reward": 0.5}, "cannot tell"),
    ],
)
def test_constant_groups_are_called_too_easy_or_too_hard_but_not_both(values, expected):
    steps = [{"step": n, "constant_groups": 0.8, **values(n)} for n in range(1, 21)]
    [warning] = warnings_for(History("run", steps))
    assert [text for text in ("too easy", "too hard", "cannot tell") if text in warning] == [expected]


def test_the_truncation_warning_describes_recent_steps():
    def steps(first, last, truncated):
        return [{"step": n, "truncated": truncated} for n in range(first, last + 1)]

    assert warnings_for(History("run", steps(1, 950, 1.0) + steps(951, 1000, 0.0))) == []
    [warning] = warnings_for(History("run", steps(1, 990, 0.0) + steps(991, 1000, 1.0)))
    assert "in steps 991 to 1000, 100% hit" in warning

    # The limit was raised, and the run resumed.
    watch = SymptomWatch(steps(1, 50, 1.0), [], last_step=52)
    assert [text for line in steps(51, 52, 0.0) for text in watch.after_step(line)] == []
    settings = [{"first_step": 1}, {"first_step": 51}]
    assert warnings_for(History("run", steps(1, 50, 1.0) + steps(51, 52, 0.0), settings=settings)) == []
