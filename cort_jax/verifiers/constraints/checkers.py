"""One function for each IFEval id. Its parameters after `text` are the published argument names.

Texts come from a policy that may repeat one character without end, so no pattern here rescans its input.
"""

import inspect
import json
import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from cort_jax.verifiers.constraints import prose
from cort_jax.verifiers.constraints.language import is_written_in

Test: TypeAlias = Callable[..., bool]


class Checker(NamedTuple):
    test: Test
    arguments: tuple[str, ...]


CHECKERS: dict[str, Checker] = {}


def _checks(check: str) -> Callable[[Test], Test]:
    def register(test: Test) -> Test:
        CHECKERS[check] = Checker(test, tuple(inspect.signature(test).parameters)[1:])
        return test

    return register


def _meets(count: int, relation: str, threshold: int) -> bool:
    return count < threshold if relation == "less than" else count >= threshold


def _parts(text: str, divider: str) -> list[str]:
    """The non-blank parts between dividers, or none if an inner part is blank."""
    parts = [part.strip() for part in text.split(divider)]
    return [part for part in parts if part] if all(parts[1:-1]) else []


@_checks("keywords:existence")
def _has_keywords(text: str, keywords: list[str]) -> bool:
    return all(keyword.lower() in text.lower() for keyword in keywords)


@_checks("keywords:frequency")
def _keyword_count(text: str, keyword: str, frequency: int, relation: str) -> bool:
    return _meets(text.lower().count(keyword.lower()), relation, frequency)


@_checks("keywords:forbidden_words")
def _avoids_words(text: str, forbidden_words: list[str]) -> bool:
    return not any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.I) for word in forbidden_words)


@_checks("keywords:letter_frequency")
def _letter_count(text: str, letter: str, let_frequency: int, let_relation: str) -> bool:
    return _keyword_count(text, letter, let_frequency, let_relation)


_checks("language:response_language")(is_written_in)


@_checks("length_constraints:number_words")
def _word_count(text: str, num_words: int, relation: str) -> bool:
    return _meets(prose.count_words(text), relation, num_words)


@_checks("length_constraints:number_sentences")
def _sentence_count(text: str, num_sentences: int, relation: str) -> bool:
    return _meets(prose.count_sentences(text), relation, num_sentences)


@_checks("length_constraints:number_paragraphs")
def _paragraph_count(text: str, num_paragraphs: int) -> bool:
    return len(_parts(text, "***")) == num_paragraphs


@_checks("length_constraints:nth_paragraph_first_word")
def _paragraph_opens_with(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    parts = text.split("\n\n")
    if sum(bool(part.strip()) for part in parts) != num_paragraphs:
        return False
    return prose.first_word(parts[nth_paragraph - 1]).lower() == first_word.lower()


@_checks("detectable_content:number_placeholders")
def _has_placeholders(text: str, num_placeholders: int) -> bool:
    return len(re.findall(r"\[[^\[\]\n]*\]", text)) >= num_placeholders


@_checks("detectable_content:postscript")
def _has_postscript(text: str, postscript_marker: str) -> bool:
    marker = postscript_marker.lower()
    pattern = {"p.s.": r"p\.\s?s\.", "p.p.s": r"p\.\s?p\.\s?s"}.get(marker, re.escape(marker))
    return bool(re.search(pattern, text.lower()))


@_checks("detectable_format:number_bullet_lists")
def _bullet_count(text: str, num_bullets: int) -> bool:
    return len(re.findall(r"^[^\S\n]*(?:-|\*(?!\*))", text, re.MULTILINE)) == num_bullets


@_checks("detectable_format:constrained_response")
def _gives_fixed_answer(text: str) -> bool:
    return any(f"My answer is {answer}." in text for answer in ("yes", "no", "maybe"))


@_checks("detectable_format:number_highlighted_sections")
def _has_highlights(text: str, num_highlights: int) -> bool:
    spans = re.findall(r"\*([^\n*]*)\*", text) + re.findall(r"\*\*([^\n*]*)\*\*", text)
    return sum(bool(span.strip()) for span in spans) >= num_highlights


@_checks("detectable_format:multiple_sections")
def _has_sections(text: str, section_spliter: str, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter)}\s?\d+", text)) >= num_sections


@_checks("detectable_format:json_format")
def _is_json(text: str) -> bool:
    body = re.sub(r"\A```(?:json)?", "", text.strip(), flags=re.I).removesuffix("```")
    try:
        json.loads(body.strip(), parse_int=str)  # int() is quadratic, and refuses 4,301 digits
    except (ValueError, RecursionError):
        return False
    return True


@_checks("detectable_format:title")
def _has_title(text: str) -> bool:
    titles = (line.partition("<<")[2].rpartition(">>")[0] for line in text.split("\n"))
    return any(title.lstrip("<").rstrip(">").strip() for title in titles)


@_checks("combination:two_responses")
def _has_two_responses(text: str) -> bool:
    parts = _parts(text, "******")
    return len(parts) == 2 and parts[0] != parts[1]


@_checks("combination:repeat_prompt")
def _starts_with(text: str, prompt_to_repeat: str) -> bool:
    return text.strip().lower().startswith(prompt_to_repeat.lower())


@_checks("startend:end_checker")
def _ends_with(text: str, end_phrase: str) -> bool:
    return text.strip().strip('"').lower().endswith(end_phrase.lower())


@_checks("startend:quotation")
def _is_quoted(text: str) -> bool:
    text = text.strip()
    return len(text) > 1 and text[0] == text[-1] == '"'


@_checks("change_case:capital_word_frequency")
def _capital_word_count(text: str, capital_frequency: int, capital_relation: str) -> bool:
    return _meets(prose.count_capital_words(text), capital_relation, capital_frequency)


@_checks("change_case:english_capital")
def _is_english_capitals(text: str) -> bool:
    return text.isupper() and is_written_in(text, "en")


@_checks("change_case:english_lowercase")
def _is_english_lowercase(text: str) -> bool:
    return text.islower() and is_written_in(text, "en")


@_checks("punctuation:no_comma")
def _has_no_comma(text: str) -> bool:
    return "," not in text
