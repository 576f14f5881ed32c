import json
import shutil

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file
from scipy import stats

from cort_jax.instruments import compared_runs
from cort_jax.instruments.compare import best_choice
from cort_jax.reports.comparison import summarize
from cort_jax.reports.history import History
from tests.tiny_runs import read

ONES = (
    "def ones(completions, **_):\n    return [text.count('1') / max(len(text), 1) for text in completions]\n"
)


def arm(*curves):
    return [History("", [], [{"step": 5 * n, "reward": y} for n, y in enumerate(curve)]) for curve in curves]


def test_the_interval_is_a_paired_t_tests():
    a, b = [0.5, 0.7, 0.6, 0.9], [0.55, 0.78, 0.62, 0.95]
    results = summarize({"a": arm(*([0, x] for x in a)), "b": arm(*([0, x, x] for x in b))}, "reward", 0.61)
    assert results["differences"]["b"]["interval"] == pytest.approx(
        stats.ttest_rel(b, a).confidence_interval()
    )
    assert results["differences"]["b"]["by_step"][5]["interval"] == results["differences"]["b"]["interval"]
    assert results["differences"]["b"]["verdict"] == "higher"
    assert results["configs"]["a"]["steps_to_target"] == [None, 5, None, 5]
    assert [each["median_steps"] for each in results["configs"].values()] == [None, 5]


def test_the_default_target_is_half_the_best_gain_even_if_the_baseline_falls():
    falling, rising = arm([0.4, 0.39, 0.38], [0.4, 0.4, 0.38]), arm([0.4, 0.7, 0.8], [0.4, 0.65, 0.8])
    results = summarize({"a": falling, "b": rising}, "reward", None)
    assert results["target"] == pytest.approx(0.6)
    assert [each["median_steps"] for each in results["configs"].values()] == [None, 5]


def test_noise_is_called_a_difference_one_time_in_twenty_however_many_configs():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(300):
        arms = {name: arm(*([0, x] for x in rng.normal(size=5))) for name in "abcd"}
        differences = summarize(arms, "reward", None)["differences"].values()
        alarms += any(each["verdict"] != "no detectable difference" for each in differences)
    assert 4 <= alarms <= 24


def test_tuning_takes_the_best_final_score_and_the_faster_of_two_equals():
    curves = {"slow": [0, 0.1, 0.8], "fast": [0, 0.5, 0.8], "falls": [0, 0.9, 0.7]}
    for metric, sign in (("reward", 1), ("loss", -1)):
        assert best_choice({name: sign * np.array(curve) for name, curve in curves.items()}, metric) == "fast"


@pytest.fixture
def config(runs, traced_once, tmp_path, monkeypatch):
    (tmp_path / "ones.py").write_text(ONES)
    rows = runs.file([{"prompt": f"Task {name}."} for name in "ABCD"])
    held = runs.file([{"prompt": f"Task {name}."} for name in "EFGH"], "held.jsonl")
    settings = runs.config(
        *(f"data.train={rows}", f"data.eval={held}", "reward.functions=ones.py:ones"),
        *("eval.samples=8", "eval.every=2", "run.steps=4", "optim.lr=3e-3"),
    )
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(settings))
    return "c.yaml"


@pytest.mark.slow
def test_other_seeds_make_no_difference(config, cort):
    printed = cort("compare", config, "--vary", "run.seed=0,100", "--seeds", 4)
    assert "run.seed=100 against run.seed=0: no detectable difference" in printed
    assert "(+0.000" not in printed


