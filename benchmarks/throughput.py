"""Estimates the tokens per second of H100s on the papers' workload, with and without partial roll-outs.

The real scheduler decides which programs run. Each decoding program is compiled for the H100 and priced
kernel by kernel; prefills, replays and the update are priced by their tokens. Nothing here is a timing.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from dry_run import Call, DryRun
from h100 import CONFIGS, LORA, MEMORY, QUICK_MACHINE_CODE
from harness import parser, report
from hlo import Kernel, Program
from offline import h100s, load_compiler

from cort_jax.bench.workload import SHAPES, log_normal
from cort_jax.config import load_config
from cort_jax.engine.cache_shapes import token_bytes
from cort_jax.engine.decode import BURST
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.models.weights import parameter_count
from cort_jax.rollouts.collector import OpenGroup
from cort_jax.rollouts.partial import PartialRollouts

CONSTANTS = {
    "seconds a launch": 2e-6,
    "bytes a second": 2.8e12,
    "FLOPs a second in a kernel": 650e12,
    "FLOPs a second in a pass": 0.31 * 989e12,
    "host's seconds a burst": 7.5e-3,
}
_STEPS = 8  # that are counted


class DryCollector:
    """Stands for a `Collector`. A group's example is its prompt, and its rollout is the group itself."""

    def __init__(self, run: DryRun) -> None:
        self.config = run.config.rollout
        self._sampler = run.sampler

    def extend(self, decoder: Any, groups: list[Any], sampling: Sampling, version: int) -> Iterator[int]:
        responses = [group.trajectories for group in groups]
        return self._sampler.extend(
            decoder, [group.example for group in groups], responses, sampling, version
        )

    def finish(self, group: OpenGroup, _: Sampling) -> OpenGroup:
        return group


def estimate(count: int, median: int, lag: int) -> dict[str, Any]:
    """With a `lag` of 0, no more groups are in flight than a step takes, so it is synchronous."""
    config = load_config(CONFIGS / "cort/grpo.yaml", [f"rollout.lag={lag}", *([LORA] if count == 1 else [])])
    rollout = config.rollout
    run = DryRun(config, SHAPES["qwen3-4b"], h100s(count), MEMORY)
    devices = run.devices
    rng = np.random.default_rng(median)

    def begin(_: int) -> Any:
        prompt: Any = [0] * int(log_normal(rng, 200, 0.5, 20, 2048, 1)[0])
        lengths = log_normal(rng, median, 0.7, 8, rollout.max_new_tokens, rollout.group_size)
        return OpenGroup(prompt, [Trajectory.seeded((0,), length) for length in lengths.tolist()], [])

    sampling = Sampling(rollout.max_new_tokens, top_p=rollout.top_p)
    collector: Any = DryCollector(run)
    in_flight = PartialRollouts(collector, sampling, begin, begun=0, total=10**9)
    steps = itertools.count()
    for _ in range(2 * lag):  # until the groups' ages are mixed
        in_flight.take(run.state.decoder, next(steps))
    devices.uses.clear()
    batches: Any = [in_flight.take(run.state.decoder, next(steps)) for _ in range(_STEPS)]
    lengths = np.array(
        [[[each.limit for each in group.trajectories] for group in batch] for batch in batches]
    )
    prompts = np.array([[len(each.example) for each in batch] for batch in batches])

    used = [(devices.calls[key], times) for key, times in devices.uses.items()]
    bursts = [(_kernels(call), times) for call, times in used if call.name == "decode_burst"]
    decoding = sum(times * _seconds(kernels) for kernels, times in bursts)
    a_token = 2 * parameter_count(SHAPES["qwen3-4b"]) / CONSTANTS["FLOPs a second in a pass"]
    prefills = a_token * sum(
        times * call.arguments[3].shape[1] for call, times in used if call.name == "prefill"
    )
    passes = 3 + 1 + bool(lag)  # the update, CoRT's replay, and its second one for stale tokens
    training = a_token * passes * (lengths.sum() + prompts.sum()) / count
    entries = np.sum(lengths * (lengths + 1) / 2) + np.sum((prompts - 1) * lengths.max(2))
    ideal = (
        devices.weight_bytes * lengths.max((1, 2)).sum() + entries * token_bytes(run.spec, "bfloat16") / count
    )
    moved = sum(times * each.launches * each.bytes for kernels, times in bursts for each in kernels)
    return {
        "devices": count,
        "median": median,
        "lag of partial roll-outs": lag,
        "most kernels a token": max(sum(each.launches for each in kernels) for kernels, _ in bursts) / BURST,
        "compiled_bytes_over_ideal": None if lag else moved / ideal,
        "mean length trained": lengths.mean(),
        "decoding, s": decoding / _STEPS,
        "prefills, s": prefills / _STEPS,
        "replay and update, s": training / _STEPS,
        "tokens/s a GPU": lengths.sum() / count / (decoding + prefills + training),
    }


def _kernels(call: Call) -> list[Kernel]:
    return list(Program(call.program.lower(*call.arguments).compile(QUICK_MACHINE_CODE).as_text()).kernels())


def _seconds(kernels: list[Kernel]) -> float:
    def of_one(kernel: Kernel) -> float:
        work = (
            kernel.bytes / CONSTANTS["bytes a second"],
            kernel.flops / CONSTANTS["FLOPs a second in a kernel"],
        )
        return CONSTANTS["seconds a launch"] + max(work)

    return CONSTANTS["host's seconds a burst"] + sum(each.launches * of_one(each) for each in kernels)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--devices", type=int, default=8)
    arguments.add_argument("--median", type=int, default=500, help="of the responses' lengths")
    arguments.add_argument("--lags", type=int, nargs="+", default=[0, 4, 8])
    arguments.add_argument("--install", action="store_true", help="install the compiler if it is missing")
    options = arguments.parse_args()
    load_compiler(install=options.install)
    rows = [estimate(options.devices, options.median, lag) for lag in options.lags]
    report({"constants": [CONSTANTS], "estimates": rows}, as_json=options.json)


if __name__ == "__main__":
    main()
