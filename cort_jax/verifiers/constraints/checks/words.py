"""The spelling and the sound of words, and how each relates to the next."""

import re
import string
from itertools import pairwise

from cort_jax.verifiers.constraints.lexicon import VERBS
from cort_jax.verifiers.constraints.prose import bare_words, trimmed
from cort_jax.verifiers.constraints.registry import ifbench, ifevalg
from cort_jax.verifiers.constraints.splitting import split_tokens

_PRIMES = {number for number in range(2, 100) if all(number % factor for factor in range(2, number))}
_TWO_CONSONANTS = re.compile("[b-df-hj-np-tv-z]{2}")
_KANA_OR_KANJI = re.compile("[\u3040-\u30ff\u4e00-\u9fff]")


@ifbench("words:alphabet", "Let the first letters of your words run through the alphabet, with A after Z.")
def _initials_follow_the_alphabet(text: str) -> bool:
    places = [string.ascii_lowercase.find(word.lower()[0]) for word in bare_words(text)]
    return min(places, default=-1) >= 0 and all((one + 1) % 26 == other for one, other in pairwise(places))


@ifbench("words:no_consecutive", "Begin each word with a different letter from the word before it.")
def _initials_differ(text: str) -> bool:
    return all(one[0] != other[0] for one, other in pairwise(bare_words(text.lower())))


@ifevalg(
    "keywords:no_adjacent_consecutive",
    "Never follow a word with one that begins with the next letter of the alphabet.",
)
def _initials_are_not_successive(text: str) -> bool:
    initials = (word.lower()[0] for word in text.split())
    return all(ord(one) + 1 != ord(other) for one, other in pairwise(initials))


@ifbench("words:vowel", "Write a single line that uses at most three of the vowels a, e, i, o and u.")
def _limits_vowels(text: str) -> bool:
    return "\n" not in text.strip() and len(set(text.lower()) & set("aeiou")) <= 3


@ifbench("words:consonants", "Use only words that have two consonants in a row.")
def _words_have_consonant_pairs(text: str) -> bool:
    return all(_TWO_CONSONANTS.search(word) for word in text.lower().split())


@ifbench("words:prime_lengths", "Give every word a prime number of letters.")
def _lengths_are_prime(text: str) -> bool:
    return all(len(word) in _PRIMES for word in bare_words(text))


@ifbench("words:palindrome", "Use 10 different words of five letters or more that read the same backwards.")
def _has_ten_palindromes(text: str) -> bool:
    return sum(len(word) >= 5 and word == word[::-1] for word in bare_words(text.lower())) >= 10


@ifevalg("keywords:palindrome", "Use a word that reads the same backwards.")
def _has_palindrome(text: str) -> bool:
    return any(word == word[::-1] for word in text.split())


@ifbench("words:odd_even_syllables", "Let words with an odd and an even number of syllables take turns.")
def _syllables_alternate(text: str) -> bool:
    import syllapy  # it reads its dictionary on import

    parities = (syllapy.count(word) % 2 for word in bare_words(text.lower()))
    return all(one != other for one, other in pairwise(parities))


@ifbench("count:words_japanese", "Write word {N} in Japanese, and likewise every {N:word} from there on.")
def _every_nth_word_is_japanese(text: str, N: int) -> bool:
    words = map(trimmed, text.split()[N - 1 :: N])
    return all(not word or word.isdigit() or _KANA_OR_KANJI.search(word) for word in words)


@ifbench("words:start_verb", "Make your first word a verb.")
def _opens_with_verb(text: str) -> bool:
    """Stands in for a trained tagger: a listed verb, or a longer word that ends as a participle does."""
    word = split_tokens(text)[0].lower()
    return word in VERBS or bool(re.fullmatch(r"[a-z-]{2,}(?:(?<!th)(?<!^dur)ing|(?<!e)ed)", word))


@ifbench("format:title_case", "Begin every word with a capital letter.")
def _is_title_case(text: str) -> bool:
    """A word in mixed case, such as "iPhone", may begin in lower case."""
    return not any(
        token[0].islower() and (len(token) == 1 or token[1:].islower() or token[1:].isupper())
        for token in split_tokens(text)
    )
