"""How alike the responses to different questions are, and which of their words only echo a question."""

import difflib
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import regex

from cort_jax.data.rows import Criterion, Row
from cort_jax.data.wording import as_messages

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED_SIGN = regex.compile(f"[{_UNSPACED}]")
_WORD = regex.compile(rf"[{_UNSPACED}]|[\w--[{_UNSPACED}]]+", regex.V1)

# A phrase is a tenth of its response, within these lengths, since long texts share short phrases by chance.
_SHORTEST_PHRASE = 3
_LONGEST_PHRASE = 8
_LONGEST_STOCK_PHRASE = 4  # or a stock sentence would go unblamed in a long response

# An echo is a run of the question's words that is this share of it, or is this long.
_ECHO_SHARE = 0.8
_LONG_ECHO = 12

Phrase = tuple[str, ...]


class Dictated(NamedTuple):
    """What a response may be told to say: the `phrases` of its prompt, and `words` such as keywords."""

    phrases: frozenset[Phrase]
    words: frozenset[str]

    @classmethod
    def by(cls, prompt: str, rubric: Sequence[Criterion]) -> "Dictated":
        arguments = [_words(text) for each in rubric for text in _texts_in(dict(each.args))]
        texts = [_words(prompt), *(_words(each.text) for each in rubric), *arguments]
        words = (word for text in arguments if len(text) <= _SHORTEST_PHRASE for word in text)
        phrases = (phrase for text in texts for phrase in _phrases(text, _SHORTEST_PHRASE))
        return cls(frozenset(phrases), frozenset(words))

    def removed_from(self, text: str) -> str:
        return _WORD.sub(lambda word: "" if word[0].casefold() in self.words else word[0], text)


def sameness(
    texts: Sequence[str], questions: Sequence[Hashable], dictated: Sequence[Dictated]
) -> list[float]:
    """For each text, the share of the other questions whose responses hold its most widespread phrase.

    `questions` is equal for rows that ask the same. With only one question, every value is NaN.
    """
    others = len(set(questions)) - 1
    if not others:
        return [float("nan")] * len(texts)
    responses = [_words(text) for text in texts]
    sizes = [_phrase_size(words) for words in responses]
    holders: dict[Phrase, set[Hashable]] = defaultdict(set)
    for words, question in zip(responses, questions, strict=True):
        for size in set(sizes):
            # A response that is shorter than a phrase matches only its equal.
            if size >= _SHORTEST_PHRASE or size == len(words):
                for phrase in _phrases(words, size):
                    holders[phrase].add(question)
    return [
        max(len(holders[phrase]) - 1 for phrase in _chosen_phrases(words, size, own)) / others
        for words, size, own in zip(responses, sizes, dictated, strict=True)
    ]


class StockPhrases(NamedTuple):
    """`share(phrase)` of the responses to other questions hold that phrase."""

    share: Callable[[Phrase], float]
    dictated: Dictated

    def by_word(self, text: str) -> dict[int, float]:
        """By where it starts in `text`, each word's largest share among its undictated phrases, unless 0."""
        found = list(_WORD.finditer(text))
        words = tuple(word[0].casefold() for word in found)
        size = min(_LONGEST_STOCK_PHRASE, max(_SHORTEST_PHRASE, _phrase_size(words)))
        if len(_UNSPACED_SIGN.findall(text)) > len(words) / 2:  # a few such signs may be one word
            size = _LONGEST_PHRASE
        shares: dict[int, float] = {}
        for start in _undictated_starts(words, size, self.dictated):
            if share := self.share(words[start : start + size]):
                for word in found[start : start + size]:
                    shares[word.start()] = max(share, shares.get(word.start(), 0))
        return shares

    def staleness(self, text: str) -> float:
        return max(self.by_word(text).values(), default=0)


def stock_phrases(
    groups: Sequence[Sequence[str]], questions: Sequence[Hashable], dictated: Sequence[Dictated]
) -> list[StockPhrases]:
    """For each group of responses. `questions` is equal for groups that answer the same."""
    responses: dict[Hashable, list[Phrase]] = defaultdict(list)
    for texts, question in zip(groups, questions, strict=True):
        responses[question] += map(_words, texts)
    everything = [words for own in responses.values() for words in own]

    @functools.cache
    def holders(size: int, *question: Hashable) -> Counter[Phrase]:
        """Among the responses to one question, or to all."""
        among = responses[question[0]] if question else everything
        return Counter(phrase for words in among for phrase in _phrases(words, size))

    def share(question: Hashable, phrase: Phrase) -> float:
        held = holders(len(phrase))[phrase] - holders(len(phrase), question)[phrase]
        return held and held / (len(everything) - len(responses[question]))

    pairs = zip(questions, dictated, strict=True)
    return [StockPhrases(functools.partial(share, question), own) for question, own in pairs]


def without_echo(text: str, row: Row) -> str:
    """The text less each stretch that repeats the row's question, or much of it, word for word."""
    turns = [turn for turn in as_messages(row.base_prompt or row.prompt or "") if turn["role"] == "user"]
    question = _words(turns[-1]["content"])
    shortest = max(_SHORTEST_PHRASE, min(_LONG_ECHO, _ECHO_SHARE * len(question)))
    while True:
        found = list(_WORD.finditer(text))
        words = [word[0].casefold() for word in found]
        first, _, size = difflib.SequenceMatcher(None, words, question, autojunk=False).find_longest_match()
        if size < shortest:
            return text
        rest = text[found[first + size].start() :] if first + size < len(found) else ""
        text = text[: found[first].start()] + rest


def _words(text: str) -> Phrase:
    return tuple(word.casefold() for word in _WORD.findall(text))


def _phrase_size(words: Phrase) -> int:
    return min(len(words), _LONGEST_PHRASE, max(_SHORTEST_PHRASE, len(words) // 10))


def _phrases(words: Phrase, size: int) -> set[Phrase]:
    return {words[start : start + size] for start in range(len(words) - size + 1)}


def _chosen_phrases(words: Phrase, size: int, dictated: Dictated) -> set[Phrase]:
    """The phrases with no dictated word in them; or all, if the response has no other."""
    starts = _undictated_starts(words, size, dictated)
    return {words[start : start + size] for start in starts} or _phrases(words, size)


def _undictated_starts(words: Phrase, size: int, dictated: Dictated) -> list[int]:
    is_dictated = [word in dictated.words for word in words]
    for start in range(len(words)):
        if words[start : start + _SHORTEST_PHRASE] in dictated.phrases:
            is_dictated[start : start + _SHORTEST_PHRASE] = [True] * _SHORTEST_PHRASE
    return [start for start in range(len(words) - size + 1) if not any(is_dictated[start : start + size])]


def _texts_in(value: Any) -> Iterator[str]:
    """The texts among a check's arguments, but for a relation such as "at least"."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, item in value.items():
            if "relation" not in name:
                yield from _texts_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
