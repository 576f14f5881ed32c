"""Fits an answer that was written with no criteria in mind to a row's checked criteria.

The edits are few and know no checker: an opening or an ending that a criterion spells out or that a sampled
response used, a change of case, dropped commas, dropped sentences, and a layout. The row's checks choose
among them.
"""

import difflib
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cort_jax.data.rows import Criterion, Row
from cort_jax.data.wording import as_plain_text
from cort_jax.rewards import sentence_edits as edits
from cort_jax.rewards.editable import QUESTION_AND_CRY, names_a_language, phrases_of
from cort_jax.rewards.layouts import needed_layout
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rewards.sentence_edits import Form, joined
from cort_jax.verifiers.constraints.as_worded.text import folded_words
from cort_jax.verifiers.constraints.lexicon import STOP_WORDS
from cort_jax.verifiers.loops import loops

LEAST_CHECKED_SHARE = 0.5  # a rubric that is mostly judged asks for other content than the answer has
_SAMPLED_OPENING = re.compile(r"\S[^\n,.!:]{0,40}[\n,.!:]\s*")
_MOST_SAMPLES = 8  # whose pieces are tried, so that the cost does not grow with the group
_MOST_PIECES = 32
_BARE_WORDS = 5


class Fitted(NamedTuple):
    """A response that meets every checked criterion if `ends`, and else the start of one that still can.

    `lead` is the part of `text` up to the end of the first sentence that is on the question's topic, or of
    the one that completes what was asked for.
    `dictated` are the parts of `text` that only the criteria explain: an opening, a sign-off that one of them
    spells out, and the marks of a layout. `borrowed` is any sampled ending that is on the topic.
    """

    text: str
    ends: bool
    lead: str
    dictated: tuple[slice, ...] = ()
    borrowed: slice | None = None


def fit(
    reward: RubricReward,
    row: Row,
    answer: str,
    finished: bool,
    samples: Sequence[str],
    is_short: Callable[[str], bool],
    asked: Sequence[Criterion] = (),
    staleness: Callable[[str], float] | None = None,
) -> Fitted | None:
    """None if the row is mostly judged, the criteria rule the answer out, or it is off topic.

    Args:
        answer: The response to the prompt without its criteria, but for those `asked`.
        finished: Whether that response ended by itself.
        samples: The policy's own responses to the row, the best first.
        is_short: Whether a text is within the limit on tokens.
        asked: Criteria that no edit meets. Where the answer meets one, the fitted text keeps that.
        staleness: Orders the sampled endings. With it, those on the topic come first, and echoes go.
    """
    written = edits.sentences_of(answer, finished=finished)
    sentences = _before_an_echo(written, asked, row)
    finished &= sentences == written
    if not sentences or reward.checked_share(row) < LEAST_CHECKED_SHARE:
        return None
    checks = _Checks(reward, row, samples[:_MOST_SAMPLES], is_short, sentences, asked, staleness)
    if not checks.is_in_its_language(answer):
        return None
    # A stock phrase, such as a small model's refusal, is not worth keeping. A bare answer is, and one in
    # another language shares no word with its question.
    is_bare = finished and len(folded_words(answer)) <= _BARE_WORDS
    must_name_topic = not is_bare and checks.is_in_its_language(checks.question)
    # The least edit that saves the answer's first sentence, and failing that its second.
    firsts = [(0, each) for each in edits.wordings(sentences[0])]
    if len(sentences) > 1 and edits.may_drop(sentences[0]):
        firsts += [(1, each) for each in edits.wordings(sentences[1])]
    for (index, first), opening, form in itertools.product(
        firsts, checks.openings(sentences[0]), edits.FORMS
    ):
        begun = opening + form(edits.after(opening, first, checks.question))
        if not checks.can_all_be_met(begun, form):
            continue
        bodies = list(filter(edits.may_end_with, _bodies(begun, sentences[index + 1 :], form, checks)))
        if must_name_topic:
            bodies = [body for body in bodies if checks.is_on_topic(body.removeprefix(opening))]
        if not (bodies := list(filter(checks.keeps_what_was_asked, bodies))):
            return None
        fitted = _closed(bodies, finished, form, checks)
        if opening:
            fitted = fitted._replace(dictated=(slice(0, len(opening.rstrip())), *fitted.dictated))
        return _laid_out(fitted, checks.layout) if checks.needs_layout else fitted
    return None


