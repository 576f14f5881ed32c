"""Language, case, and how each word or sentence relates to the next. A relation needs two to relate."""

import string
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import TypeVar

import regex

from cort_jax.verifiers.constraints import lexicon
from cort_jax.verifiers.constraints.as_worded.text import (
    folded_words,
    has_word,
    lines,
    sentences,
    words,
)
from cort_jax.verifiers.constraints.language import detect
from cort_jax.verifiers.constraints.prose import EMOJI
from cort_jax.verifiers.constraints.registry import CHECKERS, as_prompted, as_worded

_Item = TypeVar("_Item")
_BEFORE_FIRST_WORD = regex.compile(r"[^\p{L}\p{N}]*+")


def _each_pair(items: Sequence[_Item], holds: Callable[[_Item, _Item], bool]) -> bool:
    return len(items) > 1 and all(holds(one, other) for one, other in pairwise(items))


def _after_last_word(sentence: str) -> str:
    return _before_first_word(sentence[::-1])


def _before_first_word(sentence: str) -> str:
    return "".join(_BEFORE_FIRST_WORD.findall(sentence)[:1])


@as_worded("language:response_language", "validate_response_language")
def _is_written_in(text: str, language: str) -> bool:
    """The detector passes over words in capitals, and takes a few English words for another language."""
    found = folded_words(text)
    if not any(len(word) > 1 or not word.isascii() for word in found if not word.isnumeric()):
        return False
    common = sum(word in lexicon.ONLY_ENGLISH for word in found)
    return language == ("en" if 4 * common >= len(found) else detect(text.lower()))


@as_worded("change_case:english_capital")
def _is_english_capitals(text: str) -> bool:
    return text.isupper() and _is_written_in(text, "en")


@as_worded("change_case:english_lowercase")
def _is_english_lowercase(text: str) -> bool:
    return text.islower() and _is_written_in(text, "en")


@as_worded("format:title_case")
def _is_title_case(text: str) -> bool:
    initials = [word[0] for word in words(text)]
    return any(map(str.isupper, initials)) and not any(map(str.islower, initials))


@as_prompted("format:title_case")
def _major_words_have_capitals(text: str) -> bool:
    """IFBench's prompts leave the minor words free."""
    first, *rest = words(text) or [""]
    return _is_title_case(" ".join([first, *(word for word in rest if word not in lexicon.MINOR_WORDS)]))


def _sentence_kinds(text: str) -> Counter[str]:
    """`?`, `!` or `.` for each sentence."""
    endings = (set(_after_last_word(sentence)) for sentence in sentences(text))
    return Counter("?" if marks & set("?？؟") else "!" if marks & set("!！") else "." for marks in endings)


@as_worded("ratio:sentence_type")
def _has_two_statements_a_question(text: str) -> bool:
    kinds = _sentence_kinds(text)
    return kinds["."] == 2 * kinds["?"] > 0


@as_worded("ratio:sentence_balance")
def _balances_sentence_kinds(text: str) -> bool:
    kinds = _sentence_kinds(text)
    return kinds["."] == kinds["?"] == kinds["!"] > 0


@as_worded("ratio:sentence_words")
def _has_three_equal_sentences(text: str) -> bool:
    lengths = [len(sentence) for sentence in sentences(text)]
    found = folded_words(text)
    return len(lengths) == 3 and len(set(lengths)) == 1 and len(set(found)) == len(found)


@as_worded("sentence:increment")
def _sentences_lengthen(text: str, small_n: int) -> bool:
    lengths = [len(words(sentence)) for sentence in sentences(text)]
    return _each_pair(lengths, lambda one, other: other - one == small_n)


@as_worded("sentence:alliteration_increment")
def _alliteration_grows(text: str) -> bool:
    def alliterating_words(sentence: str) -> int:
        runs = (len(list(run)) for _, run in groupby(word[0] for word in folded_words(sentence)))
        return sum(run for run in runs if run > 1)

    return _each_pair([alliterating_words(each) for each in sentences(text)], lambda one, other: one < other)


@as_worded("words:last_first")
def _sentences_are_chained(text: str) -> bool:
    return _each_pair(
        [folded_words(each) for each in sentences(text)], lambda one, other: one[-1:] == other[:1]
    )


@as_worded("words:paragraph_last_first")
def _lines_close_as_they_open(text: str) -> bool:
    worded = [folded_words(line) for line in lines(text) if has_word(line)]
    return bool(worded) and all(len(each) > 1 and each[0] == each[-1] for each in worded)


@as_worded("format:emoji")
def _sentences_close_with_emoji(text: str) -> bool:
    """An emoji after the closing mark falls at the start of the next sentence."""
    pairs = pairwise([*sentences(text), ""])
    gaps = [_after_last_word(one) + _before_first_word(other) for one, other in pairs]
    return bool(gaps) and all(map(EMOJI.search, gaps))


@as_worded("custom:sentence_alphabet")
def _sentences_follow_the_alphabet(text: str) -> bool:
    initials = ("".join(folded_words(sentence))[:1] for sentence in sentences(text))
    return "".join(initials) == string.ascii_lowercase


@as_worded("words:alphabet")
def _initials_follow_the_alphabet(text: str) -> bool:
    initials = [word[0] for word in folded_words(text)]
    return _each_pair(initials, lambda one, other: one + other in string.ascii_lowercase + "a")


@as_worded("words:no_consecutive")
def _initials_differ(text: str) -> bool:
    return _each_pair(folded_words(text), lambda one, other: one[0] != other[0])


@as_worded("keywords:no_adjacent_consecutive")
def _initials_are_not_successive(text: str) -> bool:
    return _each_pair(folded_words(text), lambda one, other: one[0] + other[0] not in string.ascii_lowercase)


@as_worded("words:odd_even_syllables")
def _syllables_alternate(text: str) -> bool:
    found = words(text)
    return len(found) > 1 and CHECKERS["words:odd_even_syllables"].test(" ".join(found))


@as_worded("words:vowel")
def _limits_vowels(text: str) -> bool:
    return has_word(text) and CHECKERS["words:vowel"].test(text)


@as_worded("words:consonants")
def _words_have_consonant_pairs(text: str) -> bool:
    return has_word(text) and CHECKERS["words:consonants"].test(" ".join(words(text)))


@as_worded("words:prime_lengths")
def _lengths_are_prime(text: str) -> bool:
    return has_word(text) and CHECKERS["words:prime_lengths"].test(" ".join(words(text)))


@as_worded("words:start_verb")
def _opens_with_verb(text: str) -> bool:
    first = "".join(folded_words(text)[:1])
    return bool(first) and first not in lexicon.NOT_VERBS and CHECKERS["words:start_verb"].test(first)


@as_worded("count:words_japanese")
def _every_nth_word_is_japanese(text: str, N: int) -> bool:
    chosen = list(filter(has_word, text.split()))[N - 1 :: N]
    return bool(chosen) and all(regex.search(r"[\p{Han}\p{Hiragana}\p{Katakana}]", word) for word in chosen)
