"""What a device holds in each phase of a step, worked out from shapes, and the settings that shrink it."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace

import jax

from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.config import Config
from cort_jax.engine import cache_shapes
from cort_jax.engine.attention_kernel import model_kernel
from cort_jax.engine.cudnn import MOST_PLACES
from cort_jax.engine.out_of_memory import advising_on_memory
from cort_jax.engine.stream import power_of_two
from cort_jax.models.spec import Spec
from cort_jax.models.split import part_of_spec
from cort_jax.models.weights import is_trained, parameter_count, tensor_shapes

Phases = dict[str, dict[str, float]]

_STATE_NAMES = {"adamw": "Adam", "muon": "Muon", "adafactor": "Adafactor"}
_GATHERING = 0.4  # of the sampling weights; the H100 compiler needs 0.31 to 0.36 more while it gathers them
_RECURRENCE = 30  # float32 arrays as large as its values that a DeltaNet's backward pass holds


def estimate(config: Config, spec: Spec, devices: int, memory: float, platform: str = "gpu") -> Phases:
    """Bytes by phase and part on an accelerator that may use `memory`, at the longest lengths allowed."""
    config = config.model_copy(update={"engine": config.engine.on("gpu")})
    spec, size = replace(spec, lora=config.lora.adapter), config.engine.compute_type.itemsize
    shards = devices if config.parallel.kind == "fsdp" else 1
    counts = {name: math.prod(shape) for name, shape in tensor_shapes(spec).items()}
    total, trained = sum(counts.values()), sum(n for name, n in counts.items() if is_trained(name, spec))
    state = {"weights": (4 * trained + size * (total - trained)) / shards}
    moments = jax.tree.leaves(Optimizer(config.optim, config.run.steps).abstract_state(spec))
    state[_STATE_NAMES[config.optim.kind]] = sum(x.size * x.dtype.itemsize for x in moments) / shards
    if config.keeps_starting_weights and not spec.lora:
        state["KL reference"] = size * total / shards

    layer = sum(n for name, n in counts.items() if name.startswith("model.layers.0.")) * spec.period
    table = spec.vocabulary * spec.width
    activations = _activations(config, spec, platform)
    copies: float = size * (layer + table) + (0 if spec.lora else 4 * layer + (size + 4) * table)
    if config.optim.kind == "muon":  # it works on a copy of the momentum, after the activations are freed
        copies = max(copies, 4 * min(trained, spec.attention_layers * layer) / shards - activations)
    phases: Phases = {
        "update": state
        | {
            "gradients": 4 * trained / shards * (2 if devices > shards else 1),
            "activations": activations,
            "working copies": copies,
        }
    }
    if config.objective == "rl":
        copy = size * parameter_count(part_of_spec(spec, config.parallel.tensor))
        held = state | {"sampling weights": copy}
        cache, working = _cache(config, spec, devices, memory - sum(held.values()))
        gathering = _GATHERING * copy if shards > 1 else 0  # before the cache is made
        phases["sampling"] = held | {"KV cache": cache, "working memory": max(working, gathering - cache)}
    return phases


def _activations(config: Config, spec: Spec, platform: str) -> float:
    """What the backward pass keeps of every layer, and what it works with in one."""
    engine, tokens, queries = config.engine, stream_tokens(config), spec.heads * spec.head_width
    size, keys = engine.compute_type.itemsize, spec.kv_heads * spec.head_width
    in_rows = engine.attention != "blockwise" and size == 2 and model_kernel("cudnn", spec, 256) == "cudnn"
    places = MOST_PLACES * power_of_two(tokens) if in_rows and platform == "gpu" else tokens
    projected = 2 * (spec.width + spec.mlp_width + keys) + queries
    kept = tokens * spec.width if engine.remat else tokens * projected + places * queries
    working = 2 * tokens * projected + 3 * places * (queries + keys)
    if spec.routing:  # a row for each choice, and for the padding of the blocks, in both passes
        working += 6 * tokens * spec.routing.active * spec.width
    if shape := spec.recurrence:
        working += _RECURRENCE * tokens * shape.value_heads * shape.value_width * 4 // size
    return size * (spec.layers * kept + working)


def _cache(config: Config, spec: Spec, devices: int, free: float) -> tuple[float, float]:
    """The KV cache as the sampler would size it, and the memory that it leaves for its programs."""
    rollout, dtype = config.rollout, config.engine.compute_type
    page = cache_shapes.page_tokens("gpu", rollout.max_new_tokens)
    count, prompt_pages = rollout.votes or rollout.group_size, -(-config.prompt.max_tokens // page)
    tensor = config.parallel.tensor
    part, rows = part_of_spec(spec, tensor), -(-rollout.prompts * count * tensor // devices)
    rows = cache_shapes.rows_with_states(rows, part, dtype, free)
    demand = cache_shapes.Demand(
        rows, count, -(-rollout.max_new_tokens // page), -(-rows // count) * prompt_pages, prompt_pages, page
    )
    working = cache_shapes.working_bytes(
        spec, dtype, stream_tokens(config), cache_shapes.most_rows(rows, "gpu"), tensor
    )
    tokens = config.engine.cache_tokens or cache_shapes.accelerator_cache_tokens(part, dtype, free, working)
    pages = cache_shapes.cache_shape(part, demand, tokens, "gpu").pages
    return pages * page * cache_shapes.token_bytes(part, dtype), working


def stream_tokens(config: Config) -> int:
    """The longest micro-batch. A prompt and one response, or a DPO pair, are never cut."""
    responses = config.rollout.max_new_tokens * (2 if config.objective == "dpo" else 1)
    return max(config.engine.pass_budget, config.prompt.max_tokens + responses)


def cures(config: Config, phase: str | None = None) -> list[str]:
    """The settings that would shrink this phase, or any."""
    engine, sharded = config.engine, config.parallel.kind == "fsdp"
    options = [
        ("update", not engine.remat, "set engine.remat=true"),
        ("update", True, f"lower engine.micro_batch_tokens from {engine.pass_budget:,}"),
        ("sampling", bool(engine.cache_tokens), "lower engine.cache_tokens, or leave it out"),
        (None, config.objective == "rl" and not (phase or engine.cache_tokens), "set engine.cache_tokens"),
        ("sampling", config.objective == "rl", "raise parallel.tensor, on several devices"),
        (None, engine.dtype == "float32", "set engine.dtype=bfloat16"),
        (None, True, "use more devices" if sharded else "set parallel.kind=fsdp, on several devices"),
        (None, not config.lora.rank, "set lora.rank=16"),
        (None, True, "lower prompt.max_tokens or rollout.max_new_tokens"),
    ]
    return [cure for helps, applies, cure in options if applies and (helps == phase or not (helps and phase))]


def explaining_memory_errors(config: Config) -> AbstractContextManager[None]:
    return advising_on_memory(
        lambda: f"{'; '.join(cures(config))}. `cort plan` estimates what each setting saves."
    )
