"""The 25 verifiable constraints of IFEval (arXiv 2311.07911), by their published ids."""

from collections.abc import Iterator, Mapping
from typing import Any

from cort_jax.errors import UserError, suggest
from cort_jax.verifiers.constraints.arguments import clean_arguments
from cort_jax.verifiers.constraints.checkers import CHECKERS
from cort_jax.verifiers.constraints.wording import instruction

__all__ = ["CHECKERS", "describe", "passes", "validate"]


def validate(check: str, args: Mapping[str, Any] | None) -> dict[str, Any]:
    """The check's arguments with nulls dropped and values in their own types.

    Raises:
        UserError: The id or an argument is wrong. The caller adds the place.
    """
    if not isinstance(check, str) or check not in CHECKERS:
        # An id typed without its category is too short for `suggest` to find among the rest.
        known = [name for name in CHECKERS if name.endswith(f":{check}")]
        cure = f"Did you mean '{known[0]}'?" if known else suggest(str(check), CHECKERS)
        raise UserError(f"unknown check {check!r}. {cure}")
    return clean_arguments(check, CHECKERS[check].arguments, args)


def describe(check: str, args: Mapping[str, Any] | None) -> str:
    """An instruction that asks for what the check tests."""
    return instruction(check, validate(check, args))


def passes(check: str, args: Mapping[str, Any] | None, text: str, *, loose: bool = False) -> bool:
    """Whether the text meets the constraint. Blank text meets none."""
    cleaned = validate(check, args)
    forms = dict.fromkeys(_loose_forms(text)) if loose else [text]
    return any(CHECKERS[check].test(form, **cleaned) for form in forms if form.strip())


def _loose_forms(text: str) -> Iterator[str]:
    """The text with and without its first line, its last line and its asterisks."""
    lines = text.split("\n")
    for form in [text, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]:
        yield form
        yield form.replace("*", "")
