import json
import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cort_jax import UserError
from cort_jax.models.adapters import write_adapter
from cort_jax.models.families import read_spec
from cort_jax.models.hub import load_decoder, open_model, write_model
from cort_jax.models.spec import Lora
from cort_jax.models.weights import named_tensors
from tests.tiny_models import EOS, TOKENS, VARIANTS, write_config, write_tiny_model
from tests.tiny_tokenizer import CHATML, make_tokenizer


def load(folder):
    return dict(named_tensors(load_decoder(open_model(str(folder)), np.asarray)))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gemma2"}, "architecture 'gemma2'"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "quantised with mxfp4"),
        (VARIANTS["gemma4_shared_keys"] | {"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
        (VARIANTS["gemma4_moe"] | {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ({"model_type": "qwen3_vl"}, "architecture 'qwen3_vl'"),
        (VARIANTS["granite4"] | {"layer_types": ["mamba", "attention"]}, "Mamba"),
        (VARIANTS["granite4"] | {"num_local_experts": 4}, "Granite's experts"),
        (VARIANTS["gemma3"] | {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        (VARIANTS["qwen3_moe"] | {"mlp_only_layers": [0]}, "mlp_only_layers"),
        (VARIANTS["qwen3_5"] | {"layer_types": ["linear_attention"] * 3}, "layer_types"),
        ({"model_type": "qwen3", "architectures": ["Qwen3ForSequenceClassification"]}, "Qwen3ForSequenceCl"),
        ({"model_type": "qwen2", "architectures": ["Qwen2ForProcessRewardModel"]}, "Qwen2ForProcessReward"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised"),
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
    assert read_spec(write_config(tmp_path, **spelling)).ropes[0].frequencies == (1, 0.5, 0.25, 0.125)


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


def test_weights_that_go_unused_are_named_once(tmp_path, caplog):
    path = write_tiny_model(tmp_path) / "model.safetensors"
    extra = ["score.weight", "model.layers.0.self_attn.q_proj.bias", "model.rotary_emb.inv_freq"]
    save_file({**load_file(path), **{name: np.ones(4, np.float32) for name in extra}}, path)
    assert load(tmp_path).keys() == load(tmp_path).keys()
    [tensors] = caplog.messages
    assert "not used: 'model.layers.0.self_attn.q_proj.bias', 'score.weight'." in tensors


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_a_base_model_and_its_export_stop_at_the_templates_end_of_turn(file, tmp_path):
    source = write_tiny_model(tmp_path / "source", eos_token_id=256)
    make_tokenizer(eos="<s>").save_pretrained(source)
    if file == "generation_config.json":
        (source / file).write_text('{"eos_token_id": 256}')
    files = open_model(str(source))
    assert files.stop_ids == (256, EOS)
    write_model(files, load(source).items(), tmp_path / "export")
    assert json.loads((tmp_path / "export" / file).read_text())["eos_token_id"] == [256, EOS]


def test_an_export_has_the_users_file_mode_and_every_template(tmp_path):
    source, templates = write_tiny_model(tmp_path / "source"), {"default": CHATML, "tool_use": " " + CHATML}
    make_tokenizer(templates).save_pretrained(source)
    umask = os.umask(0o027)
    try:
        write_model(open_model(str(source)), load(source).items(), tmp_path / "model", shard_bytes=40_000)
        write_adapter({"a": np.ones(2)}, Lora(1, 1.0, ("q_proj",)), "base", tmp_path / "model" / "adapter")
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "model").rglob("*.*")} == {0o640}
    assert open_model(str(tmp_path / "model")).tokenizer.chat_template == templates


def test_only_the_notice_about_pytorch_is_hidden():
    code = (
        "import sys; sys.modules['torch'] = None; {}import transformers; "
        "transformers.logger = transformers.logging.get_logger('transformers'); "
        "transformers.logger.warning_advice('other advice')"
    )
    bare, ours = (
        subprocess.run([sys.executable, "-c", code.format(first)], capture_output=True, text=True).stderr
        for first in ("", "import cort_jax; ")
    )
    assert "PyTorch was not found" in bare
    assert "PyTorch" not in ours and "other advice" in ours and "Traceback" not in ours
