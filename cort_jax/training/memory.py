"""What a device holds in each phase of a step, worked out from shapes, and the settings that shrink it."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import jax

from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.config import Config
from cort_jax.engine import cache_shapes
from cort_jax.engine.attention_kernel import model_kernel, widest_head_of
from cort_jax.engine.cudnn import MOST_PLACES
from cort_jax.engine.out_of_memory import advising_on_memory
from cort_jax.engine.stream import power_of_two
from cort_jax.models.spec import Spec
from cort_jax.models.split import part_of_spec
from cort_jax.models.weights import is_trained, tensor_shapes, weight_bytes
from cort_jax.training.other_models import OtherModel

Phases = dict[str, dict[str, float]]

# The parts that depend on the rows' lengths or on the compiler. The sizes of the others are certain.
ESTIMATED_PARTS = ("activations", "working copies", "KV cache", "working memory")
_STATE_NAMES = {"adamw": "Adam", "muon": "Muon", "adafactor": "Adafactor"}
_GATHERING = 0.4  # of the sampling weights; the H100 compiler needs 0.31 to 0.36 more while it gathers them
_RECURRENCE = 30  # float32 arrays as large as its values that a DeltaNet's backward pass holds


def estimate(
    config: Config,
    spec: Spec,
    devices: int,
    memory: float,
    platform: str,
    generation: int,
    others: Sequence[OtherModel],
) -> Phases:
    """Bytes by phase and part on an accelerator that may use `memory`, at the longest lengths allowed.

    `generation` is that of an NVIDIA GPU, and `others` are the models that it holds beside the trained one.
    `engine.remat` must be true or false: `Budget.phases` decides `auto`.
    """
    config = config.model_copy(update={"engine": config.engine.on("gpu")})
    spec = config.applied_to(spec)
    dtype = config.engine.compute_type
    size = dtype.itemsize
    shards = devices if config.parallel.kind == "fsdp" else 1
    counts = {name: math.prod(shape) for name, shape in tensor_shapes(spec).items()}
    total, trained = sum(counts.values()), sum(n for name, n in counts.items() if is_trained(name, spec))
    state = {"weights": (weight_bytes(spec, dtype) + (4 - size) * trained) / shards}
    moments = jax.tree.leaves(Optimizer(config.optim, config.run.steps).abstract_state(spec))
    state[_STATE_NAMES[config.optim.kind]] = sum(x.size * x.dtype.itemsize for x in moments) / shards
    if config.keeps_starting_weights and not spec.lora:
        state["KL reference"] = size * total / shards
    for other in others:
        own = weight_bytes(other.spec, dtype) / (shards if other.sharded else 1)
        state[other.role] = state.get(other.role, 0) + own

    layer = sum(n for name, n in counts.items() if name.startswith("model.layers.0.")) * spec.period
    table = spec.vocabulary * spec.width
    if shards > 1 or not spec.lora:  # on one device, a frozen table for each layer is read in place
        table += spec.vocabulary * spec.layers * spec.per_layer_width
    # Where layers differ, all count as the largest.
    activations = max(_activations(config, each, platform, generation) for each in spec.of_stacks)
    copies: float = size * (layer + table) + (0 if spec.lora else 4 * layer + (size + 4) * table)
    copies += 4 * layer if cache_shapes.widens(dtype, generation) else 0
    if config.optim.kind == "muon":  # it works on a copy of the momentum, after the activations are freed
        copies = max(copies, 4 * min(trained, spec.attention_layers * layer) / shards - activations)
    if devices > shards:  # the sum of the devices' gradients, which also comes after the activations
        copies = max(copies, 4 * trained - activations + (copies if config.optim.kind == "muon" else 0))
    update = {"gradients": 4 * trained / shards, "activations": activations, "working copies": copies}
    phases = {"update": state | update}
    if config.objective == "rl":
        copy = weight_bytes(part_of_spec(spec, config.parallel.tensor), dtype)
        held = state | {"sampling weights": copy}
        cache, working = _cache(config, spec, devices, memory - sum(held.values()), generation)
        gathering = _GATHERING * copy if shards > 1 else 0  # before the cache is made
        phases["sampling"] = held | {"KV cache": cache, "working memory": max(working, gathering - cache)}
    if others:
        phases["scoring"] = state | {"working memory": max(_scoring(config, other) for other in others)}
    return phases


def _scoring(config: Config, other: OtherModel) -> float:
    """A forward pass, with room for two prompts as a judge takes it; and to write, a second copy."""
    dtype = config.engine.compute_type
    tokens = max(config.engine.pass_budget, 2 * (config.prompt.max_tokens + config.rollout.max_new_tokens))
    copy = weight_bytes(other.spec, dtype) if other.writes else 0
    return cache_shapes.working_bytes(other.spec, dtype, tokens, 1) + copy


def _activations(config: Config, spec: Spec, platform: str, generation: int) -> float:
    """What the backward pass keeps of every layer, and what it works with in one."""
    engine, tokens, queries = config.engine, stream_tokens(config), spec.heads * spec.head_width
    size, keys = engine.compute_type.itemsize, spec.kv_heads * spec.head_width
    kernel = model_kernel("cudnn", spec, widest_head_of(generation))
    in_rows = engine.attention != "blockwise" and size == 2 and kernel == "cudnn"
    places = (
        MOST_PLACES * power_of_two(tokens) if in_rows and platform == "gpu" and generation >= 8 else tokens
    )
    projected = 2 * (spec.width + spec.mlp_width + keys) + queries
    kept = tokens * spec.width if engine.remat else tokens * projected + places * queries
    working = 2 * tokens * projected + 3 * places * (queries + keys)
    if spec.routing:  # a row for each choice, and for the padding of the blocks, in both passes
        working += 6 * tokens * spec.routing.active * spec.width
    if shape := spec.recurrence:
        working += _RECURRENCE * tokens * shape.value_heads * shape.value_width * 4 // size
    working *= 2 if cache_shapes.widens(engine.compute_type, generation) else 1
    return size * (spec.layers * kept + working)


def _cache(config: Config, spec: Spec, devices: int, free: float, generation: int) -> tuple[float, float]:
    """The KV cache as the sampler would size it, and the memory that it leaves for its programs."""
    rollout, dtype = config.rollout, config.engine.compute_type
    page = cache_shapes.page_tokens("gpu", rollout.max_new_tokens)
    count, prompt_pages = rollout.responses, -(-config.prompt.max_tokens // page)
    tensor = config.parallel.tensor
    part, rows = part_of_spec(spec, tensor), -(-rollout.prompts * count * tensor // devices)
    rows = cache_shapes.rows_with_states(rows, part, dtype, free)
    demand = cache_shapes.Demand(
        rows, count, -(-rollout.max_new_tokens // page), -(-rows // count) * prompt_pages, prompt_pages, page
    )
    working = cache_shapes.working_bytes(
        spec, dtype, stream_tokens(config), cache_shapes.most_rows(rows, "gpu"), tensor, generation
    )
    tokens = config.engine.cache_tokens or cache_shapes.accelerator_cache_tokens(part, dtype, free, working)
    return cache_shapes.cache_shape(part, demand, tokens, "gpu").bytes(part, dtype), working


def stream_tokens(config: Config) -> int:
    """The longest micro-batch. A prompt and one response, or a DPO pair, are never cut."""
    responses = config.rollout.max_new_tokens * (2 if config.objective == "dpo" else 1)
    return max(config.engine.pass_budget, config.prompt.max_tokens + responses)


def cures(config: Config) -> list[str]:
    """The settings that would shrink a run."""
    engine = config.engine
    samples = config.objective == "rl"
    sharded = config.parallel.kind == "fsdp"
    options = [
        (engine.remat is not True, "set engine.remat=true"),
        (True, f"lower engine.micro_batch_tokens from {engine.pass_budget:,}"),
        (bool(engine.cache_tokens), "lower engine.cache_tokens, or leave it out"),
        (samples and not engine.cache_tokens, "set engine.cache_tokens"),
        (samples, "raise parallel.tensor, on several devices"),
        (engine.dtype == "float32", "set engine.dtype=bfloat16"),
        (True, "use more devices" if sharded else "set parallel.kind=fsdp, on several devices"),
        (not config.lora.rank, "set lora.rank=16"),
        (bool(config.lora.rank) and config.model.quantize != "int4", "set model.quantize=int4"),
        (True, "lower prompt.max_tokens or rollout.max_new_tokens"),
    ]
    return [cure for applies, cure in options if applies]


def explaining_memory_errors(config: Config) -> AbstractContextManager[None]:
    return advising_on_memory(lambda: f"{'; '.join(cures(config))}. `cort plan` finds settings that fit.")
