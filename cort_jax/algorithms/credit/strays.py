"""Keeps a form that rehearsal teaches on one row, such as capitals, from spreading to the other rows."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from cort_jax.data.rows import Row
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rewards.sentence_edits import Form, first_sentence

_PLAIN_TEXT = "This is the whole of my answer to the question. It is written in ordinary English."


class WholeForm(NamedTuple):
    """A form of a whole response. `has` reads its first sentence, and `decides` one of its tokens."""

    put: Form
    has: Callable[[str], bool]
    decides: Callable[[str], bool]


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


_FORMS = (
    WholeForm(str.lower, str.islower, _has_letter),
    WholeForm(str.upper, str.isupper, _has_letter),
    WholeForm('"{}"'.format, lambda sentence: sentence.startswith('"'), lambda token: '"' in token),
)


def forms_of(text: str) -> set[WholeForm]:
    sentence = first_sentence(text)
    return {form for form in _FORMS if form.has(sentence)}


def unasked(forms: Collection[WholeForm], reward: RubricReward, row: Row) -> set[WholeForm]:
    """Those `forms` that help with none of the row's criteria. A judged criterion may ask for any."""
    criteria = reward.criteria(row)
    if not criteria or not all(each.check for each in criteria):
        return set()
    unmet = [test for each in criteria if not (test := reward.test_of(row, each))(_PLAIN_TEXT)]
    return {form for form in forms if not any(test(form.put(_PLAIN_TEXT)) for test in unmet)}


def stray_tokens(
    text: str, tokens: Sequence[int], forms: set[WholeForm], decode: Callable[[list[int]], str]
) -> np.ndarray:
    """`[T]`: True for each token with which the response takes one of `forms`."""
    strays = np.zeros(len(tokens), bool)
    for form in forms and forms & forms_of(text):  # most steps teach none, and then split no text
        first = next((n for n, token in enumerate(tokens) if form.decides(decode([token]))), None)
        if first is not None:
            strays[first] = True
    return strays
