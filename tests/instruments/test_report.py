import json

import numpy as np
import pytest

from cort_jax.reports.charts import Series, chart
from cort_jax.reports.history import History
from cort_jax.reports.symptoms import warnings_for
from tests.tiny_runs import MATH_ROWS, RUBRIC_ROWS, read

HEALTHY = {
    "reward": (0.2, 0.8),
    "length": (90, 70),
    "entropy": (2, 1),
    "truncated": (0.9, 0.1),
    "constant_groups": (0.9, 0.3),
}


def history(held_out=(0.2, 0.6, 0.7), **changes):
    curves = {name: np.linspace(*ends, 20).tolist() for name, ends in (HEALTHY | changes).items()}
    steps = [{"step": n + 1, **{name: curve[n] for name, curve in curves.items()}} for n in range(20)]
    evaluations = [
        {"step": 10 * n, "reward": score, "intervals": {"reward": [score - 0.05, score + 0.05]}}
        for n, score in enumerate(held_out)
    ]
    return History("run", steps, evaluations)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"constant_groups": (0.2, 0.9)}, ["Mostly constant groups"]),
        ({"unscorable": (0, 1), "constant_groups": (0, 1)}, ["Mostly unscorable responses"]),
        ({"truncated": (0.7, 0.7)}, ["Mostly truncated responses"]),
        ({"length": (90, 5)}, ["Length is collapsing"]),
        ({"entropy": (2, 0.1)}, ["Entropy is collapsing"]),
        ({"held_out": (0.2, 0.6, 0.4)}, ["The reward rises while the held-out score falls"]),
        ({"held_out": (0.2, 0.6, 0.57)}, []),
        ({"held_out": (0.2, 0.6, 0.4), "reward": (0.8, 0.2)}, []),
    ],
)
def test_each_warning_has_its_own_cause(changes, expected):
    found = warnings_for(history(**changes))
    assert len(found) == len(expected) and all(map(str.startswith, found, expected))


def test_an_early_collapse_is_still_seen_in_a_long_run():
    steps = [{"step": n, "entropy": max(0.1, 2 - n / 15)} for n in range(1, 1001)]
    assert [text[:21] for text in warnings_for(History("run", steps))] == ["Entropy is collapsing"]


def test_overfitting_is_seen_without_a_reward():
    steps = [{"step": n, "loss": 1 / n} for n in range(1, 11)]
    assert warnings_for(History("sft", steps, [{"step": 0, "reward": -1.5}, {"step": 10, "reward": -3}]))


@pytest.mark.parametrize("values", [[0], [1, 1], [-3, -3], [1e-9, 3e-9], [-2, 4e6], list(range(5000))])
def test_points_stay_inside_the_chart(values):
    drawn = chart("", [Series("", 0, list(enumerate(values)))])
    points = np.array([pair.split(",") for pair in drawn["lines"][0]["path"].split()], float)
    assert len(points) <= 200 and (points >= (52, 10)).all() and (points <= (388, 196)).all()
    assert 2 <= len({label for _, label in drawn["y_ticks"]}) == len(drawn["y_ticks"]) <= 8


def test_a_page_of_two_runs(runs, traced_once, cort, open_page, tmp_path):
    rows = [row | {"prompt": "<script>alert(1)</script>"} for row in RUBRIC_ROWS]
    held = [row | {"prompt": f"<script>alert({row['tag']})</script>"} for row in RUBRIC_ROWS]
    runs.train(f"data.eval={runs.file(held)}", rows=rows, name="rubric")
    votes = runs.train("reward.kind=consensus", rows=MATH_ROWS, name="<b>votes")
    group = read(votes / "samples.jsonl")[0]
    assert group["in_label"] == [reward > 0 for reward in group["rewards"]]
    group |= {
        "final_answer": list("77788999"),
        "in_label": [n in (3, 4) for n in range(8)],
        "in_majority": [n < 3 for n in range(8)],
    }
    (votes / "samples.jsonl").write_text(json.dumps(group) + '\n{"step": 3, "cut sh')
    assert "Wrote report.html" in cort("report", "rubric", "<b>votes")

    page = open_page(tmp_path / "report.html", bypass_csp=True)
    titles = "\n".join(page.locator("figcaption").all_inner_texts())
    for wanted in (
        "Training reward",
        "Held-out reward",
        "rate: punctuation:no_comma",
        "length",
        "Entropy",
        "a second",
        "Share of responses that loop",
    ):
        assert wanted in titles
    assert page.locator("figure").first.locator("polyline").count() == 2
    assert page.locator("summary").inner_text().startswith("Step 1: 8 (2 votes) over 7 (3 votes)")
    assert page.locator(".pair").first.locator(".prompt").all_inner_texts() == [rows[0]["prompt"]] * 2
    assert page.locator(".before-after .prompt").first.inner_text() == held[0]["prompt"]
    assert "quality/kl" in page.inner_text(".figures")
    assert page.locator("script").count() == 1 and "<b>votes" in page.inner_text("body")


def test_mistakes_are_named(cort):
    assert "Give the run.dir" in cort("report", "nowhere", status=2)
    assert "ends in .html" in cort("report", "nowhere", "--out", "a.txt", status=2)
