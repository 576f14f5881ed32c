"""Continuous batching on one device: which responses are decoded next, and where their tokens lie.

Responses start in order while there are free rows and pages. If the running ones then outgrow the cache, the
youngest are preempted: they give up their pages, wait, and have their tokens prefilled again later.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.decode import BURST, Batch
from cort_jax.engine.fused_attention import Spans
from cort_jax.engine.paged_attention import PageTable
from cort_jax.engine.pages import PageAllocator
from cort_jax.engine.recurrence import Slots
from cort_jax.engine.stream import Packed, TokenGroup, Tokens
from cort_jax.engine.trajectory import Sampling, Trajectory

_ADMITTED_TOGETHER = 1 / 8  # of the running responses, since each admission costs a prefill


class Request(NamedTuple):
    """A response to draw. On its device, `number` counts the requests and `group` their prompts."""

    number: int
    group: int
    trajectory: Trajectory
    sampling: Sampling


class Prefill(NamedTuple):
    """Tokens of one group that the cache lacks: those of `resumed`, and the prompt's if it is new.

    The `fresh` responses have no tokens yet. In a recurrent model, they need the state after the prompt.
    """

    group: int
    new_prompt: bool
    resumed: list[Request]
    fresh: list[Request]


class Scheduler:
    """`add` groups at any time, and call `make_room`, `state_moves`, `admit`, `batch` and `retire` in turn.

    A prompt's last token is each response's first input, so it lies in the responses' pages.
    """

    def __init__(self, limit: int, shape: CacheShape) -> None:
        """No response has more than `limit` tokens."""
        self._limit = limit
        self._shape = shape
        self._prompts: dict[int, Tokens] = {}  # by group, while it has a response here
        self._unfinished: Counter[int] = Counter()
        self._readers: Counter[int] = Counter()  # the running ones among those
        self._request_numbers = itertools.count()
        self._group_numbers = itertools.count()
        self._waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self._response_zone = PageAllocator(shape.pages, shape.page_tokens, from_top=False)
        self._prompt_zone = PageAllocator(shape.pages, shape.page_tokens, from_top=True)
        self._state_zone = PageAllocator(shape.rungs[-1].rows, 1, from_top=False)
        self._nowhere = shape.pages * shape.page_tokens

    @property
    def load(self) -> int:
        return len(self.running) + len(self._waiting)

    def add(self, prompt: Tokens, trajectories: Sequence[Trajectory], sampling: Sampling) -> None:
        """Queues a group, of at most the shape's `group_size`."""
        group = next(self._group_numbers)
        self._prompts[group] = prompt
        self._unfinished[group] = len(trajectories)
        self._waiting += (
            Request(next(self._request_numbers), group, each, sampling) for each in trajectories
        )

    def cancel(self, trajectories: Collection[Trajectory]) -> None:
        """Takes these out, whether they run or wait."""
        self._remove_running(lambda each: each in trajectories)
        for request in self._waiting:
            if request.trajectory in trajectories:
                self._forget(request)
        self._waiting = deque(each for each in self._waiting if each.trajectory not in trajectories)

    @property
    def needs(self) -> Rung:
        return Rung(len(self.running), self._response_zone.used, self._prompt_zone.used)

    def make_room(self) -> list[tuple[int, int]]:
        """Gives the running responses pages for a burst. Returns the page copies that must come first."""
        zone, wanted = self._response_zone, [self._pages(request) for request in self.running]
        total = sum(wanted)
        while total + self._prompt_zone.used > self._shape.usable:
            total -= wanted.pop()
            self._waiting.appendleft(self.running.pop())
            self._release(self._waiting[0])
        moves = zone.close_gaps() + self._prompt_zone.close_gaps()
        for request, pages in zip(self.running, wanted, strict=True):
            zone.grow(request.number, pages)
        return moves

    def state_moves(self) -> list[tuple[int, int]]:
        """After `make_room`, the copies that keep the recurrent states in the first slots."""
        return self._state_zone.close_gaps()

    def admit(self) -> list[Prefill]:
        """Starts waiting responses. Returns what must be prefilled for them."""
        prefills: dict[int, Prefill] = {}
        for _ in range(self._admissible()):
            request = self._waiting.popleft()
            group = request.group
            prefill = prefills.setdefault(group, Prefill(group, group not in self._prompt_zone, [], []))
            (prefill.resumed if request.trajectory.tokens else prefill.fresh).append(request)
            self._state_zone.grow(request.number, self._shape.recurrent)
            self._prompt_zone.grow(group, self._prompt_pages(group))
            self._response_zone.grow(request.number, self._pages(request))
            self._readers[group] += 1
            self.running.append(request)
        return [
            each
            for each in prefills.values()
            if each.resumed
            or ((each.new_prompt or self._shape.recurrent) and len(self._prompts[each.group]) > 1)
        ]

    def token_group(self, prefill: Prefill) -> TokenGroup:
        """A stream holds no prompt without a response, so a new one gets a response that is thrown away."""
        responses = [request.trajectory.tokens for request in prefill.resumed]
        return TokenGroup(self._prompts[prefill.group], responses or [[0]])

    def prefill_slots(self, prefills: Sequence[Prefill], packed: Packed) -> np.ndarray:
        """`[N]` where in the cache each token of a stream of these prefills' groups goes."""
        slots = np.full(len(packed.stream.tokens), self._nowhere, np.int32)
        for index, span in packed.prompts.items():
            if prefills[index].new_prompt:
                slots[span] = self._prompt_zone.slots(prefills[index].group, 0, span.stop - span.start)
        for (index, member), span in packed.responses.items():
            if resumed := prefills[index].resumed:
                slots[span] = self._response_zone.slots(resumed[member].number, 0, span.stop - span.start)
        return slots

    def prefill_ends(self, prefills: Sequence[Prefill], packed: Packed) -> np.ndarray:
        """For each slot of states, the token of that stream whose state it takes, or -1."""
        ends = np.full(self._shape.rungs[-1].rows, -1, np.int32)
        for index, span in packed.prompts.items():
            for request in prefills[index].fresh if span.stop > span.start else ():
                ends[self._state_slot(request)] = span.stop - 1
        for (index, member), span in packed.responses.items():
            if resumed := prefills[index].resumed:
                ends[self._state_slot(resumed[member])] = span.stop - 1
        return ends

    def batch(self, rung: Rung, fewest: int, *, with_given: bool = False) -> Batch:
        """The running responses in the rows of `rung`. `fewest` is the row count of the next smaller rung."""
        token, position, length, room = np.zeros((4, rung.rows), np.int32)
        key = np.zeros((rung.rows, 2), np.uint32)
        slots = np.full((rung.rows, BURST), self._nowhere, np.int32)
        given = np.full((rung.rows, BURST), -1, np.int32)
        for row, (number, group, trajectory, _) in enumerate(self.running):
            drawn, prompt = len(trajectory.tokens), self._prompts[group]
            token[row], key[row] = (trajectory.tokens or prompt)[-1], trajectory.key
            position[row], length[row], room[row] = len(prompt) - 1 + drawn, drawn, trajectory.limit - drawn
            room[row] *= not trajectory.paused
            given[row, : len(trajectory.pending)] = trajectory.pending[:BURST]
            own = self._response_zone.slots(number, drawn, min(drawn + BURST, self._limit))
            slots[row, : len(own)] = own
        fused = self._shape.shared_readers
        tables = self._spans(rung.rows) if fused else (self._response_table(rung), self._prompt_table(rung))
        # Paused rows keep their places, so a smaller rung is no reason to end the burst.
        fewest_rows = np.int32(fewest * (fewest < len(self.running) == np.count_nonzero(room)))
        rows = token, position, length, room, key, slots
        return Batch(*rows, tables, fewest_rows, self._state_slots(rung), given if with_given else None)

    def retire(self) -> list[Request]:
        """Frees the rows and pages of the finished responses, and returns those."""
        return self._remove_running(lambda each: each.ended)

    def _remove_running(self, leaves: Callable[[Trajectory], bool]) -> list[Request]:
        removed = [request for request in self.running if leaves(request.trajectory)]
        self.running = [request for request in self.running if not leaves(request.trajectory)]
        for request in removed:
            self._release(request)
            self._forget(request)
        return removed

    def _forget(self, request: Request) -> None:
        self._unfinished[request.group] -= 1
        if not self._unfinished[request.group]:
            del self._unfinished[request.group], self._prompts[request.group]

    def _admissible(self) -> int:
        """How many waiting responses fit while each running one keeps a page to grow into."""
        if not self._waiting:
            return 0
        size, count, groups = self._shape.page_tokens, 0, set(self._readers)
        pages = self._prompt_zone.used + sum(self._pages(request, size) for request in self.running)
        for request in self._waiting:
            pages += self._pages(request, size) + self._prompt_pages(request.group) * (
                request.group not in groups
            )
            groups.add(request.group)
            if pages > self._shape.usable or len(self.running) + count == self._shape.rungs[-1].rows:
                break
            count += 1
        if self._shape.recurrent:
            count = self._whole_groups(count)
        if not self.running:
            return max(1, count)  # the cache always has room for one whole response
        return count if count >= min(len(self._waiting), _ADMITTED_TOGETHER * len(self.running)) else 0

    def _whole_groups(self, count: int) -> int:
        """Fewer, if that spares a group from having its prompt's state computed twice."""
        whole = count
        while 0 < whole < len(self._waiting) and self._waiting[whole].group == self._waiting[whole - 1].group:
            whole -= 1
        return whole if whole or self.running else count

    def _state_slot(self, request: Request) -> int:
        return self._state_zone.slots(request.number, 0, 1)[0]

    def _state_slots(self, rung: Rung) -> Slots | None:
        if not self._shape.recurrent:
            return None
        of_row = np.array(
            [*map(self._state_slot, self.running), *range(len(self.running), rung.rows)], np.int32
        )
        return Slots(of_row, of_row.argsort().astype(np.int32))

    def _pages(self, request: Request, spare: int = 0) -> int:
        """What it needs for one more burst, and for `spare` tokens after that."""
        return -(-min(len(request.trajectory.tokens) + BURST + spare, self._limit) // self._shape.page_tokens)

    def _prompt_pages(self, group: int) -> int:
        return -(-(len(self._prompts[group]) - 1) // self._shape.page_tokens)

    def _release(self, request: Request) -> None:
        self._response_zone.release(request.number)
        self._state_zone.release(request.number)
        self._readers[request.group] -= 1
        if not self._readers[request.group]:
            del self._readers[request.group]
            self._prompt_zone.release(request.group)

    def _spans(self, rows: int) -> Spans:
        starts, first, filled = np.zeros((3, 2, rows), np.int32)
        readers = np.ones((2, rows), np.int32)  # an empty row reads empty spans
        pages: list[int] = []
        end = 0
        for group, members in itertools.groupby(self.running, attrgetter("group")):
            owned = [self._response_zone.pages(request.number) for request in members]
            own = slice(end, end + len(owned))
            end = own.stop
            starts[0, own] = len(pages)
            filled[0, own] = first[1, own] = len(self._prompts[group]) - 1
            pages += self._prompt_zone.pages(group)
            for row, row_pages in enumerate(owned, own.start):
                leads = (row - own.start) % self._shape.shared_readers == 0
                readers[0, row] = min(self._shape.shared_readers, end - row) if leads else 0
                starts[1, row] = len(pages)
                filled[1, row] = len(row_pages) * self._shape.page_tokens
                pages += row_pages
        padded = np.zeros(self._shape.pages, np.int32)
        padded[: len(pages)] = pages
        return Spans(padded, starts, first, filled, readers)

    def _response_table(self, rung: Rung) -> PageTable:
        zone = self._response_zone
        size = self._shape.page_tokens
        # Requests start in order and only the youngest are preempted, so their numbers are sorted.
        rows = np.searchsorted([request.number for request in self.running], zone.owners[: zone.used])
        starts = np.array([len(self._prompts[request.group]) - 1 for request in self.running], int)
        first = starts[rows] + zone.ordinals[: zone.used] * size
        return _table(rows[:, None], first, np.full(zone.used, size), 0, rung.response_pages, rung.rows)

    def _prompt_table(self, rung: Rung) -> PageTable:
        zone = self._prompt_zone
        places = {group: place for place, group in enumerate(sorted(self._readers))}
        rows = np.full((len(places), min(self._shape.group_size, rung.rows)), rung.rows, np.int32)
        seen: Counter[int] = Counter()
        for row, request in enumerate(self.running):
            rows[places[request.group], seen[request.group]] = row
            seen[request.group] += 1
        owners = np.searchsorted(list(places), zone.owners[: zone.used][::-1])
        first = zone.ordinals[: zone.used][::-1] * self._shape.page_tokens
        lengths = np.array([len(self._prompts[group]) - 1 for group in places], int)
        pages = rung.prompt_pages
        return _table(rows[owners], first, lengths[owners] - first, pages - zone.used, pages, rung.rows)


def _table(
    readers: np.ndarray, first: np.ndarray, filled: np.ndarray, start: int, pages: int, rows: int
) -> PageTable:
    """A table of `pages`, with the used ones from `start` on."""
    used = slice(start, start + len(first))
    table = PageTable(
        np.full((pages, readers.shape[1]), rows, np.int32),
        np.zeros(pages, np.int32),
        np.zeros(pages, np.int32),
        np.array([used.start, used.stop], np.int32),
    )
    table.readers[used], table.first[used], table.filled[used] = readers, first, filled
    return table
