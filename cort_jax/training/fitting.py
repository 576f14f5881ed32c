"""Finds the settings under which a run fits its devices, and refuses a run that cannot."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cort_jax.config import Config, load_config
from cort_jax.errors import UserError
from cort_jax.models.spec import Quantization, Spec
from cort_jax.models.split import can_split
from cort_jax.terminal import warn
from cort_jax.training.memory import ESTIMATED_PARTS, Phases, estimate
from cort_jax.training.other_models import OtherModel

GIB = 2**30
_AMPLE_CACHE = 0.2  # of a device; with less, few responses are decoded at a time
_LEAST_MICRO_BATCH = 1024
_COARSER: tuple[Quantization | None, ...] = (None, "int8", "int4")

Settings = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Budget:
    """A run's models, and `count` devices of which each may use `memory` bytes."""

    spec: Spec
    others: Sequence[OtherModel]
    count: int
    memory: float
    platform: str = "gpu"
    generation: int = 9

    def phases(self, config: Config) -> Phases:
        if config.engine.remat == "auto":
            config = config.changed("engine", remat=self.needs_remat(config))
        return estimate(
            config, self.spec, self.count, self.memory, self.platform, self.generation, self.others
        )

    def needs_remat(self, config: Config) -> bool:
        return sum(self.phases(config.changed("engine", remat=False))["update"].values()) > self.memory

    def fits(self, config: Config) -> bool:
        return all(sum(parts.values()) <= self.memory for parts in self.phases(config).values())


def as_overrides(settings: Settings) -> list[str]:
    return [f"{key}={'null' if value is None else str(value).lower()}" for key, value in settings.items()]


def find_fit(config: Config, budget: Budget) -> list[str] | None:
    """The overrides that give up least: speed first, then the training of every weight, then precision.

    If any leave the cache room for a whole group, those are preferred, since sampling is slow without it.
    """
    for whole_group, (settings, own) in itertools.product((True, False), _concessions(config, budget)):
        fitting = (
            settings | layout | passes
            for layout in _layouts(_changed(config, settings), own)
            # The last of the passes needs least, so most concessions cost one estimate.
            if _fits(config, settings | layout | _passes(config)[-1], own, whole_group)
            for passes in _passes(config)
            if _fits(config, settings | layout | passes, own, whole_group)
        )
        if (found := next(fitting, None)) is not None:
            return as_overrides(found)
    return None


def _changed(config: Config, settings: Settings) -> Config:
    return load_config(config.model_dump(exclude_unset=True), as_overrides(settings))


def _fits(config: Config, settings: Settings, budget: Budget, whole_group: bool) -> bool:
    config = _changed(config, settings)
    group = config.prompt.max_tokens + config.rollout.group_size * config.rollout.max_new_tokens
    roomy = config.changed("engine", cache_tokens=config.engine.cache_tokens or group)
    return budget.fits(config) and (not whole_group or budget.fits(roomy))


def _concessions(config: Config, budget: Budget) -> Iterator[tuple[Settings, Budget]]:
    """Settings that change what is learned, the mildest first; and the budget under each."""
    half = [{"engine.dtype": "bfloat16"}] * (config.engine.dtype == "float32")
    can_shrink = any(other.quantize_key for other in budget.others)
    bases = range(_COARSER.index(config.model.quantize), len(_COARSER))
    for base, level in sorted(itertools.product(bases, range(len(_COARSER) if can_shrink else 1)), key=max):
        quantized: Settings = {}
        if _COARSER[base] != config.model.quantize:
            quantized["model.quantize"] = _COARSER[base]
        others = []
        for other in budget.others:
            if other.quantize_key and _COARSER.index(other.spec.quantize) < level:
                quantized[other.quantize_key] = _COARSER[level]
                other = other._replace(spec=replace(other.spec, quantize=_COARSER[level]))
            others.append(other)
        adapters = [{}] if config.lora.rank else [{}] * (not base) + [{"lora.rank": 16}]
        for adapter, dtype in itertools.product(adapters, [{}, *half]):
            yield dtype | adapter | quantized, replace(budget, others=others)


def _layouts(config: Config, budget: Budget) -> Iterator[Settings]:
    """How the state and the cache may be spread over the devices."""
    spec = config.applied_to(budget.spec)
    can_shard = budget.count > 1 and not (spec.width % budget.count or spec.mlp_width % budget.count)
    kinds: list[Settings] = [{}]
    if can_shard and config.parallel.kind != "fsdp":
        kinds.append({"parallel.kind": "fsdp"})
    caches: list[Settings] = [{}] + [{"engine.cache_tokens": None}] * bool(config.engine.cache_tokens)
    layouts = [cache | kind for cache, kind in itertools.product(caches, kinds)]
    if can_split(spec, config.parallel.tensor):
        yield from layouts
    if config.objective == "rl" and budget.count > 1:
        for layout in layouts:
            tensor = _choose_tensor(_changed(config, layout), budget)
            if tensor != config.parallel.tensor:
                yield layout | {"parallel.tensor": tensor}


def _passes(config: Config) -> list[Settings]:
    """Ever smaller micro-batches, and then the same with `remat`."""
    tokens = config.engine.on("gpu").pass_budget
    sizes: list[Settings] = [{}]
    least = max(_LEAST_MICRO_BATCH, config.prompt.max_tokens + config.rollout.max_new_tokens)
    while tokens > least:
        tokens = max(least, tokens // 2)
        sizes.append({"engine.micro_batch_tokens": tokens})
    return sizes if config.engine.remat else sizes + [size | {"engine.remat": True} for size in sizes]


def _choose_tensor(config: Config, budget: Budget) -> int:
    """The fewest devices to a copy that leave an ample cache, or 1 if sampling never fits."""
    caches = {}
    for size in range(1, budget.count + 1):
        if budget.count % size == 0 and can_split(config.applied_to(budget.spec), size):
            parts = budget.phases(config.changed("parallel", tensor=size))["sampling"]
            if sum(parts.values()) <= budget.memory:
                caches[size] = parts["KV cache"]
    ample = min(_AMPLE_CACHE * budget.memory, max(caches.values(), default=0))
    return next((size for size, cache in caches.items() if cache >= ample), 1)


def advice(config: Config, budget: Budget) -> str:
    """What to change in a run that does not fit."""
    if (overrides := find_fit(config, budget)) is None:
        return (
            "No settings make it fit at these lengths. "
            "Lower prompt.max_tokens or rollout.max_new_tokens, or use a smaller model or more devices."
        )
    text = f"It fits with: {' '.join(overrides)}"
    if "lora.rank=16" in overrides and config.optim.lr != "auto":
        text += "\nLoRA needs about ten times the optim.lr of full training."
    return text


def check_fit(config: Config, budget: Budget) -> None:
    """Refuses a run whose weights and state alone overfill a device, and warns if its longest rows may."""
    memory = budget.memory
    phases = budget.phases(config).values()
    certain = max(
        sum(size for part, size in parts.items() if part not in ESTIMATED_PARTS) for parts in phases
    )
    most = max(sum(parts.values()) for parts in phases)
    usable = f"and a device has {memory / GIB:.1f} GiB"
    if certain > memory:
        raise UserError(f"The run needs over {certain / GIB:.1f} GiB, {usable}. {advice(config, budget)}")
    if most > memory:
        warn(f"At its longest the run may need {most / GIB:.1f} GiB, {usable}. {advice(config, budget)}")
