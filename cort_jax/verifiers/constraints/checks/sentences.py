"""The kinds and lengths of sentences, and how each relates to the next."""

from collections import Counter
from itertools import groupby, pairwise

from cort_jax.verifiers.constraints.prose import (
    EMOJI,
    PUNCTUATION_AND_SPACE,
    bare_words,
    trimmed,
    without_punctuation,
)
from cort_jax.verifiers.constraints.registry import ifbench, ifevalg
from cort_jax.verifiers.constraints.splitting import split_at_marks, split_sentences, split_tokens


def _closing_marks(text: str) -> Counter[str]:
    return Counter(sentence[-1] for sentence in split_sentences(text))


@ifbench("ratio:sentence_type", "Write exactly two statements for each question.")
def _has_two_statements_a_question(text: str) -> bool:
    marks = _closing_marks(text)
    return marks["."] == 2 * marks["?"]


@ifbench("ratio:sentence_balance", "Write equal numbers of statements, questions and exclamations.")
def _balances_sentence_kinds(text: str) -> bool:
    marks = _closing_marks(text)
    return marks["."] == marks["?"] == marks["!"]


@ifbench(
    "ratio:sentence_words", "Write exactly three sentences, equally long in characters, with no word twice."
)
def _has_three_equal_sentences(text: str) -> bool:
    lengths = [len(sentence) for sentence in split_sentences(text)]
    return lengths == lengths[:1] * 3


@ifbench("sentence:increment", "Make each sentence exactly {small_n:word} longer than the one before it.")
def _sentences_lengthen(text: str, small_n: int) -> bool:
    lengths = (len(bare_words(sentence)) for sentence in split_sentences(text))
    return all(other - one == small_n for one, other in pairwise(lengths))


@ifbench(
    "sentence:alliteration_increment",
    "In each sentence, have more neighbouring words share a first letter than in the one before it.",
)
def _alliteration_grows(text: str) -> bool:
    def alliterating_words(sentence: str) -> int:
        initials = (word[0] for word in map(trimmed, sentence.lower().split()) if word)
        runs = (len(list(run)) for _, run in groupby(initials))
        return sum(run for run in runs if run > 1)

    return all(one < other for one, other in pairwise(map(alliterating_words, split_sentences(text))))


@ifbench("words:last_first", "Begin each sentence with the word that ended the one before it.")
def _sentences_are_chained(text: str) -> bool:
    for one, other in pairwise(split_sentences(text)):
        last = one.lower().rstrip(PUNCTUATION_AND_SPACE).split()[-1:]
        if not last or last != other.lower().lstrip(PUNCTUATION_AND_SPACE).split()[:1]:
            return False
    return True


@ifbench("words:paragraph_last_first", "Write each paragraph on one line, and end it on its first word.")
def _lines_close_as_they_open(text: str) -> bool:
    lines = (trimmed(line.strip()).split() for line in text.lower().split("\n"))
    return all(words[:1] == words[-1:] for words in lines)


@ifbench("format:emoji", "Close every sentence with an emoji.")
def _sentences_close_with_emoji(text: str) -> bool:
    """An emoji after the closing mark falls at the start of the next sentence."""
    sentences = [without_punctuation(sentence).strip() for sentence in split_sentences(text)]
    return all(one and EMOJI.search(one[-2:] + other[:1]) for one, other in pairwise([*sentences, ""]))


@ifevalg(
    "detectable_format:sentence_hyphens",
    "Join your sentences with a hyphen and no spaces, like.-This, and use no other hyphen.",
)
def _sentences_are_hyphenated(text: str) -> bool:
    sentences = split_at_marks(text.replace("-", " "))
    return all(part == sentence for part, sentence in zip(text.split("-"), sentences, strict=False))


@ifevalg(
    "count:counting_composition",
    "Write 3 paragraphs with *** between them. Give each {n_sent:sentence} of {n_words:word}, counting "
    "punctuation marks as words.",
)
def _has_counted_composition(text: str, n_sent: int, n_words: int) -> bool:
    paragraphs = text.split("***")
    return len(paragraphs) == 3 and all(
        len(sentences) == n_sent and all(len(split_tokens(sentence)) == n_words for sentence in sentences)
        for sentences in map(split_at_marks, paragraphs)
    )
