"""Counts of words and sentences, in linear time.

IFEval's own checker uses NLTK's trained Punkt model and Treebank tokens. These rules stand in for them.
"""

import itertools
import re

_ABBREVIATIONS = frozenset(
    re.findall(
        r"\w+", "mr mrs ms dr prof st jr sr vs inc corp co ltd gen sen rep jan feb aug sept oct nov dec"
    )
)
_DOTTED_LETTERS = re.compile(r"(?:[^\W\d]\.){1,5}[^\W\d]")
_OPENERS, _CLOSERS = "\"'([{*", "\"')]}*"
_TOKEN_BREAK = re.compile(r"""[\s;@#$%&?!*()\[\]{}<>"`“”‘’«»]|[,:](?!\d)|--|\.\.""")
_CLITIC = re.compile(r"(n't|'(?:s|m|d|ll|re|ve))(?=\.?$)", re.IGNORECASE)


def count_words(text: str) -> int:
    """Words are runs of word characters, so "don't" is two."""
    return len(re.findall(r"\w+", text))


def count_capital_words(text: str) -> int:
    """A hyphenated word is one token and a contraction two, as in the Penn Treebank."""
    return sum(part.isupper() for token in _TOKEN_BREAK.split(text) for part in _CLITIC.split(token))


def count_sentences(text: str) -> int:
    """The last sentence needs no closing mark."""
    tokens = text.split()
    return bool(tokens) + sum(_ends_sentence(*pair) for pair in itertools.pairwise(tokens))


def _ends_sentence(token: str, following: str) -> bool:
    token = token.rstrip(_CLOSERS)
    if token.endswith(("?", "!")):
        return True
    if not token.endswith(".") or token.endswith(".."):
        return False
    word = token[:-1].lstrip(_OPENERS).lower()
    if word in _ABBREVIATIONS or _DOTTED_LETTERS.fullmatch(word):
        return False
    if len(word) == 1 and word.isalpha():  # an initial
        return not following[0].isalpha()
    return not (word.isdigit() and following[0].islower())


def first_word(paragraph: str) -> str:
    """The first word, without leading quotes and cut at punctuation; "" for a blank paragraph."""
    return re.split(r"""[\s.,?!'"]""", paragraph.lstrip().lstrip("'\""), maxsplit=1)[0]
