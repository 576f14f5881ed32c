"""Without a `run.dir`, each experiment has a folder of its own."""

import functools
import subprocess
import sys

import optax
import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.training.default_folder import with_folder
from cort_jax.training.from_python import FromPython
from tests.tiny_runs import RUBRIC_ROWS, column, lengths, saved_steps


def folder(*overrides, **given):
    from cort_jax.training.default_folder import with_folder
    from cort_jax.training.from_python import FromPython

    return with_folder(load_config({}, overrides), FromPython(**given)).run.dir


def scaled(completions, by, **_):
    return [by * len(text) for text in completions]


def scaled_by(factor):
    return lambda completions, **_: [factor * len(text) for text in completions]


def test_a_second_experiment_starts_anew_and_the_first_still_resumes(runs, traced_once, monkeypatch):
    monkeypatch.chdir(runs.folder)

    def train(*overrides):
        config = runs.config(*overrides)
        del config["run"]["dir"]
        return cort_jax.train(config, rows=iter(RUBRIC_ROWS), reward_functions=[lengths])

    first = train("run.steps=1")
    second = train("run.steps=2", "optim.lr=0.002")
    assert first != second and column(second, "lr") == [0.002, 0.002] and saved_steps(first) == [1]
    [before] = column(first, "seconds")
    assert train("run.steps=2") == first and column(first, "seconds")[0] == before
    assert column(first, "lr") == [0.001, 0.001]


def test_whatever_changes_the_result_changes_the_folder():
    rewards = [
        *(lambda **_: [0], lambda **_: [1]),
        *map(scaled_by, (1, 2)),
        *(functools.partial(scaled, by=by) for by in (1, 2)),
    ]
    folders = [
        *map(folder, ("loss.kind=dapo", "run.seed=1", "data.train=a.jsonl", "engine.dtype=bfloat16")),
        *(folder(rows=[{"prompt": prompt}]) for prompt in "ab"),
        *(folder(eval_rows=[{"prompt": prompt}]) for prompt in "ab"),
        *(folder(reward_functions=[each]) for each in rewards),
        *(folder(optimizer=optax.chain(optax.clip(1), optax.adamw(rate))) for rate in (0.1, 0.2)),
        folder(),
    ]
    assert len(set(folders)) == len(folders)


@pytest.mark.parametrize(
    "key", ["run.steps=7", "run.save_every=3", "parallel.devices=2", "engine.remat=true"]
)
def test_a_longer_run_or_another_machine_keeps_the_folder(key):
    assert folder(key) == folder()


def with_code():
    def reward(completions, **_):
        return [text in {"a", "b", "c", "d"} for text in completions]

    from tests.tool_model import Game

    code = {"reward_functions": [reward], "environment_factory": Game, "optimizer": optax.adam(0.1)}
    return folder(rows=[{"tags": set("abcd"), "object": object()}], **code)


@pytest.mark.slow
def test_another_process_finds_the_same_folder(request):
    command = [sys.executable, "-c", f"from {__name__} import with_code; print(with_code())"]
    printed = subprocess.check_output(command, cwd=request.config.rootpath, text=True)
    assert printed.strip() == with_code()


def test_an_edited_reward_file_or_constant_is_another_experiment(tmp_path):
    def folder(settings, **given):
        return with_folder(load_config(settings), FromPython(**given)).run.dir

    file, found = tmp_path / "mine.py", []
    for word in ("a", "b", "a"):
        source = f"WORDS = ['{word}']\ndef reward(completions, **_): return [c in WORDS for c in completions]"
        file.write_text(source)
        named = folder({"reward": {"functions": [f"{file}:reward"]}})
        exec(source, scope := {})
        found.append((named, folder({}, reward_functions=[scope["reward"]])))
    assert found[0] == found[2] and not set(found[0]) & set(found[1])
