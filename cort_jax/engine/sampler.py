"""Samples groups of responses with continuous batching over a paged KV cache.

Each device has some of the responses, and a scheduler. The devices decode in bursts, all in the smallest
shape that holds each one's rows and pages. Between two bursts the host looks for stops and refills.
Devices that share a copy of the model count as one here, and all get the same inputs.
"""

import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias

import jax
import numpy as np

from cort_jax.background import stop_if_abandoned
from cort_jax.engine import cache_shapes, decode
from cort_jax.engine.attention_kernel import gpu_generation
from cort_jax.engine.cache_shapes import CacheShape, Demand
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices, Program, stack
from cort_jax.engine.forward import Compute
from cort_jax.engine.micro_batches import MicroBatching
from cort_jax.engine.scheduler import Prefill, Sample, Scheduler, Turns
from cort_jax.engine.stream import Packed, Tokens, power_of_two
from cort_jax.models.decoder import Decoder
from cort_jax.models.spec import Spec
from cort_jax.models.split import part_of_spec
from cort_jax.terminal import warn

_PAGES_MOVED_TOGETHER, _STATES_MOVED_TOGETHER = 32, 4

Portion: TypeAlias = list[tuple[int, Sample]]  # a device's samples, each with the index of its prompt


@dataclass(frozen=True)
class Sampling:
    """Temperature 0 is greedy. `stops_at` tells whether a response's latest burst completes a stop string.

    `lengths`, by prompt and member, cuts responses off earlier, so that a benchmark can set their lengths.
    The scheduler does not plan ahead with them. `on_burst` is given a response's tokens whenever it grows.
    """

    max_new_tokens: int
    min_new_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    stops_at: Callable[[Tokens], bool] | None = None
    lengths: Sequence[Sequence[int]] | None = None
    on_burst: Callable[[Tokens], None] | None = None


