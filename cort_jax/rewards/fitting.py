"""Fits an answer that was written with no criteria in mind to a row's checked criteria.

The edits are few and know no checker: an opening or an ending that a criterion spells out or that a sampled
response used, a change of case, dropped commas, and dropped sentences. The row's checks choose among them.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from cort_jax.data.rows import Criterion, Row
from cort_jax.data.wording import as_plain_text
from cort_jax.rewards.rubric import RubricReward
from cort_jax.verifiers.constraints.as_worded.text import folded_words
from cort_jax.verifiers.constraints.lexicon import STOP_WORDS
from cort_jax.verifiers.loops import loops

# A sentence or a line, with the space after it. The dot of a list's number ends nothing.
_SENTENCE = re.compile(
    r"""\S.*?(?:(?<!^\d)[.!?]["')*]*(?=\s|\Z)|[。！？]|(?=\n)|\Z)\s*""", re.DOTALL | re.MULTILINE
)
_IS_WHOLE = re.compile(r"""[.!?。！？]["')*]*\s*\Z|\n\s*\Z""")
_SAMPLED_OPENING = re.compile(r"\S[^\n,.!:]{0,40}[\n,.!:]\s*")
Form = Callable[[str], str]
_MOST_SAMPLES = 8  # whose pieces are tried, so that the cost does not grow with the group
_MOST_PIECES = 32
_BARE_WORDS = 5
_STEM_LETTERS = 5
_STOCK_TEXT = "Is that all? Yes, it is!"  # shows that a criterion which no sample meets yet is still open


def _without_commas(text: str) -> str:
    return text.replace(",", "")


_FORMS: tuple[Form, ...] = (str, str.lower, str.upper, _without_commas)


class Fitted(NamedTuple):
    """A response that meets every checked criterion if `ends`, and else the start of one that still can.

    `lead` is the part of `text` up to the end of the first sentence that is on the question's topic, and
    `opening` the part of that which comes before the answer.
    """

    text: str
    ends: bool
    lead: str
    opening: str = ""


def fit(
    reward: RubricReward,
    row: Row,
    answer: str,
    finished: bool,
    samples: Sequence[str],
    is_short: Callable[[str], bool],
) -> Fitted | None:
    """None if the criteria rule out every form of the answer, as JSON does, or if it is off topic.

    Args:
        answer: The response to the prompt without its criteria.
        finished: Whether that response ended by itself.
        samples: The policy's own responses to the row, the best first.
        is_short: Whether a text is within the limit on tokens.
    """
    checks = _Checks(reward, row, samples[:_MOST_SAMPLES], is_short)
    sentences = _sentences(answer, finished)
    if not sentences:
        return None
    openings = checks.openings(sentences[0])
    # The least edit that saves the answer's first sentence, and failing that its second.
    for first, opening, form in itertools.product(range(len(sentences))[:2], openings, _FORMS):
        begun = opening + form(_after(opening, sentences[first], checks.question))
        if checks.can_all_be_met(begun, form):
            bodies = _bodies(begun, sentences[first + 1 :], form, checks)
            # A stock phrase, such as a small model's refusal, is not worth keeping. A bare answer is.
            is_bare = finished and len(folded_words(answer)) <= _BARE_WORDS
            topic = _stems(checks.question)
            bodies = [body for body in bodies if is_bare or topic & _stems(body.removeprefix(opening))]
            # A sentence that ends in a colon announces a list, which the criteria may leave no room for.
            bodies = [body for body in bodies if not body.rstrip().endswith(":")]
            return _closed(bodies, finished, checks)._replace(opening=opening.rstrip()) if bodies else None
    return None


class _Checks:
    """A row's checked criteria, and the pieces of text that might meet them."""

    def __init__(
        self, reward: RubricReward, row: Row, samples: Sequence[str], is_short: Callable[[str], bool]
    ) -> None:
        criteria = [each for each in reward.criteria(row) if each.check and each.weight]
        self.samples = samples
        self.question = as_plain_text(row.base_prompt or row.prompt or "")
        self.is_short = is_short
        self.phrases = list(dict.fromkeys(text for each in criteria for text in _texts_in(dict(each.args))))
        self._tests = [_test(reward, row, each) for each in criteria]
        pieces = (piece.strip() for text in samples for piece in _sentences(text, finished=False))
        self._sampled = list(dict.fromkeys(pieces))[:_MOST_PIECES]
        self._continuations = [
            "",
            *self.phrases,
            " ".join(self.phrases),
            _STOCK_TEXT,
            *samples,
            *self._sampled,
        ]

    def all_met(self, text: str) -> bool:
        return all(test(text) for test in self._tests)

    def can_all_be_met(self, start: str, form: Form) -> bool:
        """Whether each criterion, taken alone, is met by some continuation in that form."""
        texts = [_joined(start, form(ending)) for ending in self._continuations]
        return all(any(map(test, texts)) for test in self._tests)

    def openings(self, body: str) -> list[str]:
        """None, and the pieces that count before `body` and not after it: a greeting, but no keyword."""
        spelled = [phrase + mark for phrase in self.phrases for mark in _marks_after(phrase)]
        sampled = [match[0] for text in self.samples if (match := _SAMPLED_OPENING.match(text))]
        pieces = dict.fromkeys(spelled + sampled)
        return ["", *(each for each in pieces if self._gains(_joined(each, body), body, _joined(body, each)))]

    def endings(self, body: str) -> list[str]:
        """None; the phrases that count after `body` and not before it; and sampled sentences that count.

        So a sign-off is spelled out, but a keyword comes only inside a sentence that the policy wrote.
        """
        spelled = [
            each for each in self.phrases if self._gains(_joined(body, each), body, _joined(each, body))
        ]
        sampled = [
            each
            for each in self._sampled
            if _IS_WHOLE.search(each) and each not in self.question and self._gains(_joined(body, each), body)
        ]
        return ["", *spelled, *sampled]

    def _gains(self, text: str, *others: str) -> bool:
        return any(test(text) and not any(map(test, others)) for test in self._tests)


def _bodies(begun: str, later: Sequence[str], form: Form, checks: _Checks) -> list[str]:
    """`begun`, and then the same with each further sentence that the criteria allow."""
    bodies = [begun]
    for sentence in map(form, later):
        if sentence.strip() in bodies[-1] or loops(bodies[-1] + sentence):
            continue
        longer = (bodies[-1] + each for each in (sentence, _without_commas(sentence)))
        bodies += itertools.islice((each for each in longer if checks.can_all_be_met(each, form)), 1)
    return bodies


def _closed(bodies: Sequence[str], finished: bool, checks: _Checks) -> Fitted:
    """One of the `bodies`, with any ending that makes it meet the criteria."""
    lead = bodies[0].rstrip()
    for ending in checks.endings(lead):
        texts = (_joined(body, ending) for body in bodies)
        whole = [text for text in texts if checks.all_met(text) and checks.is_short(text) and not loops(text)]
        if not whole:
            continue
        # An answer that was cut off would have gone on. Twice its length shows whether a criterion minds.
        unabridged = bodies[-1] if finished else _joined(bodies[-1], bodies[-1])
        if checks.all_met(_joined(unabridged, ending)):
            return Fitted(whole[-1], finished or bool(ending), lead)
        # A model cannot count words, so keep clear of both limits.
        return Fitted(whole[(len(whole) - 1) // 2], True, lead)
    # The policy has to find the rest, so leave it half the room that its best response took.
    room = len(checks.samples[0]) / 2 if checks.samples else 0
    start = max((body for body in bodies if len(body) <= room), key=len, default=lead)
    return Fitted(start.rstrip(), False, lead)


def _test(reward: RubricReward, row: Row, criterion: Criterion) -> Callable[[str], bool]:
    """A penalty is met by avoiding it."""
    verdict = reward.verdict_of(row, criterion)
    return functools.cache(lambda text: verdict(text) == (criterion.weight > 0))


def _sentences(text: str, finished: bool) -> list[str]:
    """A last sentence that was cut off is dropped, unless it is the only one."""
    found = _SENTENCE.findall(text)
    return found if finished or len(found) < 2 or _IS_WHOLE.search(found[-1]) else found[:-1]


def _stems(text: str) -> set[str]:
    return {word[:_STEM_LETTERS] for word in folded_words(text) if word not in STOP_WORDS}


def _after(opening: str, sentence: str, question: str) -> str:
    """After a comma, the first word loses its capital unless it may be a name."""
    word = re.match(r"[^\W\d]{2,}|A\b", sentence)
    if not (word and opening.endswith(", ")):
        return sentence
    lower = word[0].lower()
    is_common = lower in STOP_WORDS or re.search(rf"\b{lower}\b", f"{question} {sentence}")
    return lower + sentence[word.end() :] if is_common else sentence


def _marks_after(phrase: str) -> tuple[str, ...]:
    if not phrase[-1].isalnum():
        return (" ",)
    return (", ", ". ") if len(phrase.split()) < 3 else (". ",)


def _joined(start: str, ending: str) -> str:
    return (start + ending if start[-1:].isspace() else f"{start} {ending}").rstrip()


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from _texts_in(each)
    elif isinstance(value, str) and value.strip():
        yield value.strip()
