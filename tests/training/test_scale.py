"""`pmap`, `fsdp` and two real processes, each against one device."""

import json
import os
import shutil
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.training.loop import take_step
from tests.engine.plain import relative_error
from tests.tiny_runs import RUBRIC_ROWS, column, loaded, read, saved

pytestmark = pytest.mark.usefixtures("traced_once")

# Without clipping, Adam's first moment is a fixed sum of the steps' gradients.
SETTINGS = (
    "optim.max_grad_norm=null",
    "optim.lr=0",
    "rollout.prompts=3",
    "credit.kind=cort",
    "credit.ramp_steps=0",
)
FSDP = ("parallel.kind=fsdp", "parallel.devices=4")
REWARD = """
import os, signal

def length(prompts, completions, **_):
    if "PROCESS" in os.environ:
        with open(__file__ + os.environ["PROCESS"], "a") as log:
            print(len(prompts), file=log)
        if os.environ["PROCESS"] == "1":
            signal.raise_signal(signal.SIGTERM)
    return [None if text.startswith("=") else len(text) for text in completions]
"""


def assert_same_gradients(run, expected):
    assert relative_error(saved(run, "adam_mu"), saved(expected, "adam_mu")) < 1e-4
    assert column(run, "grad_norm") == pytest.approx(column(expected, "grad_norm"), rel=1e-4)
    responses = [[line["responses"] for line in read(each / "samples.jsonl")] for each in (run, expected)]
    assert responses[0] == responses[1] and len(set(map(len, responses[0][0]))) > 2


def in_two_processes(config, folder, status):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config["parallel"] |= {"devices": None, "processes": 2, "coordinator": address}
    (folder / "config.yaml").write_text(json.dumps(config))
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "HF_HUB_OFFLINE": "1"}
    environment |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "cort_jax", "train", folder / "config.yaml"]
    processes = [
        subprocess.Popen(
            [*command, f"parallel.process={n}"],
            env=environment | {"PROCESS": n},
            stdout=subprocess.PIPE,
            text=True,
        )
        for n in "01"
    ]
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * 2
    return outputs


@pytest.mark.slow
def test_one_run_passes_through_every_layout_with_one_devices_gradients(runs):
    """Each layout restores the one before. Only the second process gets SIGTERM, and both save and exit."""
    (runs.folder / "reward.py").write_text(REWARD)
    reward = "reward.kind=function", f"reward.functions=['{runs.folder}/reward.py:length']"
    settings = *SETTINGS, *reward, f"data.train={runs.file(RUBRIC_ROWS)}"
    layouts = [("parallel.devices=4",), FSDP, None, FSDP, ("parallel.devices=4",)]
    for step, layout in enumerate(layouts, 1):
        expected = runs.train(*settings, f"run.steps={step}", name="one", rows=None)
        if layout:
            runs.train(*settings, *layout, f"run.steps={step}", rows=None)
        else:
            first, second = in_two_processes(runs.config(*settings, *FSDP, "run.steps=9"), runs.folder, 143)
            assert "Saved step 3" in first and "step" not in second
            assert [(runs.folder / f"reward.py{n}").read_text() for n in "01"] == ["8\n", "16\n"]
        assert_same_gradients(runs.folder / "run", expected)
    assert column(runs.folder / "run", "step") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("resumed", [False, True])
def test_under_fsdp_a_device_holds_a_quarter_of_the_state(runs, resumed):
    if resumed:
        runs.train("run.steps=1")
    setup, model, optimizer = loaded(runs.config(*FSDP))
    for _ in range(2):
        leaves = jax.tree.leaves((model.decoder, optimizer.state))
        own = sum(leaf.addressable_shards[0].data.nbytes for leaf in leaves)
        assert own / sum(leaf.nbytes for leaf in leaves) == pytest.approx(0.25, abs=0.001)
        take_step(setup, model, optimizer)


def test_fsdp_refuses_a_count_that_would_shard_nothing(runs):
    with pytest.raises(cort_jax.UserError, match="over 3 devices"):
        runs.train("parallel.kind=fsdp", "parallel.devices=3")


@pytest.mark.parametrize("name", ["full", "lora"])
def test_a_run_of_format_1_resumes_and_exports(tmp_path, monkeypatch, request, name):
    """The fixture is never made again: it stands for what users have stored."""
    from safetensors.numpy import load_file

    monkeypatch.chdir(
        shutil.copytree(request.config.rootpath / "tests" / "fixtures" / "format_1", tmp_path / "x")
    )
    exported = load_file(cort_jax.export(name, "exported") / "model.safetensors")
    expected = json.loads((tmp_path / "x" / "expected.json").read_text())[name]
    assert sum(np.abs(x).sum(dtype=float) for x in exported.values()) == pytest.approx(
        expected["sum"], rel=1e-7
    )
    config = load_config(f"{name}/config.yaml", ["run.steps=3"])
    run = cort_jax.train(config.model_dump(exclude_unset=True))
    assert column(run, "step") == [1, 2, 3]
    assert column(run, "grad_norm")[-1] == pytest.approx(expected["next_grad_norm"], rel=1e-3)
