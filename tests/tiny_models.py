"""Tiny Hugging Face model folders with seeded random weights, one for each variant of each family."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from cort_jax.models.families import read_spec
from cort_jax.models.stored_names import as_stored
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
_STRETCH = {"factor": 4.0, "original_max_position_embeddings": 256}
_MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.6,
    "residual_multiplier": 0.7,
    "logits_scaling": 2.0,
}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 20}
_DELTA_NET = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5},
}
_GEMMA4 = {
    "model_type": "gemma4_text",
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 6,
    "final_logit_softcapping": 3.0,
    "tie_word_embeddings": False,
    "pad_token_id": None,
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
    "qwen3_yarn": {
        "model_type": "qwen3",
        "head_dim": 16,
        "rope_theta": 500.0,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
    },
    "smollm3": {"model_type": "smollm3", "no_rope_layers": [1, 0], "pad_token_id": None},
    "olmo2": {"model_type": "olmo2"},
    "olmo3": {
        "model_type": "olmo3",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 6,
        "rope_theta": 500_000.0,
        "rope_scaling": {"rope_type": "yarn", "attention_factor": 1.2, **_STRETCH},
    },
    "granite3": {"model_type": "granite", **_MULTIPLIERS},
    "granite4": {
        "model_type": "granitemoehybrid",
        "layer_types": ["attention"] * 2,
        "position_embedding_type": "rope",
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 40,
        "mamba_n_heads": 4,
        **_MULTIPLIERS,
    },
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 3,
        "head_dim": 16,
        "query_pre_attn_scalar": 24,
        "sliding_window": 6,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "tie_word_embeddings": False,  # tied, its scaled embeddings would only repeat the last token
    },
    "qwen3_moe": {"model_type": "qwen3_moe", "head_dim": 16, "norm_topk_prob": True, **_EXPERTS},
    "qwen3_5": {"model_type": "qwen3_5_text", **_DELTA_NET},
    "qwen3_5_moe": {
        "model_type": "qwen3_5_moe_text",
        "shared_expert_intermediate_size": 24,
        **_EXPERTS,
        **_DELTA_NET,
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention"] * 2,
    },
    "gemma4_shared_keys": {  # like E2B
        **_GEMMA4,
        "num_hidden_layers": 9,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 3,
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 24,  # with very few, the norm after their gate magnifies rounding
        "vocab_size_per_layer_input": TOKENS,
    },
    "gemma4_moe": {  # like 26B-A4B
        **_GEMMA4,
        "layer_types": ["sliding_attention", "full_attention"],
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 2,
        "moe_intermediate_size": 20,
    },
    "gemma4_unified": {
        **_GEMMA4,
        "model_type": "gemma4_unified_text",
        "layer_types": ["sliding_attention", "full_attention"],
        "tie_word_embeddings": True,
    },
    "gpt_oss": {
        "model_type": "gpt_oss",
        "intermediate_size": 64,
        "head_dim": 16,
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "sliding_window": 6,
        "swiglu_limit": 1.0,  # low enough to be reached
        "rope_theta": 500.0,
        "rope_scaling": {"rope_type": "yarn", "truncate": False, **_STRETCH},
    },
}


def write_config(folder, variant="llama_tied", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**_SHAPE, **VARIANTS[variant], **changes}))
    return folder


def write_tiny_model(folder, variant="llama_tied", dtype=np.float32, **changes):
    classifier = "Classification" in str(changes.get("architectures"))
    spec = read_spec(write_config(folder, variant, **changes), classifier=classifier)
    tensors = as_stored(spec, ((name, tensor.astype(dtype)) for name, tensor in random_tensors(spec).items()))
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors}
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
    """A DeltaNet forgets slowly, so that a wrong state shows many tokens later. Sinks take a large share."""
    shifts = {"A_log": -3, "sinks": 2, "scale": 1, "layer_scalar": 1, "norm_1.weight": 1, "norm_2.weight": 1}
    if spec.shapes:  # Gemma 4 does not scale its scores down, and so sharp a softmax would magnify rounding
        shifts["k_norm.weight"] = -0.6
    return {
        name: random_tensor(name, shape, seed) + sum(by for end, by in shifts.items() if name.endswith(end))
        for name, shape in tensor_shapes(spec).items()
    }
