"""gpt-oss as it is published, with its experts in MXFP4."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cort_jax
from cort_jax.models import mxfp4
from tests.models.comparison import engine_results, largest_difference, transformers_results
from tests.tiny_models import write_tiny_model


def write_packed_model(folder):
    write_tiny_model(folder, "gpt_oss", quantization_config={"quant_method": "mxfp4"})
    tensors = load_file(folder / "model.safetensors")
    rng = np.random.default_rng(0)
    for name in [name for name in sorted(tensors) if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = rng.integers(0, 256, (experts, outputs, inputs // 32, 16), np.uint8)
        tensors[f"{name}_scales"] = rng.integers(121, 125, (experts, outputs, inputs // 32), np.uint8)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_a_byte_holds_two_values_with_the_low_bits_first():
    blocks = np.zeros((1, 1, 2, 16), np.uint8)
    blocks[0, 0, :, :2] = [0xF1, 0x5A]
    [[row]] = mxfp4.unpack(blocks, np.array([[[127, 125]]], np.uint8))
    assert row[:5].tolist() == [0.5, -6, -1, 3, 0]
    assert row[32:36].tolist() == [0.125, -1.5, -0.25, 0.75]


def test_a_saved_model_is_unpacked_and_says_so(tmp_path):
    cort_jax.load(write_packed_model(tmp_path / "in")).save(tmp_path / "out")
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("in", "out"))
    name = "model.layers.1.mlp.experts.down_proj"
    np.testing.assert_array_equal(
        after[name].mT, mxfp4.unpack(before[f"{name}_blocks"], before[f"{name}_scales"])
    )
    assert "quantization_config" not in json.loads((tmp_path / "out" / "config.json").read_text())


@pytest.mark.peers
def test_every_code_is_unpacked_as_transformers_unpacks_it():
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = np.tile(np.arange(256, dtype=np.uint8), 200).reshape(2, 100, 16, 16)
    scales = np.repeat(np.arange(27, 227, dtype=np.uint8), 16).reshape(2, 100, 16)
    expected = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales)).float().numpy()
    np.testing.assert_array_equal(mxfp4.unpack(blocks, scales).astype(np.float32).mT, expected)


@pytest.mark.peers
def test_a_packed_model_and_its_export_match_transformers(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, Mxfp4Config

    folder = write_packed_model(tmp_path / "in")
    settings = {"quantization_config": Mxfp4Config(dequantize=True), "dtype": torch.float32}
    AutoModelForCausalLM.from_pretrained(folder, **settings).float().save_pretrained(tmp_path / "theirs")
    expected = transformers_results(tmp_path / "theirs")
    assert largest_difference(engine_results(folder), expected) < 1e-4
    cort_jax.load(folder).save(tmp_path / "ours")
    assert largest_difference(transformers_results(tmp_path / "ours"), expected) < 1e-4
