"""LoRA (arXiv 2106.09685): a new adapter, and a merged model."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from cort_jax.errors import UserError
from cort_jax.models.linear import STANDS_FOR
from cort_jax.models.spec import Spec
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
