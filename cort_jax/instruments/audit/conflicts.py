"""Finds pairs of checks that can each be met, but not together."""

import itertools
from collections.abc import Sequence

from cort_jax.data.rows import Criterion
from cort_jax.instruments.audit.fitting import Check, fitted
from cort_jax.rewards.editable import names_a_language

Pair = tuple[Criterion, Criterion]

_PLAIN = "Here is a plain reply that says very little."


def conflicting_checks(checks: Sequence[Check], texts: Sequence[str], good: str) -> list[Pair]:
    """No text among `texts` meets both, nor does one that is edited for that pair alone.

    That is evidence and no proof, since the search for edits is greedy.
    """
    checks = [each for each in checks if not names_a_language(each.criterion)]
    seen = [[check.is_met(text, False) for check in checks] for text in dict.fromkeys(texts)]
    conflicts = []
    for first, second in itertools.combinations(range(len(checks)), 2):
        if any(met[first] and met[second] for met in seen):
            continue
        pair = [checks[first], checks[second]]
        # A check that no edit can meet, such as a rhyme, says nothing of what is possible beside it.
        alone = [[fitted(start, [check]) for start in ("", _PLAIN, good)] for check in pair]
        if not all(
            check.is_met(own[0], False) or check.is_met(own[1], False)
            for check, own in zip(pair, alone, strict=True)
        ):
            continue
        starts = dict.fromkeys(["", _PLAIN, good, *alone[0], *alone[1]])
        drafts = (fitted(start, order) for start in starts for order in (pair, pair[::-1]))
        if not any(all(check.is_met(draft, False) for check in pair) for draft in drafts):
            conflicts.append((pair[0].criterion, pair[1].criterion))
    return conflicts
