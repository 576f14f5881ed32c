import struct

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboardX.proto.event_pb2 import Event

import cort_jax
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.config import load_config
from cort_jax.engine import startup
from cort_jax.engine.passes import Passes
from cort_jax.errors import TrainingError
from cort_jax.reports.symptoms import SymptomWatch
from tests.tiny_models import EOS
from tests.tiny_runs import HELD_ROWS, RUBRIC, RUBRIC_ROWS, column, read, same_tensors, saved

pytestmark = pytest.mark.usefixtures("traced_once")

CORT = ("credit.kind=cort", "credit.ramp_steps=0")


def spaces(completions, **_):
    return [str(completion).count(" ") for completion in completions]


def standardized(rewards):
    return (rewards - np.mean(rewards)) / (np.std(rewards, ddof=1) + 1e-6)


def board_scalars(run):
    """Each TFRecord is a length, its checksum, an event and its checksum."""
    [path] = (run / "tensorboard").iterdir()
    content, scalars = path.read_bytes(), {}
    while content:
        [size] = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        scalars |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    return scalars


def test_cort_raises_the_held_out_reward_and_logs_it(runs, capsys):
    held_out = f"data.eval={runs.file(HELD_ROWS)}", "eval.samples=8", "eval.every=5"
    cort = "credit.kind=cort", "credit.ramp_steps=2"
    run = runs.train(*cort, *held_out, "optim.lr=0.01", "run.steps=12", "run.tensorboard=true")

    metrics, evaluations = read(run / "metrics.jsonl"), read(run / "eval.jsonl")
    assert [line["step"] for line in evaluations] == [0, 5, 10, 12]
    assert evaluations[-1]["reward"] > evaluations[0]["reward"] + 0.2
    assert column(run, "step") == list(range(1, 13))
    assert column(run, "cort/ramp")[:4] == [0, 0.5, 1, 1]
    assert metrics[0]["cort/weight_std"] < 1e-6 < metrics[1]["cort/weight_std"]
    assert metrics[0]["loss"] == pytest.approx(0, abs=1e-6)  # on policy, so the gradient tells the story
    assert metrics[0]["grad_norm"] > 0.01
    assert metrics[0]["entropy"] == pytest.approx(np.log(6), abs=0.3)
    assert {"seconds", "constant_groups", "clip_share", "tokens_per_second", "lr"} <= metrics[0].keys()

    groups = read(run / "samples.jsonl")[:2]
    texts = [text for group in groups for text in group["responses"]]
    no_comma = [bool(text.strip()) and "," not in text for text in texts]
    assert metrics[0]["pass/punctuation:no_comma"] == np.mean(no_comma)
    assert metrics[0]["reward"] == np.mean([group["rewards"] for group in groups])
    assert metrics[0]["truncated"] == np.mean([len(text) == 10 for text in texts])
    assert metrics[0]["length"] == np.mean([min(len(text) + 1, 10) for text in texts])

    scalars = board_scalars(run)
    assert scalars["train/grad_norm", 3] == pytest.approx(metrics[2]["grad_norm"])
    assert scalars["eval/reward", 12] == pytest.approx(evaluations[-1]["reward"])
    printed = capsys.readouterr().out
    for text in ("grad norm", "constant groups", "before (", "after  (", "Held-out csr on 2 rows", str(run)):
        assert text in printed


def test_the_reports_warnings_appear_once_while_the_run_trains(runs, caplog):
    warned_so_far = []

    def constant(prompts, **_):
        warned_so_far.append(len(caplog.messages))
        return [1] * len(prompts)

    runs.train("run.steps=7", "rollout.min_new_tokens=10", functions=[constant])
    assert [text[:16] for text in caplog.messages] == ["Mostly constant ", "Mostly truncated"]
    assert warned_so_far == [0, 0, 0, 0, 0, 2, 2]


def test_a_collapse_is_announced_when_it_happens_and_one_odd_step_is_not():
    watch = SymptomWatch([], [], last_step=1000)
    given = {}
    for step in range(1, 31):
        line = {"step": step, "entropy": 2 if step <= 20 else 0.1, "constant_groups": float(step in (1, 7))}
        given |= dict.fromkeys(watch.after_step(line), step)
    # At step 24, the last five average (2 + 4 × 0.1) / 5 = 0.48, which is under a quarter of 2.
    assert [(text[:21], step) for text, step in given.items()] == [("Entropy is collapsing", 24)]


def test_two_steps_on_one_prompt_sample_differently(runs):
    run = runs.train("optim.lr=0", rows=RUBRIC_ROWS[:1])
    assert len({tuple(group["responses"]) for group in read(run / "samples.jsonl")}) == 4