@pytest.mark.slow
def test_a_planted_difference_is_found_and_the_work_resumes(config, cort, runs, tmp_path, monkeypatch):
    command = ["compare", config, "--vary", "optim.lr=0,3e-3", "--out", "out", "--discard-weights", "--seeds"]
    assert "Did you mean 'reward'" in cort(*command, 4, "--metric", "rewad", status=2)
    printed = cort(*command, 4)
    assert "Run 1 of" not in printed and "Run 8 of 8" in printed
    assert "optim.lr=3e-3 against optim.lr=0: higher" in printed
    [results] = read(tmp_path / "out" / "comparison.json")
    last = read(tmp_path / "out" / "optim.lr=3e-3" / "seed_3" / "eval.jsonl")[-1]
    assert results["configs"]["optim.lr=3e-3"]["scores"][3] == last["reward"]
    assert not list(tmp_path.glob("out/*/*/checkpoints"))
    assert "higher in held-out reward" in (tmp_path / "out" / "comparison.html").read_text("utf-8")

    monkeypatch.setattr(compared_runs, "train", None)
    cort(*command, 4)
    assert json.loads((tmp_path / "out" / "comparison.json").read_text()) == results
    assert "different rows" not in cort(*command, 4, "engine.micro_batch_tokens=128")
    moved = shutil.copytree(runs.model, tmp_path / "moved")
    assert "against optim.lr=0: higher" in cort(*command, 4, f"model.name={moved}/")
    tensors = load_file(moved / "model.safetensors")
    save_file({name: 2 * tensor for name, tensor in tensors.items()}, moved / "model.safetensors")
    assert "are not those that" in cort(*command, 4, f"model.name={moved}", status=2)
    first = tmp_path / "out" / "optim.lr=0" / "seed_0" / "eval_samples" / "0.jsonl"
    first.write_text(first.read_text().replace("Task E", "Task Z"))
    assert "different rows" in cort(*command, 4)
    assert "rollout.top_k was 0 and is now 5" in cort(*command, 4, "rollout.top_k=5", status=2)


@pytest.mark.slow
def test_each_config_is_tuned_on_seeds_that_are_not_reported(config, cort, tmp_path, monkeypatch):
    command = (
        "compare",
        config,
        "--vary",
        "loss.kl_coef=0.01,0.1",
        "--seeds",
        2,
        "--out",
        "out",
        "run.steps=2",
    )
    printed = cort(*command, "--tune", "optim.lr=0,1e-2,1e12")
    [results] = read(tmp_path / "out" / "comparison.json")
    for name, tuning in results["tuning"].items():
        scores = tuning["scores"]
        assert scores["optim.lr=1e12"] is None and scores["optim.lr=0"] < scores["optim.lr=1e-2"]
        assert f"{name}, at optim.lr=1e-2: reward" in printed
        lines = read(tmp_path / "out" / name / "seed_1" / "metrics.jsonl")
        assert lines[0]["lr"] == 0.01 and results["configs"][name]["kl"] > 0
    assert {path.name for path in tmp_path.glob("out/tuning/*/*/seed_*")} == {"seed_1000000"}
    assert "against the distance from the start" in (tmp_path / "out" / "comparison.html").read_text("utf-8")
    monkeypatch.setattr(compared_runs, "train", None)
    cort(*command, "--tune", "optim.lr=0,1e-2,1e12")
    diverged = (*command[:-1], "run.steps=3", "--tune", "optim.lr=1e12,1e-2")
    assert "lr=1e12/seed_1000000 was trained otherwise" in cort(*diverged, status=2)
    assert "only once" in cort(*command, "--tune", "run.steps=1,2", status=2)


def test_seconds_to_the_target_leave_out_compiling():
    steps = [{"step": n, "seconds": 3, "compile_seconds": n == 1} for n in range(1, 11)]
    runs = [History("", steps, run.evaluations) for run in arm([0, 1, 1], [0, 0, 1], [0, 0, 0])]
    found = summarize({"a": runs, "b": runs}, "reward", 0.5)["configs"]["a"]
    assert found["seconds_to_target"] == [14, 29, None] and found["median_seconds"] == 29


def test_mistakes_are_refused_before_any_training(config, cort, tmp_path):
    assert "nothing to compare" in cort("compare", config, status=2)
    assert "2 seeds or more" in cort("compare", config, config, "--seeds", 1, status=2)
    assert "only some seeds" in cort("compare", config, "--vary", "run.seed=0,1", status=2)
    assert "Set data.eval" in cort("compare", config, config, "data.eval=null", status=2)
    assert "credit.kind" in cort("compare", config, "--vary", "credit.kind=uniform,crot", status=2)
    assert not (tmp_path / "runs").exists()
