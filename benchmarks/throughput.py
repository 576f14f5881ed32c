"""Estimates the tokens per second of H100s on the papers' workload, with and without partial roll-outs.

The real scheduler decides which programs run. They are compiled for the H100 and priced kernel by kernel.
Nothing here is a timing.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pricing
from dry_run import DryRun
from h100 import CONFIGS, LORA, MEMORY, PMAP
from harness import parser, report
from offline import h100s, load_compiler

from cort_jax.bench.workload import SHAPES, log_normal
from cort_jax.config import load_config
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.rollouts.collector import OpenGroup
from cort_jax.rollouts.partial import PartialRollouts

_STEPS = 16  # that are counted: an even number of waves, since a short one tends to follow a long one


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
    config = load_config(
        CONFIGS / "cort/grpo.yaml", [f"rollout.lag={lag}", *([LORA, PMAP] if count == 1 else [])]
    )
    rollout = config.rollout
    run = DryRun(config, SHAPES["qwen3-4b"], h100s(count), MEMORY)
    rng = np.random.default_rng(median)

    def begin(_: int) -> Any:
        prompt: Any = [0] * int(log_normal(rng, 200, 0.5, 20, 2048, 1)[0])
        lengths = log_normal(rng, median, 0.7, 8, rollout.max_new_tokens, rollout.group_size)
        return OpenGroup(prompt, [Trajectory.seeded((0,), length) for length in lengths.tolist()], [])

    sampling = Sampling(rollout.max_new_tokens, top_p=rollout.top_p)
    collector: Any = DryCollector(run)
    in_flight = PartialRollouts(collector, sampling, begin, begun=0, total=10**9)
    steps = itertools.count()
    for _ in range(lag):  # skips the first wave, which carries no groups over
        in_flight.take(run.state.decoder, next(steps))
    run.devices.forget_uses()
    batches: Any = [in_flight.take(run.state.decoder, next(steps)) for _ in range(_STEPS)]
    lengths = np.array(
        [[[each.limit for each in group.trajectories] for group in batch] for batch in batches]
    )
    prompts = np.array([[len(each.example) for each in batch] for batch in batches])

    for own_prompts, own_lengths in zip(prompts.tolist(), lengths.tolist(), strict=True):
        run.train(own_prompts, own_lengths, stale=bool(lag))
    seconds = pricing.seconds(run)
    return {
        "devices": count,
        "median": median,
        "lag of partial roll-outs": lag,
        "mean length trained": lengths.mean(),
        **{f"{phase}, s": total / _STEPS for phase, total in seconds.items()},
        "tokens/s a GPU": lengths.sum() / count / seconds.total(),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--devices", type=int, default=8)
    arguments.add_argument("--median", type=int, default=500, help="of the responses' lengths")
    arguments.add_argument("--lags", type=int, nargs="+", default=[0, 4, 8])
    arguments.add_argument("--install", action="store_true", help="install the compiler if it is missing")
    options = arguments.parse_args()
    load_compiler(install=options.install)
    rows = [estimate(options.devices, options.median, lag) for lag in options.lags]
    report({"constants": [pricing.CONSTANTS], "estimates": rows}, as_json=options.json)


if __name__ == "__main__":
    main()
