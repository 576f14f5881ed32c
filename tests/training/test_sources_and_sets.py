import json
from collections import Counter

import pytest
import yaml

import cort_jax
from cort_jax.config import load_config
from cort_jax.data.rows import Row
from cort_jax.instruments.score import score_and_summarize
from cort_jax.training.data_order import DataOrder
from tests.tiny_runs import MATH_ROWS, RUBRIC_ROWS, read

pytestmark = pytest.mark.usefixtures("traced_once")

NO_COMMA, WORD = "punctuation:no_comma", "keywords:existence"
IFEVAL = [
    {"key": 1, "prompt": "A.", "instruction_id_list": [NO_COMMA], "kwargs": [{}]},
    {
        "key": 2,
        "prompt": "B.",
        "instruction_id_list": [WORD] * 3,
        "kwargs": [{"keywords": [k]} for k in "z12"],
    },
]


@pytest.mark.parametrize("prompts", [1, 3, 8])
def test_a_mixture_keeps_its_shares_and_walks_each_source_in_epochs(prompts):
    rows = [Row("", source=name) for name in "aaaaabbbc"]
    schedule = DataOrder(rows, {"a": 0.1, "b": 0.3, "c": 0.2}, prompts, 0)
    order = [index for step in range(120 // prompts) for index in schedule.rows(step)]
    assert Counter(rows[index].source for index in order[:6]) == {"a": 1, "b": 3, "c": 2}
    assert Counter(order) == dict(enumerate([4] * 5 + [20] * 3 + [40]))
    assert order == DataOrder(rows, {"a": 0.1, "b": 0.3, "c": 0.2}, 120, 0).rows(0)


@pytest.mark.parametrize(
    "given",
    [
        {"a": {"path": "x/a.jsonl", "weight": 3}, "b": {"path": "hf:me/b?split=c", "weight": 1}},
        [{"path": "x/a.jsonl", "weight": "3"}, {"path": "hf:me/b?split=c", "weight": 1}],
        {"x/a.jsonl": 3, "hf:me/b?split=c": 1},
        [{"x/a.jsonl": "3e0"}, {"hf:me/b?split=c": 1}],
    ],
)
def test_the_forms_of_a_mixture(given):
    config = load_config({"data": {"train": given}})
    assert config.data.weights == {"a": 3, "b": 1} and config.data.train["a"].path == "x/a.jsonl"
    assert load_config(config.model_dump(mode="json"), ["data.train.a.weight=5"]).data.weights["a"] == 5
    assert load_config(config.model_dump(), ["data.train=2024 #1.csv"]).data.train == "2024 #1.csv"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": ["x/a.csv", "x/a.jsonl"]}, "two sources are named 'x_a'"),
        ({"train": ["a.csv", {"path": "b.csv", "weight": 2}]}, "'a' has no `weight`"),
        ({"train": {"a": {"path": "a.csv", "wieght": 2}}}, "'data.train.a.wieght'. Did you mean 'weight'"),
        ({"eval": {"../a": "a.csv"}}, "cannot name a source"),
        ({"eval": {"a": {"path": "a.csv", "reward": "outcom"}}}, "data.eval.a: 'reward.kind' cannot be"),
    ],
)
def test_mistakes_are_named(data, message):
    with pytest.raises(cort_jax.UserError, match=message):
        load_config({"data": data})


@pytest.mark.slow
def test_a_mixture_with_several_held_out_sets(runs):
    sums = runs.file(
        [{"q": {"text": row["prompt"]}, "answer": row["answer"]} for row in MATH_ROWS], "sums.jsonl"
    )
    held = [{"q": {"text": f"And {row['prompt']}"}, "answer": row["answer"]} for row in MATH_ROWS]
    layout = {"path": str(sums), "columns": {"prompt": "q.text"}}
    config = runs.config("reward.parts=[rubric, outcome]", "rollout.prompts=4", "run.steps=1")
    config["data"] = {
        "train": {
            "rules": {"path": str(runs.file(RUBRIC_ROWS)), "weight": 3},
            "sums": layout | {"weight": 1},
        },
        "eval": {
            "math": layout
            | {"path": str(runs.file(held, "held.jsonl"))}
            | {"reward": "outcome", "samples": 4, "limit": 3, "prompt": {"template": "Q: {prompt}"}},
            "rules": {
                "path": str(runs.file(IFEVAL, "ifeval.jsonl")),
                "reward": "rubric",
                "max_new_tokens": 3,
                "temperature": 1,
            },
        },
    }
    run = cort_jax.train(config)
    [step], last = read(run / "metrics.jsonl"), read(run / "eval.jsonl")[-1]
    assert (step["source/rules/share"], step["source/sums/share"]) == (0.75, 0.25)
    assert (step["source/rules/reward"], step["source/sums/reward"]) == (step["csr"], step["accuracy"])
    assert last["reward"] == last["math/accuracy"] and "math/pass@4" in last and last["rules/length"] <= 3
    records = read(run / "eval_samples" / "1.jsonl")
    assert [(r["set"], len(r["responses"]), "Q: " in r["rendered_prompt"]) for r in records] == (
        [("math", 4, True)] * 3 + [("rules", 1, False)] * 2
    )
    verdicts = [record["verdicts"][0] for record in records[3:]]
    assert last["rules/ifeval/instruction_strict"] == pytest.approx(sum(map(sum, verdicts)) / 4)
    assert last["rules/ifeval/instruction_strict"] != pytest.approx(last["rules/csr"])
    saved = read(run / "responses" / "1-rules.jsonl")
    assert saved == [
        row | {"response": r["responses"][0]} for row, r in zip(IFEVAL, records[3:], strict=True)
    ]
    assert cort_jax.train(config) == run and len(read(run / "eval.jsonl")) == 2
    assert "accuracy" in cort_jax.evaluate(run, MATH_ROWS, overrides=["reward.kind=outcome"]).means


