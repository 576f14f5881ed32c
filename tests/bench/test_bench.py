import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cort_jax.bench import checks, run
from cort_jax.bench.floors import Rates, forward_costs, sampling_costs
from cort_jax.bench.timings import Timing
from cort_jax.bench.workload import SHAPES
from cort_jax.engine import cudnn, decode, forward
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.models.weights import parameter_count
from tests.engine import plain

SMALL_PASSES = EngineConfig(dtype="float32", micro_batch_tokens=1024, buckets=1)


@pytest.mark.parametrize(
    ("name", "billions"),
    [("qwen2.5-0.5b", 0.494), ("qwen2.5-1.5b", 1.54), ("qwen3-4b", 4.02), ("qwen3-14b", 14.8)],
)
def test_the_shapes_have_the_published_parameter_counts(name, billions):
    assert parameter_count(SHAPES[name]) / 1e9 == pytest.approx(billions, rel=0.004)


def test_the_floors_of_the_4b_shape_match_the_usual_rules_of_thumb():
    spec = SHAPES["qwen3-4b"]
    assert Rates(1e15, 1).seconds(forward_costs(spec, [(0, [10] * 100)])) == pytest.approx(8.04e-3, rel=0.01)
    assert Rates(1e30, 3e12).seconds(sampling_costs(spec, [(0, [30, 5])], "bfloat16")) == pytest.approx(
        0.0804, rel=0.01
    )


def test_bad_input_is_refused_before_any_work(cort):
    assert "Did you mean 'qwen3-4b'" in cort("bench", "--model", "qwen3-4", status=2)
    assert "engine.remat" in cort("bench", "remat=true", status=2)
    assert "needs a TPU" in cort("bench", "engine.attention=splash", status=2)


@pytest.mark.slow
def test_the_command_checks_and_times_without_a_network(cort, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)
    assert "A whole step" in cort("bench", "--json", "bench.json")
    results = json.loads((tmp_path / "bench.json").read_text())
    assert [0 <= check["error"] < 1e-3 for check in results["checks"][:6]] == [True] * 6
    assert [timing["phase"] for timing in results["timings"]] == ["sample", "replay", "update"]
    assert all(timing["floor_seconds"] > 0 for timing in results["timings"])


@pytest.mark.slow
def test_faults_in_the_sampler_fail_the_command_and_are_saved(cort, tmp_path, monkeypatch):
    monkeypatch.setattr(decode, "choose_token", lambda key, logits, *_: logits.argmax())
    monkeypatch.setattr(decode, "move_pages", lambda cache, sources, targets: cache)
    monkeypatch.setattr(run, "run_timings", lambda *_: [Timing("sample", 1, 1, 1, 1)])
    monkeypatch.setattr(run.jax, "local_devices", lambda: run.jax.devices()[:1])
    assert "greedy log-probs" in cort("bench", "--json", "bench.json", status=1)
    errors = {
        check["name"]: check["error"] for check in json.loads((tmp_path / "bench.json").read_text())["checks"]
    }
    assert errors["gradients"] < 1e-3
    assert min(errors["greedy log-probs"], errors["sampled mean"]) > 0.15  # so bfloat16's limit sees them too


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["cudnn", "splash"])
def test_an_accelerators_programs_give_the_plain_results(monkeypatch, kernel):
    """On the CPU, with XLA's attention in cuDNN's place and with splash interpreted."""
    monkeypatch.setattr(cudnn, "IMPLEMENTATION", "xla")
    monkeypatch.setattr(forward, "device_kernel", lambda *_: kernel)
    devices = Devices(plain.on(1).devices)
    devices.platform = "gpu"
    found = list(checks.run_checks(SHAPES["small"], SMALL_PASSES, devices))
    assert [check.error < 1e-3 for check in found[:6]] == [True] * 6 and found[6].passed


@pytest.mark.slow
def test_the_benchmark_of_a_step_runs():
    script = Path(__file__).parents[2] / "benchmarks" / "step.py"
    command = [sys.executable, script, "--model", "small", "--steps", "1", "--trainers", "cort", "--json"]
    [row] = json.loads(subprocess.check_output(command))["median_seconds"]
    assert row["tokens"] == 2 * 8 * 64 and row["step"] > row["replay"] > 0