class Sampler:
    """`seconds_waited` adds up the time for which no row could decode, because all were paused."""

    def __init__(
        self, vocabulary: int, stop_ids: tuple[int, ...], config: EngineConfig, devices: Devices
    ) -> None:
        self._stop_ids, self._config, self._devices = stop_ids, config.on(devices.platform), devices
        self._compute = compute = replace(Compute.of(config, vocabulary, devices), group=devices.group)
        self._tensor, weights = (
            devices.group.size,
            functools.partial(decode.sampling_weights, compute=compute),
        )
        if self._tensor == 1:
            self._weights = devices.shared(weights)
        else:  # each device has weights of its own, and `pmap` needs an argument that counts them
            own = devices.on_weights(weights, shared=1)
            self._weights = lambda decoder: own(decoder, np.zeros(devices.count))
        self._prefill = devices.on_weights(
            functools.partial(decode.prefill, compute=compute), shared=1, donated=1
        )
        self._move = devices.each(decode.move_pages, shared=0, donated=1)
        self._empty_cache = functools.cache(self._compile_empty_cache)
        self._burst = functools.cache(self._compile_burst)
        self._warned, self.seconds_waited = False, 0.0

    def sample(
        self, decoder: Decoder, prompts: Sequence[Tokens], count: int, sampling: Sampling, seed: Sequence[int]
    ) -> list[list[Sample]]:
        """`count` samples of each prompt. A sample's randomness depends on `seed` and its indices alone."""
        groups = dict(self.as_finished(decoder, prompts, seeds_for(len(prompts), count, seed), sampling))
        return [groups[index] for index in range(len(prompts))]

    def as_finished(
        self,
        decoder: Decoder,
        prompts: Sequence[Tokens],
        seeds: Sequence[Sequence[Sequence[int]]],
        sampling: Sampling,
        turns: Sequence[Sequence[tuple[Turns, Tokens]]] = (),
    ) -> Iterator[tuple[int, list[Sample]]]:
        """Each prompt's index and its samples, one for each of its seeds, as soon as all have ended.

        `turns` has each sample's `Turns`, and the tokens that it begins with, which its limit leaves out.
        """
        limits = sampling.lengths or [[sampling.max_new_tokens] * len(own) for own in seeds]
        groups = [
            [
                Sample(np.random.SeedSequence(seed).generate_state(2), min(limit, sampling.max_new_tokens))
                for seed, limit in zip(*own, strict=True)
            ]
            for own in zip(seeds, limits, strict=True)
        ]
        limit = sampling.max_new_tokens + max((len(lead) for own in turns for _, lead in own), default=0)
        for sample, (own, lead) in zip(chain(*groups), chain(*turns), strict=False):
            sample.turns, sample.pending, sample.limit = own, list(lead), sample.limit + len(lead)
        unfinished = Counter({index: len(group) for index, group in enumerate(groups)})
        portions, weights = _deal(groups, self._devices.count // self._tensor), self._weights(decoder)
        shape = self._cache_shape(decoder.spec, weights, prompts, portions, limit)
        schedulers = [Scheduler(prompts, portion, limit, shape) for portion in portions]
        like = np.zeros((shape.pages, shape.page_tokens), bool), np.zeros(shape.rungs[-1].rows, bool)
        cache = self._empty_cache(part_of_spec(decoder.spec, self._tensor))(
            *self._stack([like] * len(portions))
        )
        while not all(scheduler.done for scheduler in schedulers):
            stop_if_abandoned()
            cache = self._make_room(cache, schedulers, shape)
            cache = self._admit(decoder, cache, schedulers)
            running = [request.sample for scheduler in schedulers for request in scheduler.running]
            # Results are taken only when no row can decode, so that no batch depends on the tools' timing.
            if all(sample.paused for sample in running):
                self._give_results(running)
            else:
                cache = self._decode(weights, cache, schedulers, shape, sampling, with_given=bool(turns))
            for scheduler in schedulers:
                for request in scheduler.retire():
                    unfinished[request.group] -= 1
                    if not unfinished[request.group]:
                        yield request.group, groups[request.group]

    def _cache_shape(
        self, spec: Spec, weights: Any, prompts: Sequence[Tokens], portions: list[Portion], limit: int
    ) -> CacheShape:
        platform, dtype, config = self._devices.platform, self._compute.dtype, self._config
        size = cache_shapes.page_tokens(platform, limit)
        pages = [-(-(len(prompt) - 1) // size) for prompt in prompts]
        groups = [Counter(index for index, _ in portion) for portion in portions]
        demand = Demand(
            rows=max(map(len, portions)),
            group_size=max(count for own in groups for count in own.values()),
            response_pages=-(-limit // size),
            prompt_pages=max(sum(pages[index] for index in own) for own in groups),
            longest_prompt_pages=max(pages),
            page_tokens=size,
        )
        part, tokens = part_of_spec(spec, self._tensor), config.cache_tokens
        if platform == "cpu":
            free, tokens = (
                cache_shapes.cpu_cache_bytes(),
                tokens or cache_shapes.cpu_cache_tokens(part, dtype),
            )
        elif tokens:
            free = tokens * cache_shapes.token_bytes(part, dtype)
        else:
            jax.block_until_ready(weights)  # so that what earlier programs held is free again
            free = self._devices.free_bytes()
        demand = demand._replace(rows=cache_shapes.rows_with_states(demand.rows, part, dtype, free))
        if not tokens:
            stream = max(config.pass_budget, max(map(len, prompts)) + limit)
            rows = cache_shapes.most_rows(demand.rows, platform)
            generation = gpu_generation(self._devices.devices[0])
            working = cache_shapes.working_bytes(spec, dtype, stream, rows, self._tensor, generation)
            tokens = cache_shapes.accelerator_cache_tokens(part, dtype, free, working)
        shape = cache_shapes.cache_shape(part, demand, tokens, platform)
        if config.cache_tokens and shape.usable * size > tokens and not self._warned:
            self._warned = True
            warn(
                f"engine.cache_tokens={tokens:,} cannot hold one prompt and a response of {limit:,} tokens, "
                f"so the cache takes {shape.usable * size:,}."
            )
        return shape

    def _stack(self, by_scheduler: Sequence[Any]) -> Any:
        return stack([each for each in by_scheduler for _ in range(self._tensor)])

    def _make_room(self, cache: Any, schedulers: list[Scheduler], shape: CacheShape) -> Any:
        pages = [scheduler.make_room() for scheduler in schedulers]
        states = [scheduler.state_moves() for scheduler in schedulers]
        return decode.Cache(
            self._moved(cache.pools, pages, _PAGES_MOVED_TOGETHER, shape.pages),
            self._moved(cache.states, states, _STATES_MOVED_TOGETHER, shape.rungs[-1].rows),
        )

    def _moved(self, pools: Any, moves: list[list[tuple[int, int]]], together: int, nowhere: int) -> Any:
        for first in range(0, max(map(len, moves)), together):
            pairs = np.full((len(moves), together, 2), [0, nowhere], np.int32)
            for own, row in zip(moves, pairs, strict=True):
                if part := own[first : first + together]:
                    row[: len(part)] = part
            pools = self._move(pools, *self._stack([tuple(row.T) for row in pairs]))
        return pools

    def _admit(self, decoder: Decoder, cache: Any, schedulers: list[Scheduler]) -> Any:
        admitted = [(scheduler, scheduler.admit()) for scheduler in schedulers]
        if not any(prefills for _, prefills in admitted):
            return cache
        batching = MicroBatching.of(self._config, decoder.spec, self._compute).for_prefill(
            self._devices.platform
        )
        groups = [list(map(scheduler.token_group, prefills)) for scheduler, prefills in admitted]
        for streams in batching.own_rounds(groups):
            work = [(*pair, packed) for pair, packed in zip(admitted, streams, strict=True)]
            inputs = [
                (packed.stream, scheduler.prefill_slots(own, packed)) for scheduler, own, packed in work
            ]
            forks = self._stack(_forks(work)) if decoder.spec.recurrence else None
            cache = self._prefill(decoder, cache, *self._stack(inputs), forks)
        return cache

    def _decode(
        self,
        weights: Any,
        cache: Any,
        schedulers: list[Scheduler],
        shape: CacheShape,
        sampling: Sampling,
        *,
        with_given: bool,
    ) -> Any:
        needs = np.max([scheduler.needs for scheduler in schedulers], 0)
        place = next(place for place, rung in enumerate(shape.rungs) if all(needs <= rung))
        fewest = shape.rungs[place - 1].rows if place else 0
        choice = decode.TokenChoice(sampling.temperature == 0, sampling.top_k, sampling.top_p, self._stop_ids)
        settings = np.float32(sampling.temperature or 1), np.int32(sampling.min_new_tokens)
        inputs = self._stack(
            [
                (each.batch(shape.rungs[place], fewest, with_given=with_given), *settings)
                for each in schedulers
            ]
        )
        cache, *results = self._burst(choice)(weights, cache, *inputs)
        drawn, counts = jax.tree.map(lambda x: x[:: self._tensor], self._devices.fetch(results))
        for device, scheduler in enumerate(schedulers):
            rows = zip(scheduler.running, *(x[device].tolist() for x in (counts, *drawn)), strict=False)
            for request, count, *values in rows:
                if count:
                    self._record(
                        request.sample, decode.Drawn(*(x[:count] for x in values)), sampling.stops_at
                    )
                    if sampling.on_burst:
                        sampling.on_burst(request.sample.tokens)
        return cache

    def _record(self, sample: Sample, drawn: decode.Drawn, stops_at: Callable[[Tokens], bool] | None) -> None:
        """Appends a burst's tokens up to the first stop."""
        count = len(drawn.tokens)
        given, sample.pending = min(count, len(sample.pending)), sample.pending[count:]
        sample.given += range(len(sample.tokens), len(sample.tokens) + given)
        sample.stopped = count > given and drawn.tokens[-1] in self._stop_ids
        if stops_at and stops_at(sample.tokens + drawn.tokens):
            count = next((n for n in range(1, count) if stops_at(sample.tokens + drawn.tokens[:n])), count)
            sample.stopped = True
        sample.tokens += drawn.tokens[:count]
        sample.logp += drawn.logp[:count]
        sample.entropy += drawn.entropy[:count]
        if sample.stopped and sample.turns and sample.turns.start_calls(sample):
            sample.stopped, sample.paused = False, True

    def _give_results(self, paused: Sequence[Sample]) -> None:
        started = time.perf_counter()
        for sample in paused:
            assert sample.turns is not None
            sample.pending, sample.paused = (
                list(sample.turns.results(sample.limit - len(sample.tokens))),
                False,
            )
            sample.limit = sample.limit if sample.pending else len(sample.tokens)
        self.seconds_waited += time.perf_counter() - started

    def _compile_empty_cache(self, spec: Spec) -> Program:
        return self._devices.each(
            functools.partial(decode.empty_cache, spec=spec, compute=self._compute), shared=0
        )

    def _compile_burst(self, choice: decode.TokenChoice) -> Program:
        burst = functools.partial(decode.decode_burst, choice=choice, compute=self._compute)
        return self._devices.each(burst, shared=int(self._tensor == 1), donated=1, kept=int(self._tensor > 1))


def seeds_for(prompts: int, count: int, seed: Sequence[int]) -> list[list[tuple[int, ...]]]:
    return [[(*seed, index, member) for member in range(count)] for index in range(prompts)]


def _forks(work: Sequence[tuple[Scheduler, list[Prefill], Packed]]) -> list[decode.Forks]:
    """For each device. The number of distinct ends is padded, so that few shapes occur."""
    by_slot = [scheduler.prefill_ends(prefills, packed) for scheduler, prefills, packed in work]
    distinct = [np.unique(ends[ends >= 0]) for ends in by_slot]
    size = power_of_two(max(4, *map(len, distinct)))
    return [
        decode.Forks(np.pad(own, (0, size - len(own))), np.where(ends < 0, -1, own.searchsorted(ends)))
        for own, ends in zip(distinct, by_slot, strict=True)
    ]


def _deal(groups: Sequence[Sequence[Sample]], devices: int) -> list[Portion]:
    """Even runs of the samples, in order, so that few groups are split between devices."""
    samples = [(index, sample) for index, group in enumerate(groups) for sample in group]
    return [samples[len(samples) * n // devices : len(samples) * (n + 1) // devices] for n in range(devices)]
