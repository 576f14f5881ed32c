"""A run that resumes with other settings, or without its code."""

import itertools
from collections import Counter

import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.data.rows import Row
from cort_jax.training.data_order import DataOrder
from tests.tiny_runs import RUBRIC_ROWS, Runs, column, lengths, read
from tests.tool_model import Game, add, turns, write_tool_model

pytestmark = pytest.mark.usefixtures("traced_once")
ROWS = [{"prompt": f"Task {name}."} for name in "ABCDEFGH"]


def stop(metrics, model):
    return True


def test_unset_keys_keep_their_stored_values(runs, capsys):
    runs.train("run.steps=1", "optim.lr=0.003", "rollout.temperature=0.5", functions=[lengths])
    config = runs.config()
    del config["optim"]
    run = cort_jax.train(config, rows=RUBRIC_ROWS, reward_functions=[lengths])
    assert column(run, "lr") == [0.003, 0.003]
    assert read(run / "settings.jsonl")[-1]["changes"] == ["run.steps was 1 and is now 2"]
    assert "rollout.temperature=0.5, optim.lr=0.003" in capsys.readouterr().out


def test_a_resume_without_its_reward_functions_is_refused(runs):
    run = runs.train("run.steps=1", "reward.parts=[rubric]", functions=[lengths])
    for settings in ([], ["reward.parts=[rubric]"], ["reward.kind=rubric"]):
        with pytest.raises(cort_jax.UserError, match="reward functions 'lengths' from Python"):
            runs.train(*settings)
    runs.train("reward.parts=[rubric]", "reward.functions=tests.tiny_runs:lengths")
    assert len(column(run, "reward/lengths")) == 2


@pytest.mark.slow
def test_a_run_is_neither_resumed_nor_evaluated_without_its_tools(tmp_path):
    runs = Runs(write_tool_model(tmp_path / "model"), tmp_path)
    sizes = "rollout.group_size=4", "rollout.max_new_tokens=192", "rollout.max_turns=3"
    code = {"tools": [add], "environment_factory": Game}
    given = {"rows": ROWS[:2], "eval_rows": ROWS[2:4], "functions": [turns]}
    run = runs.train(*sizes, "run.steps=1", **given, **code)
    for name in code:
        others = {key: value for key, value in code.items() if key != name}
        with pytest.raises(cort_jax.UserError, match=f"Pass `{name}` again"):
            runs.train(*sizes, **given, **others)
        with pytest.raises(cort_jax.UserError, match=f"had `{name}` from Python"):
            cort_jax.evaluate(run, ROWS[2:4], reward_functions=[turns], **others)
    result = cort_jax.evaluate(run, ROWS[2:4], reward_functions=[turns], **code)
    assert result.means["reward"] == pytest.approx(read(run / "eval.jsonl")[-1]["reward"])


def test_a_run_is_not_evaluated_without_its_tools(runs):
    run = runs.train("run.steps=1")
    [manifest] = read(run / "run.json")
    manifest["from_python"]["tools"] = ["add"]
    runs.file([manifest], "run/run.json")
    with pytest.raises(cort_jax.UserError, match=r"had `tools` from Python \(add\)"):
        cort_jax.evaluate(run, RUBRIC_ROWS)


def test_another_count_of_prompts_skips_no_row_of_an_epoch(runs):
    def train(prompts, **given):
        settings = "run.steps=null", "run.epochs=1", f"rollout.prompts={prompts}"
        return runs.train(*settings, rows=ROWS, functions=[lengths], **given)

    train(2, callbacks=[lambda metrics, _: metrics["step"] == 2])
    groups = read(train(4) / "samples.jsonl")
    assert [group["step"] for group in groups] == [1, 1, 2, 2, 3, 3, 3, 3]
    assert sorted(group["prompt"] for group in groups) == [row["prompt"] for row in ROWS]


def test_each_source_goes_on_from_its_next_row_under_other_sizes_and_weights():
    from cort_jax.runs.folder import Stretch

    rows = [Row("", source=name) for name in "ab" for _ in range(200)]
    stretches, taken = [], []
    plan = [(0, 4, (1, 1)), (3, 7, (1, 1)), (5, 7, (5, 1)), (9, 2, (1, 3)), (20, 1, (1, 1))]
    for (start, prompts, (a, b)), (end, *_) in itertools.pairwise(plan):
        sources = {"a": {"path": "a", "weight": a}, "b": {"path": "b", "weight": b}}
        config = load_config({"data": {"train": sources}, "rollout": {"prompts": prompts}})
        stretches.append(Stretch(start, config, True))
        order = DataOrder(rows, config.data.weights, prompts, 0, shuffle=False)
        order.resume(stretches)
        new = [row for step in range(start, end) for row in order.rows(step)]
        assert Counter(row < 200 for row in new)[True] == pytest.approx(len(new) * a / (a + b), abs=1)
        taken += new
    for first, own in ((0, [row for row in taken if row < 200]), (200, [row for row in taken if row >= 200])):
        assert own == list(range(first, first + len(own)))


def test_another_order_of_the_rows_is_refused(runs):
    runs.train("run.steps=1")
    with pytest.raises(cort_jax.UserError, match=r"data\.shuffle was True"):
        runs.train("data.shuffle=false")


@pytest.mark.parametrize("change", ["rollout.max_new_tokens=3", "rollout.stop=['1']"])
def test_a_lagged_batch_is_drawn_again_under_other_sampling_settings(runs, change):
    runs.train("rollout.lag=1", functions=[lengths], callbacks=[stop])
    run = runs.train("rollout.lag=1", change, functions=[lengths])

    def obeys(step):
        groups = [group for group in read(run / "samples.jsonl") if group["step"] == step]
        texts = [text for group in groups for text in group["responses"]]
        return all("1" not in text if "stop" in change else len(text) <= 3 for text in texts)

    assert obeys(2) and not obeys(1)


def test_an_sft_run_that_an_earlier_release_began_on_unwanted_rows_resumes_without_them(runs, caplog):
    rows = [row | {"response": "12", "label": True} for row in ROWS[:4]]
    run = runs.train("objective=sft", "run.steps=1", rows=rows)
    fewer = [*rows[:3], rows[3] | {"label": False}]
    with pytest.raises(cort_jax.UserError, match="had 4 training rows"):
        runs.train("objective=sft", rows=fewer)
    runs.file([read(run / "run.json")[0] | {"rendering": 3}], "run/run.json")
    with pytest.raises(cort_jax.UserError, match="had 4 training rows"):
        runs.train("objective=sft", rows=[row | {"response": "12"} for row in ROWS[:3]])
    assert column(runs.train("objective=sft", rows=fewer), "step") == [1, 2]
    assert "an earlier release" in caplog.text
