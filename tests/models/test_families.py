import json

import jax.numpy as jnp
import numpy as np
import pytest

from cort_jax.models.hub import load_decoder, open_model, write_model
from cort_jax.models.weights import named_tensors
from tests.models.comparison import (
    PROMPT,
    RECORDED,
    engine_results,
    largest_difference,
    tolerance,
    transformers_results,
)
from tests.tiny_models import VARIANTS, write_tiny_model

_SLOW = ("qwen3_yarn", "smollm3", "olmo3", "granite3", "qwen3_moe", "qwen3_5")  # the others cover their code
_SLOW += ("gemma4_moe", "gemma4_unified")


@pytest.mark.parametrize(
    "variant", [pytest.param(name, marks=[pytest.mark.slow] * (name in _SLOW)) for name in VARIANTS]
)
def test_scoring_and_cached_decoding_match_recorded_transformers(variant, tmp_path):
    expected = json.loads(RECORDED.read_text())[variant]
    assert largest_difference(engine_results(write_tiny_model(tmp_path, variant)), expected) < tolerance(
        variant
    )


@pytest.mark.peers
@pytest.mark.parametrize("variant", VARIANTS)
def test_scoring_and_cached_decoding_match_live_transformers(variant, tmp_path):
    expected = transformers_results(write_tiny_model(tmp_path, variant))
    assert largest_difference(json.loads(RECORDED.read_text())[variant], expected) < 1e-4
    assert largest_difference(engine_results(tmp_path), expected) < tolerance(variant)


@pytest.mark.peers
def test_smollm2_and_its_export_match_transformers(smollm2, tmp_path):
    files = open_model(smollm2)
    messages = [{"role": "user", "content": "Describe a lighthouse to someone who has never seen the sea."}]
    text = files.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    prompt = files.tokenizer.encode(text)
    response = files.tokenizer.encode("A tall tower whose turning lamp warns 12 ships at night.<|im_end|>")
    expected = transformers_results(smollm2, prompt, response)
    difference = largest_difference(engine_results(smollm2, prompt, response), expected)
    print(f"Largest log-probability difference on {smollm2}: {difference:.1e}")
    assert difference < 1e-3

    write_model(files, named_tensors(load_decoder(files, np.asarray)), tmp_path)
    assert largest_difference(transformers_results(tmp_path, prompt, response), expected) < 1e-4


@pytest.mark.peers
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("dtype", "shard_bytes"), [(np.float32, 10**9), (jnp.bfloat16, 40_000)])
def test_an_export_reloads_in_transformers_with_the_same_logits_and_tying(
    variant, dtype, shard_bytes, tmp_path
):
    import torch
    from transformers import AutoModelForCausalLM

    files = open_model(str(write_tiny_model(tmp_path / "source", variant, dtype)))
    write_model(files, named_tensors(load_decoder(files, np.asarray)), tmp_path / "export", shard_bytes)

    source = AutoModelForCausalLM.from_pretrained(tmp_path / "source", dtype=torch.float32)
    export, report = AutoModelForCausalLM.from_pretrained(tmp_path / "export", output_loading_info=True)
    assert not any(report.values())
    assert export.dtype == torch.float32
    assert (export.lm_head.weight is export.model.embed_tokens.weight) == files.spec.tied
    tokens = torch.tensor([PROMPT])
    torch.testing.assert_close(export(tokens).logits, source(tokens).logits)
