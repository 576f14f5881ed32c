import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file

import cort_jax
from cort_jax import UserError
from cort_jax.algorithms.credit.base import RunParts
from cort_jax.config import load_config
from cort_jax.runs.load import open_frozen
from tests.tiny_models import EOS, write_tiny_model
from tests.tiny_runs import ENGINE, RUBRIC, RUBRIC_ROWS, column, loaded
from tests.tiny_tokenizer import make_tokenizer

pytestmark = pytest.mark.usefixtures("traced_once")

OTHER_STOP = 256


def copy_of(model, folder, **config):
    shutil.copytree(model, folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


def teachers_credit(student, teacher):
    model = cort_jax.load(student, overrides=[*ENGINE, "rollout.temperature=0.7"])
    config = load_config({"credit": {"kind": "distill", "teacher": str(teacher)}}, ENGINE)
    rule = config.credit.rule()
    rule.start(RunParts(config, model.policy, [], None, None, lambda name: open_frozen(name, config)))
    rule.load_weights()
    rollouts = [replace(each, advantages=np.zeros(8)) for each in model.sample("AB", n=8, max_new_tokens=10)]
    assert not all(rollouts[0].truncated)
    return np.concatenate(rule(rollouts, model)[0])


@pytest.mark.parametrize("changed", ["teacher", "student"])
def test_a_model_that_differs_only_in_its_stop_token_has_nothing_to_teach(tiny_model, tmp_path, changed):
    stops = [OTHER_STOP, EOS]
    same = copy_of(tiny_model, tmp_path / "same", eos_token_id=stops if changed == "student" else EOS)
    other = copy_of(tiny_model, tmp_path / "other", eos_token_id=stops)
    tensors = load_file(other / "model.safetensors")
    tensors["lm_head.weight"][stops] = tensors["lm_head.weight"][stops[::-1]]
    save_file(tensors, other / "model.safetensors")
    student, teacher = (same, other) if changed == "teacher" else (other, same)
    assert_allclose(teachers_credit(student, teacher), 0, atol=1e-3)


def test_a_teachers_tokenizer_may_add_tokens_but_not_lack_them(tiny_model, tmp_path):
    more = copy_of(tiny_model, tmp_path / "more")
    make_tokenizer(special=["<think>"]).save_pretrained(more)
    assert_allclose(teachers_credit(tiny_model, more), 0, atol=1e-3)
    with pytest.raises(UserError, match="another tokenizer"):
        teachers_credit(more, tiny_model)


def test_a_row_too_long_for_the_teacher_is_refused_before_weights_load(runs, tmp_path, monkeypatch):
    monkeypatch.delattr("cort_jax.runs.load.WeightSource.weights")
    teacher = write_tiny_model(tmp_path / "teacher", max_position_embeddings=100)
    with pytest.raises(UserError, match=r"row 2, as credit\.teacher reads it.* 100 positions"):
        rows = [{"prompt": "Hi."}, {"prompt": "a" * 80}]
        runs.train("credit.kind=distill", f"credit.teacher={teacher}", rows=rows)


def test_a_row_too_long_for_mrtpos_replay_is_refused_before_weights_load(runs, monkeypatch):
    monkeypatch.delattr("cort_jax.runs.load.WeightSource.weights")
    long = {"prompt": "a" * 600, "rubric": [RUBRIC[0] | {"text": "b" * 600, "hidden": True}]}
    with pytest.raises(UserError, match=r"row 2, as credit\.kind=mrtpo replays it.* 1,024 positions"):
        runs.train("credit.kind=mrtpo", rows=[RUBRIC_ROWS[0], long])


@pytest.mark.parametrize(
    ("settings", "ramp_steps"),
    [("run.steps=20", 4), ("run.steps=5000", 100), ("run.steps=20 credit.ramp_steps=100", 100)],
)
def test_corts_ramp_is_a_fifth_of_the_run(settings, ramp_steps):
    config = load_config({"credit": {"kind": "cort"}}, settings.split())
    assert config.with_steps_for(8).credit.ramp_steps == ramp_steps


def test_a_short_run_reaches_corts_full_strength_and_keeps_its_ramp_when_extended(runs):
    def stop(metrics, model):
        return True

    run = runs.train("credit.kind=cort", "run.steps=null", "run.epochs=5", callbacks=[stop])
    for _ in range(2):
        runs.train("credit.kind=cort", "run.steps=400", callbacks=[stop])
    assert column(run, "cort/ramp") == [0, 0.5, 1]


def test_a_ramp_of_the_papers_length_is_kept_too(runs):
    runs.train("credit.kind=cort", "credit.ramp_steps=100", "run.steps=1")
    assert column(runs.train("credit.kind=cort"), "cort/ramp")[1] == pytest.approx(3e-4 - 2e-6)


def test_cort_replays_a_global_rubric_as_hidden_criteria(runs):
    def prompts(name, rows, *settings):
        setup, *_ = loaded(runs.config("credit.kind=cort", *settings, name=name), rows)
        return [each.prompt for each in setup.objective.examples]

    hidden = [each | {"hidden": True} for each in RUBRIC]
    own = {"text": "Be brief.", "check": "startend:quotation"}
    expected = prompts(
        "own", [{"prompt": "A.", "rubric": hidden}, {"prompt": "B.", "rubric": [own, *hidden]}]
    )
    rows = [{"prompt": "A."}, {"prompt": "B.", "rubric": [own]}]
    assert prompts("global", rows, f"reward.global_rubric={json.dumps(RUBRIC)}") == expected
    assert "comma" not in expected[0].text and expected[0].with_criteria != expected[0].without_criteria
