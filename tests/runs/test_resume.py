import json
import shutil

import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.instruments.report import report
from cort_jax.runs.checkpoints import Checkpoints
from cort_jax.training.data_order import DataOrder
from cort_jax.training.reinforcement import Reinforcement
from tests.tiny_models import write_tiny_model
from tests.tiny_runs import HELD_ROWS, RUBRIC_ROWS, column, lengths, read, same_tensors, saved, untimed

pytestmark = pytest.mark.usefixtures("traced_once")


def files_of(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_a_resumed_run_repeats_the_uninterrupted_one_exactly(runs, monkeypatch):
    """The checkpoint lies at an epoch's edge, and the crash comes a step later, in the middle of a line."""
    settings = (
        *("credit.kind=cort", "credit.ramp_steps=4", "loss.kind=dapo", "loss.kl_coef=0.1"),
        *(
            "optim.mini_batches=2",
            "optim.schedule=cosine",
            "run.steps=5",
            "run.save_every=2",
            "run.keep_best=false",
        ),
        *(f"data.eval={runs.file(HELD_ROWS)}", "eval.every=1", "eval.samples=8"),
    )
    whole, step = runs.train(*settings, name="whole"), Reinforcement.step

    def crashing(self, model, optimizer):
        if model.step == 3:
            raise RuntimeError
        return step(self, model, optimizer)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(Reinforcement, "step", crashing)
        runs.train(*settings)
    shutil.rmtree(runs.folder / "run" / "checkpoints" / "3")  # a real crash leaves no time to save
    assert column(runs.folder / "run", "step") == [1, 2, 3]
    with (runs.folder / "run" / "metrics.jsonl").open("a") as log:
        log.write('{"step": 4, "rew')

    resumed = runs.train(*settings)
    for part in ("weights", "adam_mu", "adam_nu", "counters"):
        assert same_tensors(saved(resumed, part), saved(whole, part))
    for log in ("metrics.jsonl", "eval.jsonl", "samples.jsonl"):
        assert untimed(resumed / log) == untimed(whole / log)
    assert Checkpoints(resumed / "checkpoints").steps() == [4, 5]


@pytest.mark.parametrize("prompts", [1, 3, 7, 14])
def test_every_epoch_holds_each_row_once_in_its_own_order(prompts):
    order = [row for step in range(42 // prompts) for row in DataOrder(range(7), {}, prompts, 0).rows(step)]
    epochs = [tuple(order[first : first + 7]) for first in range(0, 42, 7)]
    assert all(sorted(epoch) == list(range(7)) for epoch in epochs)
    assert len(set(epochs)) == 6


def test_a_finished_run_is_left_as_it_is(runs, capsys):
    before = files_of(runs.train("run.tensorboard=true"))
    for change in ("loss.kind=dapo", "run.steps=1", f"data.eval={runs.file(RUBRIC_ROWS)}"):
        assert files_of(runs.train("run.tensorboard=true", change)) == before
        assert f"had no effect: {change.partition('=')[0]} was " in capsys.readouterr().out


def test_a_resumed_run_records_which_steps_had_which_settings(runs):
    def recorded():
        return [(line["first_step"], line["changes"]) for line in read(run / "settings.jsonl")]

    run = runs.train("run.steps=1", functions=[lengths])
    with pytest.raises(cort_jax.UserError, match="ZeroDivisionError"):
        runs.train("optim.lr=0.5", functions=[lambda **_: 1 / 0])
    assert load_config(run / "config.yaml").optim.lr == 1e-3 and not (run / "settings.jsonl").exists()

    runs.train("optim.lr=0.002", functions=[lengths])
    longer = "run.steps was 1 and is now 2"
    assert recorded() == [(1, []), (2, ["optim.lr was 0.001 and is now 0.002", longer])]
    rates = [line["config"]["optim"]["lr"] for line in read(run / "settings.jsonl")]
    assert rates == column(run, "lr") == [0.001, 0.002] and load_config(run / "config.yaml").optim.lr == 0.002
    report([run], runs.folder / "report.html")
    assert "From step 2: optim.lr was 0.001" in (runs.folder / "report.html").read_text("utf-8")

    shutil.rmtree(run / "checkpoints" / "2")
    runs.train("optim.lr=0.003", functions=[lengths])
    assert recorded() == [(1, []), (2, ["optim.lr was 0.001 and is now 0.003", longer])]


@pytest.mark.parametrize("older_release", [False, True])
def test_a_run_whose_checkpoints_were_deleted_is_refused(runs, older_release):
    run = runs.train()
    shutil.rmtree(run / "checkpoints" / ("" if older_release else "2"))
    if older_release:
        [manifest] = read(run / "run.json")
        del manifest["saved"]
        (run / "run.json").write_text(json.dumps(manifest))
    before = files_of(run)
    with pytest.raises(cort_jax.UserError, match="logs of 2 steps, but its checkpoints are gone"):
        runs.train("loss.kind=dapo")
    assert files_of(run) == before


def test_the_weights_decide_whether_a_model_is_the_same(runs):
    whole = runs.train("run.steps=3", name="whole")
    model = shutil.copytree(runs.model, runs.folder / "model")
    runs.train(f"model.name={model}", "run.steps=1")
    runs.train(f"model.name={model}/", "run.steps=2")
    moved = model.rename(runs.folder / "moved")
    run = runs.train(f"model.name={moved}", "run.steps=3")
    assert same_tensors(saved(run), saved(whole))
    assert load_config(run / "config.yaml").model.name == str(moved)
    with pytest.raises(cort_jax.UserError, match="are not those that"):
        runs.train(f"model.name={write_tiny_model(model, tie_word_embeddings=False)}", "run.steps=4")


def test_another_run_cannot_take_over_the_folder(runs):
    run = runs.train()
    before = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    with pytest.raises(cort_jax.UserError, match=r"run\.seed was 0 and is now 1"):
        runs.train("run.seed=1")
    with pytest.raises(cort_jax.UserError, match="training prompts differ"):
        runs.train(rows=RUBRIC_ROWS[::-1])
    with pytest.raises(cort_jax.UserError, match="had 4 training rows, and there are now 3"):
        runs.train(rows=RUBRIC_ROWS[:3])
    with pytest.raises(cort_jax.UserError, match="rows differ in tag"):
        runs.train(rows=[row | {"tag": "new"} for row in RUBRIC_ROWS])
    with pytest.raises(cort_jax.UserError, match=r"lora\.rank was 0 and is now 2"):
        runs.train("lora.rank=2")
    assert {path: path.read_bytes() for path in before} == before


def test_a_folder_of_other_files_is_not_overwritten(runs):
    mine = runs.file([{"mine": 1}], "metrics.jsonl")
    with pytest.raises(cort_jax.UserError, match=r"not a run, but holds metrics\.jsonl"):
        runs.train(name=".")
    assert read(mine) == [{"mine": 1}]


def test_a_failed_start_leaves_nothing_of_its_model_to_the_next(runs):
    other = shutil.copytree(runs.model, runs.folder / "other")
    (other / "model.safetensors").unlink()
    (other / "generation_config.json").write_text('{"eos_token_id": 5}')
    with pytest.raises(cort_jax.UserError, match="cannot read the weights"):
        runs.train(f"model.name={other}")
    assert not (runs.train() / "base" / "generation_config.json").exists()


def test_another_model_under_the_same_name_is_refused(runs):
    model = shutil.copytree(runs.model, runs.folder / "model")
    runs.train(f"model.name={model}")
    write_tiny_model(model, tie_word_embeddings=False)
    with pytest.raises(cort_jax.UserError, match="are not those that"):
        runs.train(f"model.name={model}", "run.steps=3")
    write_tiny_model(model, tie_word_embeddings=False, rms_norm_eps=0.1)
    with pytest.raises(cort_jax.UserError, match=r"config\.json of .* has changed"):
        runs.train(f"model.name={model}", "run.steps=3")


def test_a_later_format_is_refused(runs):
    run = runs.train()
    (run / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(cort_jax.UserError, match="format 99"):
        runs.train()
    with pytest.raises(cort_jax.UserError, match="format 99"):
        cort_jax.export(run, runs.folder / "model")


def test_a_run_keeps_its_template_file_and_the_date_that_it_prints(runs):
    template = runs.folder / "dated.jinja"
    template.write_text("{{ strftime_now('%f') }} {{ messages[0]['content'] }}")
    runs.train(f"prompt.chat_template={template}", "run.steps=1")
    run = runs.train(f"prompt.chat_template={template}", "run.steps=2")
    template.unlink()
    records = read(run / "samples.jsonl") + cort_jax.evaluate(run, RUBRIC_ROWS[:2]).records
    [stamp] = {record["rendered_prompt"].split()[0] for record in records}
    assert stamp.isdigit()
