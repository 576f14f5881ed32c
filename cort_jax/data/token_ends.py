"""Where each token of a response ends in its text."""

import functools
import itertools
from collections.abc import Callable, Sequence

from cort_jax.data.channels import Shown

Decode = Callable[[Sequence[int]], str]

_BROKEN = "\ufffd"  # what part of a character decodes to


class TokenEnds:
    """Decodes each token once, and remembers it. `anchor` is any token that is a whole character.

    `shown` gives a text in place of each token that `decode` reads by its context, as in a channel's header.
    """

    def __init__(self, decode: Decode, anchor: int, shown: Callable[[Sequence[int]], Shown] = list) -> None:
        self._shown = shown
        # SentencePiece drops the space before a text's first token, so each piece is decoded behind another.
        skipped = len(decode([anchor]))
        self._decode = decode
        self._piece = functools.lru_cache(maxsize=1 << 18)(lambda tokens: decode([anchor, *tokens])[skipped:])

    def __call__(self, tokens: Sequence[int], text: str) -> list[int]:
        """How many characters of `text` are whole after each token.

        `text` is the tokens' own, but may end early at a stop string, or start with the prompt's `<think>`.
        """
        pieces = self._pieces(tokens)
        joined = "".join(pieces)
        for lead in (0, len("<think>") * text.startswith("<think>"), -1 * joined.startswith(" ")):
            written, shown = joined[max(-lead, 0) :], text[max(lead, 0) :]
            if written.startswith(shown):
                ends = itertools.accumulate(map(len, pieces), initial=lead)
                return [min(max(end, 0), len(text)) for end in ends][1:]
        return self._by_prefixes(tokens, text)

    def _pieces(self, tokens: Sequence[int]) -> list[str]:
        """A character of several tokens goes whole to the last of them."""
        pieces, waiting, taken = [], list[int](), 0
        for token in self._shown(tokens):
            if isinstance(token, str):
                pieces.append(token)
                continue
            waiting.append(token)
            piece = self._piece(tuple(waiting))
            whole = piece.rstrip(_BROKEN)
            pieces.append(whole[taken:])
            waiting, taken = ([], 0) if whole == piece else (waiting, max(taken, len(whole)))
        return pieces

    def _by_prefixes(self, tokens: Sequence[int], text: str) -> list[int]:
        """Slow, for the rare text that its tokens' pieces do not join to."""
        lead = len("<think>") * (
            text.startswith("<think>") and not self._decode(tokens).startswith("<think>")
        )
        prefixes = (self._decode(tokens[:count]).rstrip(_BROKEN) for count in range(1, len(tokens)))
        ends = (min(lead + len(prefix), len(text)) for prefix in prefixes)
        return [*itertools.accumulate(ends, max), len(text)]
