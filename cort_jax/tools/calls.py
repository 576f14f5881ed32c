"""A call that a model wrote. It is whole and has the types of its tool's schema, or it has a fault."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from cort_jax.tools.arguments import typed

_MOST_LEVELS = 32  # copying and logging a value are recursive
_KEYS = {"name", "arguments", "parameters", "id", "type"}
_LIKE = 'A call must be like {"name": "...", "arguments": {...}}.'
_ID = re.compile("[A-Za-z0-9]{9}")  # Mistral's templates refuse any other


class Call(NamedTuple):
    """A call that could not be read has a `fault`, in words for the model. Its result repeats its `id`."""

    name: str
    arguments: dict[str, Any]
    fault: str = ""
    id: str | None = None


class Malformed(ValueError):
    """Its message is for the model."""


def faulty(fault: object) -> Call:
    return Call("", {}, str(fault))


def read_json(text: str, start: int = 0) -> tuple[Any, int]:
    """The value that follows any white space at `start`, and where it ends."""
    start = len(text) - len(text[start:].lstrip())
    try:
        value, length = json.JSONDecoder(object_pairs_hook=without_repeats).raw_decode(text[start:])
    except Malformed:
        raise
    except (ValueError, RecursionError) as error:
        raise Malformed(f"The call is not valid JSON: {error}") from None
    return value, start + length


def without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise Malformed("The call gives one key twice.")
    return found


def checked_call(written: Any, tools: Sequence[dict[str, Any]]) -> Call:
    """`written` should be a dict with a name and arguments. `tools` are the schemas."""
    try:
        name, arguments = _name_and_arguments(written)
        _check_values({"name": name})
        _check_values(arguments)
        arguments = _typed_arguments(name, arguments, tools)
        _check_values(arguments)  # text may have become a list
    except Malformed as error:
        return faulty(error)
    given_id = written.get("id")
    is_usable = isinstance(given_id, str) and _ID.fullmatch(given_id)
    return Call(name, arguments, id=given_id if is_usable else None)


def _typed_arguments(name: str, arguments: dict[str, Any], tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
    functions = {each["function"]["name"]: each["function"] for each in tools}
    properties = functions.get(name, {}).get("parameters", {}).get("properties", {})
    converted = {}
    for key, value in arguments.items():
        try:
            converted[key] = typed(value, properties.get(key, {}))
        except ValueError as wanted:
            raise Malformed(f"The argument {key} of {name} must be {wanted}, not {value!r:.60}.") from None
    return converted


def _name_and_arguments(written: Any) -> tuple[str, dict[str, Any]]:
    if not (isinstance(written, dict) and isinstance(written.get("name"), str)):
        raise Malformed(_LIKE)
    # Any other key would hold arguments that the tool never gets.
    if written.keys() - _KEYS or {"arguments", "parameters"} <= written.keys():
        raise Malformed(_LIKE)
    arguments = written.get("arguments", written.get("parameters"))
    if arguments in (None, "", []):
        arguments = {}
    if isinstance(arguments, str):  # as OpenAI's API has them
        text = arguments.strip()
        arguments, end = read_json(text)
        if end < len(text):
            raise Malformed(_LIKE)
    if not isinstance(arguments, dict):
        raise Malformed(_LIKE)
    return written["name"], arguments


def _check_values(values: dict[str, Any]) -> None:
    level: list[Any] = [values]
    for _ in range(_MOST_LEVELS):
        containers = [each.values() if isinstance(each, dict) else each for each in level]
        level = [item for each in containers for item in each if isinstance(item, list | dict)]
    if level:
        raise Malformed(f"The arguments are nested more than {_MOST_LEVELS} levels deep.")
    try:
        json.dumps(values, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise Malformed("The call has half of a surrogate pair, which is no character.") from None
    except ValueError:
        raise Malformed("The call has a number that is not finite.") from None
