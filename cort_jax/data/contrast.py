"""Finds rows whose two prompts, with and without the criteria, give a credit rule too little to compare."""

from collections.abc import Sequence
from typing import NamedTuple

from cort_jax.data.rows import Row
from cort_jax.data.stated import states

_SHORTEST_STATEMENT = 8  # a shorter criterion, such as "Paris", may be in a request by chance


class ContrastFault(NamedTuple):
    title: str
    remark: str


_EQUAL = ContrastFault(
    "rows whose two prompts are equal",
    "the prompts with and without the criteria are equal, so their contrast gives uniform credit. "
    "`prompt` must state the criteria, and `base_prompt` must leave them out.",
)
_STILL_STATED = ContrastFault(
    "rows whose criteria-free prompt still states a criterion",
    "the criteria-free prompt still states a criterion, so the contrast cannot tell which tokens meet it. "
    "Give the row a `base_prompt` that states none.",
)


def contrast_fault(
    row: Row, with_criteria: Sequence[int] | None, without_criteria: Sequence[int] | None
) -> ContrastFault | None:
    """What is wrong with the row's two prompts, which are given as tokens."""
    if without_criteria is None:
        return None
    if with_criteria == without_criteria:
        return _EQUAL
    request = row.base_prompt or row.prompt or ""
    texts = (each.text for each in row.rubric if len(each.text) >= _SHORTEST_STATEMENT)
    return _STILL_STATED if any(states(request, text) for text in texts) else None
