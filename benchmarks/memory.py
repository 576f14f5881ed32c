"""Compiles a config's programs from shapes alone, and compares the compiler's memory with `cort plan`'s.

The devices are simulated on the CPU, with an accelerator's settings. No weights are made.
"""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from harness import parser, report
from jax.sharding import NamedSharding, PartitionSpec
from workloads import QWEN, SHAPES

from cort_jax.engine import decode
from cort_jax.engine.devices import AXIS
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.objective import Objective, Signals
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler, Sampling
from cort_jax.engine.stream import Stream, round_up
from cort_jax.engine.update import AdamW, State
from cort_jax.models.spec import Spec, read_spec
from cort_jax.models.weights import abstract_decoder, is_trained, trained
from cort_jax.training.config import Config, load_config
from cort_jax.training.memory import cache_shape, estimate, stream_tokens

# The CPU's compiler schedules for concurrency. It also has no bfloat16 products, and would hoist a float32
# copy of every weight out of the decoding loop.
_AS_ON_AN_ACCELERATOR = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion",
    "xla_backend_optimization_level": 0,  # of the machine code, which is never run
}


def held(*trees: Any) -> int:
    """The bytes of these arrays on one device."""
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(trees))


def compiled(program: Any, *arguments: Any) -> tuple[Any, int]:
    """A program's abstract result, and the bytes that it needs beyond its arguments."""
    lowered = program.lower(*arguments)
    built = lowered.compile(_AS_ON_AN_ACCELERATOR)
    memory = built.memory_analysis()
    result = jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        lowered.out_info,
        built.output_shardings,
    )
    return result, memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes


def compiler_bytes(config: Config, spec: Spec, count: int) -> dict[str, dict[str, int]]:
    """By phase and program: what the program needs, and all that is held while it runs."""
    devices = MeshDevices(jax.devices()[:count], sharded=config.parallel.kind == "fsdp")
    spec, engine, rollout = replace(spec, lora=config.lora.adapter), config.engine, config.rollout
    passes, sampler = (
        Passes(spec, spec.vocabulary, engine, devices),
        Sampler(spec.vocabulary, (0,), engine, devices),
    )

    def weight(path: Any, x: Any) -> Any:
        dtype = jnp.float32 if is_trained(jax.tree_util.keystr(path), spec) else engine.compute_type
        return jax.ShapeDtypeStruct(x.shape, dtype, sharding=devices.sharding(x))

    def own(*shape: int, dtype: Any = jnp.int32) -> Any:
        sharding = NamedSharding(devices.mesh, PartitionSpec(AXIS))
        return jax.ShapeDtypeStruct((count, *shape), dtype, sharding=sharding)

    decoder = jax.tree.map_with_path(weight, abstract_decoder(spec))
    part, length = trained(decoder), round_up(stream_tokens(config), engine.block)
    adam, _ = compiled(passes._new_adam, part)
    has_reference = config.loss.kl_coef and not spec.lora
    state = held(decoder, adam) + (held(decoder) * engine.compute_type.itemsize // 4 if has_reference else 0)
    stream, signals = Stream(*[own(length)] * 6), Signals(*[own(length, dtype=jnp.float32)] * 6)
    objective = jax.tree.map(np.float32, Objective())
    update = {
        "replay": state + compiled(passes._score, decoder, np.float32(1), stream)[1],
        "gradient": state
        + held(part)
        + compiled(passes._accumulate, decoder, objective, part, stream, signals)[1],
        "apply": state + held(part) + compiled(passes._apply, State(part, adam), AdamW(1e-6), part)[1],
    }

    (slices, rows), prompt, new = cache_shape(config, count), config.prompt.max_tokens, rollout.max_new_tokens
    weights, gathering = compiled(sampler._weights, decoder)
    stream = Stream(*[own(round_up(slices * prompt, engine.block))] * 6)
    prompts, prefilling = compiled(sampler._prefill, decoder, stream, own(slices, prompt))
    half, _ = compiled(sampler._empty_cache, prompts, own(slices, rows, new // 2))
    origins = own(slices), own(slices, rows), own(new - new // 2)
    (_, responses), growing = compiled(sampler._regroup, prompts, half, *origins)
    inputs = decode.Rows(
        own(slices), own(slices, rows), own(slices, rows, dtype=bool), own(slices, rows, 2, dtype="uint32")
    )
    burst = sampler._burst(Sampling(new, 0, rollout.temperature, rollout.top_k, rollout.top_p))
    _, decoding = compiled(burst, weights, decode.Clock(0, 16, 0, 1.0), responses, prompts, inputs)
    sampling = {
        "gather": state + gathering,
        "prefill": state + held(weights) + prefilling,
        "grow": state + held(weights, prompts, half) + growing,
        "decode": state + held(weights, prompts, responses) + decoding,
    }
    return {"update": update, "sampling": sampling}


def compare(config: Config, spec: Spec, count: int) -> list[dict[str, Any]]:
    config = config.model_copy(update={"engine": config.engine.on_accelerator()})
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):  # for the sizes of blocks and tiles
        found = compiler_bytes(config, spec, count)
    planned = {phase: sum(parts.values()) for phase, parts in estimate(config, spec, count).items()}
    return [
        {
            "phase": phase,
            "compiler_gib": max(programs.values()) / 2**30,
            "plan_gib": planned[phase] / 2**30,
            "ratio": planned[phase] / max(programs.values()),
            "programs": ", ".join(f"{name} {size / 2**30:.1f}" for name, size in programs.items()),
        }
        for phase, programs in found.items()
    ]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("config", help="an `rl` config")
    options.add_argument("overrides", nargs="*", help="settings, as section.key=value")
    options.add_argument("--model", choices=SHAPES, required=True, help="the shape that replaces model.name")
    options.add_argument("--count", type=int, default=16, help="devices")
    arguments = options.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", arguments.count)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(QWEN | SHAPES[arguments.model]))
        spec = read_spec(Path(folder))
    rows = compare(load_config(arguments.config, arguments.overrides), spec, arguments.count)
    report({"memory": rows}, as_json=arguments.json)


if __name__ == "__main__":
    main()
