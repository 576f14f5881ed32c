"""Continuous batching on one device: which responses are decoded next, and where their tokens lie.

Responses start in order while there are free rows and pages. If the running ones then outgrow the cache, the
youngest are preempted: they give up their pages, wait, and have their tokens prefilled again later.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.decode import BURST, Batch
from cort_jax.engine.paged_attention import PageTable
from cort_jax.engine.pages import Zone
from cort_jax.engine.recurrence import Slots
from cort_jax.engine.stream import Packed, TokenGroup, Tokens

_ADMITTED_TOGETHER = 1 / 8  # of the running responses, since each admission costs a prefill


class Turns(Protocol):
    """Lets a response go on after a stop token, with tokens that it is given, such as a tool's result."""

    def start_calls(self, sample: "Sample") -> bool:
        """Whether the response goes on. It must not wait."""

    def results(self, room: int) -> Tokens:
        """Waits for the tokens, of which there are fewer than `room`. With none, the response is cut off."""


@dataclass
class Sample:
    """A response with its stop token, and each token's log-probability and entropy as it was drawn.

    Attributes:
        pending: Tokens that it takes next, in place of drawn ones.
        given: The places of those that it has taken. Their log-probability and entropy are 0.
        paused: It waits for `turns`, and keeps its row and its pages meanwhile.
    """

    key: np.ndarray
    limit: int
    _: KW_ONLY
    turns: Turns | None = None
    pending: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logp: list[float] = field(default_factory=list)
    entropy: list[float] = field(default_factory=list)
    given: list[int] = field(default_factory=list)
    stopped: bool = False
    paused: bool = False


class Request(NamedTuple):
    """A response to draw. `group` indexes its prompt, and `number` counts the requests of its device."""

    number: int
    group: int
    sample: Sample


class Prefill(NamedTuple):
    """Tokens of one group that the cache lacks: those of `resumed`, and the prompt's if it is new.

    The `fresh` responses have no tokens yet. In a recurrent model, they need the state after the prompt.
    """

    group: int
    new_prompt: bool
    resumed: list[Request]
    fresh: list[Request]


class Scheduler:
    """Call `make_room`, `state_moves`, `admit`, `batch` and `retire` in turn.

    A prompt's last token is each response's first input, so it lies in the responses' pages.
    """

    def __init__(
        self, prompts: Sequence[Tokens], samples: Sequence[tuple[int, Sample]], limit: int, shape: CacheShape
    ) -> None:
        """`samples` come with the index of their prompt."""
        self._prompts, self._limit, self._shape = prompts, limit, shape
        self._prompt_lengths = np.array([len(prompt) - 1 for prompt in prompts])
        self._groups = np.array([group for group, _ in samples], int)
        self._waiting = deque(Request(number, *pair) for number, pair in enumerate(samples))
        self.running: list[Request] = []
        self._readers: Counter[int] = Counter()
        self._response_zone = Zone(shape.pages, shape.page_tokens, from_top=False)
        self._prompt_zone = Zone(shape.pages, shape.page_tokens, from_top=True)
        self._state_zone = Zone(shape.rungs[-1].rows, 1, from_top=False)
        self._nowhere = shape.pages * shape.page_tokens

    @property
    def done(self) -> bool:
        return not (self.running or self._waiting)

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
            (prefill.resumed if request.sample.tokens else prefill.fresh).append(request)
            self._state_zone.grow(request.number, self._shape.recurrent)
            self._prompt_zone.grow(group, self._prompt_pages(group))
            self._response_zone.grow(request.number, self._pages(request))
            self._readers[group] += 1
            self.running.append(request)
        return [
            each
            for each in prefills.values()
            if each.resumed
            or ((each.new_prompt or self._shape.recurrent) and self._prompt_lengths[each.group])
        ]

    def token_group(self, prefill: Prefill) -> TokenGroup:
        """A stream holds no prompt without a response, so a new one gets a response that is thrown away."""
        responses = [request.sample.tokens for request in prefill.resumed]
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
        for row, (number, group, sample) in enumerate(self.running):
            drawn, prompt = len(sample.tokens), self._prompts[group]
            token[row], key[row] = (sample.tokens or prompt)[-1], sample.key
            position[row], length[row], room[row] = len(prompt) - 1 + drawn, drawn, sample.limit - drawn
            room[row] *= not sample.paused
            given[row, : len(sample.pending)] = sample.pending[:BURST]
            own = self._response_zone.slots(number, drawn, min(drawn + BURST, self._limit))
            slots[row, : len(own)] = own
        tables = self._response_table(rung), self._prompt_table(rung)
        # Paused rows keep their places, so a smaller rung is no reason to end the burst.
        fewest_rows = np.int32(fewest * (fewest < len(self.running) == np.count_nonzero(room)))
        rows = token, position, length, room, key, slots
        return Batch(*rows, tables, fewest_rows, self._state_slots(rung), given if with_given else None)

    def retire(self) -> list[Request]:
        """Frees the rows and pages of the finished responses, and returns those."""
        finished: list[Request] = []
        running: list[Request] = []
        for request in self.running:
            sample = request.sample
            ended = not sample.paused and (sample.stopped or len(sample.tokens) >= sample.limit)
            (finished if ended else running).append(request)
        for request in finished:
            self._release(request)
        self.running = running
        return finished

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
        return -(-min(len(request.sample.tokens) + BURST + spare, self._limit) // self._shape.page_tokens)

    def _prompt_pages(self, group: int) -> int:
        return -(-(len(self._prompts[group]) - 1) // self._shape.page_tokens)

    def _release(self, request: Request) -> None:
        self._response_zone.release(request.number)
        self._state_zone.release(request.number)
        self._readers[request.group] -= 1
        if not self._readers[request.group]:
            del self._readers[request.group]
            self._prompt_zone.release(request.group)

    def _response_table(self, rung: Rung) -> PageTable:
        zone, size = self._response_zone, self._shape.page_tokens
        rows = np.zeros(len(self._groups), np.int32)
        rows[[request.number for request in self.running]] = np.arange(len(self.running))
        owners = zone.owners[: zone.used]
        first = self._prompt_lengths[self._groups[owners]] + zone.ordinals[: zone.used] * size
        return _table(rows[owners, None], first, np.full(zone.used, size), 0, rung.response_pages, rung.rows)

    def _prompt_table(self, rung: Rung) -> PageTable:
        zone, size = self._prompt_zone, self._shape.page_tokens
        rows = np.full((len(self._prompts), min(self._shape.group_size, rung.rows)), rung.rows, np.int32)
        seen: Counter[int] = Counter()
        for row, request in enumerate(self.running):
            rows[request.group, seen[request.group]] = row
            seen[request.group] += 1
        owners, first = zone.owners[: zone.used][::-1], zone.ordinals[: zone.used][::-1] * size
        filled, pages = self._prompt_lengths[owners] - first, rung.prompt_pages
        return _table(rows[owners], first, filled, pages - zone.used, pages, rung.rows)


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
