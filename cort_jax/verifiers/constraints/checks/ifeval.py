"""The 25 checks of IFEval, and those of IFEvalG that are variants of them."""

import json
import re

from cort_jax.verifiers.constraints import multilingual, prose
from cort_jax.verifiers.constraints.language import is_written_in
from cort_jax.verifiers.constraints.prose import meets
from cort_jax.verifiers.constraints.registry import ifeval, ifevalg


def _parts(text: str, divider: str) -> list[str]:
    """The non-blank parts between dividers, or none if an inner part is blank."""
    parts = [part.strip() for part in text.split(divider)]
    return [part for part in parts if part] if all(parts[1:-1]) else []


@ifeval("keywords:existence", "Include {keywords:word}.")
def _has_keywords(text: str, keywords: list[str]) -> bool:
    return all(keyword.lower() in text.lower() for keyword in keywords)


@ifevalg("keywords:word_count_different_numbers", 'Use the word "{keyword}" {relation} {frequency:time}.')
@ifeval("keywords:frequency", 'Use the word "{keyword}" {relation} {frequency:time}.')
def _keyword_count(text: str, keyword: str, frequency: int, relation: str) -> bool:
    return meets(text.lower().count(keyword.lower()), relation, frequency)


@ifeval("keywords:forbidden_words", "Do not use {forbidden_words:word}.")
def _avoids_words(text: str, forbidden_words: list[str]) -> bool:
    return not any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.I) for word in forbidden_words)


@ifevalg("letters:letter_counting2", 'Use the character "{letter}" {let_relation} {let_frequency:time}.')
@ifeval("keywords:letter_frequency", 'Use the character "{letter}" {let_relation} {let_frequency:time}.')
def _letter_count(text: str, letter: str, let_frequency: int, let_relation: str) -> bool:
    return _keyword_count(text, letter, let_frequency, let_relation)


ifeval("language:response_language", "Write your response in {language}.")(is_written_in)


@ifevalg("letters:letter_counting", "Use {relation} {N:letter} in all.")
def _total_letter_count(text: str, N: int, relation: str) -> bool:
    return meets(len(re.findall("[a-zA-Z]", text)), relation, N)


@ifeval("length_constraints:number_words", "Use {relation} {num_words:word}.")
def _word_count(text: str, num_words: int, relation: str) -> bool:
    return meets(multilingual.count_words(text), relation, num_words)


@ifeval("length_constraints:number_sentences", "Write {relation} {num_sentences:sentence}.")
def _sentence_count(text: str, num_sentences: int, relation: str) -> bool:
    return meets(multilingual.count_sentences(text), relation, num_sentences)


@ifeval(
    "length_constraints:number_paragraphs",
    "Write exactly {num_paragraphs:paragraph}, with *** on a line between paragraphs.",
)
def _paragraph_count(text: str, num_paragraphs: int) -> bool:
    return len(_parts(text, "***")) == num_paragraphs


@ifevalg("paragraphs:paragraphs", "Write exactly 2 paragraphs, with *** on a line between them.")
def _has_two_divided_paragraphs(text: str) -> bool:
    return _paragraph_count(text, 2)


@ifevalg("paragraphs:paragraphs2", "Write exactly 2 paragraphs, with one blank line between them.")
def _has_two_paragraphs(text: str) -> bool:
    return len(_parts(text, "\n\n")) == 2


