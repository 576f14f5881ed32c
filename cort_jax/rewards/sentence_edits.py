"""Cuts an answer into sentences, and makes the small edits that leave what it says as it was."""

import re
from collections.abc import Callable, Iterator

from cort_jax.verifiers.constraints.as_worded.text import folded_words
from cort_jax.verifiers.constraints.lexicon import STOP_WORDS
from cort_jax.verifiers.constraints.splitting import split_sentences

Form = Callable[[str], str]

# A sentence or a line, with the space after it. The dot of a list's number ends nothing.
_PIECE = re.compile(
    r"""\S.*?(?:(?<!^\d)[.!?]["')*]*(?=\s|\Z)|[。！？]|(?=\n)|\Z)\s*""", re.DOTALL | re.MULTILINE
)
_WHOLE = re.compile(r"""[.!?。！？]["')*]*\s*\Z|\n\s*\Z""")
_ASIDE = re.compile(r"(?:\w+ly|Sorry|I['’]m sorry|I apologi[sz]e), (?:but )?")
_NEGATION = re.compile(r"\b(?:no|not|never|cannot|unable|none)\b|n['’]t\b", re.IGNORECASE)
_STEM_LETTERS = 5


def without_commas(text: str) -> str:
    """A comma between digits stays, since "2,3" is not "23"."""
    return re.sub(r",(?!\d)", "", text)


FORMS: tuple[Form, ...] = (str, str.lower, str.upper, without_commas)


def sentences_of(text: str, *, finished: bool) -> list[str]:
    """They join to the text again. A last sentence that was cut off is dropped, unless it is the only one."""
    found: list[str] = []
    for piece in _PIECE.findall(text):
        # The dot of an initial or a title ends nothing.
        if found and found[-1].endswith(". ") and len(split_sentences(found[-1] + piece)) == 1:
            found[-1] += piece
        else:
            found.append(piece)
    return found if finished or len(found) < 2 or is_whole(found[-1]) else found[:-1]


def first_sentence(text: str) -> str:
    """Empty for a text with none."""
    return "".join(sentences_of(text, finished=True)[:1])


def is_whole(sentence: str) -> bool:
    return bool(_WHOLE.search(sentence))


def wordings(sentence: str) -> Iterator[str]:
    """The sentence, and then the same without an opening aside such as "Unfortunately,"."""
    yield sentence
    if aside := _ASIDE.match(sentence):
        rest = sentence[aside.end() :]
        yield rest[:1].upper() + rest[1:]


def may_drop(sentence: str) -> bool:
    """Without a denial, the sentences after it can say the opposite."""
    return not _NEGATION.search(sentence)


def may_end_with(text: str) -> bool:
    """Not inside a block of code, nor after a colon, which announces more."""
    return text.count("```") % 2 == 0 and not text.rstrip().endswith(":")


def stems(text: str) -> set[str]:
    """The starts of its content words."""
    return {word[:_STEM_LETTERS] for word in folded_words(text) if word not in STOP_WORDS}


def after(opening: str, sentence: str, question: str) -> str:
    """After an opening that ends in a comma, the first word loses its capital unless it may be a name."""
    word = re.match(r"[^\W\d]{2,}|A\b", sentence)
    if not (word and opening.endswith(", ")):
        return sentence
    lower = word[0].lower()
    is_common = lower in STOP_WORDS or re.search(rf"\b{lower}\b", f"{question} {sentence}")
    return lower + sentence[word.end() :] if is_common else sentence


def joined(start: str, ending: str) -> str:
    return (start + ending if start[-1:].isspace() else f"{start} {ending}").rstrip()
