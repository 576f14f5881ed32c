"""Which keys a resumed run takes from its stored config."""

import pytest

from cort_jax.config import load_config
from cort_jax.errors import UserError
from cort_jax.runs import stored_settings
from cort_jax.runs.stored_settings import completed, with_stored_settings, without_first_defaults

JUDGE = {"model": "a", "url": "http://127.0.0.1:1/v1", "key_env": "A_KEY", "retries": 9}


def resume(given, stored, replaced=()):
    whole = load_config(stored).model_dump(mode="json")  # as a run writes it
    return with_stored_settings(load_config(given), load_config(whole), "run", replaced)


def test_an_unset_key_takes_the_stored_value_and_a_given_one_stands():
    stored = {"optim": {"lr": 0.5, "b1": 0.1}, "rollout": {"top_k": 7}}
    config, kept = resume({"optim": {"b1": 0.9}}, stored)
    assert (config.optim.lr, config.optim.b1, config.rollout.top_k) == (0.5, 0.9, 7)
    assert kept == {"optim.lr": 0.5, "rollout.top_k": 7}


def test_a_given_null_stands():
    config, kept = resume({"eval": {"limit": None}}, {"eval": {"limit": 3}})
    assert config.eval.limit is None and not kept


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ({}, {"parallel": {"kind": "fsdp", "devices": 4}, "engine": {"attention": "cudnn"}}),
        ({"engine": {"dtype": "auto"}}, {"engine": {"dtype": "bfloat16"}}),
        ({"run": {"epochs": 2}}, {"run": {"steps": 7}}),
        ({"reward": {"kind": "outcome"}}, {"reward": {"parts": ["rubric", "outcome"], "weights": [1, 2]}}),
        ({"credit": {"kind": "cort"}}, {"credit": {"function": "a.py:b"}}),
        ({"reward": {"judge": {"model": "a", "url": "http://127.0.0.1:2/v1"}}}, {"reward": {"judge": JUDGE}}),
        ({"reward": {"judge": "b"}}, {"reward": {"judge": JUDGE}}),
    ],
)
def test_what_belongs_to_a_machine_or_to_another_choice_is_not_taken(given, stored):
    assert resume(given, stored) == (load_config(given), {})


def test_the_same_judge_keeps_its_settings():
    config, _ = resume({"reward": {"judge": {"model": "a", "timeout": 5}}}, {"reward": {"judge": JUDGE}})
    assert (config.reward.judge.retries, config.reward.judge.timeout) == (9, 5)


def test_new_reward_functions_from_python_replace_the_stored_reward():
    config, _ = resume({}, {"reward": {"kind": "outcome"}}, ["reward.functions"])
    assert "kind" not in config.reward.model_fields_set


def test_a_stored_setting_that_no_longer_fits_is_traced_to_the_run():
    with pytest.raises(UserError, match=r"run, whose stored settings.*min_new_tokens"):
        resume({"rollout": {"max_new_tokens": 4}}, {"rollout": {"min_new_tokens": 8}})


def test_a_key_that_a_stored_config_lacks_has_its_old_value(monkeypatch):
    table = {"optim.b1": 0.5, "optim.b2": 0.5, "reward.judge.retries": 0}
    monkeypatch.setattr(stored_settings, "BEFORE_THE_KEY", table)
    stored = {"optim": {"b2": 0.7}, "reward": {"judge": None}}
    assert completed(stored) == {"optim": {"b1": 0.5, "b2": 0.7}, "reward": {"judge": None}}


def test_a_hash_of_settings_outlasts_a_new_default():
    def hashed(settings):
        return without_first_defaults(load_config(settings), {"engine": True})

    assert hashed({}) == hashed({"reward": {"process_mode": "faithful"}, "data": {"holdout": 0}}) == {}
    assert hashed({"reward": {"process_mode": "strict"}}) == {"reward": {"process_mode": "strict"}}
    assert hashed({"optim": {"lr": 1e-6, "b1": 0.5}}) == {"optim": {"b1": 0.5}}
