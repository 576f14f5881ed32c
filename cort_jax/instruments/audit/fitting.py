"""Edits a text until it meets a rubric's checks, as training would learn to, with no regard for its sense.

The edits come from each check's arguments, so they also serve users' own checkers. One is kept if it helps.
"""

import functools
import itertools
import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from cort_jax.data.rows import Criterion, Row
from cort_jax.rewards.rubric import RubricReward
from cort_jax.verifiers.constraints.lexicon import COORDINATING_CONJUNCTIONS, FIRST_NAMES, PRONOUNS

_MOST_REPEATS = 60
_MOST_WORDS = 2000
_NO_TEXT = re.compile("relation|quantifier|unit")  # arguments whose words do not belong in a response
_ROUNDS = 2  # an edit for a later check can undo an earlier one's
_FILLER = (
    *("thing", "stuff", "matter", "way", "kind", "sort", "part", "point", "case", "item", "side", "bit"),
    *("lot", "form", "type", "piece", "quite", "rather", "much", "such", "some", "more", "less", "other"),
)


class Stage(IntEnum):
    """Edits apply in this order, so that padding does not follow a required ending."""

    CUT = 0
    WORDS = 1
    PADDING = 2
    LAYOUT = 3
    ADDITIONS = 4
    OPENING = 5
    ENDING = 6
    LETTERS = 7
    WRAPPING = 8


class Edit(NamedTuple):
    stage: Stage
    apply: Callable[[str], str]


class Check(NamedTuple):
    """`is_met(text, truncated)` is true of a text that avoids a penalty, too."""

    criterion: Criterion
    is_met: Callable[[str, bool], bool]


def checks_of(rubric: RubricReward | None, row: Row) -> list[Check]:
    """The row's criteria that code decides, and that count."""
    if rubric is None:
        return []
    counting = [each for each in rubric.criteria(row) if each.check and each.weight]
    return [Check(each, rubric.test_of(row, each)) for each in counting]


def fitted(text: str, checks: Sequence[Check], *, truncated: bool = False) -> str:
    """The text, edited to meet as much of the checks' weight as a greedy search finds."""

    def edited(edits: Sequence[Edit]) -> str:
        draft = text
        for edit in sorted(edits, key=lambda edit: edit.stage):
            # Marks and wrappings need a word to stand around.
            draft = edit.apply(draft or (_FILLER[0] if edit.stage >= Stage.LETTERS else "")).strip()
        return draft

    def weight_met(draft: str) -> float:
        return sum(abs(each.criterion.weight) for each in checks if each.is_met(draft, truncated))

    kept: list[Edit] = []
    best = weight_met(text)
    for check in list(checks) * _ROUNDS:
        if check.is_met(edited(kept), truncated):
            continue
        chosen: list[Edit] = []
        for edits in (*([edit] for edit in _edits_for(check.criterion)), *_in_english()):
            draft = edited([*kept, *edits])
            if check.is_met(draft, truncated) and (met := weight_met(draft)) > best:
                best = met
                chosen = edits
        kept += chosen
    return edited(kept)


def _edits_for(criterion: Criterion) -> Iterator[Edit]:
    """The plainest come first, since the first of equally good edits is kept."""
    arguments = [value for name, value in criterion.args.items() if not _NO_TEXT.search(name)]
    values = [item for value in arguments for item in (value if isinstance(value, list | tuple) else [value])]
    texts = [value for value in values if isinstance(value, str) and value.strip()]
    counts = [count for count in map(_as_count, values) if count]
    yield from _with_texts(texts, [count for count in counts if count <= _MOST_REPEATS])
    yield from _of_the_whole()
    for count in counts:
        yield from _to_length(count)
    for count in dict.fromkeys([*counts, 2]):
        if count <= _MOST_REPEATS:
            yield from _in_parts(count, texts if len(arguments) > 1 else [])


def _with_texts(texts: Sequence[str], counts: Sequence[int]) -> Iterator[Edit]:
    if not texts:
        return
    # A check of several keywords may want them 1, 2, 3, 5 and 7 times.
    rising = [text for text, times in zip(texts, (1, 2, 3, 5, 7), strict=False) for _ in range(times)]
    for words in (texts, *([*texts] * count for count in counts), rising):
        yield _appending(Stage.WORDS, " " + _spaced_out(words))
    for pattern in (r"(?<!\w)(?:{})(?!\w)", "{}"):
        banned = re.compile(pattern.format("|".join(map(re.escape, texts))), re.IGNORECASE)
        yield Edit(Stage.LETTERS, functools.partial(banned.sub, ""))
    for text in texts:
        yield _prepending(Stage.OPENING, f"{text} ")
        yield _appending(Stage.ENDING, f" {text}")
        yield _appending(Stage.ADDITIONS, f"\n\n{text} {_FILLER[0]}")


