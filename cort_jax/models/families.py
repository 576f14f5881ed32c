"""Reads a Hugging Face config into a `Spec`. A family is a row of the ways in which it differs from Llama."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import AutoConfig

from cort_jax.errors import UserError
from cort_jax.models.rope import read_rope
from cort_jax.models.spec import (
    NO_WINDOW,
    ClampedSwiglu,
    LayerShape,
    Projected,
    Recurrence,
    Rope,
    Routing,
    Spec,
)

Settings = dict[str, Any]


def _granite(config: Any) -> Settings:
    return {
        "embedding_scale": float(config.embedding_multiplier),
        "query_scale": config.attention_multiplier * _head_width(config) ** 0.5,
        "residual_scale": float(config.residual_multiplier),
        "logit_scale": 1 / config.logits_scaling,
    }


def _granite4(config: Any) -> Settings:
    if set(config.layer_types) - {"attention", "full_attention"}:
        raise UserError("Mamba layers are not supported. Use a Granite 4.0 model without -h- in its name.")
    if config.num_local_experts:
        raise UserError("Granite's experts are not supported. Use a model whose num_local_experts is 0.")
    return _granite(config) | {"fused_mlp": True, "mlp_width": config.shared_intermediate_size}


def _gemma3(config: Any) -> Settings:
    _refuse(config, "attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention")
    return {
        "qk_norm": "head",
        "block_norms": "both",
        "norm_offset": 1.0,
        "embedding_scale": config.hidden_size**0.5,
        "query_scale": (_head_width(config) / config.query_pre_attn_scalar) ** 0.5,
    }


def _gemma4(config: Any) -> Settings:
    kinds = list(config.layer_types)
    period = [*kinds, "full_attention"].index("full_attention") + 1
    cached = len(kinds) - config.num_kv_shared_layers
    repeated = (["sliding_attention"] * (period - 1) + ["full_attention"]) * (len(kinds) // period)
    if period == 1 or kinds != repeated or cached <= 0 or cached % period:
        raise UserError(
            "layer_types must repeat a run of sliding_attention layers and one of full_attention, "
            "and num_kv_shared_layers must leave one or more whole runs."
        )
    if config.use_bidirectional_attention == "all":  # "vision" concerns only images
        raise UserError("use_bidirectional_attention is not supported. Use a model without it.")
    per_layer_width = getattr(config, "hidden_size_per_layer_input", 0) or 0
    if per_layer_width and config.vocab_size_per_layer_input != config.vocab_size:
        raise UserError("vocab_size_per_layer_input must be the same as vocab_size.")
    routing = None
    if getattr(config, "enable_moe_block", False):
        _refuse(config, "use_double_wide_mlp")
        routing = Routing(
            config.num_experts, config.top_k_experts, True, config.intermediate_size, beside_mlp=True
        )
    mlp_width = config.moe_intermediate_size if routing else config.intermediate_size

    def shape(layer: int) -> LayerShape:
        own = config.per_layer_config[layer]
        is_global = kinds[layer] == "full_attention"
        heads = own.num_key_value_heads, own.head_dim
        query_scale = own.head_dim**0.5  # its scores are not divided by that root
        if layer >= cached:
            source = cached - 1 if is_global else cached - 2
            return LayerShape(*heads, mlp_width * (1 + config.use_double_wide_mlp), query_scale, "q", source)
        projected: Projected = "qk" if is_global and config.attention_k_eq_v else "qkv"
        return LayerShape(*heads, mlp_width, query_scale, projected)

    shapes = tuple(map(shape, range(len(kinds))))
    if len({(kind, each.head_width, each.kv_heads) for kind, each in zip(kinds, shapes, strict=True)}) > 2:
        raise UserError("per_layer_config must give all layers of one type the same heads.")
    return {
        "shapes": shapes,
        "mlp_width": mlp_width,
        "routing": routing,
        "qk_norm": "head",
        "value_norm": True,
        "block_norms": "both",
        "embedding_scale": config.hidden_size**0.5,
        "logit_cap": config.final_logit_softcapping,
        "layer_scalar": True,
        "per_layer_width": per_layer_width,
    }


def _experts(config: Any, *, renormalize: bool, shared_width: int = 0) -> Settings:
    if getattr(config, "mlp_only_layers", None) or getattr(config, "decoder_sparse_step", 1) != 1:
        raise UserError(
            "mlp_only_layers and decoder_sparse_step are not supported. Every layer needs experts."
        )
    routing = Routing(config.num_experts, config.num_experts_per_tok, renormalize, shared_width)
    return {"routing": routing, "mlp_width": config.moe_intermediate_size}


def _gpt_oss(config: Any) -> Settings:
    # Older versions of `transformers` have these two numbers in their code.
    swiglu = ClampedSwiglu(getattr(config, "swiglu_alpha", 1.702), getattr(config, "swiglu_limit", 7.0))
    routing = Routing(config.num_local_experts, config.num_experts_per_tok, renormalize=True, swiglu=swiglu)
    return {"routing": routing, "sinks": True}


def _qwen3_5(config: Any) -> Settings:
    kinds = list(config.layer_types)
    run = [*kinds, "full_attention"].index("full_attention")
    if not run or kinds != (["linear_attention"] * run + ["full_attention"]) * (len(kinds) // (run + 1)):
        raise UserError("layer_types must repeat a run of linear_attention layers and one of full_attention.")
    heads = config.linear_num_key_heads, config.linear_num_value_heads
    widths = config.linear_key_head_dim, config.linear_value_head_dim
    recurrence = Recurrence(run, *heads, *widths, config.linear_conv_kernel_dim)
    return {"qk_norm": "head", "gated_attention": True, "norm_offset": 1.0, "recurrence": recurrence}


FAMILIES: dict[str, Callable[[Any], Settings]] = {
    "llama": lambda config: {"mlp_bias": config.mlp_bias},
    "mistral": lambda _: {"qkv_bias": False, "out_bias": False},
    "qwen2": lambda _: {"qkv_bias": True, "out_bias": False},
    "qwen3": lambda _: {"qk_norm": "head"},
    "qwen3_moe": lambda config: {"qk_norm": "head"} | _experts(config, renormalize=config.norm_topk_prob),
    "qwen3_5_text": _qwen3_5,
    "qwen3_5_moe_text": lambda config: (
        _qwen3_5(config)
        | _experts(config, renormalize=True, shared_width=config.shared_expert_intermediate_size)
    ),
    "smollm3": lambda config: {"mlp_bias": config.mlp_bias},
    "olmo2": lambda _: {"qk_norm": "all_heads", "block_norms": "after"},
    "olmo3": lambda _: {"qk_norm": "all_heads", "block_norms": "after"},
    "granite": lambda config: _granite(config) | {"mlp_bias": config.mlp_bias},
    "granitemoehybrid": _granite4,
    "gemma3_text": _gemma3,
    "gemma4_text": _gemma4,
    "gemma4_unified_text": _gemma4,
    "gpt_oss": _gpt_oss,
}
# Of these, the text model is loaded. Each has the class under which that is exported.
MULTIMODAL = {
    "gemma3": "Gemma3ForCausalLM",
    "gemma4": "Gemma4ForCausalLM",
    "gemma4_unified": "Gemma4UnifiedForCausalLM",
    "qwen3_5": "Qwen3_5ForCausalLM",
    "qwen3_5_moe": "Qwen3_5MoeForCausalLM",
}
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu"}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path}: cannot read it ({error}). Give a Hugging Face model folder, "
            "such as `cort export` makes of a run."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object. Save or download the model again.")
    return content


def read_spec(folder: Path, *, classifier: bool = False) -> Spec:
    """Reads `config.json`, and refuses every setting that the decoder would not honour."""
    raw = read_json(path := folder / "config.json")
    try:
        _check_kind(raw, classifier)
        return _spec(text_config(folder), classifier)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error.__cause__


def text_config(folder: Path) -> Any:
    """`transformers` fills in each family's defaults, and reads both spellings of the RoPE settings."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # its checks raise many types
        raise UserError(f"transformers refuses it ({error}). Correct that setting.") from error
    text, raw = config.get_text_config(), read_json(folder / "config.json")
    text.tie_word_embeddings = raw.get("tie_word_embeddings", text.tie_word_embeddings)
    # A config that does not count its labels leaves that to the stored head, whose shape is checked later.
    text.num_labels = config.num_labels if raw.keys() & {"id2label", "num_labels"} else 1
    return text


