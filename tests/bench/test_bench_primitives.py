"""`cort bench --primitives` at tiny sizes, with made-up rates and times."""

import json

import jax.numpy as jnp
import pytest

import cort_jax
from cort_jax.bench import primitive_cases, primitives
from cort_jax.bench.floors import Rates
from cort_jax.bench.measuring import Timing
from cort_jax.bench.primitive_cases import Size, describe_reduction, sizes_on

TINY = Size(prompts=2, tokens=12, logits=(6, 8, 20))


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(primitives, "sizes_on", lambda _: {"papers": TINY, "ten_times": TINY})
    monkeypatch.setattr(primitives, "measure_rates", lambda _: Rates(flops=1e3, bandwidth=1e4))
    monkeypatch.setattr(primitives, "time_call", lambda function: Timing(2.0, 3.0, function()))


def public_primitives():
    homes = [names for module, names in cort_jax._HOMES.items() if module.startswith("kernels.")]
    return {name for names in homes for name in names if not isinstance(getattr(cort_jax, name), type)}


def test_every_public_primitive_is_checked_and_set_beside_its_limit(cort, tmp_path, monkeypatch):
    monkeypatch.setattr(primitive_cases, "_MOST_NUMPY_OPERATIONS", 1000)
    printed = cort("bench", "--primitives", "--json", "bench.json")
    assert "token_logprobs is reduced" in printed
    assert "NumPy checks 1 in 2 results" in printed
    results = json.loads((tmp_path / "bench.json").read_text())
    assert results.keys() - {"setup", "rates", "notes"} == public_primitives() <= set(cort_jax.__all__)
    assert all(results[name][size]["passed"] for name in public_primitives() for size in sizes_on("cpu"))
    advantages = results["group_advantages"]["papers"]
    assert (advantages["bound_by"], advantages["reached"]) == ("bandwidth", 2 * 2 * 8 * 4 / 1e4 / 2)
    logprobs = results["token_logprobs"]["papers"]
    assert (logprobs["bound_by"], logprobs["reached"]) == ("arithmetic", 2 * 6 * 8 * 20 / 1e3 / 2)


def test_wrong_primitives_fail_the_command_and_are_saved(cort, tmp_path, monkeypatch):
    wrong = {
        "dpo_loss": lambda *logp: jnp.full_like(logp[0], jnp.nan),
        "token_advantages": lambda advantages, weights: 1.001 * advantages[..., None] * weights,
        "token_contrast": lambda logp, other, mask: ((logp - other) * mask)[None],
    }
    for name, function in wrong.items():
        monkeypatch.setitem(vars(cort_jax), name, function)
    error = cort("bench", "--primitives", "--json", "bench.json", status=1)
    assert "NumPy versions: dpo_loss, token_advantages, token_contrast." in error
    results = json.loads((tmp_path / "bench.json").read_text())
    assert {name for name in public_primitives() if not results[name]["papers"]["passed"]} == set(wrong)


def test_only_a_cpu_gets_a_reduced_size():
    assert [describe_reduction(size) for size in sizes_on("gpu").values()] == [None, None]
    assert all(map(describe_reduction, sizes_on("cpu").values()))
    assert [size.prompts for size in sizes_on("cpu").values()] == [64, 640]


def test_a_model_is_refused(cort):
    assert "runs no model" in cort("bench", "--primitives", "--model", "small", status=2)
