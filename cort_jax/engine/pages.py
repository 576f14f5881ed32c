"""The host's record of who owns which page of one device's KV cache."""

import numpy as np


class PageAllocator:
    """Pages at one end of the pool, kept without gaps so that attention can read just that end.

    Responses fill the pool from its first page up, and prompts from its last page down. A page's rank is its
    distance from that end. Owners are numbered by the caller, and each keeps only its `most_kept` last pages.

    Attributes:
        owners: By rank, the page's owner.
        ordinals: By rank, how many of its owner's pages come before the page.
    """

    def __init__(self, pool_pages: int, page_tokens: int, *, from_top: bool, most_kept: int = 2**31) -> None:
        self._pool_pages = pool_pages
        self._page_tokens = page_tokens
        self._from_top = from_top
        self._most_kept = most_kept
        self.owners, self.ordinals = np.zeros((2, pool_pages), np.int64)
        self.used = 0
        self._ranks: dict[int, dict[int, int]] = {}  # by owner, and then by ordinal in rising order
        self._gaps: list[int] = []

    def __contains__(self, owner: int) -> bool:
        return owner in self._ranks

    def grow(self, owner: int, pages: int) -> None:
        """Gives `owner` room for that many pages of tokens in all. Any gaps must have been closed."""
        ranks = self._ranks.setdefault(owner, {})
        first_new = next(reversed(ranks), -1) + 1
        for ordinal in range(max(first_new, pages - self._most_kept), pages):
            if len(ranks) == self._most_kept:
                rank = ranks.pop(next(iter(ranks)))
            else:
                rank = self.used
                self.used += 1
            self._assign(rank, owner, ordinal)

    def release(self, owner: int) -> None:
        ranks = self._ranks.pop(owner)
        self._gaps += ranks.values()
        self.used -= len(ranks)

    def close_gaps(self) -> list[tuple[int, int]]:
        """Fills each gap with one of the last pages. Returns the pool's pages to copy, as (from, to)."""
        gaps = set(self._gaps)
        sources = [rank for rank in range(self.used, self.used + len(gaps)) if rank not in gaps]
        moves = list(zip(sources, sorted(rank for rank in gaps if rank < self.used), strict=True))
        for source, target in moves:
            self._assign(target, int(self.owners[source]), int(self.ordinals[source]))
        self._gaps = []
        return [(self._page(source), self._page(target)) for source, target in moves]

    def slots(self, owner: int, first: int, end: int) -> list[int]:
        """Where the owner's tokens `first` to `end - 1` lie, counted in tokens from the pool's start.

        Those of a page that it has not kept lie past the pool's end.
        """
        size = self._page_tokens
        ranks = self._ranks[owner]
        slots: list[int] = []
        for ordinal in range(first // size, -(-end // size)):
            page = self._page(ranks[ordinal]) if ordinal in ranks else self._pool_pages
            shift = (page - ordinal) * size
            slots += range(shift + max(first, ordinal * size), shift + min(end, (ordinal + 1) * size))
        return slots

    def kept(self, owner: int) -> tuple[int, list[int]]:
        """How many tokens come before the owner's first kept page, and its pages of the pool in order."""
        ranks = self._ranks[owner]
        return next(iter(ranks), 0) * self._page_tokens, list(map(self._page, ranks.values()))

    def _assign(self, rank: int, owner: int, ordinal: int) -> None:
        self.owners[rank] = owner
        self.ordinals[rank] = ordinal
        self._ranks[owner][ordinal] = rank

    def _page(self, rank: int) -> int:
        return self._pool_pages - 1 - rank if self._from_top else rank
