import json

import pytest
import yaml
from scipy import stats

import cort_jax
from cort_jax.data.criteria import logged_criteria
from cort_jax.data.rows import Criterion
from cort_jax.instruments.score import score_and_summarize
from cort_jax.reports.comparison import summarize
from cort_jax.reports.history import History
from cort_jax.runs.before_after import before_and_after
from cort_jax.runs.records import Evaluation
from tests.tiny_runs import RUBRIC, RUBRIC_ROWS, read

PENALTY = [Criterion("Mention a gull."), Criterion("Name a city.", -2.0)]


def records(**metrics):
    shown = {"prompt": "Hi", "rendered_prompt": "Hi", "responses": ["a"], "rewards": [0.5]}
    rows = [dict(zip(metrics, values, strict=True)) for values in zip(*metrics.values(), strict=True)]
    return [{**shown, **logged_criteria(PENALTY), "metrics": row} for row in rows]


def last_line(before, after):
    return list(before_and_after(before, after))[-1]


def test_a_penalty_is_not_shown_as_a_requirement():
    after = records(csr=[1])
    older = [{key: value for key, value in after[0].items() if key != "criterion_weights"}]
    assert list(before_and_after(older, after))[2:4] == [
        "  - Mention a gull.",
        "  - Avoid (a penalty): Name a city.",
    ]
    [group] = History("", [], [], [{"step": 1, **after[0]}]).early_and_late()
    assert group["criteria"] == ["Mention a gull.", "Avoid (a penalty): Name a city."]


def test_the_interval_of_a_change_in_a_share_is_possible():
    line = last_line(records(csr=[0, 0.5]), records(csr=[1, 0.75]))  # Student's: -4.140 to +5.390
    assert line.endswith("(change +0.625, paired 95% interval -1.000 to +1.000)")
    assert "needs two rows" in last_line(records(csr=[0]), records(csr=[1]))
    assert "do not trust its width" in last_line(records(csr=[0, 0]), records(csr=[1, 1]))


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("reward", [0, 5], [10, 7]), ("loss", [0, 0.5], [1, 0.75]), ("csr", [0.1, 0.2, 0.3], [0.2, 0.4, 0.4])],
)
def test_other_changes_keep_students_interval(name, before, after):
    low, high = stats.ttest_rel(after, before).confidence_interval()
    line = last_line(records(**{name: before}), records(**{name: after}))
    assert line.endswith(f"interval {low:+.3f} to {high:+.3f})")


def test_a_margin_that_happens_to_be_small_is_no_share():
    result = Evaluation.of(records(reward=[0.01, 0.5], loss=[0.69, 0.47], pair_accuracy=[1.0, 1.0]))
    assert result.intervals["reward"][0] < 0 < result.intervals["pair_accuracy"][0]


def test_a_comparison_of_shares_has_possible_intervals():
    def arm(*scores):
        return [History("", [], [{"step": 0, "aon": 0.0}, {"step": 1, "aon": score}]) for score in scores]

    results = summarize({"a": arm(0.1, 0.5), "b": arm(0.9, 0.6)}, "aon", None)
    assert results["differences"]["b"]["interval"] == results["differences"]["b"]["by_step"][1]["interval"]
    assert (results["differences"]["b"]["interval"], results["configs"]["a"]["interval"]) == ((-1, 1), (0, 1))


def test_a_checker_that_raises_stays_in_ifevals_figures(tmp_path, capsys):
    (tmp_path / "c.py").write_text("def number(text):\n    return int(text) > 0\n")
    row = {"prompt": "A.", "instruction_id_list": ["punctuation:no_comma", "number"]}
    reward = {"checkers": {"number": f"{tmp_path}/c.py:number"}}
    rows = [row | {"response": text} for text in ("1", "one")]
    means = score_and_summarize(rows, reward, None, None, None, None)[1].means
    names = ["prompt_strict", "prompt_loose", "instruction_strict", "instruction_loose", "checker_errors"]
    assert [means[f"ifeval/{name}"] for name in names] == [(0.5, 2), (0.5, 2), (0.75, 4), (0.75, 4), (0.5, 2)]
    assert "row 2: IFEval's figures count 'number' as not met" in capsys.readouterr().err


def test_scoring_says_what_a_transform_dropped(capsys):
    rows = [{"answer": "1", "response": text} for text in "123"]
    cort_jax.score(rows, reward="outcome", transform=lambda row: None if row["response"] == "2" else {})
    assert "dropped 1 of 3 rows, the first at the given data, row 2." in capsys.readouterr().err


@pytest.mark.slow
def test_training_and_cort_eval_score_the_same_transformed_rows(cort, runs, traced_once, tmp_path):
    (tmp_path / "shape.py").write_text("def f(row):\n    return None if row['tag'] in 'CD' else {}\n")
    held = [{"q": row["prompt"], "tag": row["tag"], "rubric": RUBRIC} for row in RUBRIC_ROWS]
    for name in ("held.jsonl", "other.jsonl"):
        runs.file(held, name)
    runs.file([row | {"q": f"Train {row['q']}"} for row in held[:3]], "train.jsonl")
    config = runs.config("run.steps=1", "eval.samples=8")
    config["data"] = {"train": "train.jsonl", "eval": "held.jsonl"}
    config["data"] |= {"columns": {"prompt": "q"}, "transform": "shape.py:f"}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    printed = cort("train", "c.yaml")
    assert "dropped 1 of 3 training rows" in printed
    assert "dropped 2 of 4 held-out rows, the first at held.jsonl, line 3." in printed

    def evaluate(*arguments):
        printed = cort("eval", "run", *arguments, "parallel.devices=1", "--out", "out.jsonl")
        return printed, read(tmp_path / "out.jsonl")

    printed, again = evaluate("./held.jsonl")
    assert "dropped 2 of 4 rows" in printed
    assert json.dumps(again) == json.dumps(read(tmp_path / "run" / "eval_samples" / "1.jsonl"))
    assert len(evaluate("held.jsonl", "--transform", "null", "--column", "prompt=q")[1]) == 4
    printed, others = evaluate("other.jsonl", "--column", "prompt=q")
    assert len(others) == 4 and "add --transform shape.py:f" in printed