def _before_an_echo(sentences: list[str], asked: Sequence[Criterion], row: Row) -> list[str]:
    """A small model copies a criterion or its example. Two of its words in a row give that away."""
    spelled = set(folded_words(" ".join(phrases_of(asked))))
    topic = _word_pairs(as_plain_text(row.base_prompt or (not row.rubric_in_prompt and row.prompt) or ""))
    copied = {
        pair
        for each in asked
        for pair in _word_pairs(each.text) - topic
        if spelled.isdisjoint(pair) and not STOP_WORDS.issuperset(pair)
    }
    return list(itertools.takewhile(lambda sentence: copied.isdisjoint(_word_pairs(sentence)), sentences))


def _word_pairs(text: str) -> set[tuple[str, str]]:
    return set(itertools.pairwise(folded_words(text)))


class _Checks:
    """A row's checked criteria, and the pieces of text that might meet them.

    Texts are given as prose. Criteria that need a `layout` count only in `all_met`. So do those that were
    `asked` for and that the answer's `sentences` meet, since they may take several of them.
    """

    def __init__(
        self,
        reward: RubricReward,
        row: Row,
        samples: Sequence[str],
        is_short: Callable[[str], bool],
        sentences: Sequence[str],
        asked: Sequence[Criterion],
        staleness: Callable[[str], float] | None,
    ) -> None:
        starts = [each.rstrip() for each in itertools.accumulate(sentences)]
        answer = starts[-1]
        criteria = [each for each in reward.criteria(row) if each.check and each.weight]
        self.samples = samples
        self.question = as_plain_text(row.base_prompt or row.prompt or "")
        self._is_short = is_short
        self._staleness = staleness
        self.phrases = phrases_of(criteria)
        self._all_tests = [functools.cache(reward.test_of(row, each)) for each in criteria]
        prose = [joined(answer, each) for each in ("", answer, QUESTION_AND_CRY, *self.phrases)]
        prose += [form(each) for each in (edits.first_sentence(answer), answer) for form in edits.FORMS]
        pairs = list(zip(criteria, self._all_tests, strict=True))
        self._languages = [test for each, test in pairs if names_a_language(each)]
        self._achieved = [test for each, test in pairs if each in asked and any(map(test, starts))]
        open_tests = [test for test in self._all_tests if test not in self._achieved]
        unmet = [test for test in open_tests if not any(map(test, prose))]
        self.layout, indices = needed_layout(answer, self.question, self.phrases, unmet)
        self.needs_layout = bool(indices)
        self.layout_closes = not self.layout(answer).endswith(answer)
        self._tests = [test for test in open_tests if test not in map(unmet.__getitem__, indices)]
        pieces = (piece.strip() for text in samples for piece in edits.sentences_of(text, finished=False))
        self._sampled = list(dict.fromkeys(pieces))[:_MOST_PIECES]
        self._continuations = [
            "",
            *self.phrases,
            " ".join(self.phrases),
            QUESTION_AND_CRY,
            *samples,
            *self._sampled,
        ]

    def all_met(self, text: str) -> bool:
        laid_out = self.layout(text)
        return all(test(laid_out) for test in self._all_tests)

    def is_in_its_language(self, text: str) -> bool:
        return all(test(text) for test in self._languages)

    def keeps_what_was_asked(self, body: str) -> bool:
        return all(test(body.rstrip()) for test in self._achieved)

    def is_on_topic(self, text: str) -> bool:
        return bool(edits.stems(self.question) & edits.stems(text))

    def _echoes(self, sentence: str) -> bool:
        pairs = _word_pairs(sentence)
        return len(pairs & _word_pairs(self.question)) > len(pairs) / 2

    def is_short(self, text: str) -> bool:
        return self._is_short(self.layout(text))

    def can_all_be_met(self, start: str, form: Form) -> bool:
        """Whether each criterion, taken alone, is met by some continuation in that form."""
        texts = [self.layout(joined(start, form(ending))) for ending in self._continuations]
        return all(any(map(test, texts)) for test in self._tests)

    def openings(self, body: str) -> list[str]:
        """None, and the pieces that count before `body` and not after it: a greeting, but no keyword."""
        spelled = [phrase + mark for phrase in self.phrases for mark in _marks_after(phrase)]
        sampled = [match[0] for text in self.samples if (match := _SAMPLED_OPENING.match(text))]
        pieces = dict.fromkeys(spelled + sampled)
        return ["", *(each for each in pieces if self._gains(joined(each, body), body, joined(body, each)))]

    def endings(self, body: str) -> list[str]:
        """None; the phrases that count after `body` and not before it; and sampled sentences that count.

        So a sign-off is spelled out, but a keyword comes only inside a sentence that the policy wrote.
        """
        spelled = [each for each in self.phrases if self._gains(joined(body, each), body, joined(each, body))]
        sampled = [
            each
            for each in self._sampled
            if edits.is_whole(each) and each not in self.question and self._gains(joined(body, each), body)
        ]
        if staleness := self._staleness:
            sampled = sorted(itertools.filterfalse(self._echoes, sampled), key=staleness)
            sampled.sort(key=self.is_on_topic, reverse=True)
        return ["", *spelled, *sampled]

    def _gains(self, text: str, *others: str) -> bool:
        return any(test(text) and not any(map(test, others)) for test in self._tests)


