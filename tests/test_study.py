"""The study's page gives what `benchmarks/study_results.py` computes from the stored curves."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["constraints", "process"])
def test_the_studys_final_scores_are_those_of_its_runs(task):
    script = [sys.executable, ROOT / "benchmarks" / "study_results.py", task, "--json"]
    tables = json.loads(subprocess.run(script, capture_output=True, check=True).stdout)
    page = re.sub(r"\+(?=\d)", "", (ROOT / "docs" / "study.md").read_text("utf-8").replace("−", "-"))
    at_the_end = [
        row for row in tables["paired"] if re.fullmatch(r".* (\d+) - uniform .* \1", row["contrast"])
    ]
    figures = [row["score"] for row in tables["at the end"]] + [row["difference"] for row in at_the_end]
    assert len(figures) >= 5 and [each for each in figures if each not in page] == []
