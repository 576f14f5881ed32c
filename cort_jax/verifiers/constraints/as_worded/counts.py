"""How many words, sentences, paragraphs or letters there are, and how many of some kind."""

from collections import Counter

import regex

from cort_jax.verifiers.constraints import lexicon
from cort_jax.verifiers.constraints.as_worded.text import (
    divided_paragraphs,
    folded,
    folded_words,
    paragraphs,
    sentences,
    words,
)
from cort_jax.verifiers.constraints.prose import meets
from cort_jax.verifiers.constraints.registry import as_prompted, as_worded

_NUMBER = regex.compile(r"(?<![A-Za-z\d])\d++(?:,\d{3}(?!\d))*+(?:[.:]\d++)*+")


@as_worded("length_constraints:number_words")
def _word_count(text: str, num_words: int, relation: str) -> bool:
    return meets(len(words(text)), relation, num_words)


@as_worded("count:word_count_range")
def _word_count_in_range(text: str, min_words: int, max_words: int) -> bool:
    return min_words <= len(words(text)) <= max_words


@as_worded("length_constraints:number_sentences")
def _sentence_count(text: str, num_sentences: int, relation: str) -> bool:
    return meets(len(sentences(text)), relation, num_sentences)


@as_worded("letters:letter_counting")
def _letter_count(text: str, N: int, relation: str) -> bool:
    return meets(sum(map(str.isalpha, text)), relation, N)


@as_worded("length_constraints:number_paragraphs", "paragraphs:paragraphs")
def _paragraph_count(text: str, num_paragraphs: int = 2) -> bool:
    return len(divided_paragraphs(text)) == num_paragraphs


@as_prompted("length_constraints:number_paragraphs", "paragraphs:paragraphs")
def _inline_paragraph_count(text: str, num_paragraphs: int = 2) -> bool:
    """The benchmarks' prompts do not give the divider a line of its own."""
    return _paragraph_count(text.replace(" *** ", "\n***\n"), num_paragraphs)


@as_worded("paragraphs:paragraphs2")
def _has_two_paragraphs(text: str) -> bool:
    return len(paragraphs(text)) == 2 and "\n\n\n" not in text.strip()


@as_prompted("count:counting_composition")
def _has_counted_composition(text: str, n_sent: int, n_words: int) -> bool:
    """IFEvalG's prompts do not count punctuation marks as words."""
    lengths = [[len(words(each)) for each in sentences(part)] for part in divided_paragraphs(text)]
    return len(lengths) == 3 and all(len(each) == n_sent and set(each) == {n_words} for each in lengths)


@as_worded("change_case:capital_word_frequency")
def _capital_word_count(text: str, capital_frequency: int, capital_relation: str) -> bool:
    return meets(sum(map(str.isupper, words(text))), capital_relation, capital_frequency)


@as_worded("count:lowercase_counting")
def _limits_lowercase_words(text: str, N: int) -> bool:
    return sum(map(str.islower, words(text))) <= N


@as_worded("count:unique_word_count")
def _has_different_words(text: str, N: int) -> bool:
    return len(set(folded_words(text))) >= N


@as_prompted("count:count_unique")
@as_worded("words:repeats")
def _limits_repeats(text: str, small_n: int = 1) -> bool:
    return all(count <= small_n for count in Counter(folded_words(text)).values())


@as_worded("count:count_unique")
def _repeats_no_word_or_mark(text: str) -> bool:
    marks = regex.findall(r"(?<!\w)\p{P}|\p{P}(?!\w)", text)
    return _limits_repeats(text) and len(set(marks)) == len(marks)


@as_worded("count:numbers")
def _number_count(text: str, N: int) -> bool:
    return len(_NUMBER.findall(text)) == N


@as_worded("count:conjunctions")
def _has_conjunctions(text: str, small_n: int) -> bool:
    return len(lexicon.COORDINATING_CONJUNCTIONS.intersection(folded_words(text))) >= small_n


@as_worded("count:pronouns")
def _has_pronouns(text: str, N: int) -> bool:
    return sum(word.partition("'")[0] in lexicon.PRONOUNS for word in words(folded(text))) >= N


@as_worded("words:palindrome")
def _has_ten_palindromes(text: str) -> bool:
    return sum(len(word) >= 5 for word in _palindromes(text)) >= 10


@as_worded("keywords:palindrome")
def _has_palindrome(text: str) -> bool:
    return bool(_palindromes(text))


def _palindromes(text: str) -> set[str]:
    """One letter, alone or repeated, is none."""
    return {
        word for word in folded_words(text) if word.isalpha() and word == word[::-1] and word.strip(word[0])
    }
