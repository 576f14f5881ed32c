"""`cort plan`: whether a run fits an accelerator, and the settings under which it would."""

from typing import NamedTuple

from cort_jax.algorithms.policy import check_divisible
from cort_jax.config import Config
from cort_jax.engine.startup import gpu_share
from cort_jax.errors import UserError, suggest
from cort_jax.models.hub import open_spec
from cort_jax.models.spec import Spec
from cort_jax.models.split import check_split
from cort_jax.training.fitting import GIB, Budget, advice
from cort_jax.training.other_models import other_models


class Accelerator(NamedTuple):
    """`gib` is what a program can address. `generation` is an NVIDIA GPU's, and 0 for a TPU."""

    gib: float
    generation: int


_GIB_BY_GENERATION: dict[int, dict[str, float]] = {
    0: {"v4": 30, "v5e": 15, "v5p": 95, "v6e": 31},
    7: {"t4": 14.5, "rtx2080ti": 10.5},
    8: {
        **{"l4": 22, "a10g": 22, "l40s": 45, "a100-40": 40, "a100": 80},
        **{"rtx3060": 11.5, "rtx3070": 7.5, "rtx3080": 9.5, "rtx3090": 23.5},
        **{"rtx4060": 7.5, "rtx4070": 11.5, "rtx4080": 15.5, "rtx4090": 23.5},
    },
    9: {"h100": 79, "h200": 140},
    10: {"b200": 179},
    12: {"rtx5070": 11.5, "rtx5080": 15.5, "rtx5090": 31},
}
_ACCELERATORS = {
    name: Accelerator(gib, generation)
    for generation, sizes in _GIB_BY_GENERATION.items()
    for name, gib in sizes.items()
}


def find_accelerator(given: str) -> Accelerator:
    """A number of GiB stands for a recent GPU."""
    name = "".join(given.lower().split())
    if name.isdecimal() and int(name):
        return Accelerator(int(name), 9)
    if name not in _ACCELERATORS:
        raise UserError(f"'{given}' is not a known accelerator. {suggest(name, _ACCELERATORS)} Or give GiB.")
    return _ACCELERATORS[name]


def budget_on(card: Accelerator, count: int, config: Config, spec: Spec) -> Budget:
    platform = "gpu" if card.generation else "tpu"
    usable = card.gib * (gpu_share() if platform == "gpu" else 1)  # JAX takes the whole of a TPU
    return Budget(spec, other_models(config), count, usable * GIB, platform, card.generation)


def describe_plan(config: Config, accelerator: str, count: int) -> str:
    card = find_accelerator(accelerator)
    config.check_trainable()
    spec = open_spec(config.model.name)
    if config.parallel.kind == "fsdp":
        check_divisible(spec, count)
    tensor = config.parallel.tensor
    check_split(config.applied_to(spec), tensor, count)
    budget = budget_on(card, count, config, spec)
    layout = config.parallel.kind + f" and parallel.tensor={tensor}" * (tensor > 1)
    lines = [f"{config.model.name} on {count} x {accelerator} with {layout}, in GiB a device:"]
    over = []
    for phase, parts in budget.phases(config).items():
        lines.append(f"{phase:<20}{sum(parts.values()) / GIB:8.1f}")
        lines += [f"  {part:<18}{size / GIB:8.1f}" for part, size in parts.items()]
        if sum(parts.values()) > budget.memory:
            over.append(phase)
    lines.append(f"{'usable':<20}{budget.memory / GIB:8.1f}  of {card.gib}")
    lines += [f"It does not fit in {' or '.join(over)}.", advice(config, budget)] if over else ["It fits."]
    return "\n".join(lines)
