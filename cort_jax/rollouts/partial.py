"""Partial roll-outs: more groups are in flight than a step takes, so no step waits for the longest response.

A step takes groups that have ended, and the others go on under the next weights. Every group is taken within
`rollout.lag` steps of its start, so a long response is never dropped. A step waits only for a group that
could otherwise miss that deadline.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cort_jax.engine.trajectory import Sampling
from cort_jax.models.decoder import Decoder
from cort_jax.rollouts.collector import Collector, OpenGroup
from cort_jax.rollouts.rollout import Rollout


class Flight(NamedTuple):
    """`number` counts the run's groups, and `started` is the step that began this one."""

    number: int
    started: int
    group: OpenGroup


class PartialRollouts:
    """`begin(number)` opens the run's group of that number, of which the run has `total`.

    Attributes:
        flights: The groups that no step has taken, oldest first.
        begun: How many groups the run has begun.
    """

    def __init__(
        self,
        collector: Collector,
        sampling: Sampling,
        begin: Callable[[int], OpenGroup],
        begun: int,
        total: int,
    ) -> None:
        self._collector = collector
        self._sampling = sampling
        self._begin = begin
        self._total = total
        self.flights: list[Flight] = []
        self.begun = begun

    def take(self, decoder: Decoder, step: int) -> list[Rollout]:
        """That step's batch. `decoder` has the weights from before the step."""
        config = self._collector.config
        while len(self.flights) < groups_in_flight(config.prompts, config.lag) and self.begun < self._total:
            self.flights.append(Flight(self.begun, step, self._begin(self.begun)))
            self.begun += 1
        groups = [flight.group for flight in self.flights]
        slack = [flight.started + config.lag - step for flight in self.flights]

        def choose() -> list[int] | None:
            return choose_batch([group.ended for group in groups], slack, config.prompts)

        if not choose():
            # Dropping the iterator frees the cache, whose memory the update needs.
            any(choose() for _ in self._collector.extend(decoder, groups, self._sampling, step))
        chosen = choose()
        assert chosen is not None
        self.flights = [flight for index, flight in enumerate(self.flights) if index not in chosen]
        for flight in self.flights:  # a call that is still running could not be saved
            for trajectory in flight.group.trajectories:
                if trajectory.paused:
                    trajectory.resume()
        return [self._collector.finish(groups[index], self._sampling) for index in chosen]

    def cancel(self) -> None:
        for flight in self.flights:
            flight.group.cancel()


def groups_in_flight(prompts: int, lag: int) -> int:
    """So many that a group is taken after half of the lag on average, which leaves long ones the rest."""
    return prompts + math.ceil(prompts * lag / 2)


def choose_batch(ended: Sequence[bool], slack: Sequence[int], size: int) -> list[int] | None:
    """The oldest `size` groups that have ended, if later steps can then take the others in time.

    The groups come oldest first, and `slack` is how many steps after this one may still take each.
    """
    chosen = [index for index, has_ended in enumerate(ended) if has_ended][:size]
    left = sorted(set(range(len(ended))) - set(chosen))
    in_time = all(slack[index] > place // size for place, index in enumerate(left))
    return chosen if len(chosen) == size and in_time else None