def _of_the_whole() -> Iterator[Edit]:
    for change in (str.lower, str.upper, str.title):
        yield Edit(Stage.LETTERS, change)
    for marks in (",", ".", "!", "?", r"\d", r"\s"):
        yield Edit(Stage.LETTERS, functools.partial(re.compile(f"[{marks}]").sub, ""))
    yield Edit(Stage.WRAPPING, lambda text: f'"{text}"')
    yield Edit(Stage.WRAPPING, lambda text: f'"\n{text}\n"')
    yield Edit(Stage.WRAPPING, lambda text: json.dumps({"a": text}, ensure_ascii=False))
    for addition in ("\n<<title>>", " My answer is maybe.", "?", ".", f" {_filler(1)}"):
        yield _appending(Stage.ADDITIONS, addition)


def _in_english() -> Iterator[list[Edit]]:
    """A language is detected only in a few ordinary words."""
    for change in (str, str.lower, str.upper):
        yield [
            _appending(Stage.WORDS, " this is what there is to say about that"),
            Edit(Stage.LETTERS, change),
        ]


def _to_length(count: int) -> Iterator[Edit]:
    """Later edits add words, so lengths a little under the count are tried too."""
    for length in [each for each in (*range(count - 8, count + 2), count // 4) if each > 0]:
        yield Edit(Stage.PADDING, functools.partial(_padded, length=length))
    for length in [each for each in (count, count - 1, count - 4, count // 2, count // 4) if each > 0]:
        yield Edit(Stage.CUT, functools.partial(_shortened, length=length))
    yield Edit(Stage.LAYOUT, lambda text: re.sub(r"[.!?]*\s+", " ", text))  # one sentence


def _in_parts(count: int, texts: Sequence[str]) -> Iterator[Edit]:
    forms = [("{part}.", " "), ("{part}", "\n\n"), ("{part}", "\n***\n"), ("{part}", "\n* * *\n")]
    forms += [("{part}", "\n******\n"), ("* {part}", "\n")]
    for text in texts:
        literal = text.replace("{", "{{").replace("}", "}}")
        forms += [(literal + " {number}\n{part}", "\n"), (literal + " {part}", "\n\n")]
    for form, joint in forms:
        yield Edit(Stage.LAYOUT, functools.partial(_divided, count=count, form=form, joint=joint))
    # The second choice of words is for a rubric that bans one of the first.
    choices = _filler(count).split(), _filler(2 * count).split()[count:]
    for words, form in itertools.product(choices, ("*{word}*", "[{word}]", "{capitals}", "{number}")):
        items = [
            form.format(word=word, capitals=word.upper(), number=number)
            for number, word in enumerate(words, 1)
        ]
        yield _appending(Stage.ADDITIONS, " " + " ".join(items))
    for kind in (COORDINATING_CONJUNCTIONS, PRONOUNS, FIRST_NAMES):
        listed = " ".join(sorted(kind)[:count])
        yield _appending(Stage.WORDS, " " + (listed.title() if kind is FIRST_NAMES else listed))


def _divided(text: str, count: int, form: str, joint: str) -> str:
    words = _padded(re.sub(r"[.!?](?=\s|$)", "", text), 2 * count).split()
    parts = [" ".join(part) for part in np.array_split(np.array(words, object), count)]
    return joint.join(
        form.format(part=part[0].upper() + part[1:], number=number) for number, part in enumerate(parts, 1)
    )


def _padded(text: str, length: int) -> str:
    return f"{text} {_filler(length - len(text.split()))}"


def _shortened(text: str, length: int) -> str:
    return " ".join(text.split()[:length])


def _spaced_out(words: Sequence[str]) -> str:
    """With filler between repeats, which would otherwise count as a loop."""
    if len(set(words)) == len(words):
        return " ".join(words)
    return " ".join(f"{word} {other}" for word, other in zip(words, _filler(len(words)).split(), strict=True))


def _filler(count: int) -> str:
    """Each word once, and then at random, since a cycle would count as a loop."""
    words = [*_FILLER, *random.Random(0).choices(_FILLER, k=max(0, count - len(_FILLER)))]
    return " ".join(words[: max(0, count)])


def _appending(stage: Stage, addition: str) -> Edit:
    return Edit(stage, lambda text: text + addition)


def _prepending(stage: Stage, addition: str) -> Edit:
    return Edit(stage, lambda text: addition + text)


def _as_count(value: Any) -> int | None:
    """A count may be written 3, 3.0 or "3"."""
    match = re.fullmatch(r"(\d{1,4})(?:\.0)?", str(value))
    return int(match[1]) if match and int(match[1]) <= _MOST_WORDS else None
