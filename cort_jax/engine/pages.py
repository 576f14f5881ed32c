"""The host's record of who owns which page of one device's KV cache."""

import numpy as np


class PageAllocator:
    """Pages at one end of the pool, kept without gaps so that attention can read just that end.

    Responses fill the pool from its first page up, and prompts from its last page down. A page's rank is its
    distance from that end. Owners are numbered by the caller.

    Attributes:
        owners: By rank, the page's owner.
        ordinals: By rank, how many of its owner's pages come before the page.
    """

    def __init__(self, pool_pages: int, page_tokens: int, *, from_top: bool) -> None:
        self._pool_pages, self._page_tokens, self._from_top = pool_pages, page_tokens, from_top
        self.owners, self.ordinals = np.zeros((2, pool_pages), np.int64)
        self.used = 0
        self._ranks: dict[int, list[int]] = {}
        self._gaps: list[int] = []

    def __contains__(self, owner: int) -> bool:
        return owner in self._ranks

    def grow(self, owner: int, pages: int) -> None:
        """Gives `owner` that many pages in all. Any gaps must have been closed."""
        ranks = self._ranks.setdefault(owner, [])
        while len(ranks) < pages:
            self.owners[self.used], self.ordinals[self.used] = owner, len(ranks)
            ranks.append(self.used)
            self.used += 1

    def release(self, owner: int) -> None:
        ranks = self._ranks.pop(owner)
        self._gaps += ranks
        self.used -= len(ranks)

    def close_gaps(self) -> list[tuple[int, int]]:
        """Fills each gap with one of the last pages. Returns the pool's pages to copy, as (from, to)."""
        gaps, end = set(self._gaps), self.used + len(self._gaps)
        sources = [rank for rank in range(self.used, end) if rank not in gaps]
        moves = list(zip(sources, sorted(rank for rank in gaps if rank < self.used), strict=True))
        for source, target in moves:
            owner, ordinal = self.owners[source], self.ordinals[source]
            self.owners[target], self.ordinals[target], self._ranks[owner][ordinal] = owner, ordinal, target
        self._gaps = []
        return [(self._page(source), self._page(target)) for source, target in moves]

    def slots(self, owner: int, first: int, end: int) -> list[int]:
        """Where the owner's tokens `first` to `end - 1` lie, counted in tokens from the pool's start."""
        size = self._page_tokens
        slots: list[int] = []
        for ordinal in range(first // size, -(-end // size)):
            shift = (self._page(self._ranks[owner][ordinal]) - ordinal) * size
            slots += range(shift + max(first, ordinal * size), shift + min(end, (ordinal + 1) * size))
        return slots

    def pages(self, owner: int) -> list[int]:
        """The owner's pages of the pool, in the order of their tokens."""
        ranks = self._ranks[owner]
        return list(map(self._page, ranks)) if self._from_top else ranks

    def _page(self, rank: int) -> int:
        return self._pool_pages - 1 - rank if self._from_top else rank
