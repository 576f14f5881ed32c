import json
import runpy
from pathlib import Path

import pytest

from cort_jax.bench.workload import SHAPES
from cort_jax.config import load_config
from cort_jax.training.memory import estimate

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "configs" / "cort" / "qwen3_14b.yaml"


@pytest.fixture
def qwen3_14b(tmp_path):
    settings = runpy.run_path(str(ROOT / "benchmarks" / "workloads.py"))["qwen_config"](SHAPES["qwen3-14b"])
    (tmp_path / "config.json").write_text(json.dumps(settings))
    return tmp_path


def test_the_state_of_the_published_parameter_count():
    config = load_config(CONFIG, ["engine.dtype=bfloat16", "loss.kl_coef=0.1"])
    parts = estimate(config, SHAPES["qwen3-14b"], 16, 70 * 2**30)["sampling"]
    assert parts["sampling weights"] == pytest.approx(2 * 14.8e9, rel=0.005)
    assert parts["weights"] + parts["Adam"] + parts["KL reference"] == pytest.approx(
        14 * 14.8e9 / 16, rel=0.005
    )


def test_each_optimisers_state_is_counted():
    def state(kind):
        config = load_config(CONFIG, [f"optim.kind={kind}"])
        return 16 * estimate(config, SHAPES["qwen3-14b"], 16, 70 * 2**30)["update"][kind.title()]

    assert state("muon") == pytest.approx(4 * 13.2e9 + 8 * 1.56e9, rel=0.005)  # the layers, and both tables
    assert 0 < state("adafactor") < 0.002 * 4 * 14.8e9


def test_the_command_needs_no_weights_and_says_what_to_change(cort, qwen3_14b):
    plan = "plan", CONFIG, f"model.name={qwen3_14b}", "--accelerator"
    assert "It fits" in cort(*plan, "H100", "--count", 16)
    assert "set parallel.kind=fsdp" in cort(*plan, "h100", "--count", 16, "parallel.kind=pmap")
    small = *plan, "56", "--count", 16
    assert "It fits" in cort(*small)  # the cache shrinks to what is free
    too_large = cort(*small, "engine.cache_tokens=9000000", "parallel.tensor=2")
    [verdict] = [line for line in too_large.splitlines() if line.startswith("It ")]
    assert "sampling" in verdict and "engine.cache_tokens" in verdict and "micro_batch" not in verdict
    assert "Set parallel.tensor=2" in cort(
        *plan, "48", "--count", 16
    )  # alone, the compiler needs 47.4 of 43.2
    assert "Choose from [1, 2, 4, 8]" in cort(*plan, "h100", "--count", 16, "parallel.tensor=16", status=2)
    assert "Did you mean 'h100'" in cort(*plan, "h1000", status=2)
    assert "over 24 devices" in cort(*plan, "h100", "--count", 24, status=2)


def test_devices_that_are_too_small_for_the_model_are_told_to_share_it(cort, qwen3_14b):
    plan = "plan", CONFIG, f"model.name={qwen3_14b}", "engine.micro_batch_tokens=6144", "--accelerator", "v5e"
    *_, advice, verdict = cort(*plan, "--count", 64).splitlines()
    assert advice.startswith("Set parallel.tensor=8") and verdict == "Then it fits."
    assert "does not fit in sampling" in cort(*plan, "--count", 64, "parallel.tensor=2")


def test_the_plan_counts_on_the_share_that_the_user_gave_jax(cort, qwen3_14b, monkeypatch):
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.5")
    assert "39.5  of 79" in cort(
        "plan", CONFIG, f"model.name={qwen3_14b}", "--accelerator", "h100", "--count", 16
    )
