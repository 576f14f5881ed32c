import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import cort_jax
from cort_jax.runs.load import WeightSource
from tests.tiny_runs import ENGINE, MATH_ROWS, RUBRIC, RUBRIC_ROWS, column, read, same_tensors, saved

pytestmark = pytest.mark.usefixtures("traced_once")

SAMPLED = [*ENGINE, "eval.samples=8", "eval.max_new_tokens=10"]


@pytest.fixture
def config(runs):
    path = runs.folder / "train.yaml"
    path.write_text(yaml.safe_dump(runs.config(f"data.train={runs.file(RUBRIC_ROWS)}", "credit.kind=cort")))
    return path


def test_help_lists_the_commands_without_loading_jax():
    command = [sys.executable, "-X", "importtime", "-m", "cort_jax", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("train", "eval", "score", "consensus", "explain", "export"))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "transformers"}


def test_every_public_name_resolves():
    assert all(callable(getattr(cort_jax, name)) for name in cort_jax.__all__)
    assert set(cort_jax.__all__) <= set(dir(cort_jax))


def test_train_resume_export_and_eval(cort, config, runs):
    run, model = runs.folder / "run", runs.folder / "out" / "model"
    cort("train", config, "optim.lr=1e-2")
    early = saved(run)
    assert "Resuming after step 2" in cort("train", config, "optim.lr=1e-2", "run.steps=3")
    assert column(run, "step") == [1, 2, 3]

    cort("export", run, model)
    assert same_tensors(load_file(model / "model.safetensors"), saved(run))
    half = cort_jax.export(run, "half", step=2, dtype="bfloat16")
    rounded = {name: tensor.astype("bfloat16") for name, tensor in early.items()}
    assert same_tensors(load_file(half / "model.safetensors"), rounded)
    assert "already holds" in cort("export", run, model, status=2)
    assert "Choose from [2, 3]" in cort("export", run, "new", "--step", 1, status=2)
    assert "cort export" in cort("train", config, f"model.name={run}", "run.dir=next", status=2)

    runs.file(RUBRIC_ROWS[:2], "held.jsonl")
    table = cort("eval", run, "held.jsonl", *SAMPLED, "--out", "eval.jsonl")
    exported, untrained = (cort_jax.evaluate(x, "held.jsonl", overrides=SAMPLED) for x in (model, runs.model))
    records = read(runs.folder / "eval.jsonl")
    assert records[0]["metrics"]["quality/kl"] > 0 == exported.records[0]["metrics"]["quality/kl"]
    for record in (*records, *exported.records, *untrained.records):  # an export is its own starting model
        del record["metrics"]["quality/kl"], record["metrics"]["quality/relevance"]
    assert records == exported.records != untrained.records
    [line] = [line for line in table.splitlines() if line.startswith("csr")]
    low, high = exported.intervals["csr"]
    assert line.split() == ["csr", f"{exported.means['csr']:.4f}", f"{low:.4f}", "to", f"{high:.4f}", "2"]


def test_a_runs_limit_on_its_own_held_out_rows_does_not_cut_other_data(cort, config):
    cort("train", config, "eval.limit=1")
    assert cort_jax.evaluate("run", RUBRIC_ROWS[:2], overrides=SAMPLED).counts["reward"] == 2


def test_a_run_stands_without_its_base_model(cort, config, runs):
    base = shutil.copytree(runs.model, runs.folder / "base_model")
    cort("train", config, f"model.name={base}")
    shutil.rmtree(base)
    cort("export", "run", "model")
    assert same_tensors(load_file("model/model.safetensors"), saved(runs.folder / "run"))


def test_a_reward_file_trains_and_eval_may_replace_it(cort, config, runs):
    (runs.folder / "mine.py").write_text(
        "def size(completion_ids, **_):\n    return [len(ids) for ids in completion_ids]\n"
        "def five(completions, **_):\n    return [5] * len(completions)\n"
    )
    cort("train", config, "reward.functions=mine.py:size")
    assert column(runs.folder / "run", "reward") == column(runs.folder / "run", "length")

    def means(*overrides):
        return cort_jax.evaluate("run", RUBRIC_ROWS[:2], overrides=[*SAMPLED, *overrides]).means

    own, rubric = means(), means("reward.kind=rubric")
    assert (own["reward"], rubric["reward"]) == (own["length"], rubric["csr"])
    assert means("reward.functions=mine.py:five")["reward"] == 5


def test_eval_on_math_rows_prints_accuracy_and_votes(cort, runs):
    rows = runs.file([{"q": row["prompt"], "answer": row["answer"]} for row in MATH_ROWS[:2]])
    table = cort("eval", runs.model, rows, *SAMPLED, "--column", "prompt=q")
    assert {"accuracy", "pass@8", "maj@8"} <= {line.split()[0] for line in table.splitlines()}


