"""Keeps a form that rehearsal teaches on one row, such as capitals, from spreading to the other rows."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from cort_jax.data.rows import Row
from cort_jax.data.turns import begun_turn
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rewards.sentence_edits import Form, first_sentence

_PLAIN_TEXT = "This is the whole of my answer to the question. It is written in ordinary English."
_LEAST_WORDS = 3


class WholeForm(NamedTuple):
    """A form of a whole response. `has` reads its first sentence, and `decides` one of its tokens."""

    put: Form
    undo: Form
    has: Callable[[str], bool]
    decides: Callable[[str], bool]


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def _is_cased_prose(sentence: str) -> bool:
    """A label, code, and Chinese with one Latin word are in one case by their nature."""
    letters = [each for each in sentence if each.isalpha()]
    is_cased = all(each.lower() != each.upper() for each in letters)
    return is_cased and len(sentence.split()) >= _LEAST_WORDS and not sentence.startswith(("`", "{", "["))


_FORMS = (
    WholeForm(str.lower, str.title, lambda text: text.islower() and _is_cased_prose(text), _has_letter),
    WholeForm(str.upper, str.title, lambda text: text.isupper() and _is_cased_prose(text), _has_letter),
    WholeForm(
        '"{}"'.format,
        lambda text: text.replace('"', ""),
        lambda text: text.startswith('"'),
        lambda token: '"' in token,
    ),
)


def forms_of(text: str) -> set[WholeForm]:
    sentence = first_sentence(text)
    return {form for form in _FORMS if form.has(sentence)}


def unasked(forms: Collection[WholeForm], reward: RubricReward, row: Row) -> set[WholeForm]:
    """Those `forms` that help with none of the row's criteria.

    A judged criterion may ask for any, and so may the words with which the row begins the response.
    """
    criteria = reward.criteria(row)
    if begun_turn(row.prompt) or not criteria or not all(each.check for each in criteria):
        return set()
    unmet = [test for each in criteria if not (test := reward.test_of(row, each))(_PLAIN_TEXT)]
    return {form for form in forms if not any(test(form.put(_PLAIN_TEXT)) for test in unmet)}


def needless(forms: set[WholeForm], text: str, reward: RubricReward, row: Row) -> set[WholeForm]:
    """Those `forms` that the response has, and without which it would meet as much."""
    if not (taken := forms and forms & forms_of(text)):  # most steps teach none, and then split no text
        return set()
    met = [test for each in reward.criteria(row) if (test := reward.test_of(row, each))(text)]
    return {form for form in taken if all(test(form.undo(text)) for test in met)}


def stray_tokens(
    tokens: Sequence[int], forms: set[WholeForm], decode: Callable[[list[int]], str]
) -> np.ndarray:
    """`[T]`: True for each token with which the response takes one of `forms`."""
    strays = np.zeros(len(tokens), bool)
    for form in forms:
        first = next((n for n, token in enumerate(tokens) if form.decides(decode([token]))), None)
        if first is not None:
            strays[first] = True
    return strays
