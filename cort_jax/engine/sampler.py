"""Samples groups of responses: in waves under a memory budget, retiring finished rows on the way."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from cort_jax.engine import decode
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices, stack
from cort_jax.engine.forward import Compute
from cort_jax.engine.stream import Slice, TokenGroup, Tokens, pack, round_up
from cort_jax.models.decoder import Decoder

_FIRST_CAPACITY = 64


@dataclass(frozen=True)
class Sampling:
    """Temperature 0 is greedy. `stops_at` tells whether a response's tokens hold a stop string."""

    max_new_tokens: int
    min_new_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    stops_at: Callable[[Tokens], bool] | None = None


@dataclass
class Sample:
    """A response with its stop token, and each token's log-probability and entropy as it was drawn."""

    key: np.ndarray
    tokens: list[int] = field(default_factory=list)
    logp: list[float] = field(default_factory=list)
    entropy: list[float] = field(default_factory=list)
    stopped: bool = False


@dataclass
class _Seat:
    """A slice in the cache: a prompt and the samples in its rows."""

    prompt: Tokens
    samples: list[Sample]


class Sampler:
    def __init__(
        self, vocabulary: int, stop_ids: tuple[int, ...], config: EngineConfig, devices: Devices
    ) -> None:
        self._stop_ids, self._config, self._devices = stop_ids, config, devices
        self._compute = Compute(config.compute_type, vocabulary, config.block)
        self._weights = devices.shared(functools.partial(decode.sampling_weights, compute=self._compute))
        self._prefill = devices.each(functools.partial(decode.prefill, compute=self._compute), shared=1)
        self._empty_cache = devices.each(decode.empty_cache, shared=0)
        self._regroup = devices.each(decode.regroup, shared=0)
        self._bursts: dict[decode.Rule, Callable[..., Any]] = {}

    def sample(
        self, decoder: Decoder, prompts: Sequence[Tokens], count: int, sampling: Sampling, seed: Sequence[int]
    ) -> list[list[Sample]]:
        """`count` samples of each prompt. A sample's randomness depends only on `seed` and its two indices."""
        groups = [
            [
                Sample(np.random.SeedSequence([*seed, index, member]).generate_state(2))
                for member in range(count)
            ]
            for index in range(len(prompts))
        ]
        devices, budget = self._devices.count, self._config.cache_budget
        longest = max(map(len, prompts), default=1)
        rows = count
        while rows > 1 and (
            longest + rows * sampling.max_new_tokens > budget or len(prompts) * -(-count // rows) < devices
        ):
            rows = -(-rows // 2)
        seats = [
            _Seat(prompts[index], groups[index][first : first + rows])
            for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
            for first in range(0, count, rows)
        ]
        fitting = max(1, budget // (longest + rows * sampling.max_new_tokens)) * devices
        waves = -(-len(seats) // fitting)
        weights = self._weights(decoder)
        for wave in range(waves):
            size = -(-len(seats) // waves)
            self._run_wave(decoder, weights, seats[wave * size : (wave + 1) * size], size, rows, sampling)
        return groups

    def _run_wave(
        self, decoder: Decoder, weights: Any, wave: list[_Seat], size: int, rows: int, sampling: Sampling
    ) -> None:
        if not wave:
            return
        devices, limit = self._devices.count, sampling.max_new_tokens
        seats = [wave[device::devices] for device in range(devices)]
        shape, capacity = (-(-size // devices), rows), min(limit, _FIRST_CAPACITY)
        prompts = self._prefill(decoder, *self._pack_prompts(seats, shape[0]))
        responses = self._empty_cache(prompts, np.zeros((devices, *shape, capacity), bool))
        burst = self._burst(sampling)
        for first in range(0, limit, decode.BURST):
            end = min(limit, first + decode.BURST)
            # One change at a time, so that few pairs of shapes are ever compiled.
            while (smaller := _halve(shape)) and all(
                len(_reseat(own, smaller[1])[0]) <= smaller[0] for own in seats
            ):
                shape = smaller
                seats, moves = zip(*(_move(own, shape) for own in seats), strict=True)  # type: ignore[assignment]
                prompts, responses = self._regroup(prompts, responses, *stack(moves), np.zeros((devices, 0)))
            if end > capacity:
                growth = min(capacity, limit - capacity)
                capacity += growth
                stay = np.arange(shape[0]), np.broadcast_to(np.arange(shape[1]), shape)
                prompts, responses = self._regroup(
                    prompts, responses, *stack([stay] * devices), np.zeros((devices, growth))
                )
            clock = decode.Clock(
                *np.int32([first, end, sampling.min_new_tokens]), np.float32(sampling.temperature or 1)
            )
            responses, drawn = burst(
                weights, clock, responses, prompts, stack([_rows(own, shape) for own in seats])
            )
            drawn = jax.device_get(drawn)
            for device, own in enumerate(seats):
                for place, seat in enumerate(own):
                    for row, sample in enumerate(seat.samples):
                        self._record(
                            sample,
                            *(x[device, place, row, : end - first].tolist() for x in drawn),
                            sampling=sampling,
                        )
            if all(sample.stopped for seat in wave for sample in seat.samples):
                return

    def _pack_prompts(self, seats: list[list[_Seat]], slices: int) -> tuple[Any, np.ndarray]:
        """Each device's prompts as a stream, and where in it each slice's prompt lies."""
        distinct = [list(dict.fromkeys(tuple(seat.prompt) for seat in own)) for own in seats]
        block = self._config.block
        length = _bucket(max(sum(len(prompt) - 1 for prompt in own) for own in distinct), block)
        width = _bucket(max(len(prompt) - 1 for own in distinct for prompt in own), 64)
        streams, sources = [], np.zeros((len(seats), slices, width), np.int32)
        for device, (own, prompts) in enumerate(zip(seats, distinct, strict=True)):
            groups = [TokenGroup(prompt, ()) for prompt in prompts]
            packed = pack(groups, [Slice(index, ()) for index in range(len(groups))], length)
            streams.append(packed.stream)
            for place, seat in enumerate(own):
                sources[device, place, : len(seat.prompt) - 1] = np.r_[
                    packed.prompts[prompts.index(tuple(seat.prompt))]
                ]
        return stack(streams), sources

    def _burst(self, sampling: Sampling) -> Callable[..., Any]:
        rule = decode.Rule(sampling.temperature == 0, sampling.top_k, sampling.top_p, self._stop_ids)
        if rule not in self._bursts:
            step = functools.partial(decode.decode_burst, rule=rule, compute=self._compute)
            self._bursts[rule] = self._devices.each(step, shared=2, donated=1)
        return self._bursts[rule]

    def _record(
        self,
        sample: Sample,
        tokens: list[int],
        logp: list[float],
        entropy: list[float],
        *,
        sampling: Sampling,
    ) -> None:
        # Stop strings are looked for token by token only in a burst that ends with one.
        stops_at = (
            sampling.stops_at if sampling.stops_at and sampling.stops_at(sample.tokens + tokens) else None
        )
        for index, token in enumerate(tokens):
            if sample.stopped:
                return
            sample.tokens.append(token)
            sample.logp.append(logp[index])
            sample.entropy.append(entropy[index])
            sample.stopped = token in self._stop_ids or bool(stops_at and stops_at(sample.tokens))


def _bucket(size: int, unit: int) -> int:
    """The next of 1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20... units."""
    return round_up(max(size, 1), unit << max(0, ((size - 1) // unit).bit_length() - 3))


def _halve(shape: tuple[int, int]) -> tuple[int, int] | None:
    """The next smaller cache: fewer rows in a slice, and then fewer slices."""
    slices, rows = shape
    if slices * rows == 1:
        return None
    return (slices, -(-rows // 2)) if rows > 1 else (-(-slices // 2), 1)


def _reseat(seats: Sequence[_Seat], rows: int) -> tuple[list[_Seat], list[tuple[int, list[int]]]]:
    """The unfinished samples in slices of `rows`, and the old slice and rows of each."""
    origins = []
    for place, seat in enumerate(seats):
        live = [row for row, sample in enumerate(seat.samples) if not sample.stopped]
        origins += [(place, live[first : first + rows]) for first in range(0, len(live), rows)]
    return [
        _Seat(seats[place].prompt, [seats[place].samples[row] for row in kept]) for place, kept in origins
    ], origins


def _move(
    seats: Sequence[_Seat], shape: tuple[int, int]
) -> tuple[list[_Seat], tuple[np.ndarray, np.ndarray]]:
    seats, origins = _reseat(seats, shape[1])
    slices, rows = np.zeros(shape[0], int), np.zeros(shape, int)
    for place, (origin, kept) in enumerate(origins):
        slices[place], rows[place, : len(kept)] = origin, kept
    return seats, (slices, rows)


def _rows(seats: Sequence[_Seat], shape: tuple[int, int]) -> decode.Rows:
    rows = decode.Rows(
        np.zeros(shape[0], np.int32),
        np.zeros(shape, np.int32),
        np.zeros(shape, bool),
        np.zeros((*shape, 2), np.uint32),
    )
    for place, seat in enumerate(seats):
        rows.prompt_length[place] = len(seat.prompt) - 1
        for row, sample in enumerate(seat.samples):
            rows.token[place, row] = (sample.tokens or seat.prompt)[-1]
            rows.live[place, row], rows.key[place, row] = not sample.stopped, sample.key
    return rows
