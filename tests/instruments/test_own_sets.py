"""Which held-out rows a figure comes from, and under which settings."""

import pytest
import yaml

import cort_jax
from cort_jax.instruments.compare import compare
from tests.tiny_runs import RUBRIC, RUBRIC_ROWS, read

pytestmark = pytest.mark.usefixtures("traced_once")
HELD_OUT = [{"prompt": f"Task {name}.", "rubric": RUBRIC} for name in "EFGH"]
LENGTHS = "tests.tiny_runs:lengths"


def test_a_runs_own_set_gives_the_logged_figures(runs, cort):
    rows = str(runs.file(HELD_OUT))
    own = {"samples": 8, "temperature": 0.7, "max_new_tokens": 6, "prompt": {"system": "Hi."}}
    config = runs.config("run.steps=1", "eval.limit=2")
    config["data"] = {
        "eval": {"long": {"path": rows, "reward": {"functions": [LENGTHS]}, **own}, "plain": rows}
    }
    run = cort_jax.train(config, rows=RUBRIC_ROWS)
    logged = read(run / "eval.jsonl")[-1]
    assert logged["long/reward"] > 1 >= logged["plain/reward"]

    for data, name in ((rows, "long"), ("plain", "plain")):
        means = cort_jax.evaluate(run, data).means
        assert means == pytest.approx({key: logged[f"{name}/{key}"] for key in means}, abs=1e-5)
    assert f"{logged['reward']:8.4f}" in cort("eval", run, "eval.samples=8")
    assert len(cort_jax.evaluate(run, rows, overrides=["eval.limit=null"]).records) == 4


def test_without_data_the_held_back_rows_are_evaluated(runs):
    rows = runs.file(RUBRIC_ROWS + HELD_OUT)
    settings = f"data.train={rows}", "data.holdout=0.25", "eval.samples=8", f"reward.functions={LENGTHS}"
    run = runs.train("run.steps=1", *settings, rows=None)
    assert cort_jax.evaluate(run).means["reward"] == read(run / "eval.jsonl")[-1]["reward"]
    with pytest.raises(cort_jax.UserError, match="Name the data"):
        cort_jax.evaluate(runs.model)


def test_tuning_and_the_reported_score_share_no_prompt(runs):
    files = runs.file(RUBRIC_ROWS, "train.jsonl"), runs.file(HELD_OUT + HELD_OUT[:1], "eval.jsonl")
    config = runs.config(f"data.train={files[0]}", f"data.eval={files[1]}", "run.steps=1")
    (runs.folder / "c.yaml").write_text(yaml.safe_dump(config))
    out = runs.folder / "out"
    arguments = {"vary": ["loss.normalize=true,false"], "seeds": 2, "tune": "optim.lr=0,1e-3"}
    results = compare([runs.folder / "c.yaml"], out, **arguments)

    def prompts(pattern):
        return {row["prompt"] for path in out.glob(f"{pattern}/eval_samples/*") for row in read(path)}

    assert prompts("tuning/*/*/seed_*") == {"Task F.", "Task H."}
    assert prompts("*/seed_*") == {"Task E.", "Task G."}

    # The finished runs' own settings stand in for those that the config no longer sets.
    del config["rollout"]["max_new_tokens"]
    (runs.folder / "c.yaml").write_text(yaml.safe_dump(config))
    assert compare([runs.folder / "c.yaml"], out, **arguments)["configs"] == results["configs"]