@ifeval(
    "length_constraints:nth_paragraph_first_word",
    "Write exactly {num_paragraphs:paragraph} separated by blank lines, "
    'and start paragraph {nth_paragraph} with the word "{first_word}".',
)
def _paragraph_opens_with(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    parts = text.split("\n\n")
    if sum(bool(part.strip()) for part in parts) != num_paragraphs:
        return False
    return prose.first_word(parts[nth_paragraph - 1]).lower() == first_word.lower()


@ifeval(
    "detectable_content:number_placeholders",
    "Include at least {num_placeholders:placeholder} in square brackets, such as [name].",
)
def _has_placeholders(text: str, num_placeholders: int) -> bool:
    return len(re.findall(r"\[[^\[\]\n]*\]", text)) >= num_placeholders


@ifeval("detectable_content:postscript", 'Add a postscript that starts with "{postscript_marker}".')
def _has_postscript(text: str, postscript_marker: str) -> bool:
    marker = postscript_marker.lower()
    pattern = {"p.s.": r"p\.\s?s\.", "p.p.s": r"p\.\s?p\.\s?s"}.get(marker, re.escape(marker))
    return bool(re.search(pattern, text.lower()))


@ifeval(
    "detectable_format:number_bullet_lists",
    'Give exactly {num_bullets:bullet point}, each on a line that starts with "- ".',
)
def _bullet_count(text: str, num_bullets: int) -> bool:
    return len(re.findall(r"^[^\S\n]*(?:-|\*(?!\*))", text, re.MULTILINE)) == num_bullets


@ifeval(
    "detectable_format:constrained_response",
    'Include one of these sentences: "My answer is yes.", "My answer is no." or "My answer is maybe."',
)
def _gives_fixed_answer(text: str) -> bool:
    return any(f"My answer is {answer}." in text for answer in ("yes", "no", "maybe"))


@ifeval(
    "detectable_format:number_highlighted_sections",
    "Highlight at least {num_highlights:phrase} with asterisks, *like this*.",
)
def _has_highlights(text: str, num_highlights: int) -> bool:
    spans = re.findall(r"\*([^\n*]*)\*", text) + re.findall(r"\*\*([^\n*]*)\*\*", text)
    return sum(bool(span.strip()) for span in spans) >= num_highlights


@ifeval(
    "detectable_format:multiple_sections",
    'Write at least {num_sections:section}, numbered from "{section_spliter} 1" onwards.',
)
def _has_sections(text: str, section_spliter: str, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter)}\s?\d+", text)) >= num_sections


@ifeval("detectable_format:json_format", "Write your whole response as valid JSON.")
def _is_json(text: str) -> bool:
    body = re.sub(r"\A```(?:json)?", "", text.strip(), flags=re.I).removesuffix("```")
    try:
        json.loads(body.strip(), parse_int=str)  # int() is quadratic, and refuses 4,301 digits
    except (ValueError, RecursionError):
        return False
    return True


@ifeval("detectable_format:title", "Include a title in double angle brackets, <<like this>>.")
def _has_title(text: str) -> bool:
    titles = (line.partition("<<")[2].rpartition(">>")[0] for line in text.split("\n"))
    return any(title.lstrip("<").rstrip(">").strip() for title in titles)


@ifeval("combination:two_responses", "Give two different responses with six asterisks (******) between them.")
def _has_two_responses(text: str) -> bool:
    parts = _parts(text, "******")
    return len(parts) == 2 and parts[0] != parts[1]


@ifeval("combination:repeat_prompt", 'Begin your response with "{prompt_to_repeat}".')
def _starts_with(text: str, prompt_to_repeat: str) -> bool:
    return text.strip().lower().startswith(prompt_to_repeat.lower())


@ifeval("startend:end_checker", 'End your response with "{end_phrase}" and add nothing after it.')
def _ends_with(text: str, end_phrase: str) -> bool:
    return text.strip().strip('"').lower().endswith(end_phrase.lower())


@ifeval("startend:quotation", "Put your whole response in double quotation marks.")
def _is_quoted(text: str) -> bool:
    text = text.strip()
    return len(text) > 1 and text[0] == text[-1] == '"'


@ifeval(
    "change_case:capital_word_frequency",
    "Write {capital_relation} {capital_frequency:word} entirely in capital letters.",
)
def _capital_word_count(text: str, capital_frequency: int, capital_relation: str) -> bool:
    return meets(prose.count_capital_words(text), capital_relation, capital_frequency)


@ifeval("change_case:english_capital", "Write in English, using only capital letters.")
def _is_english_capitals(text: str) -> bool:
    return text.isupper() and is_written_in(text, "en")


@ifeval("change_case:english_lowercase", "Write in English, using only lowercase letters.")
def _is_english_lowercase(text: str) -> bool:
    return text.islower() and is_written_in(text, "en")


@ifeval("punctuation:no_comma", "Do not use any commas.")
def _has_no_comma(text: str) -> bool:
    return "," not in text
