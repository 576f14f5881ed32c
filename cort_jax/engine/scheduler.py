"""Continuous batching on one device: which responses are decoded next, and where their tokens lie.

Responses start in order while there are free rows and pages. If the running ones then outgrow the cache, the
youngest are preempted: they give up their pages, wait, and have their tokens prefilled again later.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.decode import BURST, Batch
from cort_jax.engine.page_tables import Pool, Reader
from cort_jax.engine.pages import PageAllocator
from cort_jax.engine.recurrence import Slots
from cort_jax.engine.stream import Packed, TokenGroup, Tokens
from cort_jax.engine.trajectory import Sampling, Trajectory

_ADMITTED_TOGETHER = 1 / 8  # of the running responses, since each admission costs a prefill


class Request(NamedTuple):
    """A response to draw. On its device, `number` counts the requests and `group` their prompts."""

    number: int
    group: int
    prompt: Tokens
    trajectory: Trajectory
    sampling: Sampling


class Prefill(NamedTuple):
    """Tokens of one group that the cache lacks: those of `resumed`, and the prompt's if it is new.

    The `fresh` responses have no tokens yet. In a recurrent model, they need the state after the prompt.
    """

    group: int
    prompt: Tokens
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
        self._readers: Counter[int] = Counter()  # by group, how many of its responses are running
        self._request_numbers = itertools.count()
        self._group_numbers = itertools.count()
        self._waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self._pools = [Pool(shape, shape.pages, shape.pages)]
        if shape.window_pages:  # it is sized so that it never fills first
            self._pools.append(Pool(shape, shape.window_pages, shape.pages_in_window))
        self._response_zone = self._pools[0].responses
        self._prompt_zone = self._pools[0].prompts
        self._state_zone = PageAllocator(shape.rungs[-1].rows, 1, from_top=False)

    @property
    def load(self) -> int:
        return len(self.running) + len(self._waiting)

    def add(self, prompt: Tokens, trajectories: Sequence[Trajectory], sampling: Sampling) -> None:
        """Queues a group, of at most the shape's `group_size`."""
        group = next(self._group_numbers)
        self._waiting += (
            Request(next(self._request_numbers), group, prompt, each, sampling) for each in trajectories
        )

    def cancel(self, trajectories: Collection[Trajectory]) -> None:
        """Takes these out, whether they run or wait."""
        self._remove_running(lambda each: each in trajectories)
        self._waiting = deque(each for each in self._waiting if each.trajectory not in trajectories)

    @property
    def needs(self) -> Rung:
        return Rung(len(self.running), self._response_zone.used, self._prompt_zone.used)

    def make_room(self) -> list[list[tuple[int, int]]]:
        """Gives the running responses pages for a burst. Returns each pool's copies that must come first."""
        wanted = [self._pages(request) for request in self.running]
        total = sum(wanted)
        while total + self._prompt_zone.used > self._shape.usable:
            total -= wanted.pop()
            self._waiting.appendleft(self.running.pop())
            self._release(self._waiting[0])
        moves = [pool.responses.close_gaps() + pool.prompts.close_gaps() for pool in self._pools]
        for pool, (request, pages) in itertools.product(self._pools, zip(self.running, wanted, strict=True)):
            pool.responses.grow(request.number, pages)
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
            is_new = group not in self._prompt_zone
            prefill = prefills.setdefault(group, Prefill(group, request.prompt, is_new, [], []))
            (prefill.resumed if request.trajectory.tokens else prefill.fresh).append(request)
            self._state_zone.grow(request.number, self._shape.recurrent)
            for pool in self._pools:
                pool.prompts.grow(group, self._prompt_pages(request))
                pool.responses.grow(request.number, self._pages(request))
            self._readers[group] += 1
            self.running.append(request)
        return [
            each
            for each in prefills.values()
            if each.resumed or ((each.new_prompt or self._shape.recurrent) and len(each.prompt) > 1)
        ]

    def token_group(self, prefill: Prefill) -> TokenGroup:
        """A stream holds no prompt without a response, so a new one gets a response that is thrown away."""
        responses = [request.trajectory.tokens for request in prefill.resumed]
        return TokenGroup(prefill.prompt, responses or [[0]])

    def prefill_slots(self, prefills: Sequence[Prefill], packed: Packed) -> list[np.ndarray]:
        """For each pool, `[N]` where each token of a stream of these prefills' groups goes."""
        by_pool = [np.full(len(packed.stream.tokens), pool.nowhere, np.int32) for pool in self._pools]
        for pool, slots in zip(self._pools, by_pool, strict=True):
            for index, span in packed.prompts.items():
                if prefills[index].new_prompt:
                    slots[span] = pool.prompts.slots(prefills[index].group, 0, span.stop - span.start)
            for (index, member), span in packed.responses.items():
                if resumed := prefills[index].resumed:
                    slots[span] = pool.responses.slots(resumed[member].number, 0, span.stop - span.start)
        return by_pool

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
        given = np.full((rung.rows, BURST), -1, np.int32)
        for row, (_, _, prompt, trajectory, _) in enumerate(self.running):
            drawn = len(trajectory.tokens)
            token[row], key[row] = (trajectory.tokens or prompt)[-1], trajectory.key
            position[row], length[row], room[row] = len(prompt) - 1 + drawn, drawn, trajectory.limit - drawn
            room[row] *= not trajectory.paused
            given[row, : len(trajectory.pending)] = trajectory.pending[:BURST]
        (slots, tables), *windowed = (self._places(pool, rung) for pool in self._pools)
        # Paused rows keep their places, so a smaller rung is no reason to end the burst.
        fewest_rows = np.int32(fewest * (fewest < len(self.running) == np.count_nonzero(room)))
        rows = token, position, length, room, key, slots
        batch = Batch(*rows, tables, fewest_rows, self._state_slots(rung), given if with_given else None)
        return batch._replace(windowed=windowed[0]) if windowed else batch

    def _places(self, pool: Pool, rung: Rung) -> tuple[np.ndarray, Any]:
        """`[R, BURST]` where in the pool each step's keys and values go, and what attention reads of it."""
        slots = np.full((rung.rows, BURST), pool.nowhere, np.int32)
        for row, request in enumerate(self.running):
            drawn = len(request.trajectory.tokens)
            written = pool.responses.slots(request.number, drawn, min(drawn + BURST, self._limit))
            slots[row, : len(written)] = written
        # Requests start in order and only the youngest are preempted, so their numbers are sorted.
        readers = [Reader(each.number, each.group, len(each.prompt) - 1) for each in self.running]
        return slots, pool.tables(readers, rung)

    def retire(self) -> list[Request]:
        """Frees the rows and pages of the finished responses, and returns those."""
        return self._remove_running(lambda each: each.ended)

    def _remove_running(self, leaves: Callable[[Trajectory], bool]) -> list[Request]:
        removed = [request for request in self.running if leaves(request.trajectory)]
        self.running = [request for request in self.running if not leaves(request.trajectory)]
        for request in removed:
            self._release(request)
        return removed

    def _admissible(self) -> int:
        """How many waiting responses fit while each running one keeps a page to grow into."""
        if not self._waiting:
            return 0
        size, count, groups = self._shape.page_tokens, 0, set(self._readers)
        pages = self._prompt_zone.used + sum(self._pages(request, size) for request in self.running)
        for request in self._waiting:
            pages += self._pages(request, size) + self._prompt_pages(request) * (request.group not in groups)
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

    def _prompt_pages(self, request: Request) -> int:
        return -(-(len(request.prompt) - 1) // self._shape.page_tokens)

    def _release(self, request: Request) -> None:
        for pool in self._pools:
            pool.responses.release(request.number)
        self._state_zone.release(request.number)
        self._readers[request.group] -= 1
        if not self._readers[request.group]:
            del self._readers[request.group]
            for pool in self._pools:
                pool.prompts.release(request.group)
