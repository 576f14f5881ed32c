"""Opens a generator whose cache suits the work: a batch of groups, or requests that are still to come."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias

import jax

from cort_jax.engine import cache_shapes
from cort_jax.engine.attention_kernel import gpu_generation
from cort_jax.engine.cache_shapes import CacheShape, Demand
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.generator import Generator, Programs
from cort_jax.engine.stream import Tokens
from cort_jax.engine.trajectory import Sampling, Trajectory, new_trajectories, seeds_for
from cort_jax.models.decoder import Decoder
from cort_jax.models.spec import Spec
from cort_jax.models.split import part_of_spec
from cort_jax.terminal import warn

# Each page of a prompt is multiplied by this many queries, though most requests ask for one response.
_READERS_OF_A_REQUEST = 2

Portion: TypeAlias = list[tuple[int, Trajectory]]  # a device's responses, each with the index of its prompt


class Sampler:
    def __init__(
        self, vocabulary: int, stop_ids: tuple[int, ...], config: EngineConfig, devices: Devices
    ) -> None:
        self.programs = Programs(vocabulary, stop_ids, config, devices)
        self._has_warned = False

    def sample(
        self, decoder: Decoder, prompts: Sequence[Tokens], count: int, sampling: Sampling, seed: Sequence[int]
    ) -> list[list[Trajectory]]:
        """`count` responses to each prompt. Their randomness depends on `seed` and their indices alone."""
        groups = dict(self.as_finished(decoder, prompts, seeds_for(len(prompts), count, seed), sampling))
        return [groups[index] for index in range(len(prompts))]

    def as_finished(
        self,
        decoder: Decoder,
        prompts: Sequence[Tokens],
        seeds: Sequence[Sequence[Sequence[int]]],
        sampling: Sampling,
    ) -> Iterator[tuple[int, list[Trajectory]]]:
        """Each prompt's index and its responses, one for each of its seeds, as soon as all have ended."""
        groups = new_trajectories(seeds, sampling)
        for index in self.extend(decoder, prompts, groups, sampling):
            yield index, groups[index]

    def extend(
        self,
        decoder: Decoder,
        prompts: Sequence[Tokens],
        groups: Sequence[Sequence[Trajectory]],
        sampling: Sampling,
        version: int = 0,
    ) -> Iterator[int]:
        """Draws the groups' unfinished responses, and yields a group's index when its last one ends.

        The caller may stop at any time, and extend the same groups later under other weights.
        """
        copies = self.programs.copies
        members = [(index, each) for index, group in enumerate(groups) for each in group]
        unfinished = [(index, each) for index, each in members if not each.ended]
        if any(each.tokens for _, each in members):  # every device gets old groups and new ones
            unfinished.sort(key=lambda pair: pair[0] % copies)
        portions = _deal(unfinished, copies)
        limit = max(sampling.max_new_tokens, *(each.limit for _, each in members))
        # The ended responses count too, so that successive batches agree on their shapes.
        demand = self._demand(prompts, [*portions, *_deal(members, copies)], limit)
        weights = self.programs.weights(decoder)
        shape = self._cache_shape(decoder.spec, weights, demand, max(map(len, prompts)) + limit)
        generator = Generator(self.programs, decoder, weights, shape, limit=limit, version=version)
        for copy, portion in enumerate(portions):
            for index, pairs in groupby(portion, itemgetter(0)):
                generator.submit(prompts[index], [each for _, each in pairs], sampling, copy)
        group_of = {each: index for index, each in unfinished}
        left = Counter(group_of.values())
        while not generator.idle:
            for index in map(group_of.__getitem__, generator.step()):
                left[index] -= 1
                if not left[index]:
                    yield index

    def open(
        self, decoder: Decoder, *, rows: int, longest_prompt: int, limit: int, version: int, mixed: bool
    ) -> Generator:
        """For requests that are not known yet. Up to `rows` responses of `limit` tokens run at once."""
        size = cache_shapes.page_tokens(self.programs.devices.platform, limit)
        rows = cache_shapes.most_rows(-(-rows // self.programs.copies), self.programs.devices.platform)
        pages = -(-longest_prompt // size)
        demand = Demand(rows, _READERS_OF_A_REQUEST, -(-limit // size), rows * pages, pages, size)
        weights = self.programs.weights(decoder)
        shape = self._cache_shape(decoder.spec, weights, demand, longest_prompt + limit)
        return Generator(self.programs, decoder, weights, shape, limit=limit, version=version, mixed=mixed)

    def _demand(self, prompts: Sequence[Tokens], portions: Sequence[Portion], limit: int) -> Demand:
        size = cache_shapes.page_tokens(self.programs.devices.platform, limit)
        pages = [-(-(len(prompt) - 1) // size) for prompt in prompts]
        sizes = [Counter(index for index, _ in portion) for portion in portions]
        return Demand(
            rows=max(map(len, portions)),
            group_size=max(count for by_group in sizes for count in by_group.values()),
            response_pages=-(-limit // size),
            prompt_pages=max(sum(pages[index] for index in by_group) for by_group in sizes),
            longest_prompt_pages=max(pages),
            page_tokens=size,
        )

    def _cache_shape(self, spec: Spec, weights: Any, demand: Demand, longest: int) -> CacheShape:
        """`longest` is the most tokens of a prompt with its response."""
        programs = self.programs
        platform = programs.devices.platform
        dtype = programs.compute.dtype
        part = part_of_spec(spec, programs.tensor)
        fused = bool(programs.compute.fused("attention", spec))
        tokens = programs.config.cache_tokens
        if platform == "cpu":
            free = cache_shapes.cpu_cache_bytes()
            tokens = tokens or cache_shapes.cpu_cache_tokens(part, dtype)
        elif tokens:
            free = tokens * cache_shapes.token_bytes(part, dtype)
        else:
            jax.block_until_ready(weights)  # so that what earlier programs held is free again
            free = programs.devices.free_bytes()
        demand = demand._replace(rows=cache_shapes.rows_with_states(demand.rows, part, dtype, free))
        if not tokens:
            stream = max(programs.config.pass_budget, longest)
            rows = cache_shapes.most_rows(demand.rows, platform)
            generation = gpu_generation(programs.devices.devices[0])
            working = cache_shapes.working_bytes(spec, dtype, stream, rows, programs.tensor, generation)
            tokens = cache_shapes.accelerator_cache_tokens(part, dtype, free, working)
        shape = cache_shapes.cache_shape(part, demand, tokens, platform, fused)
        taken = cache_shapes.least_pages(demand) * shape.page_tokens
        if programs.config.cache_tokens and taken > tokens and not self._has_warned:
            self._has_warned = True
            warn(
                f"engine.cache_tokens={tokens:,} cannot hold one prompt and its response, of {longest:,} "
                f"tokens together, so the cache takes {taken:,}."
            )
        return shape


def _deal(members: Portion, devices: int) -> list[Portion]:
    """Even runs of the responses, in order, so that few groups are split between devices."""
    return [members[len(members) * n // devices : len(members) * (n + 1) // devices] for n in range(devices)]
