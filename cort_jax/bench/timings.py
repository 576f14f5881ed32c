"""Times sampling, replay and the update on uneven lengths, each beside its floor."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import optax
from jax.tree_util import Partial
from pydantic import Field

from cort_jax.bench.floors import Cost, Rates, forward_costs, sampling_costs, update_costs
from cort_jax.bench.workload import log_normal, random_decoder
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.engine.trajectory import Sampling
from cort_jax.engine.update import UpdateRule
from cort_jax.models.spec import Spec
from cort_jax.section import Section


class Workload(Section):
    """`prompts` for each device, with 8 responses each. Lengths are log-normal around these medians."""

    prompts: int = Field(default=16, ge=1, le=4096)
    prompt_tokens: int = Field(default=200, ge=4, le=2048)
    response_tokens: int = Field(default=200, ge=8, le=32_768)
    max_new_tokens: int = Field(default=512, ge=8, le=32_768)


class Timing(NamedTuple):
    """`tokens` are the responses'. `first_seconds` is the call before the timed one, which compiles."""

    phase: str
    tokens: int
    first_seconds: float
    seconds: float
    floor_seconds: float


def run_timings(
    spec: Spec, config: EngineConfig, devices: Devices, work: Workload, rates: Rates
) -> Iterator[Timing]:
    rng, shape = np.random.default_rng(0), (work.prompts * devices.count, 8)
    sizes = log_normal(rng, work.prompt_tokens, 0.5, 4, 2048, shape[0]).tolist()
    lengths = log_normal(rng, work.response_tokens, 0.7, 8, work.max_new_tokens, shape).tolist()
    groups = [
        TokenGroup(
            rng.integers(spec.vocabulary, size=size), [rng.integers(spec.vocabulary, size=n) for n in own]
        )
        for size, own in zip(sizes, lengths, strict=True)
    ]
    counted = [(size - 1, own) for size, own in zip(sizes, lengths, strict=True)]
    sampler = Sampler(spec.vocabulary, (), config, devices)
    passes = Passes(spec, spec.vocabulary, config, devices)
    dtype = config.on(devices.platform).compute_type
    adamw = UpdateRule(Partial(optax.adamw, np.float32(1e-6)), np.float32(1))
    state, tokens = passes.new_state(random_decoder(spec, devices, dtype), adamw), int(np.sum(lengths))

    def timed(phase: str, run: Callable[[], object], costs: list[Cost]) -> Timing:
        """Each phase ends by fetching a result, so the devices are done when it returns."""
        times = []
        for _ in range(2):
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
        return Timing(phase, tokens, times[0], times[1], rates.seconds(costs) / devices.count)

    def update() -> None:
        nonlocal state
        signals = {
            (group, member): LossInputs(member - 3.5, 1 / tokens) for group, member in np.ndindex(shape)
        }
        grads, _ = passes.gradients(state.decoder, groups, signals, LossSettings())
        state, _ = passes.apply(state, adamw, grads)

    prompts = [group.prompt for group in groups]
    sampling = Sampling(work.max_new_tokens, top_p=0.99, lengths=lengths)
    costs = sampling_costs(spec, counted, dtype, devices.count)
    yield timed("sample", lambda: sampler.sample(state.decoder, prompts, shape[1], sampling, [0]), costs)
    yield timed("replay", lambda: passes.score(state.decoder, groups, 1.0), forward_costs(spec, counted))
    yield timed("update", update, update_costs(spec, counted))
