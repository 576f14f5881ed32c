"""Continuous batching over a paged KV cache: submit responses at any time, and step until they end.

Each device has some of the responses, and a scheduler. The devices decode in bursts, all in the smallest
shape that holds each one's rows and pages. Between two bursts the host looks for stops and refills.
Devices that share a copy of the model count as one here, and all get the same inputs.
"""

import functools
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, get_args

import jax
import numpy as np

from cort_jax.background import stop_if_abandoned
from cort_jax.engine import decode
from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices, Program, stack
from cort_jax.engine.forward import Job
from cort_jax.engine.fused_kernels import compute_for
from cort_jax.engine.micro_batches import MicroBatching
from cort_jax.engine.scheduler import Prefill, Request, Scheduler
from cort_jax.engine.stream import Packed, Tokens, power_of_two
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.models.decoder import Decoder
from cort_jax.models.spec import Spec
from cort_jax.models.split import part_of_spec

MOST_ALTERNATIVES = 20
_PAGES_MOVED_TOGETHER = 32
_STATES_MOVED_TOGETHER = 4


class Programs:
    """The compiled programs that generators share.

    Attributes:
        tensor: How many devices share a copy of the model.
        seconds_waited: Adds up the time for which no row could decode, because all were paused.
    """

    def __init__(
        self, vocabulary: int, stop_ids: tuple[int, ...], config: EngineConfig, devices: Devices
    ) -> None:
        self.stop_ids = stop_ids
        self.config = config.on(devices.platform)
        self.devices = devices
        self.compute = compute = replace(compute_for(config, vocabulary, devices), group=devices.group)
        self.tensor = devices.group.size
        self.seconds_waited = 0.0
        weights = functools.partial(decode.sampling_weights, compute=compute)
        if self.tensor == 1:
            self._weights = devices.shared(weights)
        else:  # each device has weights of its own, and `pmap` needs an argument that counts them
            by_device = devices.on_weights(weights, shared=1)
            self._weights = lambda decoder: by_device(decoder, np.zeros(devices.count))
        prefill = functools.partial(decode.prefill, compute=compute)
        self.prefill = devices.on_weights(prefill, shared=1, donated=1)
        self.move = devices.each(decode.move_pages, shared=0, donated=1)
        self.empty_cache = functools.cache(self._compile_empty_cache)
        self.burst = functools.cache(self._compile_burst)

    @property
    def copies(self) -> int:
        return self.devices.count // self.tensor

    def weights(self, decoder: Decoder) -> decode.SamplingWeights:
        for job in get_args(Job):  # now, since a kernel cannot be chosen while a program is traced
            self.compute.fused(job, decoder.spec)
        return self._weights(decoder)

    def _compile_empty_cache(self, spec: Spec) -> Program:
        empty = functools.partial(decode.empty_cache, spec=spec, compute=self.compute)
        return self.devices.each(empty, shared=0)

    def _compile_burst(self, choice: decode.TokenChoice) -> Program:
        burst = functools.partial(decode.decode_burst, choice=choice, compute=self.compute)
        return self.devices.each(burst, shared=int(self.tensor == 1), donated=1, kept=int(self.tensor > 1))


