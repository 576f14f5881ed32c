"""The 25 functions that rows of allenai/RLVR-IFeval name in `func_name`, with their published verdicts.

They cover IFEval's topics, but nearly all count or match in another way than IFEval's checker of that topic.
The published argument `N` is `n` here. No pattern rescans its input.
"""

import functools
import json
import re
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveInt

from cort_jax.verifiers.constraints.language import is_written_in
from cort_jax.verifiers.constraints.own import OwnChecker
from cort_jax.verifiers.constraints.registry import Test

Quantifier: TypeAlias = Literal["at least", "around", "at most"]
_Text: TypeAlias = Annotated[str, Field(min_length=1)]

_ABBREVIATION = re.compile(r"(?:\w\.\w.|[A-Z][a-z]\.)\Z")

RLVR_CHECKERS: dict[str, OwnChecker] = {}


def _function(name: str) -> Any:
    def register(test: Test) -> Test:
        @functools.wraps(test)
        def on_stripped_text(text: str, **args: Any) -> bool:  # as Ai2's verifier calls them
            return test(text.strip(), **args)

        RLVR_CHECKERS[name] = OwnChecker(name, on_stripped_text)
        return test

    return register


def fits(count: int, quantifier: Quantifier, n: int, tolerance: int) -> bool:
    return {"at least": count >= n, "at most": count <= n, "around": abs(count - n) <= tolerance}[quantifier]


def a_tenth(n: int) -> int:
    return max(round(n * 0.1), 1)


@_function("verify_keywords")
def _has_keywords(text: str, keyword_list: list[_Text]) -> bool:
    return all(map(text.lower().__contains__, map(str.lower, keyword_list)))


@_function("verify_keyword_frequency")
def _word_occurs(text: str, word: _Text, n: NonNegativeInt) -> bool:
    return re.findall(r"\w+", text.lower()).count(word.lower()) == n


@_function("validate_forbidden_words")
def _avoids_substrings(text: str, forbidden_words: list[_Text]) -> bool:
    return not any(map(text.lower().__contains__, map(str.lower, forbidden_words)))


@_function("verify_letter_frequency")
def _letter_occurs(text: str, letter: Annotated[_Text, Field(max_length=1)], n: NonNegativeInt) -> bool:
    return text.count(letter) == n


@_function("validate_response_language")
def _is_in_language(text: str, language: _Text) -> bool:
    return any(map(str.isalpha, text)) and is_written_in(text, language)


@_function("verify_paragraph_count")
def _paragraph_count(text: str, n: NonNegativeInt) -> bool:
    parts = text.split("* * *")
    return len(parts) == n and all(map(str.strip, parts))


@_function("validate_word_constraint")
def _word_count(text: str, n: NonNegativeInt, quantifier: Quantifier) -> bool:
    return fits(len(text.split()), quantifier, n, a_tenth(n))


@_function("verify_sentence_constraint")
def _sentence_count(text: str, n: NonNegativeInt, quantifier: Quantifier) -> bool:
    """White space after . ? or ! ends a sentence, except after the likes of "e.g." and "Dr."."""
    marks = (mark.end() for mark in re.finditer(r"[.?!](?=\s)", text))
    ends = sum(not _ABBREVIATION.search(text, max(0, end - 4), end) for end in marks)
    return fits(ends + 1, quantifier, n, 1)


@_function("validate_paragraphs")
def _paragraph_opens_with(text: str, n: NonNegativeInt, first_word: _Text, i: PositiveInt) -> bool:
    parts = text.split("\n\n")
    return i <= len(parts) == n and parts[i - 1].strip().startswith(first_word)


@_function("verify_postscript")
def _has_postscript(text: str, postscript_marker: _Text) -> bool:
    _, marker, rest = text.partition(postscript_marker)
    return len((marker + rest).lstrip()) > len(postscript_marker)


@_function("validate_placeholders")
def _has_placeholders(text: str, n: NonNegativeInt) -> bool:
    return sum("[" in part for line in text.split("\n") for part in line.split("]")[:-1]) >= n


@_function("verify_bullet_points")
def _bullet_count(text: str, n: NonNegativeInt) -> bool:
    return sum(line.lstrip()[:1] in ("*", "-") for line in text.split("\n")) == n


@_function("validate_title")
def _has_title(text: str) -> bool:
    return any(">>" in line.partition("<<")[2] for line in text.split("\n"))


@_function("validate_choice")
def _holds_an_option(text: str, options: list[_Text] | _Text) -> bool:
    """As published, each character is an option where `options` is one string."""
    return any(map(text.__contains__, options))


@_function("validate_highlighted_sections")
def _has_highlights(text: str, n: NonNegativeInt) -> bool:
    return sum(line.count("*") // 2 for line in text.split("\n")) >= n


@_function("validate_sections")
def _section_count(text: str, n: NonNegativeInt, section_splitter: _Text) -> bool:
    """Text before the first splitter is a section too."""
    return text.count(section_splitter) + (not text.startswith(section_splitter)) == n


@_function("validate_json_format")
def _is_bare_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


@_function("validate_repeat_prompt")
def _starts_with(text: str, original_prompt: _Text) -> bool:
    return text.startswith(original_prompt)


@_function("validate_two_responses")
def _has_two_responses(text: str) -> bool:
    parts = [part.strip() for part in text.split("******")]
    return len(parts) == 2 and parts[0] != parts[1]


@_function("validate_uppercase")
def _has_no_lowercase(text: str) -> bool:
    return text.upper() == text


@_function("validate_lowercase")
def _has_no_capitals(text: str) -> bool:
    return text.lower() == text


@_function("validate_frequency_capital_words")
def _capital_word_count(text: str, n: NonNegativeInt, quantifier: Quantifier) -> bool:
    count = sum(word.isascii() and word.isalpha() and word.isupper() for word in re.findall(r"\w+", text))
    return fits(count, quantifier, n, a_tenth(n))


@_function("validate_end")
def _ends_with(text: str, end_phrase: _Text) -> bool:
    return text.endswith(end_phrase)


@_function("validate_quotation")
def _is_quoted(text: str) -> bool:
    return text[:1] == text[-1:] == '"'


@_function("validate_no_commas")
def _has_no_comma(text: str) -> bool:
    return "," not in text