@pytest.mark.slow
def test_the_ratio_is_one_before_the_first_update_under_temperature_top_p_and_top_k(runs):
    sampling = "rollout.temperature=0.7", "rollout.top_p=0.9", "rollout.top_k=4"
    run = runs.train(*sampling, "optim.lr=0", "optim.epochs=2", "loss.kind=gspo", "loss.kl_coef=0.1")
    assert min(column(run, "grad_norm")) > 0
    assert max(column(run, "log_ratio") + column(run, "kl") + column(run, "clip_share")) < 1e-5


def test_mini_batches_and_epochs_update_off_policy(runs):
    run = runs.train("optim.mini_batches=2", "optim.epochs=3", "optim.lr=0.01", "loss.kl_coef=0.01")
    assert saved(run, "counters")["updates"] == 2 * 2 * 3
    first = read(run / "metrics.jsonl")[0]
    assert first["trained_tokens"] == 3 * first["tokens"]
    assert min(first["clip_share"], first["log_ratio"], first["kl"]) > 1e-3


@pytest.mark.slow
def test_four_devices_take_the_same_steps_as_one(runs):
    one, four = (runs.train(*CORT, f"parallel.devices={count}", name=str(count)) for count in (1, 4))
    for name in ("reward", "length", "grad_norm", "cort/weight_std"):
        assert column(four, name) == pytest.approx(column(one, name), rel=1e-3)
    resumed = runs.train(*CORT, "run.steps=3", name="4")
    assert column(resumed, "step") == [1, 2, 3]


@pytest.mark.slow
def test_steps_of_varying_length_compile_nothing_once_the_buckets_are_warm(runs):
    rows = [{**row, "prompt": "Go" + "!" * index} for index, row in enumerate(RUBRIC_ROWS)]
    run = runs.train(
        *CORT, "engine.buckets=2", "optim.lr=1e-5", "run.steps=30", "optim.schedule=cosine", rows=rows
    )
    first, *later = column(run, "compiles")
    assert len(set(column(run, "tokens"))) > 10
    assert first > 0
    assert sum(later) <= 3  # the other bucket of the prefill, the replay and the gradient
    assert not any(later[-15:])


def test_dapo_replaces_constant_groups_with_new_prompts(runs):
    def only_a_varies(completions, tag, **_):
        return [index % 2 if name == "A" else 0.7 for index, name in enumerate(tag)]

    run = runs.train("loss.kind=dapo", "loss.overlong_buffer=0", "run.steps=1", functions=[only_a_varies])
    [metrics], groups = read(run / "metrics.jsonl"), read(run / "samples.jsonl")
    varied = [group for group in groups if any(group["advantages"])]
    assert [group["prompt"] for group in varied] == ["Task A."] * 2
    assert metrics["groups"] == len(groups) > 2
    assert metrics["constant_groups"] == pytest.approx(1 - 2 / len(groups))
    assert metrics["trained_tokens"] == sum(min(len(x) + 1, 10) for g in varied for x in g["responses"])


def test_dapo_goes_on_after_ten_rounds_of_constant_groups(runs):
    def constant(completions, **_):
        return [0.7] * len(completions)

    run = runs.train("loss.kind=dapo", "loss.overlong_buffer=0", "run.steps=1", functions=[constant])
    assert [column(run, name) for name in ("groups", "loss", "grad_norm")] == [[20], [0], [0]]
    assert same_tensors(saved(run), load_file(runs.model / "model.safetensors"))


@pytest.mark.parametrize(
    ("setting", "penalties"),
    [("loss.kind=dapo", {9: 0.5, 10: 1}), ("loss.overlong_buffer=4", {7: 0.25, 8: 0.5, 9: 0.75, 10: 1})],
)
def test_the_overlong_penalty_falls_linearly_to_minus_one(runs, setting, penalties):
    groups = read(runs.train(setting, functions=[spaces]) / "samples.jsonl")
    assert any(True in group["truncated"] for group in groups)
    for group in groups:
        lost = [penalties.get(min(len(text) + 1, 10), 0) for text in group["responses"]]
        expected = standardized(np.subtract(group["rewards"], lost))
        np.testing.assert_allclose(group["advantages"], expected, atol=1e-5)


def test_an_unscorable_response_is_left_out_and_counted(runs):
    def skips_the_first(completions, **_):
        return [index % 8 or None for index in range(len(completions))]

    run = runs.train("run.steps=1", functions=[skips_the_first])
    assert [column(run, "unscorable"), column(run, "reward")] == [[1 / 8], [4]]
    for group in read(run / "samples.jsonl"):
        np.testing.assert_allclose(group["advantages"], [0, *standardized(np.arange(7))], atol=1e-5)


