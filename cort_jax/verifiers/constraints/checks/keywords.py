"""A given word: how often it appears, and where."""

import re
import string

from cort_jax.verifiers.constraints.prose import nth
from cort_jax.verifiers.constraints.registry import ifbench, ifevalg
from cort_jax.verifiers.constraints.splitting import split_at_marks, split_sentences, split_tokens


def _counts(text: str, *keywords: str) -> list[int]:
    """Inside longer words too."""
    return [text.lower().count(keyword.lower()) for keyword in keywords]


@ifevalg("keywords:word_once", 'Use the word "{keyword}" exactly once.')
def _has_keyword_once(text: str, keyword: str) -> bool:
    return _counts(text, keyword) == [1]


@ifevalg("count:count_increment_word", 'Use "{keyword1}" exactly once and "{keyword2}" exactly twice.')
def _has_two_counted_keywords(text: str, keyword1: str, keyword2: str) -> bool:
    return _counts(text, keyword1, keyword2) == [1, 2]


@ifbench(
    "count:keywords_multiple",
    'Use "{keyword1}" exactly once, "{keyword2}" twice, "{keyword3}" 3 times, "{keyword4}" 5 times and '
    '"{keyword5}" 7 times.',
)
def _has_five_counted_keywords(
    text: str, keyword1: str, keyword2: str, keyword3: str, keyword4: str, keyword5: str
) -> bool:
    return _counts(text, keyword1, keyword2, keyword3, keyword4, keyword5) == [1, 2, 3, 5, 7]


@ifevalg("keywords:exclude_word_harder", 'Leave out the word "{keyword}".')
def _avoids_spaced_word(text: str, keyword: str) -> bool:
    return f" {keyword} " not in text


@ifbench("sentence:keyword", 'Use the word "{word}" in sentence {N}.')
def _sentence_has_word(text: str, word: str, N: int) -> bool:
    return bool(re.search(rf"\b{re.escape(word)}\b", nth(split_sentences(text), N), re.IGNORECASE))


@ifbench("words:keywords_specific_position", 'Make "{keyword}" word {m} of sentence {n}.')
def _has_word_at(text: str, keyword: str, n: int, m: int) -> bool:
    words = [token for token in split_tokens(nth(split_sentences(text), n)) if any(map(str.isalnum, token))]
    return nth(words, m).lower() == keyword.lower()


@ifevalg(
    "keywords:keyword_specific_position",
    'Make "{keyword}" word {m} of sentence {n}, counting punctuation marks as words.',
)
def _has_token_at(text: str, keyword: str, n: int, m: int) -> bool:
    return nth(split_tokens(nth(split_at_marks(text), n)), m) == keyword


@ifbench("words:words_position", 'Make "{keyword}" both your second word and your last word but one.')
def _has_word_second_from_each_end(text: str, keyword: str) -> bool:
    tokens = split_tokens(text)
    if tokens[-1] in string.punctuation:
        tokens.pop()
    return len(tokens) > 1 and tokens[1].lower() == tokens[-2].lower() == keyword.lower()


@ifevalg(
    "first_word:first_word_answer", 'Begin with the word "{first_word}", with no punctuation next to it.'
)
def _opens_with(text: str, first_word: str) -> bool:
    return text.split(maxsplit=1)[0].lower() == first_word.lower()


@ifevalg(
    "first_word:first_word_sent",
    'Begin every sentence with the word "{first_word}", with no punctuation next to it.',
)
def _sentences_open_with(text: str, first_word: str) -> bool:
    return all(_opens_with(sentence, first_word) for sentence in split_at_marks(text))


@ifevalg("last_word:last_word_answer", 'Make "{last_word}" your last word.')
def _closes_with(text: str, last_word: str) -> bool:
    return re.sub(r"\W", "", text.rsplit(maxsplit=1)[-1]).lower() == last_word.lower()


@ifevalg("last_word:last_word_sent", 'Make "{last_word}" the last word of every sentence.')
def _sentences_close_with(text: str, last_word: str) -> bool:
    return all(_closes_with(sentence, last_word) for sentence in split_at_marks(text))


@ifevalg("keywords:start_end", "End on the word that you begin with, and put no punctuation after it.")
def _closes_as_it_opens(text: str) -> bool:
    tokens = split_tokens(text)
    return len(tokens) > 1 and tokens[0].lower() == tokens[-1].lower()
