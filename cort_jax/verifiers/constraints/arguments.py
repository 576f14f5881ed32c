"""The type of every checker argument. An argument's name decides its type."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, TypeAdapter, ValidationError

from cort_jax.errors import UserError, suggest
from cort_jax.verifiers.constraints.language import LANGUAGES
from cort_jax.verifiers.constraints.prose import first_word


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError
    return value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _can_open_a_paragraph(word: str) -> str:
    if first_word(word) != word:
        raise ValueError
    return word


def _known_language(code: str) -> str:
    if code not in LANGUAGES:
        raise ValueError
    return code


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Whole = Annotated[int, BeforeValidator(_not_boolean)]

# The arguments' names, their type, and how a message words that type.
_KINDS: list[tuple[str, Any, str]] = [
    (
        "frequency let_frequency capital_frequency num_words num_sentences num_placeholders num_bullets "
        "num_highlights num_sections",
        Annotated[_Whole, Field(ge=0)],
        "a whole number, 0 or more",
    ),
    ("num_paragraphs nth_paragraph", Annotated[_Whole, Field(ge=1)], "a whole number, 1 or more"),
    (
        "relation let_relation capital_relation",
        Annotated[Literal["less than", "at least"], BeforeValidator(_folded)],
        "'less than' or 'at least'",
    ),
    (
        "keywords forbidden_words",
        Annotated[list[_Text], Field(min_length=1)],
        'a list of one or more non-blank strings, such as ["river"]',
    ),
    ("keyword postscript_marker section_spliter prompt_to_repeat end_phrase", _Text, "a non-blank string"),
    (
        "first_word",
        Annotated[_Text, AfterValidator(_can_open_a_paragraph)],
        "one word without any of . , ? ! ' \"",
    ),
    ("letter", Annotated[_Text, StringConstraints(max_length=1)], "one character"),
    (
        "language",
        Annotated[str, BeforeValidator(_folded), AfterValidator(_known_language)],
        f"one of the codes {', '.join(LANGUAGES)}",
    ),
]
_TYPES = {name: (TypeAdapter(kind), wanted) for names, kind, wanted in _KINDS for name in names.split()}


def clean_arguments(check: str, names: Sequence[str], args: Mapping[str, Any] | None) -> dict[str, Any]:
    """Exactly the arguments in `names`, converted. Hub copies of IFEval give null for all the others."""
    if not isinstance(args, Mapping | None):
        raise UserError(f"the arguments of '{check}' must map names to values, not be {reprlib.repr(args)}.")
    given = {name: value for name, value in (args or {}).items() if value is not None}
    for name in given:
        if name not in names:
            cure = suggest(str(name), names) if names else "It takes none: remove it."
            raise UserError(f"'{check}' has no argument '{name}'. {cure}")
    cleaned = {name: _convert(check, name, given.get(name)) for name in names}
    if "nth_paragraph" in cleaned and cleaned["nth_paragraph"] > cleaned["num_paragraphs"]:
        raise UserError(f"no response can pass '{check}': lower 'nth_paragraph' to 'num_paragraphs' or less.")
    return cleaned


def _convert(check: str, name: str, value: Any) -> Any:
    adapter, wanted = _TYPES[name]
    if value is None:
        raise UserError(f"'{check}' needs the argument '{name}': {wanted}.")
    try:
        return adapter.validate_python(value)
    except ValidationError:
        raise UserError(f"'{name}' of '{check}' must be {wanted}, not {reprlib.repr(value)}.") from None