def test_the_stop_token_is_trained_on_though_it_is_also_padding(runs):
    seen = []

    def alternating(completion_ids, **_):
        seen.extend(completion_ids)
        return [index % 2 for index in range(len(completion_ids))]

    run = runs.train("run.steps=1", functions=[alternating])
    assert {ids.count(EOS) for ids in seen} == {0, 1}
    assert column(run, "trained_tokens") == [sum(map(len, seen))]


def test_rewards_see_the_text_before_a_stop_string(runs):
    whole, cut = (
        [text for group in read(run / "samples.jsonl") for text in group["responses"]]
        for run in (runs.train("run.steps=1"), runs.train("run.steps=1", "rollout.stop=[',']", name="cut"))
    )
    assert whole != cut == [text.partition(",")[0] for text in whole]


@pytest.mark.parametrize(
    ("overrides", "rubric", "shown"),
    [(["prompt.rubric=hidden"], RUBRIC, []), ([], [RUBRIC[0], {**RUBRIC[1], "hidden": True}], ["No comma."])],
)
def test_hidden_criteria_give_credit_but_never_reach_the_prompt(runs, overrides, rubric, shown):
    run = runs.train(*CORT, *overrides, rows=[{**row, "rubric": rubric} for row in RUBRIC_ROWS])
    for group in read(run / "samples.jsonl"):
        assert [text for text in group["criteria"] if text in group["rendered_prompt"]] == shown
    assert min(column(run, "cort/weight_std")) > 1e-5


def test_a_run_records_that_its_reward_was_a_python_function(runs):
    run = runs.train(functions=[spaces])
    assert load_config(run / "config.yaml").reward.kind == "function"
    with pytest.raises(cort_jax.UserError, match="Python reward functions"):
        cort_jax.evaluate(run, RUBRIC_ROWS[:2])
    result = cort_jax.evaluate(run, RUBRIC_ROWS[:2], overrides=["parallel.devices=1", "reward.kind=rubric"])
    assert "csr" in result.means


@pytest.mark.parametrize("broken", [{1, 2, 3, 4, 6}, {2, 3, 4, 5, 6}])
def test_updates_that_are_not_finite_are_skipped_and_five_in_a_row_stop_the_run(runs, monkeypatch, broken):
    gradients, steps = Passes.gradients, iter(range(1, 8))

    def poisoned(self, decoder, groups, inputs, settings):
        if next(steps) in broken:
            inputs = {key: each._replace(advantage=np.nan) for key, each in inputs.items()}
        return gradients(self, decoder, groups, inputs, settings)

    monkeypatch.setattr(Passes, "gradients", poisoned)
    if 5 in broken:
        with pytest.raises(TrainingError, match=r"Step 6.* 5 updates in a row"):
            runs.train("run.steps=7")
    else:
        run = runs.train("run.steps=7")
        assert column(run, "skipped_updates") == [1, 1, 1, 1, 0, 1, 0]
        assert saved(run, "counters")["updates"] == 2
        assert all(np.isfinite(tensor).all() for tensor in saved(run).values())


@pytest.mark.parametrize(
    ("schedule", "after_warmup"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.85355, 0.5, 0.14645])],
)
def test_the_learning_rate_warms_up_and_then_follows_its_schedule(schedule, after_warmup):
    config = load_config({"optim": {"lr": 1, "warmup_steps": 2, "schedule": schedule}, "run": {"steps": 6}})
    rates = [Optimizer(config.optim, 6, None).learning_rate(step) for step in range(6)]
    assert rates == pytest.approx([0.5, 1, *after_warmup], abs=1e-5)


def test_the_first_update_moves_weights_by_the_warmed_up_rate(runs):
    run, start = (
        runs.train("optim.warmup_steps=4", "run.steps=1"),
        load_file(runs.model / "model.safetensors"),
    )
    moved = np.abs(saved(run)["model.norm.weight"] - start["model.norm.weight"])
    assert np.median(moved) == pytest.approx(1e-3 / 4, rel=0.01)


@pytest.mark.parametrize(
    ("enabled", "placed", "changes"), [(True, None, True), (False, None, False), (True, "mine", False)]
)
def test_the_users_own_compilation_cache_settings_are_kept(monkeypatch, enabled, placed, changes):
    flags, folders = {"jax_enable_compilation_cache": enabled, "jax_compilation_cache_dir": placed}, []
    monkeypatch.setattr(type(jax.config), "values", flags)
    monkeypatch.setattr("jax.experimental.compilation_cache.compilation_cache.set_cache_dir", folders.append)
    startup.cache_compiles()
    assert bool(folders) == changes
