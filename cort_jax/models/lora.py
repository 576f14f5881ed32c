"""LoRA (arXiv 2106.09685): a new adapter, a merged model, and the folder that PEFT loads."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from cort_jax.errors import UserError
from cort_jax.models.linear import STANDS_FOR
from cort_jax.models.spec import Lora, Spec
from cort_jax.models.weights import is_trained, tensor_shapes


def adapted_modules(names: Iterable[str]) -> list[str]:
    """The projections that have an adapter among these tensors, by the model's own names."""
    return sorted({name.split(".")[-3] for name in names if "lora_A" in name})


def remarks_on_targets(spec: Spec) -> Iterator[str]:
    """Where the adapter cannot be just what `lora.targets` asks for."""
    targets, modules = set(spec.lora.targets if spec.lora else ()), adapted_modules(tensor_shapes(spec))
    if targets and not modules:
        raise UserError(
            "LoRA leaves experts frozen, so lora.targets names nothing to train. Add q_proj, say."
        )
    if spec.routing and (unused := sorted(targets - set(modules))):
        yield f"LoRA leaves the experts frozen, so {', '.join(unused)} in lora.targets have no effect."
    for module in modules:
        if others := sorted(set(STANDS_FOR.get(module, ())) - targets):
            yield f"lora.targets: {module} is one matrix, so its adapter changes {', '.join(others)} too."


def new_adapter(spec: Spec, seed: int) -> dict[str, np.ndarray]:
    """As in PEFT: A is uniform within ±1/√inputs and B is zero, so the model starts as its base."""

    def initial(name: str, shape: tuple[int, ...]) -> np.ndarray:
        bound = shape[1] ** -0.5 if "lora_A" in name else 0
        return np.random.default_rng([seed, *name.encode()]).uniform(-bound, bound, shape)

    shapes = tensor_shapes(spec) if spec.lora else {}
    return {name: initial(name, shape) for name, shape in shapes.items() if is_trained(name, spec)}


def merged(
    spec: Spec, read: Callable[[str], np.ndarray], adapter: Mapping[str, np.ndarray], scale: float
) -> Iterator[tuple[str, np.ndarray]]:
    """The tensors of the base, `spec`, in float32 with the adapter added."""
    for name in tensor_shapes(spec):
        tensor = read(name).astype(np.float32)
        a, b = (f"{name.removesuffix('weight')}lora_{matrix}.weight" for matrix in "AB")
        yield name, tensor + scale * (adapter[b] @ adapter[a]) if a in adapter else tensor


def write_adapter(
    tensors: Mapping[str, np.ndarray], lora: Lora, base: str, folder: Path, *, beside_vision: bool = False
) -> None:
    """`beside_vision` is for a base that `transformers` loads with its vision tower, as it does Gemma 3."""
    modules = adapted_modules(tensors)
    if beside_vision:
        tensors = {name.replace("model.", "model.language_model.", 1): x for name, x in tensors.items()}
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": rf".*language_model.*\.({'|'.join(modules)})" if beside_vision else modules,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(settings, indent=2))
    named = {f"base_model.model.{name}": np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})
    shutil.copymode(folder / "adapter_config.json", folder / "adapter_model.safetensors")  # as in write_model
