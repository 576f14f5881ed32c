import re
import runpy

import pytest

from tests.doc_pages import ROOT

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "rules.py"))


def test_the_labelled_rules_are_read_as_labelled():
    results = BENCHMARK["measure"](ROOT / "tests" / "data" / "house_rules.jsonl")
    # The labels are older than `house:each_at_most`.
    assert results.pop(("judged", "checked")) == ["Keep each sentence under 20 words."]
    assert {key: len(rules) for key, rules in results.items()} == {
        ("checked", "right"): 70,
        ("judged", "judged"): 21,
        ("ambiguous", "refused"): 7,
        ("ambiguous", "judged"): 1,
    }


def test_the_second_set_of_labelled_rules():
    results = BENCHMARK["measure"](ROOT / "tests" / "data" / "house_rules_2.jsonl")
    # Its label takes it to be about every reply, but it may be about only some.
    assert results.pop(("checked", "judged")) == [
        "Troubleshooting answers need a numbered list with at least three steps."
    ]
    assert {key: len(rules) for key, rules in results.items()} == {
        ("checked", "right"): 69,
        ("judged", "judged"): 22,
        ("ambiguous", "refused"): 6,
        ("ambiguous", "judged"): 2,
    }


def test_the_third_set_of_labelled_rules():
    results = BENCHMARK["measure"](ROOT / "tests" / "data" / "house_rules_3.jsonl")
    # The reader takes these to mean each bullet, and exactly five.
    assert results.pop(("ambiguous", "checked")) == ["Bullets should be 15 words max.", "Use 5 bullets."]
    assert {key: len(rules) for key, rules in results.items()} == {
        ("checked", "right"): 70,
        ("judged", "judged"): 22,
        ("ambiguous", "refused"): 6,
    }


def test_nine_in_ten_unseen_rules_are_read_right_and_none_wrongly():
    results = BENCHMARK["measure"](ROOT / "tests" / "data" / "house_rules_4.jsonl")
    assert len(results["checked", "right"]) >= 63
    assert {outcome for label, outcome in results if label == "checked"} <= {"right", "judged"}
    assert len(results["judged", "judged"]) == 22


@pytest.mark.parametrize(
    ("heading", "expected"),
    [("What code checks", "right"), ("What a judge decides", "judged"), ("What is refused", "refused")],
)
def test_the_examples_in_the_manual_are_read_as_it_says(heading, expected, tmp_path):
    section = (
        (ROOT / "docs" / "rules.md").read_text("utf-8").partition(f"## {heading}")[2].partition("## ")[0]
    )
    rules = re.findall("`(.+?)`", "".join(re.findall(r"(?m)^\|.*", section)))
    rows = [{"rule": rule, "kind": "checked", "passes": [], "fails": []} for rule in rules]
    assert {BENCHMARK["outcome"](row, tmp_path / "rules.txt") for row in rows} == {expected}