def test_explain_gives_each_tokens_credit(cort, runs):
    texts = ["1 é<|im_end|>, 2", ""]
    rows = [{**RUBRIC_ROWS[0], "response": texts[0]}, {**RUBRIC_ROWS[0], "responses": texts}]
    settings = [*ENGINE, "credit.tau=30"]
    cort("explain", runs.file(rows), *settings, "--model", runs.model, "--out", "credit.jsonl")
    one, many = read(runs.folder / "credit.jsonl")
    assert [one, many] == cort_jax.explain(rows, model=runs.model, overrides=settings)

    assert "".join(one["tokens"]) == texts[0]
    assert len(one["tokens"]) == len(one["logp_with"]) == len(texts[0].encode())  # no stop token, no control
    raw = 1 + 0.5 * (1 / (1 + np.exp(-30 * np.subtract(one["logp_with"], one["logp_without"]))) - 0.5)
    np.testing.assert_allclose(one["weights"], raw / raw.mean(), atol=1e-5)
    assert np.std(one["weights"]) > 0.01
    assert many["weights"] == [pytest.approx(one["weights"], abs=1e-3), []]

    same = {"prompt": "Task A.", "base_prompt": "Task A.", "response": texts[0]}
    [plain] = cort_jax.explain([same], model=runs.model, overrides=settings)
    assert plain["logp_with"] == pytest.approx(one["logp_without"], abs=1e-4)


def test_score_and_consensus_need_no_model(cort, runs):
    rows = [{**RUBRIC_ROWS[0], "responses": ["1", "2", "2, 2"]}]
    assert "0.5000" in cort("score", runs.file(rows), "--reward", "rubric", "--out", "scores.jsonl")
    assert read(runs.folder / "scores.jsonl") == cort_jax.score(rows)
    assert cort_jax.score(rows)[0]["reward"] == [1, 0.5, 0]
    cort("consensus", "rows.jsonl", "--out", "labels.jsonl")
    [row] = read(runs.folder / "labels.jsonl")
    assert (row["label"], row["majority"], row["rewards"]) == ("2", "2", [0, 1, 1])


def test_long_prompts_may_be_skipped_and_are_counted(cort, config, runs):
    runs.file([*RUBRIC_ROWS, {"prompt": "long " * 40, "rubric": RUBRIC}])
    printed = cort("train", config, "prompt.max_tokens=100", "prompt.too_long=skip")
    assert "on 4 rows" in printed
    assert "Skipped 1 training rows" in printed


@pytest.mark.parametrize(
    ("row", "overrides", "named"),
    [
        (None, ["optim.lrr=1"], ["optim.lrr", "'lr'"]),
        (None, ["run.steps"], ["section.key=value"]),
        (None, ["data.train=absent.jsonl"], ["absent.jsonl"]),
        (None, ["data.eval=absent.jsonl"], ["absent.jsonl"]),
        (None, ["data.train=null"], ["data.train"]),
        (None, ["model.name=./absent"], ["./absent"]),
        (None, ["model.name=nobody/absent"], ["nobody/absent"]),
        (None, ["parallel.devices=5"], ["parallel.devices", "finds 4"]),
        (None, ["run.dir=rows.jsonl"], ["rows.jsonl"]),
        (None, ["rollout.max_new_tokens=1000"], ["rows.jsonl", "1,024 positions"]),
        (None, ["prompt.max_tokens=20"], ["rows.jsonl", "prompt.too_long=skip"]),
        (None, ["reward.kind=outcome"], ["rows.jsonl", "answer"]),
        (None, ["reward.functions=absent.py:f"], ["absent.py"]),
        ({"rubric": RUBRIC}, [], ["rows.jsonl, line 5", "prompt"]),
        (
            {"prompt": "Hi", "rubric": [{"text": "x", "check": "punctuation:no_coma"}]},
            [],
            ["line 5", "no_comma"],
        ),
        (
            {"prompt": "No commas.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]},
            [],
            ["rows.jsonl", "base_prompt", "credit.missing=uniform"],
        ),
    ],
)
def test_bad_input_exits_with_2_before_any_weights_load(
    cort, config, runs, monkeypatch, row, overrides, named
):
    monkeypatch.setattr(WeightSource, "weights", lambda *_: pytest.fail("weights were loaded"))
    runs.file(RUBRIC_ROWS + [row] * bool(row))
    error = cort("train", config, *overrides, status=2).partition("error: ")[2]
    assert all(text in error for text in named), error
    assert not (runs.folder / "run").exists()


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train absent.yaml", "absent.yaml"),
        ("eval {model} rows.jsonl --out rows.jsonl", "is the input file"),
        ("eval {model} rows.jsonl --step 3", "not a run"),
        ("eval {model} rows.jsonl eval.sample=2", "samples"),
        ("explain rows.jsonl --model {model} --out page.html", ".jsonl"),
        ("explain rows.jsonl --model {model} --out out.jsonl", "response"),
        ("export {model} out", "not a run"),
        ("export run out --dtype int8", "bfloat16"),
        ("score rows.jsonl --reward rubrik", "rubric"),
        ("consensus rows.jsonl", "responses"),
    ],
)
def test_a_bad_command_exits_with_2_and_names_the_cure(cort, runs, command, named):
    rows = runs.file(RUBRIC_ROWS)
    assert named in cort(*(part.format(model=runs.model) for part in command.split()), status=2)
    assert read(rows) == RUBRIC_ROWS
