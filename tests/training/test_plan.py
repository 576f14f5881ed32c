import json
import re
import runpy
from pathlib import Path

import pytest

import cort_jax
from cort_jax.bench.workload import SHAPES
from cort_jax.config import load_config
from cort_jax.engine import passes
from cort_jax.engine.update import accumulate
from cort_jax.training.fitting import Budget, check_fit

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "configs" / "cort" / "qwen3_14b.yaml"
ONE_CARD = "prompt.max_tokens=1024", "rollout.max_new_tokens=2048", "engine.remat=false"
SIXTEEN_CARDS = Budget(SHAPES["qwen3-14b"], (), 16, 70 * 2**30)


def write_shape(parent, name):
    settings = runpy.run_path(str(ROOT / "benchmarks" / "workloads.py"))["qwen_config"](SHAPES[name])
    (parent / name).mkdir()
    (parent / name / "config.json").write_text(json.dumps(settings))
    return parent / name


@pytest.fixture
def qwen3_14b(tmp_path):
    return write_shape(tmp_path, "qwen3-14b")


def test_the_state_of_the_published_parameter_count():
    config = load_config(CONFIG, ["engine.dtype=bfloat16", "loss.kl_coef=0.1"])
    parts = SIXTEEN_CARDS.phases(config)["sampling"]
    assert parts["sampling weights"] == pytest.approx(2 * 14.8e9, rel=0.005)
    assert parts["weights"] + parts["Adam"] + parts["KL reference"] == pytest.approx(
        14 * 14.8e9 / 16, rel=0.005
    )


def test_each_optimisers_state_is_counted():
    def state(kind):
        config = load_config(CONFIG, [f"optim.kind={kind}"])
        return 16 * SIXTEEN_CARDS.phases(config)["update"][kind.title()]

    assert state("muon") == pytest.approx(4 * 13.2e9 + 8 * 1.56e9, rel=0.005)  # the layers, and both tables
    assert 0 < state("adafactor") < 0.002 * 4 * 14.8e9


def suggested(printed):
    return re.search(r"It fits with: (.*)", printed)[1].split()


def test_the_command_needs_no_weights_and_says_what_to_change(cort, qwen3_14b):
    plan = "plan", CONFIG, f"model.name={qwen3_14b}", "--accelerator"
    assert "It fits." in cort(*plan, "H100", "--count", 16)
    assert suggested(cort(*plan, "h100", "--count", 16, "parallel.kind=pmap")) == ["parallel.kind=fsdp"]
    small = *plan, "56", "--count", 16
    assert "It fits." in cort(*small)  # the cache shrinks to what is free
    too_large = cort(*small, "engine.cache_tokens=9000000", "parallel.tensor=2")
    assert "not fit in sampling." in too_large
    assert suggested(too_large) == ["engine.cache_tokens=null"]
    # Alone, the compiler needs 47.4 of 43.2.
    assert suggested(cort(*plan, "48", "--count", 16)) == ["parallel.tensor=2"]
    assert "Choose from [1, 2, 4, 8]" in cort(*plan, "h100", "--count", 16, "parallel.tensor=16", status=2)
    assert "Did you mean 'h100'" in cort(*plan, "h1000", status=2)
    assert "over 24 devices" in cort(*plan, "h100", "--count", 24, status=2)


def test_devices_that_are_too_small_for_the_model_are_told_to_share_it(cort, qwen3_14b):
    plan = "plan", CONFIG, f"model.name={qwen3_14b}", "engine.micro_batch_tokens=6144", "--accelerator", "v5e"
    assert suggested(cort(*plan, "--count", 64)) == ["parallel.tensor=8"]
    assert "does not fit in sampling" in cort(*plan, "--count", 64, "parallel.tensor=2")


@pytest.mark.parametrize(
    ("shape", "card", "given_up"),
    [
        ("qwen2.5-0.5b", "t4", set()),
        ("qwen2.5-1.5b", "T4", {"lora.rank=16"}),
        ("qwen3-8b", "RTX 4090", {"lora.rank=16", "model.quantize=int4"}),
    ],
)
def test_it_gives_up_no_more_than_it_must_and_its_overrides_fit(cort, tmp_path, shape, card, given_up):
    settings = f"model.name={write_shape(tmp_path, shape)}", *ONE_CARD
    plan = "plan", CONFIG, *settings, "--accelerator", card
    overrides = suggested(cort(*plan))
    assert {each for each in overrides if not each.startswith("engine.")} == given_up
    assert "It fits." in cort(*plan, *overrides)


def test_it_says_when_nothing_fits(cort, qwen3_14b):
    assert "No settings make it fit" in cort("plan", CONFIG, f"model.name={qwen3_14b}", "--accelerator", "t4")


@pytest.mark.parametrize(
    ("role", "settings", "key"),
    [
        ("judge", ["reward.judge.model={}"], "reward.judge.quantize"),
        ("teacher", ["credit.kind=distill", "credit.teacher={}"], "credit.teacher_quantize"),
    ],
)
def test_a_second_model_is_counted_and_can_be_quantised(cort, qwen3_14b, tmp_path, role, settings, key):
    small = f"model.name={write_shape(tmp_path, 'qwen2.5-0.5b')}"
    settings = [each.format(qwen3_14b) for each in settings]
    printed = cort("plan", CONFIG, small, *ONE_CARD, *settings, "--accelerator", "rtx4090")
    assert float(re.search(rf"  {role} +(\S+)", printed)[1]) == pytest.approx(2 * 14.8e9 / 2**30, abs=0.1)
    assert any(each.startswith(key) for each in suggested(printed))


def test_a_run_that_cannot_fit_is_refused_before_it_reads_weights(runs, monkeypatch):
    monkeypatch.setattr("cort_jax.engine.devices.Devices.capacity", lambda _: 100_000)
    monkeypatch.setattr("cort_jax.models.hub.safe_open", lambda *_: pytest.fail("it read the weights"))
    with pytest.raises(cort_jax.UserError, match="The run needs over"):
        runs.train()
    assert not (runs.folder / "run" / "run.json").exists()


def test_a_run_that_overflows_only_at_its_longest_is_warned(caplog):
    config = load_config(CONFIG, [*ONE_CARD, "lora.rank=16"])
    check_fit(config, Budget(SHAPES["qwen3-4b"], (), 1, 20 * 2**30, "gpu", 8))
    assert "It fits with: engine." in caplog.text


@pytest.mark.slow
def test_remat_is_used_only_where_the_update_needs_it(runs, monkeypatch, capsys):
    full, lora = (load_config(CONFIG.with_name("grpo.yaml"), each) for each in ([], ["lora.rank=16"]))
    budget = Budget(SHAPES["qwen3-4b"], (), 1, 71 * 2**30)
    assert budget.needs_remat(full) and budget.fits(full) and not budget.needs_remat(lora)

    traced = []
    monkeypatch.setattr(Budget, "needs_remat", lambda *_: True)
    monkeypatch.setattr("cort_jax.engine.devices.Devices.capacity", lambda _: 2**34)
    monkeypatch.setattr(
        passes,
        "accumulate",
        lambda *x, compute: traced.append(compute.remat) or accumulate(*x, compute=compute),
    )
    assert load_config(runs.train("run.steps=1") / "config.yaml").engine.remat is True
    assert traced == [True] and "engine.remat=true" in capsys.readouterr().out


def test_the_plan_counts_on_the_share_that_the_user_gave_jax(cort, qwen3_14b, monkeypatch):
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.5")
    assert "39.5  of 79" in cort(
        "plan", CONFIG, f"model.name={qwen3_14b}", "--accelerator", "h100", "--count", 16
    )
