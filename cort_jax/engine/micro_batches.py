"""Cuts groups into rounds of micro-batches, one for each device, in few shapes and with little padding."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from cort_jax.engine import cudnn
from cort_jax.engine.cache_shapes import most_forks
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.forward import Compute
from cort_jax.engine.recurrence import with_chunks
from cort_jax.engine.stream import (
    Packed,
    Slice,
    TokenGroup,
    group_slices,
    pack,
    plan_streams,
    power_of_two,
    round_up,
    row_lengths,
    stream_length,
)
from cort_jax.models.spec import Spec

_CHUNK_TOKENS = {"cpu": 32, "accelerator": 64}


@dataclass(frozen=True)
class MicroBatching:
    """Streams hold up to `budget` tokens, padded to a multiple of `step`.

    `rows` adds cuDNN's layout, and `chunk` that of a recurrence, in chunks of so many tokens.
    `most_responses` limits each stream of `own_rounds`.
    """

    budget: int
    step: int
    rows: bool = False
    chunk: int = 0
    most_responses: int | None = None

    @classmethod
    def of(cls, config: EngineConfig, spec: Spec, compute: Compute) -> Self:
        budget = config.on(compute.platform).pass_budget
        step = round_up(-(-budget // config.buckets), compute.block)
        chunk = _CHUNK_TOKENS["cpu" if compute.platform == "cpu" else "accelerator"] if spec.recurrence else 0
        return cls(budget, step, compute.kernel(spec) == "cudnn", chunk)

    def for_prefill(self, platform: str) -> Self:
        """An accelerator gets one length, since it prefills seldom and compiles slowly."""
        if platform == "cpu":
            return self
        # Each response forks a recurrent state, and a group with both new and resumed rows forks one more.
        most = most_forks(self.budget) - 1 if self.chunk else None
        return replace(self, step=round_up(self.budget, self.step), most_responses=most)

    def length(self, tokens: int) -> int:
        """The padded length. Past the budget there are four lengths for each doubling."""
        if tokens <= self.budget:
            return round_up(tokens, self.step)
        return round_up(tokens, round_up(max(1, power_of_two(tokens) // 8), self.step))

    def rounds(
        self, groups: Sequence[TokenGroup], devices: int, most: int | None = None
    ) -> Iterator[list[Packed]]:
        """Every response once. `most` replaces the budget.

        Streams share the least length at which they take no more rounds than at the budget. What cannot be
        cut to the budget follows in longer rounds.
        """
        budget = most or self.budget
        usual, oversize = _set_aside(groups, budget)
        if tokens := stream_length(usual, group_slices(usual)):
            plan, length = self._shortest_plan(usual, tokens, budget, devices)
            layout = self._layout(usual, group_slices(usual), length)
            for first in range(0, len(plan), devices):
                yield self._round([groups] * devices, plan[first : first + devices], length, layout)
        for first in range(0, len(oversize), devices):
            parts = oversize[first : first + devices]
            length = self.length(stream_length(groups, parts[:1]))
            layout = (
                ((power_of_two(max(len(part.members) for part in parts)), length),) if self.rows else None
            )
            plan = [[part] for part in parts] + [[]] * (devices - len(parts))
            yield self._round([groups] * devices, plan, length, layout)

    def own_rounds(self, by_device: Sequence[Sequence[TokenGroup]]) -> Iterator[list[Packed]]:
        """`rounds`, where each device has groups of its own. cuDNN's layout depends on the length alone."""
        full = self.length(self.budget)
        rows = cudnn.capacities(cudnn.fixed_layout(full)) if self.rows else None
        if self.most_responses:
            rows = (rows or [full] * self.most_responses)[: self.most_responses]
        plans = [plan_streams(groups, self.budget, 1, rows) for groups in by_device]
        for streams in itertools.zip_longest(*plans, fillvalue=[]):
            length = self.length(max(map(stream_length, by_device, streams)))
            layout = cudnn.fixed_layout(max(full, length)) if self.rows else None
            yield self._round(by_device, streams, length, layout)

    def _round(
        self,
        groups: Sequence[Sequence[TokenGroup]],
        plan: Sequence[list[Slice]],
        length: int,
        layout: cudnn.Layout | None,
    ) -> list[Packed]:
        """`groups` and `plan` are by device."""
        streams = [pack(own, slices, length) for own, slices in zip(groups, plan, strict=True)]
        streams = [cudnn.with_rows(packed, layout) if layout else packed for packed in streams]
        return with_chunks(streams, self.chunk) if self.chunk else streams

    def _shortest_plan(
        self, groups: Sequence[TokenGroup], tokens: int, budget: int, devices: int
    ) -> tuple[list[list[Slice]], int]:
        everything = group_slices(groups)

        def plan(limit: int) -> list[list[Slice]]:
            layout = self._layout(groups, everything, self.length(limit))
            return plan_streams(groups, limit, devices, cudnn.capacities(layout) if layout else None)

        full = plan(budget)
        longest = max(stream_length(groups, [part]) for part in _uncut(groups))
        limit = self.length(max(-(-tokens // len(full)), longest))
        while limit < budget:
            if len(shorter := plan(limit)) <= len(full):
                return shorter, limit
            limit = self.length(limit + 1)
        return full, self.length(budget)

    def _layout(self, groups: Sequence[TokenGroup], slices: list[Slice], length: int) -> cudnn.Layout | None:
        if not self.rows:
            return None
        together = max(len(part.members) if groups[part.group].whole else 1 for part in slices)
        return cudnn.choose_layout(
            row_lengths(groups, slices), stream_length(groups, slices), length, together
        )


def _uncut(groups: Sequence[TokenGroup]) -> list[Slice]:
    """The smallest slices that the groups can be cut into."""
    return [
        Slice(part.group, members)
        for part in group_slices(groups)
        for members in ([part.members] if groups[part.group].whole else zip(part.members))
    ]


def _set_aside(groups: Sequence[TokenGroup], budget: int) -> tuple[list[TokenGroup], list[Slice]]:
    """The groups without the slices that cannot be cut to `budget`, and those slices, longest first."""
    sizes = {part: stream_length(groups, [part]) for part in _uncut(groups)}
    oversize = sorted((part for part, size in sizes.items() if size > budget), key=lambda part: -sizes[part])
    gone = {(part.group, member) for part in oversize for member in part.members}
    usual = [
        replace(
            group,
            responses=[() if (index, m) in gone else tokens for m, tokens in enumerate(group.responses)],
        )
        for index, group in enumerate(groups)
    ]
    return usual, oversize
