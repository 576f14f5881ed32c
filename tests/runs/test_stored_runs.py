"""Stored runs open whole, and resume with their own settings from a config that leaves the defaults unset.

The release before CHANGELOG.md's first entry wrote `fixtures/format_1_rl` from the YAML files there, and gave
the values in its `recorded.json`. Never make them again.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import cort_jax
from cort_jax.instruments.report import report
from cort_jax.runs.checkpoints import Checkpoints
from tests.tiny_runs import read

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "format_1_rl" / "recorded.json").read_text())
RUNS = [*(f"format_1_rl/{name}" for name in RECORDED), "format_1/full", "format_1/lora", "format_1/dpo"]


@pytest.fixture
def run(request, tmp_path, monkeypatch):
    folder, name = request.param.split("/")
    others = shutil.ignore_patterns("c2*", "qubric*")
    monkeypatch.chdir(shutil.copytree(FIXTURES / folder, tmp_path / "stored", ignore=others))
    return Path(name)


def exported(run, name):
    return load_file(cort_jax.export(run, name) / "model.safetensors")


def flat(settings, prefix=""):
    for name, value in settings.items():
        yield from flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


@pytest.mark.parametrize("run", RUNS, indirect=True)
def test_every_part_of_a_checkpoint_and_every_log_opens(run):
    checkpoints = Checkpoints(run / "checkpoints")
    parts = [path.name for path in (run / "checkpoints" / "2").iterdir() if path.is_dir()]
    assert len(parts) >= 3 and all(checkpoints.tensors(2, part) for part in parts)  # with their checksums
    assert list(report([run], "report.html")) == [str(run)]


@pytest.mark.parametrize("run", RUNS[:3], indirect=True)
def test_the_export_has_the_same_bits(run):
    tensors = exported(run, "exported")
    digest = hashlib.sha256(b"".join(tensors[name].tobytes() for name in sorted(tensors)))
    assert digest.hexdigest() == RECORDED[run.name]["weights_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS[:3], indirect=True)
def test_an_rl_run_takes_the_same_next_step(run, caplog):
    recorded, before = RECORDED[run.name], exported(run, "before")
    stored = dict(flat(yaml.safe_load((run / "config.yaml").read_text())))
    cort_jax.train(f"{run}.yaml", overrides=["run.steps=3"])

    now = dict(flat(yaml.safe_load((run / "config.yaml").read_text())))
    assert {key: now[key] for key in stored} == stored | {"run.steps": 3}
    assert now["loss.stale_cap"] == (None if stored["rollout.lag"] else 2)
    last = read(run / "metrics.jsonl")[-1]
    assert {name: last[name] for name in recorded["next_step"]} == pytest.approx(
        recorded["next_step"], rel=1e-4
    )
    after = exported(run, "after")  # the update's size depends on the optimiser's stored state
    size = np.sqrt(sum(np.square(after[name] - before[name], dtype=float).sum() for name in before))
    assert size == pytest.approx(recorded["next_update_norm"], rel=0.01)
    assert not (run / "eval.jsonl").exists()
    assert "without the lag" not in caplog.text and "no effect" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS[3:], indirect=True)
def test_a_run_of_the_first_release_resumes_from_a_config_of_its_folder_alone(run):
    stored = dict(flat(yaml.safe_load((run / "config.yaml").read_text())))
    cort_jax.train({"run": {"dir": str(run), "steps": 3}, "parallel": {"devices": 1}})

    now = dict(flat(yaml.safe_load((run / "config.yaml").read_text())))
    assert {key: now[key] for key in stored} == stored | {"run.steps": 3}
    if run.name == "dpo":
        expected = json.loads(Path("recorded.json").read_text())["dpo"]["next_step"]["grad_norm"]
    else:
        expected = json.loads(Path("expected.json").read_text())[run.name]["next_grad_norm"]
    assert read(run / "metrics.jsonl")[-1]["grad_norm"] == pytest.approx(expected, rel=1e-3)
