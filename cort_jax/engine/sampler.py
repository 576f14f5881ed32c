"""Samples groups of responses: in waves under a memory budget, retiring finished rows on the way.

The device decodes in bursts. Between two bursts the host looks for stops, halves the cache if the
unfinished rows allow it, and doubles its length when it is full.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cort_jax.engine import decode
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices, stack
from cort_jax.engine.forward import Compute
from cort_jax.engine.seating import Sample, Seat, Shape, next_inputs, plan_waves, reseat, smaller_shape
from cort_jax.engine.stream import Slice, Stream, TokenGroup, Tokens, pack, round_up
from cort_jax.models.decoder import Decoder

_CACHE_UNIT = 64  # tokens


@dataclass(frozen=True)
class Sampling:
    """Temperature 0 is greedy. `stops_at` tells whether a response's tokens hold a stop string."""

    max_new_tokens: int
    min_new_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    stops_at: Callable[[Tokens], bool] | None = None


class Sampler:
    def __init__(
        self, vocabulary: int, stop_ids: tuple[int, ...], config: EngineConfig, devices: Devices
    ) -> None:
        self._stop_ids, self._config, self._devices = stop_ids, config, devices
        self._compute = Compute(config.compute_type, vocabulary, config.block, gather=devices.gather)
        self._weights = devices.shared(functools.partial(decode.sampling_weights, compute=self._compute))
        self._prefill = devices.on_weights(functools.partial(decode.prefill, compute=self._compute), shared=1)
        self._empty_cache = devices.each(decode.empty_cache, shared=0)
        self._regroup = devices.each(decode.regroup, shared=0)
        self._bursts: dict[decode.Rule, Callable[..., Any]] = {}

    def sample(
        self, decoder: Decoder, prompts: Sequence[Tokens], count: int, sampling: Sampling, seed: Sequence[int]
    ) -> list[list[Sample]]:
        """`count` samples of each prompt. A sample's randomness depends on `seed` and its indices alone."""
        seeds = [[(*seed, index, member) for member in range(count)] for index in range(len(prompts))]
        return self.sample_seeded(decoder, prompts, seeds, sampling)

    def sample_seeded(
        self,
        decoder: Decoder,
        prompts: Sequence[Tokens],
        seeds: Sequence[Sequence[Sequence[int]]],
        sampling: Sampling,
        *,
        pad: bool = False,
    ) -> list[list[Sample]]:
        """One sample for each of a prompt's seeds. Every prompt has as many.

        `pad` rounds the cache's slices up to a power of two, for callers whose batches vary in size.
        """
        groups = [
            Seat(prompt, [Sample(np.random.SeedSequence(seed).generate_state(2)) for seed in own])
            for prompt, own in zip(prompts, seeds, strict=True)
        ]
        devices, weights = self._devices.count, self._weights(decoder)
        waves = plan_waves(groups, sampling.max_new_tokens, self._config.cache_budget, devices)
        slices = -(-len(waves[0]) // devices)
        shape = 1 << (slices - 1).bit_length() if pad else slices, len(waves[0][0].samples)
        for wave in waves:
            self._run_wave(
                decoder, weights, [wave[device::devices] for device in range(devices)], shape, sampling
            )
        return [group.samples for group in groups]

    def _run_wave(
        self, decoder: Decoder, weights: Any, seats: list[list[Seat]], shape: Shape, sampling: Sampling
    ) -> None:
        devices, limit, burst = len(seats), sampling.max_new_tokens, self._burst(sampling)
        capacity = min(limit, _CACHE_UNIT)
        prompts = self._prefill(decoder, *self._pack_prompts(seats, shape[0]))
        responses = self._empty_cache(prompts, np.zeros((devices, *shape, capacity), bool))
        for first in range(0, limit, decode.BURST):
            end = min(limit, first + decode.BURST)
            # One change at a time, and none for the last burst, so that few shapes are ever compiled.
            while end < limit and (smaller := smaller_shape(seats, shape)):
                moved = [reseat(own, smaller) for own in seats]
                shape, seats, origins = smaller, [own for own, _ in moved], stack([old for _, old in moved])
                prompts, responses = self._regroup(prompts, responses, *origins, np.zeros((devices, 0)))
            if end > capacity:
                growth = min(capacity, limit - capacity)
                origins = stack([(np.arange(shape[0]), np.indices(shape)[1])] * devices)
                prompts, responses = self._regroup(prompts, responses, *origins, np.zeros((devices, growth)))
                capacity += growth
            counts = map(np.int32, (first, end, sampling.min_new_tokens))
            clock = decode.Clock._make([*counts, np.float32(sampling.temperature or 1)])
            inputs = stack([next_inputs(own, shape) for own in seats])
            responses, drawn = burst(weights, clock, responses, prompts, inputs)
            drawn = self._devices.fetch(drawn)
            for index, sample in _seated(seats):
                self._record(
                    sample, decode.Drawn(*(x[index][: end - first].tolist() for x in drawn)), sampling
                )
            if all(sample.stopped for _, sample in _seated(seats)):
                return

    def _pack_prompts(self, seats: list[list[Seat]], slices: int) -> tuple[Stream, np.ndarray]:
        """Each device's prompts as a stream, and `[S, P]` where in it each slice's prompt lies."""
        distinct = [list(dict.fromkeys(tuple(seat.prompt) for seat in own)) for own in seats]
        length = _bucket(max(sum(len(prompt) - 1 for prompt in own) for own in distinct), self._config.block)
        width = _bucket(max(len(prompt) - 1 for own in distinct for prompt in own), _CACHE_UNIT)
        streams, sources = [], np.zeros((len(seats), slices, width), np.int32)
        for device, (own, prompts) in enumerate(zip(seats, distinct, strict=True)):
            groups = [TokenGroup(prompt, ()) for prompt in prompts]
            packed = pack(groups, [Slice(index, ()) for index in range(len(groups))], length)
            streams.append(packed.stream)
            for place, seat in enumerate(own):
                span = packed.prompts[prompts.index(tuple(seat.prompt))]
                sources[device, place, : span.stop - span.start] = np.r_[span]
        return stack(streams), sources

    def _burst(self, sampling: Sampling) -> Callable[..., Any]:
        rule = decode.Rule(sampling.temperature == 0, sampling.top_k, sampling.top_p, self._stop_ids)
        if rule not in self._bursts:
            step = functools.partial(decode.decode_burst, rule=rule, compute=self._compute)
            self._bursts[rule] = self._devices.each(step, shared=2, donated=1)
        return self._bursts[rule]

    def _record(self, sample: Sample, drawn: decode.Drawn, sampling: Sampling) -> None:
        """Appends a burst's tokens up to the first stop."""
        stops_at = sampling.stops_at
        if stops_at and (sample.stopped or not stops_at(sample.tokens + drawn.tokens)):
            stops_at = None  # so that only a burst that holds a stop string is searched token by token
        for token, logp, entropy in zip(*drawn, strict=True):
            if sample.stopped:
                return
            sample.tokens.append(token)
            sample.logp.append(logp)
            sample.entropy.append(entropy)
            sample.stopped = token in self._stop_ids or bool(stops_at and stops_at(sample.tokens))


def _seated(seats: list[list[Seat]]) -> list[tuple[tuple[int, int, int], Sample]]:
    """Each sample with its device, slice and row."""
    return [
        ((device, place, row), sample)
        for device, own in enumerate(seats)
        for place, seat in enumerate(own)
        for row, sample in enumerate(seat.samples)
    ]


def _bucket(size: int, unit: int) -> int:
    """Rounds up to 1, 2, ... 8, 10, 12, 14, 16, 20... units: four sizes for each doubling."""
    return round_up(max(size, 1), unit << max(0, ((size - 1) // unit).bit_length() - 3))