class Generator:
    """Holds the cache and the sampling weights. `Sampler` sizes and opens one.

    A trajectory that already has tokens goes on from them, so one that another generator left unfinished
    continues under this one's weights.
    """

    def __init__(
        self,
        programs: Programs,
        decoder: Decoder,
        weights: Any,
        shape: CacheShape,
        *,
        limit: int,
        version: int,
        mixed: bool = False,
    ) -> None:
        """`weights` are `programs.weights(decoder)`, and new tokens carry their `version`.

        No response has more than `limit` tokens. With `mixed`, each may have its own temperature and top-p.
        """
        self._programs = programs
        self._decoder = decoder
        self._weights = weights
        self._shape = shape
        self._version = version
        self._mixed = mixed
        self._has_turns = False
        self._schedulers = [Scheduler(limit, shape) for _ in range(programs.copies)]
        self._pool_pages = [pages for pages in (shape.pages, shape.window_pages) if pages]
        slots = [np.zeros((pages, shape.page_tokens), bool) for pages in self._pool_pages]
        like = slots, np.zeros(shape.rungs[-1].rows, bool)
        empty_cache = programs.empty_cache(part_of_spec(decoder.spec, programs.tensor))
        self._cache = empty_cache(*self._stack([like] * programs.copies))

    @property
    def idle(self) -> bool:
        return not any(scheduler.load for scheduler in self._schedulers)

    def submit(
        self, prompt: Tokens, trajectories: Sequence[Trajectory], sampling: Sampling, copy: int | None = None
    ) -> None:
        """Queues responses that share a prompt on a `copy` of the model, by default the least busy."""
        size = self._shape.group_size
        for first in range(0, len(trajectories), size):
            least_busy = min(self._schedulers, key=lambda each: each.load)
            scheduler = least_busy if copy is None else self._schedulers[copy]
            scheduler.add(prompt, trajectories[first : first + size], sampling)
        self._has_turns |= any(each.turns for each in trajectories)

    def cancel(self, trajectories: Collection[Trajectory]) -> None:
        """Frees their rows and pages, and leaves them unfinished."""
        for scheduler in self._schedulers:
            scheduler.cancel(trajectories)

    def close(self) -> None:
        """Frees the devices' memory now, even if a cycle of references keeps this object."""
        del self._cache, self._weights, self._decoder

    def step(self) -> list[Trajectory]:
        """Draws one burst of tokens. Returns the responses that have ended."""
        stop_if_abandoned()
        self._make_room()
        self._admit()
        running = [request for scheduler in self._schedulers for request in scheduler.running]
        # Answers are taken only when no row can decode, so that no batch depends on the tools' timing.
        if all(request.trajectory.paused for request in running):
            started = time.perf_counter()
            for request in running:
                request.trajectory.resume()
            self._programs.seconds_waited += time.perf_counter() - started
        else:
            self._decode(running)
        return [request.trajectory for scheduler in self._schedulers for request in scheduler.retire()]

    def _stack(self, by_scheduler: Sequence[Any]) -> Any:
        return stack([each for each in by_scheduler for _ in range(self._programs.tensor)])

    def _make_room(self) -> None:
        moves = [scheduler.make_room() for scheduler in self._schedulers]
        states = [scheduler.state_moves() for scheduler in self._schedulers]
        pools = dict(enumerate(self._cache.pools))
        for kind, pages in enumerate(self._pool_pages):
            layers = [n for n in pools if decode.for_layer(self._pool_pages, self._decoder.spec, n) == pages]
            if layers:
                by_device = [each[kind] for each in moves]
                moved = self._moved([pools[n] for n in layers], by_device, _PAGES_MOVED_TOGETHER, pages)
                pools |= zip(layers, moved, strict=True)
        self._cache = decode.Cache(
            list(pools.values()),
            self._moved(self._cache.states, states, _STATES_MOVED_TOGETHER, self._shape.rungs[-1].rows),
        )

    def _moved(self, pools: Any, moves: list[list[tuple[int, int]]], together: int, nowhere: int) -> Any:
        for first in range(0, max(map(len, moves)), together):
            pairs = np.full((len(moves), together, 2), [0, nowhere], np.int32)
            for of_device, row in zip(moves, pairs, strict=True):
                if part := of_device[first : first + together]:
                    row[: len(part)] = part
            pools = self._programs.move(pools, *self._stack([tuple(row.T) for row in pairs]))
        return pools

    def _admit(self) -> None:
        admitted = [(scheduler, scheduler.admit()) for scheduler in self._schedulers]
        if not any(prefills for _, prefills in admitted):
            return
        programs = self._programs
        spec = self._decoder.spec
        batching = MicroBatching.of(programs.config, spec, programs.compute)
        groups = [list(map(scheduler.token_group, prefills)) for scheduler, prefills in admitted]
        for streams in batching.for_prefill(programs.devices.platform).own_rounds(groups):
            work = [(*pair, packed) for pair, packed in zip(admitted, streams, strict=True)]
            inputs = [
                (packed.stream, each.prefill_slots(prefills, packed)) for each, prefills, packed in work
            ]
            forks = self._stack(_forks(work)) if spec.recurrence else None
            self._cache = programs.prefill(self._decoder, self._cache, *self._stack(inputs), forks)

    def _decode(self, running: Sequence[Request]) -> None:
        programs = self._programs
        rungs = self._shape.rungs
        place = self._shape.place_of(np.max([scheduler.needs for scheduler in self._schedulers], 0).tolist())
        fewest = rungs[place - 1].rows if place else 0
        sampling = running[0].sampling
        choice = decode.TokenChoice(
            greedy=sampling.temperature == 0 and not self._mixed,
            top_k=sampling.top_k,
            top_p=1.0 if self._mixed else sampling.top_p,
            stop_ids=programs.stop_ids,
            alternatives=MOST_ALTERNATIVES * any(each.sampling.alternatives for each in running),
        )
        settings = np.float32(sampling.temperature or 1), np.int32(sampling.min_new_tokens)
        inputs = [(self._batch(each, rungs[place], fewest), *settings) for each in self._schedulers]
        self._cache, *results = programs.burst(choice)(self._weights, self._cache, *self._stack(inputs))
        drawn, counts = jax.tree.map(lambda x: x[:: programs.tensor], programs.devices.fetch(results))
        drawn = [x for x in drawn if x is not None]
        for device, scheduler in enumerate(self._schedulers):
            rows = zip(scheduler.running, *(x[device].tolist() for x in (counts, *drawn)), strict=False)
            for request, count, *values in rows:
                if count:
                    self._record(
                        request.trajectory, decode.Drawn(*(x[:count] for x in values)), request.sampling
                    )

    def _batch(self, scheduler: Scheduler, rung: Rung, fewest: int) -> decode.Batch:
        batch = scheduler.batch(rung, fewest, with_given=self._has_turns)
        if not self._mixed:
            return batch
        settings = np.ones((2, rung.rows), np.float32)
        for row, request in enumerate(scheduler.running):
            settings[:, row] = request.sampling.temperature, request.sampling.top_p
        return batch._replace(temperature=settings[0], top_p=settings[1])

    def _record(self, trajectory: Trajectory, drawn: decode.Drawn, sampling: Sampling) -> None:
        """Appends a burst's tokens up to the first stop."""
        count = len(drawn.tokens)
        before = trajectory.tokens
        given = min(count, len(trajectory.pending))
        trajectory.pending = trajectory.pending[count:]
        trajectory.given += range(len(before), len(before) + given)
        trajectory.stopped = count > given and drawn.tokens[-1] in self._programs.stop_ids
        if (stops_at := sampling.stops_at) and stops_at(before + drawn.tokens):
            count = next((n for n in range(1, count) if stops_at(before + drawn.tokens[:n])), count)
            trajectory.stopped = True
        trajectory.tokens += drawn.tokens[:count]
        trajectory.logp += drawn.logp[:count]
        trajectory.entropy += drawn.entropy[:count]
        trajectory.versions += [self._version] * count
        for place in range(count if sampling.alternatives else 0):
            pairs = zip(drawn.likeliest[place], drawn.likeliest_logp[place], strict=True)
            trajectory.alternatives.append(list(pairs)[: sampling.alternatives])
        if trajectory.stopped and trajectory.turns and trajectory.turns.end_turn(trajectory):
            trajectory.stopped = False
            trajectory.paused = True
        if sampling.on_burst:
            sampling.on_burst(trajectory.tokens)


def _forks(work: Sequence[tuple[Scheduler, list[Prefill], Packed]]) -> list[decode.Forks]:
    """For each device. The number of distinct ends is padded, so that few shapes occur."""
    by_slot = [scheduler.prefill_ends(prefills, packed) for scheduler, prefills, packed in work]
    distinct = [np.unique(ends[ends >= 0]) for ends in by_slot]
    size = power_of_two(max(4, *map(len, distinct)))
    return [
        decode.Forks(np.pad(kept, (0, size - len(kept))), np.where(ends < 0, -1, kept.searchsorted(ends)))
        for kept, ends in zip(distinct, by_slot, strict=True)
    ]
