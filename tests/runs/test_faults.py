"""Signals, full disks, damaged checkpoints and rival runs."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import cort_jax
from cort_jax.engine.passes import Passes
from cort_jax.errors import TrainingError
from cort_jax.rollouts.collector import Collector
from cort_jax.runs import storage
from tests.tiny_runs import RUBRIC_ROWS, column, lengths, on_call, same_tensors, saved, saved_steps, untimed

pytestmark = pytest.mark.usefixtures("traced_once")


def test_sigterm_before_the_update_saves_the_step_before_at_once(runs):
    reward = on_call(3, lambda: signal.raise_signal(signal.SIGTERM), lengths)
    with pytest.raises(SystemExit) as stop:
        runs.train("run.steps=4", functions=[reward])
    assert stop.value.code == 143
    assert saved_steps(runs.folder / "run") == [2]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_ctrl_c_between_two_updates_finishes_the_step(runs, monkeypatch):
    settings = "run.steps=3", "optim.mini_batches=2"
    whole = runs.train(*settings, name="whole")
    monkeypatch.setattr(
        Passes, "gradients", on_call(4, lambda: signal.raise_signal(signal.SIGINT), Passes.gradients)
    )
    with pytest.raises(KeyboardInterrupt):
        runs.train(*settings)
    assert saved_steps(runs.folder / "run") == [2]
    run = runs.train(*settings)
    assert same_tensors(saved(run), saved(whole))
    assert untimed(run / "metrics.jsonl") == untimed(whole / "metrics.jsonl")


def test_a_reward_that_fails_is_named_after_a_checkpoint(runs):
    def reward(completions, **_):
        return [np.inf if (runs.folder / "run" / "metrics.jsonl").exists() else len(x) for x in completions]

    with pytest.raises(cort_jax.UserError, match=r"row \d.*'reward' returned inf"):
        runs.train(functions=[reward])
    assert saved_steps(runs.folder / "run") == [1]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("room", "message"), [(20_000, "Step 2 could not be saved"), (100, "cannot be written")]
)
def test_a_full_disk_costs_no_checkpoint(runs, caplog, room, message):
    run = runs.train("run.steps=1", "run.keep=1", "run.logged_groups=0", functions=[lengths])
    before, limits = saved(run), resource.getrlimit(resource.RLIMIT_FSIZE)
    reward = on_call(1, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1])), lengths)
    try:
        with pytest.raises(TrainingError, match=f"{message}.*File too large"):
            runs.train("run.keep=1", "run.logged_groups=0", functions=[reward])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [record for record in caplog.records if record.name == "absl"]
    assert saved_steps(run) == [1] and same_tensors(saved(run), before)
    runs.train("run.keep=1", functions=[lengths])
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["2"]
    assert column(run, "step") == [1, 2]


@pytest.mark.parametrize("room", [0, 1000, 4000])
def test_a_disk_that_is_full_at_the_start_is_named(runs, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(TrainingError, match=r"cannot be written.*File too large.*free some space"):
            runs.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_steps(runs.train()) == [2]


def test_a_reward_that_calls_exit_is_named_after_a_checkpoint(runs):
    with pytest.raises(cort_jax.UserError, match="'lengths' raised SystemExit"):
        runs.train(functions=[on_call(2, lambda: exec("import sys; sys.exit()"), lengths)])
    assert saved_steps(runs.folder / "run") == [1]


def cut_short(checkpoint):
    for path in (checkpoint / "adam_nu").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:10])


def change_a_number(checkpoint):
    trees = ocp.load_checkpointables(checkpoint)
    trees["weights"]["model.norm.weight"][0] += 1
    ocp.save_checkpointables(checkpoint, trees, overwrite=True)


@pytest.mark.parametrize("damage", [cut_short, change_a_number])
def test_a_damaged_checkpoint_is_set_aside_and_the_one_before_it_serves(runs, capsys, damage):
    run = runs.train("run.save_every=1")
    expected = saved(run)
    damage(run / "checkpoints" / "2")
    assert same_tensors(saved(runs.train()), expected)
    assert "2 cannot be read" in capsys.readouterr().out
    assert column(run, "step") == [1, 2] and list(run.glob("damaged/2-*/weights"))


def test_the_only_checkpoint_is_left_where_it_is_when_damaged(runs):
    run = runs.train()
    cut_short(run / "checkpoints" / "2")
    with pytest.raises(cort_jax.UserError, match="There is no other"):
        runs.train("run.steps=3")
    assert saved_steps(run) == column(run, "step")[-1:] == [2]


def test_pruning_keeps_the_best(runs):
    scores = iter([0, 1, 5, 2, 3])

    def reward(prompts, completions, **_):
        return [next(scores)] if prompts == ["Held out."] else lengths(completions)

    held_out = f"data.eval={runs.file([{'prompt': 'Held out.'}])}", "eval.every=1"
    assert saved_steps(
        runs.train(*held_out, "run.steps=4", "run.save_every=1", "run.keep=1", functions=[reward])
    ) == [2, 4]


def test_two_runs_cannot_share_a_folder(runs):
    def rival():
        with pytest.raises(cort_jax.UserError, match="Another run is using"):
            runs.train("run.steps=9", functions=[lengths])

    assert column(runs.train(functions=[on_call(2, rival, lengths)]), "step") == [1, 2]


def test_a_run_in_a_bucket_works_in_a_copy_and_yields_to_a_newer_one(runs, monkeypatch):
    """A folder stands in for the bucket."""
    whole = runs.train("run.steps=3", name="whole", functions=[lengths])
    monkeypatch.setattr(storage, "is_remote", lambda _: True)
    run = Path(runs.train("run.steps=1", functions=[lengths]))

    def refused():
        with pytest.raises(cort_jax.UserError, match="holds another run"):
            runs.train("run.seed=1", functions=[lengths])

    runs.train("run.steps=2", functions=[on_call(1, refused, lengths)])
    newer = on_call(1, lambda: runs.train("run.steps=3", functions=[lengths]), lengths)
    with pytest.raises(TrainingError, match="taken over"):
        runs.train("run.steps=3", functions=[newer])
    assert untimed(run / "metrics.jsonl") == untimed(whole / "metrics.jsonl")
    assert same_tensors(saved(run), saved(whole))
    assert (cort_jax.export(run, runs.folder / "model") / "tokenizer.json").exists()


@pytest.mark.parametrize(("owner", "name"), [(Collector, "respond"), (Passes, "gradients")])
def test_an_unforeseen_error_before_the_weights_change_saves_the_step_before(runs, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, on_call(2, lambda: 1 / 0, getattr(owner, name)))
    with pytest.raises(ZeroDivisionError):
        runs.train()
    assert saved_steps(runs.folder / "run") == [1]


def test_half_a_step_is_never_saved(runs, monkeypatch):
    monkeypatch.setattr(Passes, "gradients", on_call(4, lambda: 1 / 0, Passes.gradients))
    with pytest.raises(ZeroDivisionError):
        runs.train("optim.mini_batches=2")
    assert saved_steps(runs.folder / "run") == []


def test_running_out_of_memory_names_the_settings(runs, monkeypatch):
    monkeypatch.setattr(Passes, "gradients", lambda *_: jax.numpy.ones(2**50, "uint8").block_until_ready())
    with pytest.raises(TrainingError, match=r"out of memory.*engine\.remat=true.*parallel\.kind=fsdp"):
        runs.train(rows=RUBRIC_ROWS)


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_as_an_uninterrupted_one(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "endurance.py"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    environment |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    output = subprocess.check_output(
        [sys.executable, script, "kills", "--kills=2", "--json"], env=environment
    )
    [result] = json.loads(output)["kills"]
    assert result["kills"] and result["same_state"] and result["same_logs"]
