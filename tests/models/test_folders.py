import json

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cort_jax import UserError
from cort_jax.models.hub import load_decoder, open_model, write_model
from cort_jax.models.spec import read_spec
from cort_jax.models.weights import named_tensors
from tests.tiny_models import EOS, TOKENS, write_config, write_tiny_model


def load(folder):
    return dict(named_tensors(load_decoder(open_model(str(folder)), np.asarray)))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gemma2"}, "architecture 'gemma2'"),
        ({"model_type": "qwen3_moe"}, "architecture 'qwen3_moe'"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised"),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0}}, "'yarn'"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}}, "'dynamic'"),
        ({"rope_parameters": {"rope_type": "spiral", "rope_theta": 1e4}}, "spiral"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_a_setting_that_would_not_be_honoured_is_refused_by_name(changes, named, tmp_path):
    with pytest.raises(UserError, match=named):
        read_spec(write_config(tmp_path, **changes))


@pytest.mark.parametrize(
    "spelling", [{"rope_theta": 16.0}, {"rope_parameters": {"rope_type": "default", "rope_theta": 16.0}}]
)
def test_rope_theta_is_read_in_both_spellings(spelling, tmp_path):
    assert read_spec(write_config(tmp_path, **spelling)).frequencies == (1, 0.5, 0.25, 0.125)


@pytest.mark.parametrize(
    ("generation", "stops"),
    [({"eos_token_id": [7, 9]}, (7, 9, EOS)), ({"eos_token_id": 0}, (0, EOS)), ({}, (2, EOS))],
)
def test_generation_stops_on_the_tokenizers_and_the_generation_configs_ids(generation, stops, tmp_path):
    write_tiny_model(tmp_path, eos_token_id=2)
    (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    assert open_model(str(tmp_path)).stop_ids == stops


def test_rows_past_the_tokenizer_are_not_in_the_vocabulary(tmp_path):
    assert open_model(str(write_tiny_model(tmp_path, vocab_size=320))).vocabulary == TOKENS


@pytest.mark.parametrize("variant", ["llama_tied", "llama_biases_linear_rope"])
def test_bfloat16_weights_load_as_float32_and_survive_a_sharded_export(variant, tmp_path):
    source = write_tiny_model(tmp_path / "source", variant, jnp.bfloat16)
    write_model(open_model(str(source)), load(source).items(), tmp_path / "export", shard_bytes=40_000)
    assert len(list((tmp_path / "export").glob("*.safetensors"))) > 1
    original, exported = load_file(source / "model.safetensors"), load(tmp_path / "export")
    assert exported.keys() == original.keys()
    for name, tensor in original.items():
        np.testing.assert_array_equal(exported[name], tensor.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "config.json: cannot read"),
        ("config.json", "[]", "JSON object"),
        ("generation_config.json", "{", "generation_config.json: cannot read"),
        ("tokenizer*", None, "no tokenizer"),
        ("tokenizer.json", "{}", "cannot read the tokenizer"),
        ("model.safetensors", None, "cannot read the weights"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1", "cannot read the weights"),
    ],
)
def test_a_missing_or_broken_file_is_named(file, content, message, tmp_path):
    for path in write_tiny_model(tmp_path).glob(file):
        path.unlink()
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"tie_word_embeddings": False}, "lm_head.weight.*missing"), ({"intermediate_size": 64}, r"\(32, 48\)")],
)
def test_weights_that_do_not_fit_the_config_are_refused(changes, message, tmp_path):
    write_config(write_tiny_model(tmp_path), **changes)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_a_tied_model_may_store_its_head_only_as_a_copy(tmp_path):
    path = write_tiny_model(tmp_path) / "model.safetensors"
    tensors = load_file(path)
    save_file({**tensors, "lm_head.weight": tensors["model.embed_tokens.weight"].copy()}, path)
    assert load(tmp_path).keys() == tensors.keys()
    save_file({**tensors, "lm_head.weight": -tensors["model.embed_tokens.weight"]}, path)
    with pytest.raises(UserError, match="tie_word_embeddings"):
        load(tmp_path)