def _check_kind(raw: Settings, classifier: bool) -> None:
    if (family := raw.get("model_type")) not in (*FAMILIES, *MULTIMODAL):
        known = ", ".join(dict.fromkeys(name.removesuffix("_text") for name in FAMILIES))
        raise UserError(f"the architecture '{family}' is not supported. Use {known}.")
    if stored := raw.get("quantization_config"):
        method = stored.get("quant_method", "an unnamed format") if isinstance(stored, dict) else stored
        if (family, method) != ("gpt_oss", "mxfp4"):
            raise UserError(
                f"its weights are quantised with {method}, which cannot be read. Use the unquantised model, "
                "with model.quantize=int8 or int4 to save memory."
            )
    named = str(raw.get("architectures"))
    if classifier and "ForSequenceClassification" not in named:
        raise UserError("this is no reward model, since its architecture is not ForSequenceClassification.")
    if not classifier and (other := re.search(r"\w+For(?!CausalLM|ConditionalGeneration)[A-Z]\w*", named)):
        cure = " A reward model goes in reward.model, with reward.kind=classifier." * ("Sequence" in other[0])
        raise UserError(
            f"{other[0]} does not write text, so it can be neither a policy nor a judge. "
            f"Use a causal language model, whose architecture ends in ForCausalLM.{cure}"
        )


