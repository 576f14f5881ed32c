from importlib.resources import files

import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.training.unused_settings import unused_in_evaluation, unused_settings
from tests.tiny_runs import ENGINE, MATH_ROWS

JUDGE = "reward.judge.model=judge"


def warnings(*overrides):
    config = load_config({}, overrides)
    return unused_settings(config, config.data.eval_sets)


@pytest.mark.parametrize(
    ("unused", "others", "reason", "cure"),
    [
        ("loss.kind=gspo", [], "one update a step", "optim.epochs=2"),
        ("loss.clip_high=0.3", [], "nothing is clipped", "optim.mini_batches=2"),
        ("reward.global_rubric=Is kind", ["reward.kind=outcome"], "rubric reward", "reward.kind=rubric"),
        ("reward.aggregate=aon", ["reward.kind=outcome"], "this one is outcome", "reward.kind=rubric"),
        ("reward.mix=0.3", ["reward.kind=outcome"], "consensus reward", "reward.kind=consensus"),
        ("reward.process_weight=0.5", ["reward.parts=[process]"], "hybrid", "reward.parts=[hybrid]"),
        ("reward.alpha=0.5", [], "global_rubric", "reward.global_rubric=Is kind"),
        ("reward.judge=judge", ["reward.kind=outcome", "data.eval=a.csv"], "rubric", "eval.error_kinds=true"),
        (
            "reward.loose=true",
            ["reward.kind=outcome", "data.eval.a.path=a.csv"],
            "rubric",
            "data.eval.a.reward.kind=rubric",
        ),
        ("reward.judge.timeout=5", [JUDGE], "for a server", "reward.judge.url=http://127.0.0.1:1"),
        (
            "reward.judge.chat_template_args={a: 1}",
            [JUDGE, "reward.judge.url=http://127.0.0.1:1"],
            "reward.judge.request",
            "reward.judge.url=null",
        ),
        ("credit.eta=1", [], "credit.kind=cort", "credit.kind=cort"),
        ("credit.kind=cort", ["credit.eta=0"], "uniform credit", "credit.eta=1"),
        ("loss.advantage_eps=0.1", ["loss.kind=dr_grpo"], "not divided", "loss.normalize=true"),
        ("optim.b2=0.9", ["optim.kind=adafactor"], "that is for Adam", "optim.kind=muon"),
        ("optim.eps=0.1", ["optim.kind=muon", "lora.rank=2"], "Muon takes all", "lora.rank=0"),
        ("eval.every=5", [], "no held-out rows", "data.eval=a.csv"),
        ("rollout.top_p=0.9", ["objective=sft"], "samples and rewards nothing", "objective=rl"),
        ("loss.beta=0.5", ["objective=sft"], "objective=dpo", "objective=dpo"),
    ],
)
def test_a_setting_with_no_effect_gets_one_warning_that_says_why(unused, others, reason, cure):
    [warning] = warnings(*others, unused)
    assert warning.startswith(unused.partition("=")[0])
    assert "has no effect" in warning
    assert reason in warning
    assert warnings(*others, unused, cure) == []


def test_keys_with_one_reason_share_a_warning():
    [warning] = warnings("reward.kind=outcome", "reward.loose=true", "reward.aggregate=aon")
    assert warning.startswith("reward.aggregate, reward.loose have no effect")


def test_the_shipped_training_configs_set_nothing_in_vain():
    paths = [p for p in files("cort_jax").rglob("configs/**/*.yaml") if p.parent.name not in ("c2", "qubric")]
    assert len(paths) > 15
    for path in paths:
        arm = ["credit.kind=cort", "credit.blend_steps=10"] * (path.stem == "study")  # all its arms share it
        config = load_config(path, arm)
        assert unused_settings(config, config.data.eval_sets, tools=bool(config.rollout.tools)) == [], path


def test_check_and_score_give_the_warning(cort, runs, caplog):
    cort("init")
    cort("check", "config.yaml", f"model.name={runs.model}", "prompt.max_tokens=2000", "loss.kind=gspo")
    cort_jax.score([{"response": "1", "answer": "1"}], reward={"kind": "outcome", "mix": 0.3})
    assert [text.partition(" has no effect")[0] for text in caplog.messages] == [
        "loss.kind=gspo",
        "reward.mix",
    ]


@pytest.mark.parametrize(
    ("typed", "flagged"),
    [
        ([], []),
        (["rollout.temperature=0.7"], ["rollout.temperature"]),
        (["rollout.temperature=0.7", "eval.samples=4", "run.seed=1"], []),
        (["rollout.group_size=4", "optim.lr=1"], ["optim.lr", "rollout.group_size"]),
        ([JUDGE], ["reward.judge"]),
        ([JUDGE, "eval.error_kinds=true"], []),
    ],
)
def test_an_evaluation_warns_only_of_the_keys_that_were_typed(typed, flagged):
    config = load_config({"reward": {"kind": "outcome", "mix": 0.3}, "loss": {"kind": "dapo"}}, typed)
    found = unused_in_evaluation(config, {each.partition("=")[0] for each in typed})
    assert [text.partition(" has no effect")[0] for text in found] == flagged


def test_eval_gives_the_warning(runs, traced_once, caplog):
    settings = [*ENGINE, "eval.samples=8", "rollout.max_new_tokens=10", "reward.aggregate=aon"]
    cort_jax.evaluate(runs.model, MATH_ROWS[:2], overrides=settings)
    [warning] = caplog.messages
    assert warning.startswith("reward.aggregate has no effect") and "this one is outcome" in warning
