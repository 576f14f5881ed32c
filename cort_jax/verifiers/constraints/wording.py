"""The instruction that asks for each constraint."""

from typing import Any

from cort_jax.verifiers.constraints.language import LANGUAGES

# `{name:noun}` is a number with its noun, or a list of words with "the word(s)" before it.
_TEMPLATES = {
    "keywords:existence": "Include {keywords:word}.",
    "keywords:frequency": 'Use the word "{keyword}" {relation} {frequency:time}.',
    "keywords:forbidden_words": "Do not use {forbidden_words:word}.",
    "keywords:letter_frequency": 'Use the character "{letter}" {let_relation} {let_frequency:time}.',
    "language:response_language": "Write your response in {language}.",
    "length_constraints:number_words": "Use {relation} {num_words:word}.",
    "length_constraints:number_sentences": "Write {relation} {num_sentences:sentence}.",
    "length_constraints:number_paragraphs": (
        "Write exactly {num_paragraphs:paragraph}, with *** on a line between paragraphs."
    ),
    "length_constraints:nth_paragraph_first_word": (
        "Write exactly {num_paragraphs:paragraph} separated by blank lines, "
        'and start paragraph {nth_paragraph} with the word "{first_word}".'
    ),
    "detectable_content:number_placeholders": (
        "Include at least {num_placeholders:placeholder} in square brackets, such as [name]."
    ),
    "detectable_content:postscript": 'Add a postscript that starts with "{postscript_marker}".',
    "detectable_format:number_bullet_lists": (
        'Give exactly {num_bullets:bullet point}, each on a line that starts with "- ".'
    ),
    "detectable_format:constrained_response": (
        'Include one of these sentences: "My answer is yes.", "My answer is no." or "My answer is maybe."'
    ),
    "detectable_format:number_highlighted_sections": (
        "Highlight at least {num_highlights:phrase} with asterisks, *like this*."
    ),
    "detectable_format:multiple_sections": (
        'Write at least {num_sections:section}, numbered from "{section_spliter} 1" onwards.'
    ),
    "detectable_format:json_format": "Write your whole response as valid JSON.",
    "detectable_format:title": "Include a title in double angle brackets, <<like this>>.",
    "combination:two_responses": "Give two different responses with six asterisks (******) between them.",
    "combination:repeat_prompt": 'Begin your response with "{prompt_to_repeat}".',
    "startend:end_checker": 'End your response with "{end_phrase}" and add nothing after it.',
    "startend:quotation": "Put your whole response in double quotation marks.",
    "change_case:capital_word_frequency": (
        "Write {capital_relation} {capital_frequency:word} entirely in capital letters."
    ),
    "change_case:english_capital": "Write in English, using only capital letters.",
    "change_case:english_lowercase": "Write in English, using only lowercase letters.",
    "punctuation:no_comma": "Do not use any commas.",
}


class _Counted:
    """Formats a number or a list of words so that the noun in the format spec agrees with it."""

    def __init__(self, value: int | list[str]) -> None:
        self.value = value

    def __format__(self, noun: str) -> str:
        if isinstance(self.value, int):
            return f"{self.value} {noun}{'s' * (self.value != 1)}" if noun else str(self.value)
        *others, last = (f'"{word}"' for word in self.value)
        return f"the {noun}s {', '.join(others)} and {last}" if others else f"the {noun} {last}"


def instruction(check: str, args: dict[str, Any]) -> str:
    """The sentence for a check with validated arguments."""
    if args.get("num_paragraphs") == 1 and "first_word" in args:
        return f'Start with the word "{args["first_word"]}" and write one paragraph.'
    if args.get("prompt_to_repeat", "").endswith((".", "?", "!")):
        return f'First repeat this word for word, then answer: "{args["prompt_to_repeat"]}"'
    if "language" in args:
        args = {"language": LANGUAGES[args["language"]]}
    fields = {name: value if isinstance(value, str) else _Counted(value) for name, value in args.items()}
    return _TEMPLATES[check].format(**fields)
