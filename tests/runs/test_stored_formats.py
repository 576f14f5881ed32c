"""What users stored with the first release still opens. Only public names are used.

That release wrote `fixtures/format_1`, and gave the values in its `recorded.json`. Never make them again.
`verdict_model` is the tiny `model`, taught to write C2's verdicts. To save space, C2's finished runs lack
their checkpoints.
"""

import dataclasses
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import openai
import pytest
import yaml
from safetensors.numpy import load_file

import cort_jax
from tests.fake_server import prompt_of

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
RECORDED = json.loads((FIXTURES / "recorded.json").read_text())


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch, server):
    """A copy of the fixtures to work in, as it was on the machine that wrote it.

    Caches and stages know a model's folder by its files' times, which git does not keep, and a server by
    its address. So the times are put back, and calls to the stored address go to this test's own server.
    """
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "stored"))
    for name, time in json.loads(Path("modified_ns.json").read_text()).items():
        os.utime(name, ns=(time, time))
    client = openai.OpenAI
    monkeypatch.setattr(openai, "OpenAI", lambda **settings: client(**settings | {"base_url": server.url}))


def read(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def contents(folder):
    """Each file's bytes, but for the stages' fingerprints and the cache."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    skipped = ("pipeline.json", "replies.sqlite")
    return {path.relative_to(folder): path.read_bytes() for path in files if path.name not in skipped}


def cached_replies(folder):
    with closing(sqlite3.connect(Path(folder) / "replies.sqlite")) as database:
        return database.execute("SELECT rowid, * FROM replies").fetchall()


def weight_sum(folder):
    return sum(np.abs(x).sum(dtype=float) for x in load_file(Path(folder) / "model.safetensors").values())


def stages_that_ran(capsys):
    printed = capsys.readouterr()
    return re.findall(r"(?m)^(\w+): running", printed.out + printed.err)


def test_a_dpo_run_exports():
    assert weight_sum(cort_jax.export("dpo", "exported")) == pytest.approx(RECORDED["dpo"]["sum"], rel=1e-7)


@pytest.mark.slow
def test_a_dpo_run_takes_the_same_next_step():
    recorded = RECORDED["dpo"]
    cort_jax.train("dpo/config.yaml", overrides=["run.steps=3"])
    for log, expected in [("metrics.jsonl", recorded["next_step"]), ("eval.jsonl", recorded["next_eval"])]:
        *earlier, last = read(f"dpo/{log}")
        assert earlier == read(FIXTURES / "dpo" / log)
        assert {name: last[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    # The step's size depends on the stored Adam moments.
    change = weight_sum(cort_jax.export("dpo", "after")) - recorded["sum"]
    assert change == pytest.approx(recorded["next_sum"] - recorded["sum"], rel=1e-3)


@pytest.mark.parametrize("name", ["words", "probabilities", "whole_rubric", "in_process"])
def test_a_judge_cache_answers_without_the_model(server, name):
    judge = yaml.safe_load(Path("judge/judges.yaml").read_text())[name]
    [row] = cort_jax.score("judge/rows.jsonl", reward={"judge": judge})
    assert {key: row[key] for key in RECORDED["judge"][name]} == RECORDED["judge"][name]
    assert not server.requests and cached_replies("judge") == cached_replies(FIXTURES / "judge")


def test_cached_probabilities_serve_another_threshold_and_only_new_responses_are_sent(server):
    judge = yaml.safe_load(Path("judge/judges.yaml").read_text())["probabilities"]
    [row] = cort_jax.score("judge/rows.jsonl", reward={"judge": judge | {"threshold": 0.1}})
    assert row["reward"] == [1, 1, 1] and not server.requests  # each stored "No" has p(yes) = 0.2
    [row] = read("judge/rows.jsonl")
    cort_jax.score([row | {"responses": [*row["responses"], "A fig."]}], reward={"judge": judge})
    assert ["A fig." in prompt for prompt in server.prompts] == [True, True]


def test_a_finished_qubric_folder_runs_no_stage(server, capsys):
    cort_jax.qubric("qubric.yaml")
    assert not stages_that_ran(capsys) and not server.requests
    assert contents("qubric") == contents(FIXTURES / "qubric")


def test_every_qubric_stage_can_be_written_again_from_the_stored_replies(server):
    for path in Path("qubric").glob("*.jsonl"):
        path.unlink()
    cort_jax.qubric("qubric.yaml")
    assert not server.requests
    for path in (FIXTURES / "qubric").glob("*.jsonl"):
        assert read(f"qubric/{path.name}") == read(path)


def test_a_qubric_folder_that_an_outage_stopped_asks_only_for_the_rest(server, capsys):
    def judge(request):
        graded = re.search(r"(?s)<response>(.*)</response>.*<criterion>(.*)</criterion>", prompt_of(request))
        return "Yes" if graded[2] in graded[1] else "No"

    server.script = judge
    cort_jax.qubric("qubric.yaml", overrides=["dir=qubric_stopped"])
    assert stages_that_ran(capsys) == ["filter", "train"]
    assert [request["model"] for request in server.requests] == ["judge"] * RECORDED["qubric"]["calls_left"]
    for name in ("filter.jsonl", "train.jsonl"):
        assert read(f"qubric_stopped/{name}") == read(f"qubric/{name}")


def test_a_finished_c2_folder_runs_no_stage(capsys):
    cort_jax.c2("c2.yaml")
    assert not stages_that_ran(capsys) and contents("c2") == contents(FIXTURES / "c2")


def test_c2s_synthesis_and_evaluation_can_be_written_again_from_the_stored_replies(capsys):
    for name in ("synthesis", "evaluate", "judgements"):
        Path(f"c2/{name}.jsonl").unlink()
    cort_jax.c2("c2.yaml")
    assert stages_that_ran(capsys) == ["synthesis", "evaluate"]
    assert cached_replies("c2") == cached_replies(FIXTURES / "c2")
    for name in ("synthesis", "judgements"):
        assert read(f"c2/{name}.jsonl") == read(FIXTURES / "c2" / f"{name}.jsonl")


@pytest.mark.slow
def test_a_c2_reward_model_gives_the_same_judgements():
    recorded = RECORDED["c2"]["judgements"]
    judgements = cort_jax.RewardModel("c2").judge_many([each["pair"] for each in recorded])
    for judgement, expected in zip(judgements, recorded, strict=True):
        found = dataclasses.asdict(judgement) | {"pair": expected["pair"], "replies": list(judgement.replies)}
        assert {name: found[name] for name in expected} == expected


@pytest.mark.slow
def test_a_c2_folder_that_was_stopped_in_training_resumes_that_run(capsys):
    [run] = Path("c2_stopped").glob("runs/verifier-*")
    [first_step] = read(run / "metrics.jsonl")
    cort_jax.c2("c2.yaml", overrides=["dir=c2_stopped"], stage="verifier")
    cort_jax.c2("c2.yaml", overrides=["dir=c2_stopped"], stage="reward_model")
    assert stages_that_ran(capsys) == ["verifier", "reward_model"]
    assert cached_replies("c2_stopped") == cached_replies(FIXTURES / "c2_stopped")
    steps, finished = read(run / "metrics.jsonl"), read(f"c2/runs/{run.name}/metrics.jsonl")
    assert steps[0] == first_step  # with its timings, so it was not taken again
    for name in ("step", "reward", "tokens"):
        assert [step[name] for step in steps] == pytest.approx([step[name] for step in finished])
    assert read("c2_stopped/reward_model.jsonl") == read("c2/reward_model.jsonl")
