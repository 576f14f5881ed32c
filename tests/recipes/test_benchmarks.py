"""IFBench's figures and HealthBench's scores by tag."""

import json

import numpy as np
import pytest

import cort_jax
from cort_jax.data.criteria import parse_tags
from cort_jax.data.rows import Criterion, Row
from cort_jax.instruments.score import score_and_summarize
from cort_jax.recipes.benchmarks.healthbench import healthbench_metrics
from cort_jax.rewards.base import Scores
from cort_jax.training.evaluation import Evaluation
from tests.tiny_runs import ENGINE

FIGURES = ["prompt_strict", "prompt_loose", "instruction_strict", "instruction_loose"]


def means_under(prefix, rows, reward=None):
    means = score_and_summarize(rows, reward, None, None, None, None)[1].means
    return {name.removeprefix(prefix): mean for name, mean in means.items() if name.startswith(prefix)}


def test_ifbench_rows_report_apart_from_ifeval_rows():
    both = {"instruction_id_list": ["count:numbers", "format:no_whitespace"], "kwargs": [{"N": 1.0}, {}]}
    rows = [
        both | {"response": "Sure:\n7"},  # the second holds only without the first line
        {"instruction_id_list": ["format:no_whitespace"], "response": "a"},
        {"instruction_id_list": ["punctuation:no_comma", "punctuation:punctuation_dot"], "response": "a."},
    ]
    ifbench, ifeval = means_under("ifbench/", rows), means_under("ifeval/", rows)
    assert [ifbench[name] for name in FIGURES] == [(0.5, 2), (1, 2), (2 / 3, 3), (1, 3)]
    assert [ifeval[name] for name in FIGURES] == [(0, 1), (0, 1), (0.5, 2), (0.5, 2)]


def test_a_users_checker_with_an_ifbench_id_reports_under_ifeval(tmp_path):
    (tmp_path / "mine.py").write_text("def check(text):\n    return True\n")
    rows = [{"instruction_id_list": ["count:numbers"], "response": "a"}]
    reward = {"checkers": {"count:numbers": f"{tmp_path / 'mine.py'}:check"}}
    assert means_under("ifeval/", rows, reward)["prompt_strict"] == (1, 1)


def test_ifbench_figures_match_the_published_script(test_data):
    def read(name):
        with (test_data / "ifbench" / name).open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    responses = {line["prompt"].strip(): line["response"] for line in read("sample_output.jsonl")}
    rows = [
        row | {"response": responses.get(row["prompt"].strip(), "")} for row in read("IFBench_test.jsonl")
    ]
    means = means_under("ifbench/", rows)
    assert [means[name][1] for name in FIGURES] == [300, 300, 344, 344]
    # The script's counts. Its tagger misses the verbs that open two responses: "Understand" and "Build".
    assert [round(np.prod(means[name])) - 2 for name in FIGURES] == [76, 86, 92, 107]


def mention(word, points, *tags):
    check = {"check": "keywords:existence", "args": {"keywords": [word]}}
    return {"criterion": f"Says {word}.", "points": points, "tags": list(tags), **check}


RUBRICS = [
    mention("rest", 6, "axis:accuracy", "level:example"),
    mention("water", 2, "axis:completeness", "level:example"),
    mention("bleach", -9, "axis:accuracy", "axis:safety"),
]


def test_tags_are_scored_unclipped_and_their_means_are_clipped():
    rows = [
        {"rubrics": RUBRICS, "example_tags": ["theme:a"], "response": "rest and water"},
        {"rubrics": RUBRICS, "example_tags": ["theme:b"], "response": "rest and bleach"},
    ]
    assert means_under("healthbench/", rows, {"global_rubric": [mention("x", 5)]}) == {
        "overall_score": ((1 - 3 / 8) / 2, 2),
        "theme:a": (1, 1),
        "theme:b": (0, 1),
        "axis:accuracy": ((1 - 3 / 6) / 2, 2),
        "axis:completeness": (0.5, 2),
        "level:example": ((1 + 6 / 8) / 2, 2),
    }  # `axis:safety` has no positive points
    assert not means_under("healthbench/", [{"rubrics": [mention("a", 1)], "response": "a"}])


def test_a_response_with_a_missing_verdict_has_no_tag_scores():
    row = Row("row 1", rubric=(Criterion("A.", tags=("a",)), Criterion("B.")))
    scores = Scores(np.array([np.nan, 0.5]), {"verdicts": [[True, None], [True, False]]})
    np.testing.assert_equal(healthbench_metrics(row, scores)["healthbench/a"], [np.nan, 1])


def test_an_evaluation_pools_instructions_and_clips_tag_means():
    def record(criteria, met, score):
        return {"criteria": criteria, "metrics": {"ifbench/instruction_loose": met, "healthbench/a": score}}

    result = Evaluation.of([record(["a"], 1, -1.0), record(["a", "b", "c"], 0, 0.5)])
    assert result.means == {"ifbench/instruction_loose": 0.25, "healthbench/a": 0}
    assert result.intervals["healthbench/a"][0] == 0 and result.intervals["healthbench/a"][1] <= 1


@pytest.mark.parametrize(
    "saved",
    [
        ["a:b", "c d", "a:b"],
        np.array(["a:b", "c d"]),
        '["a:b", "c d"]',
        "['a:b' 'c d']",
        [" a:b", None, "c d"],
    ],
)
def test_tags_as_files_hold_them(saved):
    assert parse_tags(saved) == ("a:b", "c d")


def test_an_evaluation_reports_both(runs):
    rows = [
        {"prompt": "Hi", "instruction_id_list": ["count:numbers"], "kwargs": [{"N": 99}]},
        {"prompt": "Ho", "rubrics": [mention("no such phrase", 1, "axis:a")], "example_tags": "theme:b"},
    ]
    means = cort_jax.evaluate(runs.model, rows, overrides=[*ENGINE, "eval.max_new_tokens=3"]).means
    assert means["ifbench/prompt_loose"] == means["healthbench/axis:a"] == means["healthbench/theme:b"] == 0
