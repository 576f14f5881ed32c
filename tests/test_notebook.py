"""Executes the notebook's cells in order, with a tiny model in place of the Hub's."""

import io
import json
import shlex
from pathlib import Path

import pytest

from tests.doc_pages import ROOT
from tests.tiny_runs import ENGINE, read

SMALL = {
    "audit": [*ENGINE, "rollout.max_new_tokens=8"],
    "train": [*ENGINE, "rollout.max_new_tokens=8", "rollout.prompts=2", "run.steps=2"],
}


@pytest.mark.slow
def test_the_notebook_runs(tiny_model, tmp_path, monkeypatch, cort):
    monkeypatch.setattr(
        "cort_jax.models.hub._fetch", lambda name, *_: tiny_model if "Smol" in name else Path(name)
    )
    cells = json.loads((ROOT / "notebooks" / "one_card.ipynb").read_text("utf-8"))["cells"]
    names, printed = {}, {}
    for lines in (cell["source"] for cell in cells if cell["cell_type"] == "code"):
        if lines[0].startswith("%%writefile"):
            (tmp_path / lines[0].split()[1]).write_text("".join(lines[1:]), "utf-8")
            continue
        for line in lines:
            if line.startswith("!cort"):
                command, _, typed = line.format(**names).partition(" < ")
                piped = io.BytesIO(Path(typed).read_bytes() if typed else b"")
                monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
                _, name, *arguments = shlex.split(command)
                status = int(name == "audit")  # cheats outscore a random model's replies
                printed[name] = cort(name, *arguments, *SMALL.get(name, ()), status=status)
            elif not line.startswith("%pip"):
                exec(line, names)
    assert list(printed) == ["init", "plan", "audit", "train", "chat", "export"]
    assert "It fits." in printed["plan"]
    assert len(read(tmp_path / "runs" / "support" / "metrics.jsonl")) == 2
    assert "rounded to int8" in (tmp_path / "support-model" / "README.md").read_text("utf-8")
