"""Which verdicts say nothing of a response that was cut off or that loops."""

from collections.abc import Mapping
from typing import Any

from cort_jax.verifiers.constraints.units import LENGTHS

# A loop pads these counts, and the token limit holds them down.
_OF_LENGTH = {
    "length_constraints:number_words", "length_constraints:number_sentences", "count:word_count_range",
    "letters:letter_counting", "validate_word_constraint", "verify_sentence_constraint",
}  # fmt: skip
# These ask for an ending, or for an exact number of the response's parts.
_OF_THE_END = {
    "startend:end_checker", "startend:quotation", "keywords:start_end", "last_word:last_word_answer",
    "last_word:last_word_sent", "words:words_position", "words:paragraph_last_first", "format:emoji",
    "format:options", "detectable_format:json_format", "detectable_format:number_bullet_lists",
    "combination:two_responses", "length_constraints:number_paragraphs",
    "length_constraints:nth_paragraph_first_word", "paragraphs:paragraphs", "paragraphs:paragraphs2",
    "count:counting_composition", "ratio:sentence_type", "ratio:sentence_balance", "ratio:sentence_words",
    "verify_paragraph_count", "validate_paragraphs", "verify_bullet_points", "validate_sections",
    "validate_json_format", "validate_two_responses", "validate_end", "validate_quotation",
    "house:ends_with", "house:not_ends_with",
}  # fmt: skip
_WHOLE_TASKS = ("copy:", "repeat:", "custom:", "new:")
_HOUSE_BOUNDS = {"house:at_most": "at most", "house:at_least": "at least", "house:between": "between"}


def _is_of_length(check: str, args: Mapping[str, Any]) -> bool:
    """A limit of none is a ban."""
    if check in _HOUSE_BOUNDS:
        return args["unit"] in LENGTHS and args.get("N") != 0
    return check in _OF_LENGTH


def is_void_in_a_loop(check: str, args: Mapping[str, Any]) -> bool:
    return _is_of_length(check, args)


def is_void_when_cut_off(check: str, args: Mapping[str, Any], verdict: bool) -> bool:
    """A length that has passed its bound stays past it, however the response would have gone on."""
    if not _is_of_length(check, args):
        return check in _OF_THE_END or check.startswith(_WHOLE_TASKS)
    bound = args.get("relation") or args.get("quantifier") or _HOUSE_BOUNDS.get(check)
    return bound not in (("at least",) if verdict else ("less than", "at most"))
