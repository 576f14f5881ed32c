import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import cort_jax
from cort_jax.models.lora import new_adapter
from tests.engine.plain import relative_error
from tests.tiny_runs import ENGINE, column, loaded, made_up_rollout, same_tensors, saved

pytestmark = pytest.mark.usefixtures("traced_once")

LORA = ("lora.rank=2", "lora.alpha=6", "optim.lr=1e-2")
PROMPT, RESPONSE = [5, 6, 7], [40, 41, 42, 43]


def logp(source):
    model = cort_jax.load(source, overrides=ENGINE)
    return model.logprobs([made_up_rollout([RESPONSE])], prompts=[PROMPT])[0][0]


@pytest.mark.slow
def test_the_adapters_gradient_is_the_full_gradient_through_the_chain_rule(runs):
    settings = "run.steps=1", "optim.max_grad_norm=null"
    full = saved(runs.train(*settings, name="full"), "adam_mu")
    run = runs.train(*settings, *LORA)
    start, found = new_adapter(cort_jax.load(run).policy.files.spec, 0), saved(run, "adam_mu")
    expected = {
        name.replace("lora_A", "lora_B"): 3 * full[name.replace("lora_A.", "")] @ a.T
        for name, a in start.items()
        if "lora_A" in name
    }
    assert len(expected) == 14 and found.keys() == start.keys()
    assert relative_error({name: found[name] for name in expected}, expected) < 1e-4


def test_it_resumes_exactly_and_its_merged_export_gives_its_log_probabilities(runs):
    whole = runs.train(*LORA, "loss.kl_coef=0.1", name="whole")
    runs.train(*LORA, "loss.kl_coef=0.1", "run.steps=1")
    run = runs.train(*LORA, "loss.kl_coef=0.1")
    assert same_tensors(saved(run), saved(whole))
    assert column(run, "kl")[0] == 0 < column(run, "kl")[1] == column(whole, "kl")[1]
    merged = cort_jax.export(run, runs.folder / "merged")
    np.testing.assert_allclose(logp(merged), logp(run), atol=1e-4)
    assert np.abs(logp(run) - logp(runs.model)).max() > 0.01
    base, new = (load_file(folder / "model.safetensors") for folder in (runs.model, merged))
    assert {name for name in base if (base[name] != new[name]).any()} == {n for n in base if "_proj" in n}


def test_the_bfloat16_base_is_the_reference_at_no_extra_memory(runs):
    _, model, _ = loaded(runs.config(*LORA, "loss.kl_coef=0.1", "engine.dtype=bfloat16"))
    leaves = zip(jax.tree.leaves_with_path(model.decoder), jax.tree.leaves(model.reference()), strict=True)
    for (path, weight), reference in leaves:
        frozen = "lora" not in str(path)
        assert (weight is reference) == frozen and weight.dtype == ("bfloat16" if frozen else "float32")


@pytest.mark.slow
def test_sharding_changes_no_gradient(runs):
    one = runs.train(*LORA, name="one")
    sharded = runs.train(*LORA, "parallel.kind=fsdp", "parallel.devices=4")
    assert relative_error(saved(sharded, "adam_mu"), saved(one, "adam_mu")) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["dpo", "sft"])
def test_it_learns_from_given_responses(runs, objective):
    rows = [{"prompt": "Say.", "chosen": "12", "rejected": "==", "response": "12"}]
    run = runs.train(
        *LORA, f"objective={objective}", "run.steps=4", "lora.targets=[v_proj, down_proj]", rows=rows
    )
    assert column(run, "loss")[-1] < column(run, "loss")[0] - 0.01
    assert len(saved(run)) == 8


def test_mistakes_are_named(runs):
    with pytest.raises(cort_jax.UserError, match="has no adapter"):
        cort_jax.export(runs.train(), runs.folder / "adapter", adapter=True)
    with pytest.raises(cort_jax.UserError, match=r"Set lora\.rank"):
        runs.train("lora.alpha=8")


@pytest.mark.peers
def test_peft_and_transformers_reproduce_the_exports(runs):
    import torch
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM

    run = runs.train(*LORA, "lora.targets=[q_proj, v_proj, down_proj]")
    adapter = AutoPeftModelForCausalLM.from_pretrained(cort_jax.export(run, runs.folder / "a", adapter=True))
    merged = AutoModelForCausalLM.from_pretrained(cort_jax.export(run, runs.folder / "m"))
    with torch.no_grad():
        first, second = (model(torch.tensor([PROMPT + RESPONSE])).logits[0] for model in (adapter, merged))
    np.testing.assert_allclose(first, second, atol=1e-4)
    np.testing.assert_allclose(first.log_softmax(-1)[range(2, 6), RESPONSE], logp(run), atol=1e-4)
    assert np.abs(logp(run) - logp(runs.model)).max() > 0.01