def _bodies(begun: str, later: Sequence[str], form: Form, checks: _Checks) -> list[str]:
    """`begun`, and then the same with each further sentence that the criteria allow."""
    bodies = [begun]
    for sentence in later:
        if _repeats(form(sentence), bodies[-1]) or loops(bodies[-1] + sentence):
            break
        texts = (
            form(edit(each)) for each in edits.wordings(sentence) for edit in (str, edits.without_commas)
        )
        if text := next((each for each in texts if checks.can_all_be_met(bodies[-1] + each, form)), None):
            bodies.append(bodies[-1] + text)
        elif not edits.may_drop(sentence) or not edits.may_end_with(bodies[-1]):
            break
    return bodies


def _repeats(sentence: str, body: str) -> bool:
    """Code may repeat itself. So may a word or two, unless they are the whole of the line before."""
    words = folded_words(sentence)
    if not words or "```" in body:
        return False
    if len(words) > 2:
        return sentence.strip() in body
    return body.rstrip().splitlines()[-1].strip() == sentence.strip()


def _closed(bodies: Sequence[str], finished: bool, form: Form, checks: _Checks) -> Fitted:
    """One of the `bodies`, with any ending that makes it meet the criteria."""
    lead = bodies[0].rstrip()
    for found in checks.endings(lead):
        ending = form(found)
        texts = (joined(body, ending) for body in bodies)
        whole = [text for text in texts if checks.all_met(text) and checks.is_short(text) and not loops(text)]
        if not whole:
            continue
        # An answer that was cut off would have gone on. Twice its length shows whether a criterion minds.
        unabridged = joined(bodies[-1] if finished else joined(bodies[-1], bodies[-1]), ending)
        if not checks.all_met(unabridged):
            # A model cannot count words, so keep clear of both limits.
            return _ended(whole[(len(whole) - 1) // 2], lead, found, form, checks)
        if finished or ((ending or checks.layout_closes) and not checks.is_short(unabridged)):
            return _ended(whole[-1], lead, found, form, checks)
        return Fitted(whole[-1].removesuffix(ending).rstrip(), False, lead)  # nothing asks it to end here
    # The policy has to find the rest, so leave it half the room that its best response took.
    room = len(checks.samples[0]) / 2 if checks.samples else 0
    start = max((body for body in bodies if len(body) <= room), key=len, default=lead)
    return Fitted(start.rstrip(), False, lead)


def _ended(text: str, lead: str, found: str, form: Form, checks: _Checks) -> Fitted:
    ending = form(found)
    place = slice(len(text.removesuffix(ending).rstrip()), len(text))
    if found in checks.phrases:
        return Fitted(text, True, lead, (place,))
    return Fitted(text, True, lead, borrowed=place if checks.is_on_topic(ending) else None)


def _laid_out(fitted: Fitted, layout: Form) -> Fitted:
    """A mere start gets none of the marks that close a text."""
    # A line with no letters takes those marks, and leaves the case that the layout follows as it is.
    prose = fitted.text if fitted.ends else f"{fitted.text}\n0"
    text = layout(prose)
    kept = difflib.SequenceMatcher(None, prose, text, autojunk=False).get_matching_blocks()

    def moved(place: int) -> int:
        return next(new + max(0, place - old) for old, new, size in kept if place <= old + size)

    if not fitted.ends:
        text = text[: moved(len(fitted.text))]
    ends = [0, *(new + size for _, new, size in kept)]
    marks = [slice(end, new) for end, (_, new, _) in zip(ends, kept, strict=False) if end < new <= len(text)]
    marks = [each for each in marks if not text[each].startswith("\\")]  # JSON's escapes recur
    dictated = [slice(moved(each.start), moved(each.stop)) for each in fitted.dictated]
    borrowed = fitted.borrowed and slice(moved(fitted.borrowed.start), moved(fitted.borrowed.stop))
    return Fitted(text, fitted.ends, text[: moved(len(fitted.lead))], (*dictated, *marks), borrowed)


def _marks_after(phrase: str) -> tuple[str, ...]:
    if not phrase[-1].isalnum():
        return (" ",)
    return (", ", ". ") if len(phrase.split()) < 3 else (". ",)
