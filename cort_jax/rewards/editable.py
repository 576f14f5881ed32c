"""Tells the criteria that an edit of ordinary prose can meet from those that must be asked for."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from cort_jax.data.rows import Criterion, Row
from cort_jax.rewards.layouts import needed_layout
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rewards.sentence_edits import FORMS, joined

QUESTION_AND_CRY = "Is that all? Yes, it is!"
_ASIDES = "Is that all#", "Is that all# Who can say#", "Is that all# Who can say# Will it rain#"
_QUESTION = "Explain the weather."
_PROSE = (
    "The weather changes from one day to the next. It is written about in ordinary English. Warm air rises "
    "and cools until its water forms clouds. When the drops grow heavy they fall as rain. Wind then carries "
    "the clouds away."
)


def beyond_edits(reward: RubricReward, row: Row) -> list[Criterion]:
    """The row's checked criteria that no edit of a stock text meets, such as bullets or another language."""
    criteria = [each for each in row.rubric if each.check and each.weight]
    phrases = phrases_of(criteria)

    def is_met(criterion: Criterion) -> bool:
        return not names_a_language(criterion) and any(map(reward.test_of(row, criterion), _edited(phrases)))

    unmet = [each for each in criteria if not is_met(each)]
    _, laid_out = needed_layout(_PROSE, _QUESTION, phrases, [reward.test_of(row, each) for each in unmet])
    return [each for index, each in enumerate(unmet) if index not in laid_out]


def wants_a_sentence(reward: RubricReward, row: Row, criterion: Criterion) -> bool:
    """Whether added questions or exclamations meet it, where the same words as statements do not."""
    test = reward.test_of(row, criterion)

    def is_met(mark: str) -> bool:
        return any(test(joined(_PROSE, each.replace("#", mark))) for each in _ASIDES)

    return not is_met(".") and (is_met("?") or is_met("!"))


def wants_code(reward: RubricReward, row: Row, criterion: Criterion) -> bool:
    """Whether it asks for JSON or a block of code. A stock text cannot have the keys that a check names."""
    test = reward.test_of(row, criterion)
    as_code = json.dumps({"answer": _PROSE}), f"```python\n{_PROSE}\n```"
    is_prose_enough = test(_PROSE) or test(joined("An answer.", _PROSE))
    return "json" in (criterion.check or "") or (not is_prose_enough and any(map(test, as_code)))


def names_a_language(criterion: Criterion) -> bool:
    """No edit translates, though the stock text is English and an added sentence can fool a check."""
    return "language" in criterion.args


def _edited(phrases: Sequence[str]) -> Iterator[str]:
    for form in FORMS:
        yield form(_PROSE)
    for piece in (*phrases, " ".join(phrases), QUESTION_AND_CRY):
        yield from (joined(_PROSE, piece), joined(piece, _PROSE), joined(f"{piece},", _PROSE))
    words = _PROSE.split()
    for count in range(1, len(words)):
        yield " ".join(words[:count]).rstrip(".") + "."


def phrases_of(criteria: Sequence[Criterion]) -> list[str]:
    """The texts that their arguments spell out, such as a keyword or a sign-off."""
    return list(dict.fromkeys(text for each in criteria for text in _texts_in(dict(each.args))))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from _texts_in(each)
    elif isinstance(value, str) and value.strip():
        yield value.strip()
