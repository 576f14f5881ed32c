"""Packs groups into streams: flat runs of tokens in which each prompt stands once.

A stream holds responses first, then the prompts they continue, then padding. A response's inputs start with
its prompt's last token, so every response position has a target and no prompt position has one. A stream's
only shape is its length, which keeps both padding and compiles few.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Tokens: TypeAlias = Sequence[int]
ResponseId: TypeAlias = tuple[int, int]  # a group's index, and a response's index in it


@dataclass(frozen=True)
class TokenGroup:
    """One prompt and its responses. An empty response costs nothing, and a `whole` group is never cut."""

    prompt: Tokens
    responses: Sequence[Tokens]
    whole: bool = False


@dataclass(frozen=True)
class Slice:
    """One prompt and some of its responses."""

    group: int
    members: tuple[int, ...]


class Stream(NamedTuple):
    """Arrays of `[N]`. Token i sees `[start[i], i]` and its prompt, `[prompt_start[i], prompt_end[i])`."""

    tokens: Any
    targets: Any  # -1 outside responses
    positions: Any
    start: Any
    prompt_start: Any
    prompt_end: Any
    rows: Any = None  # the layout for cuDNN, where that is used


@dataclass(frozen=True)
class Packed:
    """A stream on the host, and where its responses and (by group) its prompts lie."""

    stream: Stream
    responses: dict[ResponseId, slice]
    prompts: dict[int, slice]


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def shared_length(runs: Sequence[Tokens]) -> int:
    """How many tokens all runs begin with."""
    differing = (place for place, tokens in enumerate(zip(*runs, strict=False)) if len(set(tokens)) > 1)
    return next(differing, min(map(len, runs)))


def plan_streams(groups: Sequence[TokenGroup], budget: int, devices: int) -> list[list[Slice]]:
    """Deals slices to a multiple of `devices` streams of even length.

    A group is cut only if it exceeds `budget` tokens or a device would be idle. A prompt and one response
    are never cut, so their stream may exceed the budget.
    """

    def size(part: Slice) -> int:
        return stream_length(groups, [part])

    slices: list[Slice] = []
    for index, group in enumerate(groups):
        room = -1
        for member, response in enumerate(group.responses):
            if not len(response):
                continue
            if len(response) > room:
                slices.append(Slice(index, ()))
                room = sum(map(len, group.responses)) if group.whole else budget - len(group.prompt) + 1
            slices[-1] = Slice(index, (*slices[-1].members, member))
            room -= len(response)
    while len(slices) < devices and (
        divisible := [part for part in slices if len(part.members) > 1 and not groups[part.group].whole]
    ):
        slices.remove(largest := max(divisible, key=size))
        slices += [Slice(largest.group, largest.members[half::2]) for half in (0, 1)]

    count = round_up(-(-sum(min(size(part), budget) for part in slices) // budget), devices)
    streams: list[list[Slice]] = [[] for _ in range(count)]
    loads = [0] * count
    for part in sorted(slices, key=size, reverse=True):
        if min(loads) and min(loads) + size(part) > budget:
            streams += [[] for _ in range(devices)]
            loads += [0] * devices
        lightest = loads.index(min(loads))
        streams[lightest].append(part)
        loads[lightest] += size(part)
    return [streams[index] for index in np.argsort(np.negative(loads), kind="stable")]


def stream_length(groups: Sequence[TokenGroup], slices: Sequence[Slice]) -> int:
    prompts = sum(len(groups[index].prompt) - 1 for index in {part.group for part in slices})
    return prompts + sum(
        len(groups[part.group].responses[member]) for part in slices for member in part.members
    )


def pack(groups: Sequence[TokenGroup], slices: Sequence[Slice], length: int) -> Packed:
    """Lays the slices out in `length` tokens. A padding token sees only itself."""
    stream = Stream(*np.zeros((6, length), np.int32))
    stream.targets[:] = -1
    stream.start[:] = np.arange(length)
    packed = Packed(stream, {}, {})
    end = 0

    def append(tokens: Tokens, first_position: int) -> slice:
        nonlocal end
        span = slice(end, end + len(tokens))
        stream.tokens[span], stream.start[span] = tokens, end
        stream.positions[span] = first_position + np.arange(len(tokens))
        end = span.stop
        return span

    for part in slices:
        group = groups[part.group]
        for member in part.members:
            response = group.responses[member]
            span = append([group.prompt[-1], *response[:-1]], len(group.prompt) - 1)
            stream.targets[span] = response
            packed.responses[part.group, member] = span
    for index in dict.fromkeys(part.group for part in slices):
        packed.prompts[index] = append(groups[index].prompt[:-1], 0)
    for (index, _), span in packed.responses.items():
        stream.prompt_start[span], stream.prompt_end[span] = (
            packed.prompts[index].start,
            packed.prompts[index].stop,
        )
    return packed
