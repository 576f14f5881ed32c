"""The several things that the published checkers mean by a word, and other parts that checks share."""

import re
import string

import regex

from cort_jax.verifiers.constraints.splitting import split_tokens

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
PUNCTUATION_AND_SPACE = string.punctuation + " "
# Digits and the halves of flags have Unicode's Emoji property, but are no emoji alone.
EMOJI = regex.compile(r"(?![0-9#*]|\p{Regional_Indicator})\p{Emoji}")


def meets(count: int, relation: str, threshold: int) -> bool:
    return count < threshold if relation == "less than" else count >= threshold


def nth(items: list[str], number: int) -> str:
    """Counting from 1; "" past the end."""
    return items[number - 1] if number <= len(items) else ""


def count_words(text: str) -> int:
    """Words are runs of word characters, so "don't" is two."""
    return len(re.findall(r"\w+", text))


def count_capital_words(text: str) -> int:
    return sum(token.isupper() for token in split_tokens(text))


def without_punctuation(text: str) -> str:
    """Only ASCII punctuation is removed."""
    return text.translate(_NO_PUNCTUATION)


def bare_words(text: str) -> list[str]:
    """What white space divides once punctuation is removed, so "don't" is "dont"."""
    return without_punctuation(text).split()


def trimmed(text: str) -> str:
    """Without punctuation and spaces at either end."""
    return text.strip(PUNCTUATION_AND_SPACE)


def first_word(paragraph: str) -> str:
    """The first word, without leading quotes and cut at punctuation; "" for a blank paragraph."""
    return re.split(r"""[\s.,?!'"]""", paragraph.lstrip().lstrip("'\""), maxsplit=1)[0]
