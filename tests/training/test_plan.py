import runpy
from pathlib import Path

import pytest

from cort_jax.models.spec import read_spec
from cort_jax.training.config import load_config
from cort_jax.training.memory import estimate
from tests.tiny_models import write_config

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "configs" / "cort" / "qwen3_14b.yaml"


@pytest.fixture
def qwen3_14b(tmp_path):
    shape = runpy.run_path(str(ROOT / "benchmarks" / "workloads.py"))["SHAPES"]["qwen3-14b"]
    return write_config(tmp_path / "model", "qwen3", vocab_size=151_936, **shape)


def test_the_state_of_the_published_parameter_count(qwen3_14b):
    config = load_config(CONFIG, ["engine.dtype=bfloat16", "loss.kl_coef=0.1"])
    parts = estimate(config, read_spec(qwen3_14b), 16)["sampling"]
    assert parts["sampling weights"] == pytest.approx(2 * 14.8e9, rel=0.005)
    assert parts["weights"] + parts["Adam"] + parts["KL reference"] == pytest.approx(
        14 * 14.8e9 / 16, rel=0.005
    )


def test_the_command_needs_no_weights_and_says_what_to_change(cort, qwen3_14b):
    plan = "plan", CONFIG, f"model.name={qwen3_14b}", "--accelerator"
    assert "It fits" in cort(*plan, "H100", "--count", 16)
    assert "set parallel.kind=fsdp" in cort(*plan, "h100", "--count", 16, "parallel.kind=pmap")
    [verdict] = [line for line in cort(*plan, "48", "--count", 16).splitlines() if line.startswith("It ")]
    assert "sampling" in verdict and "engine.cache_tokens" in verdict and "micro_batch" not in verdict
    assert "Did you mean 'h100'" in cort(*plan, "h1000", status=2)
    assert "over 24 devices" in cort(*plan, "h100", "--count", 24, status=2)


def test_the_plan_is_within_a_quarter_of_the_compilers_analysis(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    compare = runpy.run_path(str(ROOT / "benchmarks" / "memory.py"))["compare"]
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
    }
    spec = read_spec(
        write_config(tmp_path, "qwen3", **sizes, head_dim=128, vocab_size=151_936, num_hidden_layers=4)
    )
    rows = compare(load_config(CONFIG, ["engine.dtype=float32"]), spec, 4)
    assert [row["ratio"] for row in rows] == pytest.approx([1, 1], abs=0.25)
