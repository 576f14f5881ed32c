"""Verifiable constraints by their published ids, and users' own.

IFEval (arXiv 2311.07911) has 25. IFBench (arXiv 2507.02833) has 58 others, and IFEvalG, from the same
paper, adds 29 to IFEval's for training. The `house:` checks are ours.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

from cort_jax.errors import UserError, suggest
from cort_jax.verifiers.constraints import as_worded, checks, house
from cort_jax.verifiers.constraints.arguments import clean_arguments
from cort_jax.verifiers.constraints.own import REGISTERED, OwnChecker, OwnCheckers
from cort_jax.verifiers.constraints.registry import (
    AS_PROMPTED,
    AS_WORDED,
    CHECKERS,
    Test,
    ids_of,
    reads_prompt,
)
from cort_jax.verifiers.constraints.rlvr import RLVR_CHECKERS
from cort_jax.verifiers.constraints.wording import instruction

__all__ = [
    "CHECKERS",
    "OwnCheckers",
    "Reading",
    "as_worded",
    "checker",
    "checks",
    "describe",
    "house",
    "ids_of",
    "is_built_in",
    "is_known",
    "is_users",
    "passes",
    "validate",
]

# The published checker's rule, what our wording of the check says, or what the benchmark's prompts say.
Reading: TypeAlias = Literal["published", "wording", "prompts"]


def is_users(check: str, own: OwnCheckers | None = None) -> bool:
    return check in REGISTERED or check in (own or ())


def is_built_in(check: str | None, own: OwnCheckers | None = None) -> bool:
    """False also where a user's checker has taken a built-in one's id. `own` are a config's checkers."""
    return isinstance(check, str) and check in CHECKERS and not is_users(check, own)


def validate(check: str, args: Mapping[str, Any] | None, own: OwnCheckers | None = None) -> dict[str, Any]:
    """The check's arguments with nulls dropped and values in their own types.

    Raises:
        UserError: The id or an argument is wrong. The caller adds the place.
    """
    if is_built_in(check, own):
        return clean_arguments(check, CHECKERS[check].arguments, args)
    return _own_checker(str(check), own).clean(args)


def is_known(check: str, own: OwnCheckers | None = None) -> bool:
    return any(check in table for table in (CHECKERS, RLVR_CHECKERS, REGISTERED, own or ()))


def describe(check: str, args: Mapping[str, Any] | None) -> str:
    """An instruction that asks for what a built-in check tests."""
    checker = CHECKERS[check]
    return instruction(check, checker.wording, clean_arguments(check, checker.arguments, args))


def passes(check: str, args: Mapping[str, Any] | None, text: str, **options: Any) -> bool:
    """`checker`, for one text."""
    return checker(check, args, **options)(text)


def checker(
    check: str,
    args: Mapping[str, Any] | None,
    *,
    reading: Reading = "published",
    loose: bool = False,
    own: OwnCheckers | None = None,
    prompt: object = "",
) -> Callable[[str], bool]:
    """Tells whether a text meets the constraint. Blank text meets none. `prompt` is text or messages."""
    cleaned = validate(check, args, own)
    if is_users(check, own):
        test: Test = _own_checker(check, own).test
    else:
        test = _built_in_test(check, reading)
        if reads_prompt(test):
            cleaned["prompt"] = str(prompt)

    def meets(text: str) -> bool:
        forms = dict.fromkeys(_loose_forms(text)) if loose else [text]
        return any(test(form, **cleaned) for form in forms if form.strip())

    return meets


def _built_in_test(check: str, reading: Reading) -> Test:
    if reading == "prompts" and check in AS_PROMPTED:
        return AS_PROMPTED[check]
    if reading != "published" and check in AS_WORDED:
        return AS_WORDED[check]
    return CHECKERS[check].test if check in CHECKERS else RLVR_CHECKERS[check].function


def _own_checker(check: str, own: OwnCheckers | None) -> OwnChecker:
    if found := (own or {}).get(check) or REGISTERED.get(check) or RLVR_CHECKERS.get(check):
        return found
    names = list(dict.fromkeys([*CHECKERS, *RLVR_CHECKERS, *REGISTERED, *(own or ())]))
    # An id typed without its category is too short for `suggest` to find among the rest.
    known = " or ".join(f"'{name}'" for name in names if name.endswith(f":{check}"))
    cure = f"Did you mean {known}?" if known else suggest(check[:100], names)
    raise UserError(f"unknown check {check!r:.100}. {cure} Add a checker of your own with reward.checkers.")


def _loose_forms(text: str) -> Iterator[str]:
    """The text with and without its first line, its last line and its asterisks."""
    lines = text.split("\n")
    for form in [text, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]:
        yield form
        yield form.replace("*", "")
