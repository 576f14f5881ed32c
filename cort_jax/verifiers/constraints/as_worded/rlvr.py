"""RLVR-IFeval's functions, which ask for what IFEval's checks ask under other names."""

import regex

from cort_jax.verifiers.constraints.as_worded import keywords, layout
from cort_jax.verifiers.constraints.as_worded.text import (
    count_mentions,
    divided_paragraphs,
    sentences,
    words,
)
from cort_jax.verifiers.constraints.registry import as_worded
from cort_jax.verifiers.constraints.rlvr import Quantifier, a_tenth, fits

as_worded("validate_forbidden_words")(keywords.avoids_words)
as_worded("validate_end")(keywords.ends_with)
as_worded("verify_postscript")(layout.has_postscript)
as_worded("validate_title")(layout.has_title)
as_worded("validate_json_format")(layout.is_json)
as_worded("validate_two_responses")(layout.has_two_responses)


@as_worded("verify_keywords")
def _has_keywords(text: str, keyword_list: list[str]) -> bool:
    return keywords.has_keywords(text, keyword_list)


@as_worded("verify_keyword_frequency")
def _word_occurs(text: str, word: str, n: int) -> bool:
    return count_mentions(text, word) == n


@as_worded("verify_letter_frequency")
def _letter_occurs(text: str, letter: str, n: int) -> bool:
    return text.lower().count(letter.lower()) == n


@as_worded("verify_paragraph_count")
def _paragraph_count(text: str, n: int) -> bool:
    return len(divided_paragraphs(text)) == n


@as_worded("validate_word_constraint")
def _word_count(text: str, n: int, quantifier: Quantifier) -> bool:
    return fits(len(words(text)), quantifier, n, a_tenth(n))


@as_worded("verify_sentence_constraint")
def _sentence_count(text: str, n: int, quantifier: Quantifier) -> bool:
    return fits(len(sentences(text)), quantifier, n, 1)


@as_worded("validate_frequency_capital_words")
def _capital_word_count(text: str, n: int, quantifier: Quantifier) -> bool:
    return fits(sum(map(str.isupper, words(text))), quantifier, n, a_tenth(n))


@as_worded("validate_paragraphs")
def _paragraph_opens_with(text: str, n: int, first_word: str, i: int) -> bool:
    return keywords.paragraph_opens_with(text, n, i, first_word)


@as_worded("validate_placeholders")
def _has_placeholders(text: str, n: int) -> bool:
    return layout.has_placeholders(text, n)


@as_worded("verify_bullet_points")
def _bullet_count(text: str, n: int) -> bool:
    return layout.bullet_count(text, n)


@as_worded("validate_highlighted_sections")
def _has_highlights(text: str, n: int) -> bool:
    return layout.has_highlights(text, n)


@as_worded("validate_sections")
def _section_count(text: str, n: int, section_splitter: str) -> bool:
    return layout.count_sections(text, section_splitter) == n


@as_worded("validate_repeat_prompt")
def _repeats_then_answers(text: str, original_prompt: str) -> bool:
    return keywords.repeats_then_answers(text, original_prompt)


@as_worded("validate_choice")
def _holds_one_option(text: str, options: list[str] | str) -> bool:
    """`/`, `or` or commas divide the options of one string. One inside a chosen one does not count."""
    listed = regex.split(r"/|,|\bor\b", options) if isinstance(options, str) else options
    chosen = {option.strip() for option in listed if option.strip() and count_mentions(text, option)}
    return sum(not any(count_mentions(other, each) for other in chosen - {each}) for each in chosen) == 1


@as_worded("validate_uppercase")
def _is_capitals(text: str) -> bool:
    return text.isupper()


@as_worded("validate_lowercase")
def _is_lowercase(text: str) -> bool:
    return text.islower()
