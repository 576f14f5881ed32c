"""`cort plan`: whether a run fits an accelerator."""

from cort_jax.algorithms.policy import check_divisible
from cort_jax.config import Config
from cort_jax.engine.startup import gpu_share
from cort_jax.errors import UserError, suggest
from cort_jax.models.hub import open_spec
from cort_jax.models.spec import Spec
from cort_jax.models.split import can_split, check_split
from cort_jax.training.memory import cures, estimate

_GIB = 2**30
# Memory that a program can address, in GiB.
_ACCELERATORS = {
    **{"l4": 22, "a10g": 22, "rtx4090": 24, "l40s": 45, "a100-40": 40, "a100": 80},
    **{"h100": 79, "h200": 140, "b200": 179, "v4": 30, "v5e": 15, "v5p": 95, "v6e": 31},
}
_AMPLE_CACHE = 0.2  # of a device; with less, few responses are decoded at a time


def describe_plan(config: Config, accelerator: str, count: int) -> str:
    name = accelerator.strip().lower()
    if name not in _ACCELERATORS and not (name.isdecimal() and int(name)):
        raise UserError(
            f"'{accelerator}' is not a known accelerator. {suggest(name, _ACCELERATORS)} Or give GiB."
        )
    capacity, spec = _ACCELERATORS.get(name) or int(name), open_spec(config.model.name)
    if config.parallel.kind == "fsdp":
        check_divisible(spec, count)
    config = config.model_copy(update={"engine": config.engine.on("gpu")})
    platform = "tpu" if name.startswith("v") else "gpu"
    usable = capacity * (gpu_share() if platform == "gpu" else 1)  # JAX takes the whole of a TPU
    check_split(spec, given := config.parallel.tensor, count)
    if config.objective == "rl" and given == 1:
        config = config.changed("parallel", tensor=_choose_tensor(config, spec, count, usable * _GIB))
    tensor = config.parallel.tensor
    layout = config.parallel.kind + f" and parallel.tensor={tensor}" * (tensor > 1)
    lines = [f"{config.model.name} on {count} x {accelerator} with {layout}, in GiB a device:"]
    verdicts = []
    for phase, parts in estimate(config, spec, count, usable * _GIB, platform).items():
        total = sum(parts.values()) / _GIB
        lines += [
            f"{phase:<20}{total:8.1f}",
            *(f"  {part:<18}{size / _GIB:8.1f}" for part, size in parts.items()),
        ]
        if total > usable:
            verdicts.append(f"It does not fit in {phase}. To need less: {'; '.join(cures(config, phase))}.")
    lines.append(f"{'usable':<20}{usable:8.1f}  of {capacity}")
    if tensor != given:
        lines.append(f"Set parallel.tensor={tensor}, so that {tensor} devices share the model in sampling.")
    lines += verdicts or ["It fits." if tensor == given else "Then it fits."]
    if config.reward.runs_a_model or (config.reward.judge and not config.reward.judge.url):
        lines.append(
            "The judge runs in this process and is not counted. Add its weights, twice if it writes text."
        )
    return "\n".join(lines)


def _choose_tensor(config: Config, spec: Spec, count: int, memory: float) -> int:
    """1 if sampling fits so, or never does. Else the fewest devices to a copy that leave an ample cache."""
    caches = {}
    for size in (size for size in range(1, count + 1) if count % size == 0 and can_split(spec, size)):
        parts = estimate(config.changed("parallel", tensor=size), spec, count, memory)["sampling"]
        if sum(parts.values()) <= memory:
            caches[size] = parts["KV cache"]
    ample = min(_AMPLE_CACHE * memory, max(caches.values(), default=0))
    return next((size for size, cache in caches.items() if size == 1 or cache >= ample), 1)
