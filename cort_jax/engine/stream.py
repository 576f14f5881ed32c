"""Packs groups into streams: flat runs of tokens in which each prompt stands once.

A stream holds responses first, then the prompts they continue, then padding. A response's inputs start with
its prompt's last token, so every response position has a target and no prompt position has one. A stream's
only shape is its length, which keeps both padding and compiles few.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Tokens: TypeAlias = Sequence[int]
ResponseId: TypeAlias = tuple[int, int]  # a group's index, and a response's index in it

_TRIES = 16  # groups that are searched for responses that fill the rest of a stream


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
    chunks: Any = None  # the layout for a recurrence, where the model has one

    def sees(self, own: Any, key: Any) -> Any:
        """Whether these tokens, whose stream indices are `own`, see those at `key`. Windows aside."""
        return ((self.start <= key) & (key <= own)) | ((self.prompt_start <= key) & (key < self.prompt_end))


@dataclass(frozen=True)
class Packed:
    """A stream on the host, and where its responses and (by group) its prompts lie."""

    stream: Stream
    responses: dict[ResponseId, slice]
    prompts: dict[int, slice]


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def power_of_two(size: float) -> int:
    """The least that is no smaller than `size`."""
    return 1 << max(0, math.ceil(size) - 1).bit_length()


def shared_length(runs: Sequence[Tokens]) -> int:
    """How many tokens all runs begin with."""
    differing = (place for place, tokens in enumerate(zip(*runs, strict=False)) if len(set(tokens)) > 1)
    return next(differing, min(map(len, runs)))


def share_prefix(texts: Sequence[Tokens]) -> TokenGroup:
    """Their common start as a prompt. They were tokenised whole, so sharing changes no token."""
    length = shared_length(texts)
    return TokenGroup(texts[0][:length], [text[length:] for text in texts])


def plan_streams(
    groups: Sequence[TokenGroup], budget: int, devices: int, rows: Sequence[int] | None = None
) -> list[list[Slice]]:
    """Fills streams of `budget` tokens, and adds empty ones up to a multiple of `devices`.

    A group is cut where that fills a stream with more tokens than its repeated prompt costs. A prompt and one
    response are never cut, so their stream may exceed the budget. `rows` are the lengths of cuDNN's rows,
    longest first: a stream then takes only responses that, behind their prompt, find a row.
    """

    def size(part: Slice) -> int:
        return stream_length(groups, [part])

    def fits(slices: list[Slice]) -> bool:
        if rows is not None:
            needed = sorted(row_lengths(groups, slices), reverse=True)
            if len(needed) > len(rows) or any(need > row for need, row in zip(needed, rows, strict=False)):
                return False
        return stream_length(groups, slices) <= budget

    def cut(stream: list[Slice], part: Slice) -> Slice | None:
        """The responses of `part` that `stream` takes. An empty stream always takes some."""
        if groups[part.group].whole:
            return None if stream else part
        taken, responses = Slice(part.group, ()), groups[part.group].responses
        room = budget - stream_length(groups, [*stream, taken])
        for member in part.members:
            more = Slice(part.group, (*taken.members, member))
            if (len(responses[member]) <= room and fits([*stream, more])) or not (stream or taken.members):
                taken, room = more, room - len(responses[member])
        pays = taken.members and size(taken) >= 2 * (len(groups[part.group].prompt) - 1)
        return taken if pays or not stream else None

    waiting = sorted(group_slices(groups), key=size)
    streams = []
    while waiting:
        stream: list[Slice] = []
        while waiting:
            # After the largest group come the largest that fit whole, and then parts of the largest again.
            place = bisect.bisect(waiting, budget - stream_length(groups, stream), key=size) - 1
            if stream and place >= 0 and fits([*stream, waiting[place]]):
                stream.append(waiting.pop(place))
                continue
            cuts = ((place, cut(stream, waiting[place])) for place in reversed(range(len(waiting))[-_TRIES:]))
            place, taken = next((found for found in cuts if found[1]), (0, None))
            if taken is None:
                break
            stream.append(taken)
            if left := tuple(member for member in waiting.pop(place).members if member not in taken.members):
                bisect.insort(waiting, Slice(taken.group, left), key=size)
        streams.append(stream)
    return streams + [[] for _ in range(-len(streams) % devices)]


def group_slices(groups: Sequence[TokenGroup]) -> list[Slice]:
    """Each group's responses that have tokens, longest first. A whole group keeps its order."""
    slices = []
    for index, group in enumerate(groups):
        lengths = {member: len(tokens) for member, tokens in enumerate(group.responses) if len(tokens)}
        members = lengths if group.whole else sorted(lengths, key=lambda member: -lengths[member])
        slices.append(Slice(index, tuple(members)))
    return [part for part in slices if part.members]


def row_lengths(groups: Sequence[TokenGroup], slices: Sequence[Slice]) -> list[int]:
    """For each response, its input tokens and those of its prompt."""
    return [
        len(groups[part.group].prompt) - 1 + len(groups[part.group].responses[member])
        for part in slices
        for member in part.members
    ]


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
        stream.prompt_start[span] = packed.prompts[index].start
        stream.prompt_end[span] = packed.prompts[index].stop
    return packed
