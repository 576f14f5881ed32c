"""Partial roll-outs: one wave of sampling serves several steps, and does not wait for its longest responses.

A wave holds `rollout.lag` batches and a few spare groups. It stops once enough groups for those batches have
ended. The rest go on in the next wave, under newer weights, and that wave's first step takes them. So no
response is dropped or is older than the lag. No cache is kept between waves, and only those few responses
are prefilled again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from cort_jax.engine.trajectory import Sampling
from cort_jax.models.decoder import Decoder
from cort_jax.rollouts.collector import Collector, OpenGroup
from cort_jax.rollouts.rollout import Rollout

_SPARE_SHARE = 1 / 8  # of a wave; more would make tokens staler, and hardly shorten it


@dataclass(eq=False)
class PartialRollouts:
    """`begin(number)` opens the run's group of that number, of which the run has `total`.

    Attributes:
        groups: By their numbers, those that no step has taken, oldest first.
        begun: How many groups the run has begun.
    """

    collector: Collector
    sampling: Sampling
    begin: Callable[[int], OpenGroup]
    begun: int
    total: int
    groups: dict[int, OpenGroup] = field(default_factory=dict)

    def take(self, decoder: Decoder, step: int) -> list[Rollout]:
        """That step's batch: the oldest groups that have ended. `decoder` has the weights from before it."""
        size = self.collector.config.prompts
        if len(self._ended()) < size:
            self._sample_wave(decoder, step)
        chosen = self._ended()[:size]
        return [self.collector.finish(self.groups.pop(number), self.sampling) for number in chosen]

    def cancel(self) -> None:
        for group in self.groups.values():
            group.cancel()

    def _ended(self) -> list[int]:
        return [number for number, group in self.groups.items() if group.ended]

    def _sample_wave(self, decoder: Decoder, step: int) -> None:
        config = self.collector.config
        wanted = config.prompts * max(1, config.lag)
        spare = min(config.prompts, math.ceil(config.prompts * config.lag * _SPARE_SHARE))
        carried_over = list(self.groups.values())
        while len(self.groups) < wanted + spare and self.begun < self.total:
            self.groups[self.begun] = self.begin(self.begun)
            self.begun += 1
        groups = list(self.groups.values())
        # Leaving the loop frees the cache, whose memory the update needs.
        for _ in self.collector.extend(decoder, groups, self.sampling, step):
            if all(group.ended for group in carried_over) and len(self._ended()) >= wanted:
                break
        for group in groups:  # a call that is still running could not be saved
            for trajectory in group.trajectories:
                if trajectory.paused:
                    trajectory.resume()
