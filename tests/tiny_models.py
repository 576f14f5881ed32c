"""Tiny Hugging Face model folders with seeded random weights, one for each variant of each family."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from cort_jax.models.spec import read_spec
from cort_jax.models.weights import random_tensor, tensor_shapes
from tests.tiny_tokenizer import make_tokenizer

TOKENS = 259  # the tokenizer's size
EOS = 258

_SHAPE = {
    "vocab_size": TOKENS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 256,
    "eos_token_id": EOS,
}
_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "llama_tied": {"model_type": "llama", "tie_word_embeddings": True},
    "llama_biases_linear_rope": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "rms_norm_eps": 0.01,
        "rope_scaling": {"type": "linear", "factor": 4.0},
    },
    "llama3_old_spelling": {"model_type": "llama", "rope_theta": 500.0, "rope_scaling": _LLAMA3},
    "llama3_new_spelling": {"model_type": "llama", "rope_parameters": {"rope_theta": 500.0, **_LLAMA3}},
    "qwen2_one_sliding_layer": {
        "model_type": "qwen2",
        "rope_theta": 1e6,
        "use_sliding_window": True,
        "sliding_window": 6,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": True},
    "mistral_window": {"model_type": "mistral", "sliding_window": 7, "num_key_value_heads": 1},
}


def write_config(folder, variant="llama_tied", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**_SHAPE, **VARIANTS[variant], **changes}))
    return folder


def write_tiny_model(folder, variant="llama_tied", dtype=np.float32, **changes):
    shapes = tensor_shapes(read_spec(write_config(folder, variant, **changes)))
    tensors = {name: random_tensor(name, shape).astype(dtype) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    make_tokenizer().save_pretrained(folder)
    return folder


def write_narrow_model(folder, characters):
    """A model that writes little but these characters and EOS, so that rewards and lengths vary."""
    write_tiny_model(folder, tie_word_embeddings=False)
    tensors = load_file(folder / "model.safetensors")
    # A large constant feature, which the head reads as a bias.
    tensors["model.embed_tokens.weight"][:, 0] = 10
    tensors["lm_head.weight"][:, 0] = 0
    tensors["lm_head.weight"][[*make_tokenizer().encode(characters), EOS], 0] = 3
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def random_tensors(spec, seed=0):
    return {name: random_tensor(name, shape, seed) for name, shape in tensor_shapes(spec).items()}