def test_a_supervised_run_can_be_measured_by_a_reward(runs):
    chats = runs.file(
        [{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "12"}]}]
    )
    config = runs.config("objective=sft", "run.steps=1")
    rules = {"path": str(runs.file(IFEVAL, "ifeval.jsonl")), "reward": "rubric"}
    own = runs.file([{"prompt": "b", "response": "12"}], "own.jsonl")
    config["data"] = {"train": str(chats), "eval": {"own": str(own), "rules": rules}}
    last = read(cort_jax.train(config) / "eval.jsonl")[-1]
    assert last["loss"] == last["own/loss"] and 0 <= last["rules/ifeval/prompt_loose"] <= 1


def test_ifevals_four_figures_on_worked_responses():
    rows = [row | {"response": text} for row, text in zip(IFEVAL, ["Well, then:\nfine", "1 2"], strict=True)]
    means = score_and_summarize(rows, None, None, None, None, None)[1].means
    names = ["prompt_strict", "prompt_loose", "instruction_strict", "instruction_loose"]
    assert [means[f"ifeval/{name}"] for name in names] == [(0, 2), (0.5, 2), (0.5, 4), (0.75, 4)]


def test_check_reads_every_row_and_no_weights(runs, cort, tmp_path):
    (tmp_path / "model").mkdir()
    for path in set(runs.model.iterdir()) - {runs.model / "model.safetensors"}:
        (tmp_path / "model" / path.name).write_bytes(path.read_bytes())
    rows = runs.file([*RUBRIC_ROWS, {**RUBRIC_ROWS[0], "prompt": "long " * 99}])
    settings = runs.config(
        f"data.train={rows}", "model.name=model", "prompt.max_tokens=120", "prompt.too_long=skip"
    )
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(settings))
    printed = cort("check", "c.yaml", "parallel.devices=64")
    assert "4 of 5 rows" in printed and f"Would be skipped: 1\n  {rows}, line 5" in printed
    assert "Requirements:\n- No comma." in printed and "Prompt tokens: least" in printed
    assert not (tmp_path / "run").exists()
    rows.write_text(rows.read_text() + json.dumps({"prompt": "no rubric"}))
    assert "line 6: a rubric reward needs criteria" in cort("check", "c.yaml", status=2)


def test_weights_and_biases_offline(runs, monkeypatch):
    pytest.importorskip("wandb")
    from wandb.proto.wandb_internal_pb2 import Record

    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CACHE_DIR": runs.folder}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    runs.train("run.wandb=tests", "run.steps=1")
    run = runs.train("run.wandb=tests")
    files, logged = sorted(run.glob("wandb/offline-run-*/*.wandb")), {}
    for path in files:
        for message in wandb_records(path.read_bytes()):
            row = {
                "".join([i.key, *i.nested_key]): i.value_json for i in Record.FromString(message).history.item
            }
            logged |= {int(row["step"]): float(row["train/reward"])} if row else {}
    assert len({path.name for path in files}) == 1
    assert logged == {line["step"]: line["reward"] for line in read(run / "metrics.jsonl")}


def wandb_records(data):
    """The file is a LevelDB log after a header of 7 bytes. These runs fit its first block."""
    at = 7
    while at < len(data):
        size = int.from_bytes(data[at + 4 : at + 6], "little")
        yield data[at + 7 : at + 7 + size]
        at += 7 + size


def test_files_of_one_name_are_told_apart_by_their_folders():
    config = load_config({"data": {"train": ["gsm8k/train.parquet", "math/train.parquet"]}})
    assert list(config.data.train) == ["gsm8k_train", "math_train"]


def test_settings_that_would_mislead():
    assert load_config({"run": {"steps": 5}}, ["run.epochs=2"]).with_steps_for(8).run.steps == 4
    assert load_config({"run": {"epochs": 2}}, ["run.steps=5"]).with_steps_for(8).run.steps == 5
    assert load_config({}, ["run.wandb=false"]).run.wandb is None
    for overrides, message in [
        (["run.wandb=true"], "project's name"),
        (["loss.beta=0.04"], "is loss.kl_coef"),
        (["objective=dpo", "loss.kind=dapo"], "loss.kind is for objective=rl"),
    ]:
        with pytest.raises(cort_jax.UserError, match=message):
            load_config({}, overrides)


def test_evaluating_a_sum_needs_its_python_functions(runs):
    def bonus(completions, **_):
        return [5] * len(completions)

    run = runs.train("run.steps=1", "reward.parts=[rubric]", functions=[bonus])
    with pytest.raises(cort_jax.UserError, match="trained with Python reward functions"):
        cort_jax.evaluate(run, RUBRIC_ROWS)
    means = cort_jax.evaluate(run, RUBRIC_ROWS, reward_functions=[bonus]).means
    assert means["reward"] == pytest.approx(5 + means["csr"])


def test_a_scored_set_gets_the_prompt_that_supervised_training_has(runs, cort, tmp_path):
    row = {"prompt": "Add.", "input": "3 and 4", "system": "Terse.", "response": "7", "answer": "7"}
    rows = runs.file([row])
    held = runs.file([row | {"input": "3 and 4 and 0"}], "held.jsonl")
    config = runs.config(
        "objective=sft", f"data.train={rows}", f"data.eval={{path: {held}, reward: outcome}}"
    )
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    printed = cort("check", "c.yaml")
    assert printed.count("Add.\n\n3 and 4") == printed.count("Terse.") == 2
