import math
from pathlib import Path

import pytest
import yaml

from cort_jax import UserError
from cort_jax.config import load_config
from cort_jax.intervals import mean_interval
from cort_jax.rewards.build import Rewards

CLEAN = "optim:\n  lr: 2.0e-5\nprompt:\n  system: Café\n"
CONFIGS = (Path(__file__).parents[1] / "configs").rglob("*.yaml")
SHIPPED = sorted(path for path in CONFIGS if path.parent.name not in ("qubric", "c2"))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_every_shipped_config_loads_and_survives_saving(path):
    config = load_config(path)
    assert config.data.train
    assert callable(Rewards().build(config.reward))
    assert load_config(yaml.safe_load(yaml.safe_dump(config.model_dump(mode="json")))) == config


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("2.0e-5", "2e-5  # no dot").encode(),
        f"---\n{CLEAN}loss:\n  # kind: dapo\n".encode(),
    ],
    ids=["clean", "bom", "utf16", "crlf", "exponent", "empty_section"],
)
def test_a_config_reads_the_same_however_it_was_saved(content, tmp_path):
    (tmp_path / "c.yaml").write_bytes(content)
    config = load_config(tmp_path / "c.yaml")
    assert (config.optim.lr, config.prompt.system, config.loss.kind) == (2e-5, "Café", "grpo")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds sections"),
        (CLEAN + "optim:\n  epochs: 2\n", "line 5 repeats 'optim'"),
        ("optim:\n\tlr: 1\n", "not valid YAML"),
        ("run: {dir: 2026-13-45}", "not valid YAML"),
        ("optim: {lr: 0,001}", "optim"),
        ("rollout: {temprature: 1}", "Did you mean 'temperature'"),
        ("credit: {eta: 2}", "credit.eta"),
        ("rollout: {min_new_tokens: 300}", "min_new_tokens is over"),
        ("rollout: {votes: 16}", "majority or consensus"),
        ("optim: {mini_batches: 5}", "groups stay whole"),
    ],
)
def test_a_bad_config_names_its_file_and_its_fault(content, message, tmp_path):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(UserError, match=rf"(?s)c\.yaml.*{message}"):
        load_config(tmp_path / "c.yaml")


def test_intervals_match_worked_numbers():
    assert mean_interval([1, 2, 3, math.nan]) == pytest.approx((-0.4841, 4.4841), abs=1e-4)  # 2 ± 4.303 / √3
    assert mean_interval([0] * 10, share=True) == pytest.approx((0, 0.2775), abs=1e-4)  # z² / (10 + z²)
    assert all(map(math.isnan, mean_interval([0.5])))
