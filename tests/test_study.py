"""The studies' pages give what their stored records hold."""

import json
import re
import subprocess
import sys
from operator import itemgetter
from pathlib import Path
from statistics import fmean

import pytest

from tests.tiny_runs import HELD_ROWS, read

ROOT = Path(__file__).parents[1]
SCRIPT = [sys.executable, ROOT / "benchmarks" / "study_results.py"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "against_control"), [("constraints", 8), ("process", 0)])
def test_the_studys_final_scores_are_those_of_its_runs(task, against_control):
    tables = json.loads(subprocess.run([*SCRIPT, task, "--json"], capture_output=True, check=True).stdout)
    page = re.sub(r"\+(?=\d)", "", (ROOT / "docs" / "credit_study.md").read_text("utf-8").replace("−", "-"))
    contrasts = [
        row for row in tables["paired"] if re.fullmatch(r".* (\d+) - uniform .* \1", row["contrast"])
    ]
    controlled = [row for row in tables["paired"] if "- uniform aggregate=token" in row["contrast"]]
    assert len(controlled) == against_control
    contrasts += controlled
    figures = [row["score"] for row in tables["at the end"]] + [row["difference"] for row in contrasts]
    assert len(figures) >= 5 and [each for each in figures if each not in page] == []


@pytest.mark.slow
def test_a_control_is_stored_under_its_own_name_and_never_replaces_a_record(runs, traced_once, tmp_path):
    settings = "loss.aggregate=token", "loss.kl_coef=0.04", "run.steps=1"
    run = runs.train(f"data.eval={runs.file(HELD_ROWS)}", *settings)
    records = tmp_path / "records.jsonl"
    command = [*SCRIPT, "constraints", "--add", run, "--records", records]
    subprocess.run(command, check=True)
    [record] = read(records)
    assert record["rule"] == "uniform aggregate=token"
    records.write_text(other := json.dumps(record | {"steps": []}) + "\n")
    assert "has another record" in subprocess.run(command, capture_output=True, text=True).stderr
    assert records.read_text() == other


def test_the_study_of_hidden_answers_gives_its_records():
    page = (ROOT / "docs" / "study.md").read_text("utf-8")
    records = read(ROOT / "docs" / "answers.jsonl")
    names = ("all criteria", "right", "both", "loops", "relevance")
    rows = []
    arm_of = itemgetter("task", "arm", "overrides")
    for arm in map(arm_of, records):
        runs = [each for each in records if arm_of(each) == arm]
        means = [[fmean(each[when][name] for each in runs) for when in ("before", "after")] for name in names]
        rows.append(" | ".join([str(len(runs)), *(f"{before:.2f} → {after:.2f}" for before, after in means)]))
    assert rows and [row for row in rows if row not in page] == []
