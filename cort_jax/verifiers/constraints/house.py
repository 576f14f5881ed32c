"""Checks for common house rules that no benchmark has. Each has one reading."""

import regex

from cort_jax.verifiers.constraints.as_worded.text import count_mentions, folded, opens_with, whole
from cort_jax.verifiers.constraints.registry import house
from cort_jax.verifiers.constraints.units import PARTS, UNITS

_LAST_LETTER = regex.compile(r"[\p{L}\p{N}]", regex.REVERSE)


@house("house:at_most", "Use at most {N:unit}.")
def _at_most(text: str, N: int, unit: str) -> bool:
    return UNITS[unit](text) <= N


@house("house:at_least", "Use at least {N:unit}.")
def _at_least(text: str, N: int, unit: str) -> bool:
    return UNITS[unit](text) >= N


@house("house:between", "Use from {least} to {most:unit}.")
def _between(text: str, least: int, most: int, unit: str) -> bool:
    return least <= UNITS[unit](text) <= most


@house("house:each_at_most", "Use at most {N:unit} in each {part}.")
def _each_at_most(text: str, N: int, unit: str, part: str) -> bool:
    return all(UNITS[unit](each) <= N for each in PARTS[part](text))


@house("house:includes_one_of", "Include {phrases}.")
def _includes_one_of(text: str, phrases: list[str]) -> bool:
    return any(count_mentions(text, phrase) for phrase in phrases)


@house("house:starts_with", "Start with {phrases}.")
def _starts_with(text: str, phrases: list[str]) -> bool:
    return any(opens_with(text, phrase) for phrase in phrases)


@house("house:not_starts_with", "Do not start with {phrases}.")
def _starts_otherwise(text: str, phrases: list[str]) -> bool:
    return not _starts_with(text, phrases)


@house("house:ends_with", "End with {phrases}.")
def _ends_with(text: str, phrases: list[str]) -> bool:
    """Punctuation, emoji and Markdown's marks may follow the phrase."""
    text = folded(text)
    last = _LAST_LETTER.search(text)
    end = last.end() if last else 0
    return any(whole(phrase).search(text, pos=max(0, end - len(phrase))) for phrase in map(folded, phrases))


@house("house:not_ends_with", "Do not end with {phrases}.")
def _ends_otherwise(text: str, phrases: list[str]) -> bool:
    return not _ends_with(text, phrases)
