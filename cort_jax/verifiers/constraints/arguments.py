"""The type of every checker argument. An argument's name decides its type, with a few exceptions."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, TypeAdapter, ValidationError

from cort_jax.errors import UserError, suggest
from cort_jax.verifiers.constraints.language import LANGUAGES
from cort_jax.verifiers.constraints.prose import first_word
from cort_jax.verifiers.constraints.units import PARTS, UNITS, plural


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError
    return value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _only_item(value: Any) -> Any:
    """IFEvalG draws some of its words as lists of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _can_open_a_paragraph(word: str) -> str:
    if first_word(word) != word:
        raise ValueError
    return word


def _known_language(code: str) -> str:
    if code not in LANGUAGES:
        raise ValueError
    return code


def _one_of(names: Collection[str]) -> tuple[Any, str]:
    """The type of a unit, which may be written in the plural and in any case, and its wording."""
    spellings = {form.lower(): name for name in names for form in (name, plural(name))}

    def find(given: str) -> str:
        if given not in spellings:
            raise ValueError
        return spellings[given]

    return Annotated[str, BeforeValidator(_folded), AfterValidator(find)], f"one of: {', '.join(names)}"


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Whole = Annotated[int, BeforeValidator(_not_boolean)]

# The arguments' names, their type, and how a message words that type. `check/name` is for one check alone.
_KINDS: list[tuple[str, Any, str]] = [
    (
        "frequency let_frequency capital_frequency num_words num_sentences num_placeholders num_bullets "
        "num_highlights num_sections N small_n min_words max_words n_start n_end least most",
        Annotated[_Whole, Field(ge=0)],
        "a whole number, 0 or more",
    ),
    (
        "num_paragraphs nth_paragraph n m n_sent n_words "
        "count:words_japanese/N sentence:keyword/N copy:copying_multiple/N",
        Annotated[_Whole, Field(ge=1)],
        "a whole number, 1 or more",
    ),
    (
        "percentage",
        Annotated[float, BeforeValidator(_not_boolean), Field(ge=0, le=100)],
        "a number from 0 to 100",
    ),
    (
        "relation let_relation capital_relation",
        Annotated[Literal["less than", "at least"], BeforeValidator(_folded)],
        "'less than' or 'at least'",
    ),
    (
        "keywords forbidden_words phrases",
        Annotated[list[_Text], Field(min_length=1)],
        'a list of one or more non-blank strings, such as ["river"]',
    ),
    (
        "postscript_marker section_spliter prompt_to_repeat end_phrase phrase options",
        _Text,
        "a non-blank string",
    ),
    (
        "keyword keyword1 keyword2 keyword3 keyword4 keyword5 word last_word "
        "first_word:first_word_answer/first_word first_word:first_word_sent/first_word",
        Annotated[_Text, BeforeValidator(_only_item)],
        "a non-blank string",
    ),
    (  # white space at their ends counts
        "sep reference_text new:copy_span_idx/prompt_to_repeat repeat:repeat_span/prompt_to_repeat "
        "repeat:repeat_change/prompt_to_repeat",
        Annotated[str, StringConstraints(pattern=r"\S")],
        "a non-blank string",
    ),
    (
        "first_word",
        Annotated[_Text, AfterValidator(_can_open_a_paragraph)],
        "one word without any of . , ? ! ' \"",
    ),
    ("unit", *_one_of(UNITS)),
    ("part", *_one_of(PARTS)),
    ("letter", Annotated[_Text, StringConstraints(max_length=1)], "one character"),
    (
        "language",
        Annotated[str, BeforeValidator(_folded), AfterValidator(_known_language)],
        f"one of the codes {', '.join(LANGUAGES)}",
    ),
]
_TYPES = {name: (TypeAdapter(kind), wanted) for names, kind, wanted in _KINDS for name in names.split()}
# In each pair, the first may not exceed the second.
_ORDERED = [
    ("nth_paragraph", "num_paragraphs"),
    ("min_words", "max_words"),
    ("n_start", "n_end"),
    ("least", "most"),
]


def clean_arguments(check: str, names: Sequence[str], args: Mapping[str, Any] | None) -> dict[str, Any]:
    """Exactly the arguments in `names`, converted. Hub copies of IFEval give null for all the others."""
    if not isinstance(args, Mapping | None):
        raise UserError(f"the arguments of '{check}' must map names to values, not be {reprlib.repr(args)}.")
    spellings = {name.lower(): name for name in names}  # rows' keys are read in lower case, `N` among them
    given = {spellings.get(name, name): value for name, value in (args or {}).items() if value is not None}
    for name in given:
        if name not in names:
            cure = suggest(str(name), names) if names else "It takes none: remove it."
            raise UserError(f"'{check}' has no argument '{name}'. {cure}")
    cleaned = {name: _convert(check, name, given.get(name)) for name in names}
    for low, high in _ORDERED:
        if low in cleaned and cleaned[low] > cleaned[high]:
            raise UserError(f"no response can pass '{check}': lower '{low}' to '{high}' or less.")
    return cleaned


def _convert(check: str, name: str, value: Any) -> Any:
    adapter, wanted = _TYPES.get(f"{check}/{name}") or _TYPES[name]
    if value is None:
        raise UserError(f"'{check}' needs the argument '{name}': {wanted}.")
    try:
        return adapter.validate_python(value)
    except ValidationError:
        raise UserError(f"'{name}' of '{check}' must be {wanted}, not {reprlib.repr(value)}.") from None
