"""Describes a pool's pages for attention: as tables for the plain path, or as spans for the fused kernel."""

import itertools
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cort_jax.engine.cache_shapes import CacheShape, Rung
from cort_jax.engine.fused_attention import Spans
from cort_jax.engine.paged_attention import PageTable
from cort_jax.engine.pages import PageAllocator


class Reader(NamedTuple):
    """A row: its owners in the pool, and how many tokens lie in its prompt's pages.

    Rows come in the order of their numbers, so those of a group are neighbours.
    """

    number: int
    group: int
    prompt_tokens: int


class Pool:
    """The pages of some layers. Each owner keeps at most its `most_kept` last ones."""

    def __init__(self, shape: CacheShape, pages: int, most_kept: int) -> None:
        self._shape = shape
        self.pages = pages
        self.nowhere = pages * shape.page_tokens
        self.responses = PageAllocator(pages, shape.page_tokens, from_top=False, most_kept=most_kept)
        self.prompts = PageAllocator(pages, shape.page_tokens, from_top=True, most_kept=most_kept)

    def tables(self, readers: Sequence[Reader], rung: Rung) -> tuple[PageTable, PageTable] | Spans:
        if self._shape.shared_readers:
            return self._spans(readers, rung.rows)
        return (
            self._response_table(readers, rung.rows, min(rung.response_pages, self.pages)),
            self._prompt_table(readers, rung.rows, min(rung.prompt_pages, self.pages)),
        )

    def _spans(self, readers: Sequence[Reader], rows: int) -> Spans:
        starts, first, filled = np.zeros((3, 2, rows), np.int32)
        counts = np.ones((2, rows), np.int32)  # an empty row reads empty spans
        most = self._shape.shared_readers
        pages: list[int] = []
        end = 0
        for (group, prompt_tokens), run in itertools.groupby(readers, attrgetter("group", "prompt_tokens")):
            members = list(run)
            siblings = slice(end, end + len(members))
            end = siblings.stop
            dropped, kept = self.prompts.kept(group)
            starts[0, siblings] = len(pages)
            first[0, siblings] = dropped
            filled[0, siblings] = prompt_tokens - dropped
            pages += kept
            for row, reader in enumerate(members, siblings.start):
                dropped, kept = self.responses.kept(reader.number)
                counts[0, row] = 0 if (row - siblings.start) % most else min(most, end - row)
                starts[1, row] = len(pages)
                first[1, row] = prompt_tokens + dropped
                filled[1, row] = len(kept) * self._shape.page_tokens
                pages += kept
        padded = np.zeros(self.pages, np.int32)
        padded[: len(pages)] = pages
        return Spans(padded, starts, first, filled, counts)

    def _response_table(self, readers: Sequence[Reader], rows: int, pages: int) -> PageTable:
        zone = self.responses
        size = self._shape.page_tokens
        owners = np.searchsorted([each.number for each in readers], zone.owners[: zone.used])
        starts = np.array([each.prompt_tokens for each in readers], int)
        first = starts[owners] + zone.ordinals[: zone.used] * size
        return _table(owners[:, None], first, np.full(zone.used, size), 0, pages, rows)

    def _prompt_table(self, readers: Sequence[Reader], rows: int, pages: int) -> PageTable:
        zone = self.prompts
        lengths = {each.group: each.prompt_tokens for each in readers}
        places = {group: place for place, group in enumerate(lengths)}
        members = np.full((len(places), min(self._shape.group_size, rows)), rows, np.int32)
        seen: Counter[int] = Counter()
        for row, reader in enumerate(readers):
            members[places[reader.group], seen[reader.group]] = row
            seen[reader.group] += 1
        owners = np.searchsorted(list(places), zone.owners[: zone.used][::-1])
        first = zone.ordinals[: zone.used][::-1] * self._shape.page_tokens
        filled = np.array(list(lengths.values()), int)[owners] - first
        return _table(members[owners], first, filled, pages - zone.used, pages, rows)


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