def _spec(config: Any, classifier: bool) -> Spec:
    if config.model_type not in FAMILIES:
        raise UserError(f"the text model '{config.model_type}' is not supported.")
    activation = config.hidden_activation if config.model_type.startswith("gemma") else config.hidden_act
    if activation not in _ACTIVATIONS:
        raise UserError(f"the activation '{activation}' is not supported. Use {', '.join(_ACTIVATIONS)}.")
    if classifier and config.num_labels != 1:
        raise UserError(
            f"a reward model gives one score, but this classifier has {config.num_labels} labels."
        )
    biased, own = bool(getattr(config, "attention_bias", False)), FAMILIES[config.model_type](config)
    kinds = [kind for kind in _layer_kinds(config) if kind != "linear_attention"]
    by_layer = [config.per_layer_config[layer] if "shapes" in own else config for layer in range(len(kinds))]
    ropes = [_rope(by_layer[layer], kind, layer) for layer, kind in enumerate(kinds)]
    distinct = tuple(dict.fromkeys(ropes))
    usual: Settings = {
        "vocabulary": config.vocab_size,
        "width": config.hidden_size,
        "mlp_width": getattr(config, "intermediate_size", None),
        "heads": config.num_attention_heads,
        "kv_heads": by_layer[0].num_key_value_heads,
        "head_width": _head_width(by_layer[0]),
        "windows": tuple(
            config.sliding_window if kind == "sliding_attention" else NO_WINDOW for kind in kinds
        ),
        "ropes": distinct,
        "rope_of_layer": tuple(map(distinct.index, ropes)) if len(distinct) > 1 else (),
        "norm_eps": config.rms_norm_eps,
        "max_positions": _max_positions(config),
        "tied": config.tie_word_embeddings and not classifier,
        "qkv_bias": biased,
        "out_bias": biased,
        "activation": _ACTIVATIONS[activation],
        "classifier": classifier,
    }
    spec = Spec(**usual | own)
    return replace(spec, logit_scale=1.0, logit_cap=None) if classifier else spec


def _head_width(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _layer_kinds(config: Any) -> list[str]:
    if config.model_type.startswith(("qwen3_5", "gemma4")):
        return config.layer_types
    windowed = getattr(config, "sliding_window", None)
    if windowed and config.model_type in ("qwen2", "qwen3", "smollm3", "olmo3", "gemma3_text", "gpt_oss"):
        return config.layer_types
    all_slide = windowed and config.model_type in ("mistral", "qwen3_moe")
    return ["sliding_attention" if all_slide else "full_attention"] * config.num_hidden_layers


def _rope(config: Any, kind: str, layer: int) -> Rope:
    settings = config.rope_parameters.get(kind, config.rope_parameters)  # each kind may have its own
    share = 1 if settings["rope_type"] == "proportional" else settings.get("partial_rotary_factor") or 1
    if share != 1 and not config.model_type.startswith("qwen3_5"):
        raise UserError("partial_rotary_factor is not supported. Use a model that rotates whole heads.")
    rope = read_rope(settings, int(_head_width(config) * share), config.max_position_embeddings)
    if config.model_type == "smollm3" and not config.no_rope_layers[layer]:  # despite the name, 1 has RoPE
        return Rope((0.0,) * len(rope.frequencies))
    if config.model_type == "granitemoehybrid" and config.position_embedding_type != "rope":
        return Rope((0.0,) * len(rope.frequencies))
    return rope


def _max_positions(config: Any) -> int:
    """Qwen's users turn YaRN on without raising max_position_embeddings."""
    rope = config.rope_parameters
    stretched = (
        rope.get("rope_type") == "yarn" and (rope["factor"] or 0) * rope["original_max_position_embeddings"]
    )
    return max(config.max_position_embeddings, int(stretched))


def _refuse(config: Any, *settings: str) -> None:
    for name in settings:
        if getattr(config, name):
            raise UserError(f"{name} is not supported. Use a model without it.")
