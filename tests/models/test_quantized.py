"""Quantised weights, against plain models that hold the same rounded values."""

import functools

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import cort_jax
from cort_jax.config import load_config
from cort_jax.judges.chat import open_backend
from cort_jax.judges.config import ChatConfig
from cort_jax.models.linear import project
from cort_jax.models.quantized import abstract_quantized, is_quantized, quantize
from cort_jax.runs.load import open_frozen
from tests.engine.plain import relative_error
from tests.tiny_models import VARIANTS, write_config, write_tiny_model
from tests.tiny_runs import ENGINE, Runs, column, same_tensors, saved

LORA = ("lora.rank=2", "optim.lr=1e-2", "credit.kind=uniform")
KINDS = ["int8", "int4"]
WIDE = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16}  # several groups in each row


@pytest.fixture
def wide(tmp_path):
    return Runs(write_tiny_model(tmp_path / "model", **WIDE), tmp_path)


@pytest.mark.parametrize(("kind", "error", "bits"), [("int8", 0.01, 8.125), ("int4", 0.076, 5)])
def test_rounding_error_and_size(kind, error, bits):
    weight = np.random.default_rng(0).standard_normal((3, 200, 256), np.float32)
    weight[0, 0] = 0
    weight[0, 1] = 0.5
    weight[1] *= 1e-6
    found = quantize(weight, kind)
    np.testing.assert_allclose(found.dense()[0, :2], weight[0, :2], rtol=1e-6)
    for original, rounded in zip(weight, found.dense(), strict=True):
        assert 0 < np.linalg.norm(rounded - original) / np.linalg.norm(original) < error
    assert 8 * sum(x.nbytes for x in jax.tree.leaves(found)) == bits * weight.size
    assert jax.eval_shape(lambda: found) == abstract_quantized(weight.shape, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_over_tokens_keeps_no_widened_copy(kind):
    def loop(x, weights):
        return jax.lax.fori_loop(0, 16, lambda _, x: functools.reduce(project, weights, x), x)

    weights = [abstract_quantized((512, 512), kind)] * 12
    memory = jax.jit(loop).lower(np.zeros((8, 512), np.float32), weights).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 3 * 4 * 512 * 512


def check_against_plain_model(runs, kind, *settings):
    """Sampling, replay and gradients are those of an unquantised model with the rounded weights."""
    overrides = [*ENGINE, "lora.rank=2"]
    model = cort_jax.load(runs.model, overrides=[*overrides, f"model.quantize={kind}", *settings])
    plain = cort_jax.load(model.save(runs.folder / "rounded"), overrides=overrides)
    rng = np.random.default_rng(0)
    model.params = plain.params = {name: rng.normal(0, 0.1, x.shape) for name, x in model.params.items()}
    rollouts = model.sample(["Hi"], n=4, max_new_tokens=6)
    expected = np.concatenate(plain.logprobs(rollouts)[0])
    np.testing.assert_allclose(np.concatenate(rollouts[0].logp), expected, atol=2e-4)
    advantages = [np.array([1.0, -1.0, 0.5, 2.0])]
    found, wanted = (jax.device_get(each.gradients(rollouts, advantages)[0]) for each in (model, plain))
    assert relative_error(found, wanted) < 1e-3
    assert any(map(is_quantized, jax.tree.leaves(model.decoder, is_quantized)))


@pytest.mark.parametrize("kind", ["int4", pytest.param("int8", marks=pytest.mark.slow)])
def test_it_computes_what_the_rounded_weights_do(wide, kind):
    check_against_plain_model(wide, kind)


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_family(tmp_path, variant):
    check_against_plain_model(Runs(write_tiny_model(tmp_path / "model", variant), tmp_path), "int4")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_shards(wide, kind):
    check_against_plain_model(wide, kind, "parallel.kind=fsdp", "parallel.devices=4", "parallel.tensor=2")


@pytest.mark.slow
@pytest.mark.usefixtures("traced_once")
def test_a_run_resumes_exactly_and_exports_what_it_trained(runs):
    settings = *LORA, "loss.kl_coef=0.1"
    whole = runs.train(*settings, "model.quantize=int4", name="whole")
    runs.train(*settings, "model.quantize=int4", "run.steps=1")
    with pytest.raises(cort_jax.UserError, match=r"model\.quantize"):
        runs.train(*settings, "model.quantize=int8")
    run = runs.train(*settings)
    assert same_tensors(saved(run), saved(whole))
    assert column(run, "kl")[0] == 0 < column(run, "kl")[1]

    merged = cort_jax.export(run, runs.folder / "merged")
    [rollout] = cort_jax.load(run).sample(["Hi"], max_new_tokens=6)
    np.testing.assert_allclose(cort_jax.load(merged).logprobs([rollout])[0][0], rollout.logp[0], atol=2e-4)
    assert "merged into the base as it was trained on: rounded to int4" in (merged / "README.md").read_text()
    adapter = cort_jax.export(run, runs.folder / "adapter", adapter=True)
    assert len(load_file(adapter / "adapter_model.safetensors")) == 28
    assert "rounds it to int4" in (adapter / "README.md").read_text()


def test_judges_and_teachers_are_quantised_on_their_own(runs):
    def kinds(decoder):
        return {str(x.codes.dtype) for x in jax.tree.leaves(decoder, is_quantized) if is_quantized(x)}

    plain, small = (open_backend(ChatConfig(model=str(runs.model), quantize=kind)) for kind in (None, "int4"))
    assert kinds(small.decoder) == {"uint8"}
    assert not kinds(plain.decoder)
    assert plain.identity != small.identity  # so that they share no cached verdict
    config = load_config(runs.config("credit.kind=distill", "credit.teacher_quantize=int8"))
    assert kinds(open_frozen(str(runs.model), config)[1]().decoder) == {"int8"}


def test_mistakes_are_named(wide):
    with pytest.raises(cort_jax.UserError, match=r"Set lora\.rank=16"):
        wide.train("model.quantize=int4")
    assert not (wide.folder / "run").exists()
    with pytest.raises(cort_jax.UserError, match=r"Set lora\.rank=16"):
        _ = cort_jax.load(wide.model, overrides=["model.quantize=int8"]).params
    with pytest.raises(cort_jax.UserError, match=r"groups of int4. Choose from \[1, 2\]"):
        cort_jax.load(
            wide.model, overrides=["model.quantize=int4", "parallel.devices=4", "parallel.tensor=4"]
        )
    with pytest.raises(cort_jax.UserError, match="not a server's"):
        load_config({"reward": {"judge": {"model": "m", "url": "http://127.0.0.1/v1", "quantize": "int4"}}})
    folder = write_config(wide.folder / "awq", quantization_config={"quant_method": "awq"})
    with pytest.raises(cort_jax.UserError, match=r"awq.*model\.quantize"):
        cort_jax.load(folder)
