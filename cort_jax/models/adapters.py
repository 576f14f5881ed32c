"""LoRA adapters in PEFT's form: reading one, joining two, and writing one."""

import json
import math
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from cort_jax.errors import UserError
from cort_jax.models.families import MULTIMODAL, read_json
from cort_jax.models.lora import adapted_modules
from cort_jax.models.spec import Lora
from cort_jax.models.stored_names import NOT_TEXT, own_name

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.lora_(embedding_)?([AB])(?:\.weight)?")
_EMBEDDINGS = "model.embed_tokens.weight"
# With any of these, the model is not its base plus a product of two matrices.
_VARIANTS = (
    *("use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "arrow_config", "kasa_config"),
    *("layer_replication", "target_parameters", "trainable_token_indices", "lora_bias"),
)
# PiSSA and the like change the base's own weights when they make the adapter.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_MERGE = "Merge it into its base with PEFT's `merge_and_unload`, and give that model."


class Factors(NamedTuple):
    """A weight of `[out, in]` gains `b @ a`. `a` is `[rank, in]`, and `b` is `[out, rank]` and scaled."""

    a: np.ndarray
    b: np.ndarray


@dataclass(frozen=True)
class Adapter:
    """By the name of a weight of the `base` model, what is added to it and what replaces it."""

    base: str
    factors: dict[str, Factors]
    replaced: dict[str, np.ndarray]

    def applied(self, name: str, tensor: np.ndarray) -> np.ndarray:
        tensor = self.replaced.get(name, tensor)
        if name not in self.factors:
            return tensor
        return tensor.astype(np.float32) + self.factors[name].b @ self.factors[name].a


def read_settings(folder: Path) -> dict[str, Any]:
    """Refuses every kind of adapter that `Adapter` would compute wrongly."""
    settings = read_json(path := folder / ADAPTER_CONFIG)
    refused = [name for name in _VARIANTS if settings.get(name)]
    if settings.get("init_lora_weights", True) not in _PLAIN_STARTS:
        refused.append("init_lora_weights")
    if settings.get("peft_type") != "LORA":
        refused.insert(0, "peft_type")
    if refused:
        found = f"{refused[0]}={settings.get(refused[0])!r:.40}"
        raise UserError(f"{path}: only plain LoRA is read, and this adapter has {found}. {_MERGE}")
    return settings


def read_adapter(folder: Path, base: str, shapes: Mapping[str, tuple[int, ...]], *, tied: bool) -> Adapter:
    """`shapes` are those of the base's stored weights, and `tied` says that its head is its embeddings."""
    settings = read_settings(folder)
    path = folder / ADAPTER_WEIGHTS
    try:
        stored = load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path}: cannot read it ({error}). Save the adapter as safetensors.") from error
    adapter = Adapter(base, {}, {})
    for key, tensor in stored.items():
        name = own_name(key.removeprefix(_PREFIX))
        if NOT_TEXT.match(name):
            continue
        if not (match := _FACTOR.fullmatch(name)):  # one of `modules_to_save`, or a trained bias
            name = name.replace(".base_layer.", ".")
            adapter.replaced[name] = tensor
            fits = shapes.get(name) == tensor.shape
        else:
            name = f"{match[1]}.weight"
            a, b = (stored.get(re.sub(r"[AB](?=(\.weight)?$)", side, key)) for side in "AB")
            fits = False
            if a is not None and b is not None and a.ndim == b.ndim == 2 and len(a) == b.shape[1] > 0:
                scale = _scale(settings, key.removeprefix(_PREFIX).partition(".lora_")[0], len(a))
                a, b = a.astype(np.float32), b.astype(np.float32) * np.float32(scale)
                adapter.factors[name] = factors = Factors(b.T, a.T) if match[2] else Factors(a, b)
                fits = shapes.get(name) == (len(factors.b), factors.a.shape[1])
        if tied and name in (_EMBEDDINGS, "lm_head.weight"):
            raise UserError(f"{path} changes '{name}', but {base} ties its embeddings to its head. {_MERGE}")
        if not fits:
            raise UserError(
                f"{path}: '{key:.200}' of shape {tensor.shape} fits no weight of {base}. "
                f"Check base_model_name_or_path in {ADAPTER_CONFIG}."
            )
    if not adapter.factors:
        raise UserError(f"{path} has no LoRA matrices for the text model. Save the adapter again.")
    return adapter


def _scale(settings: Mapping[str, Any], module: str, rank: int) -> float:
    """A key of `alpha_pattern` is a regular expression for the end of a module's name."""
    patterns = settings.get("alpha_pattern") or {}
    own = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(?:.*\.)?(?:{pattern})", module))
    alpha = next(own, settings.get("lora_alpha", 8))
    return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def joined(
    first: Adapter, tensors: Mapping[str, np.ndarray], lora: Lora, shapes: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, np.ndarray], Lora]:
    """One adapter that adds to the base what `first` and `tensors` add together. Their ranks add up.

    `shapes` are those of the base's weights. Zeros fill in where only one of the two has matrices.
    """
    if first.replaced or _EMBEDDINGS in first.factors or first.factors.keys() - shapes.keys():
        raise UserError(
            "The run began from an adapter that also changes embeddings, experts or whole weights, so the "
            "two cannot be written as one adapter. Export the whole model."
        )
    first_rank = max(len(each.a) for each in first.factors.values())
    rank = first_rank + lora.rank
    modules = {*adapted_modules(tensors), *(name.split(".")[-2] for name in first.factors)}
    both = {}
    for name, shape in shapes.items():
        module = name.removesuffix(".weight")
        if len(shape) != 2 or module.rpartition(".")[2] not in modules:
            continue
        a = both[f"{module}.lora_A.weight"] = np.zeros((rank, shape[1]), np.float32)
        b = both[f"{module}.lora_B.weight"] = np.zeros((shape[0], rank), np.float32)
        if old := first.factors.get(name):
            a[: len(old.a)] = old.a
            b[:, : len(old.a)] = old.b
        if f"{module}.lora_A.weight" in tensors:
            a[first_rank:] = tensors[f"{module}.lora_A.weight"]
            b[:, first_rank:] = tensors[f"{module}.lora_B.weight"] * (lora.alpha / lora.rank)
    return both, Lora(rank, float(rank), tuple(sorted(modules)))


def write_adapter(
    tensors: Mapping[str, np.ndarray], lora: Lora, base: str, folder: Path, *, model_type: str = ""
) -> None:
    """`model_type` is the base's. In a multimodal one, the text model's layers have longer names."""
    modules = adapted_modules(tensors)
    targets: str | list[str] = modules
    if model_type in MULTIMODAL:
        inner = {name.replace("model.", "model.language_model.", 1): x for name, x in tensors.items()}
        if model_type.startswith("gemma"):
            # It is always loaded with its vision tower, which has a `q_proj` too.
            tensors = inner
            targets = rf".*language_model.*\.({'|'.join(modules)})"
        else:
            # vLLM loads Qwen3.5 with its vision tower, and AutoPeftModelForCausalLM loads it without.
            # Each applies only the names that it knows, so the matrices are written under both.
            tensors = {**tensors, **inner}
    local = Path(base).expanduser()
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(local.absolute()) if local.is_dir() else base,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": targets,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2))
    named = {_PREFIX + name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    save_file(named, folder / ADAPTER_WEIGHTS, {"format": "pt"})
    shutil.copymode(folder / ADAPTER_CONFIG, folder / ADAPTER_WEIGHTS)  # safetensors ignores the umask
