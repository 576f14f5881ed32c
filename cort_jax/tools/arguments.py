"""Gives a call's arguments the types in the tool's JSON schema, and refuses those that cannot have them."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

Schema: TypeAlias = Mapping[str, Any]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_TYPES: dict[Any, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}


class Unquoted(str):
    """A value written without quotes, so that only the schema can tell the text 12 from the number."""


def typed(value: Any, schema: Schema) -> Any:
    """The value as the schema wants it. Raises `ValueError` if that would take a guess."""
    choices = _choices(schema)
    readings = _readings(value, takes_text=any(each.get("type") in ("string", None) for each in choices))
    for reading in readings:
        for choice in choices:
            with suppress(ValueError):
                return _matched(reading, choice)
    raise ValueError(_describe_union(schema))


def _choices(schema: Schema) -> list[Schema]:
    """The members of a union, each with at most one type."""
    if members := schema.get("anyOf") or schema.get("oneOf"):
        choices = [choice for member in members for choice in _choices(member)]
    elif isinstance(schema.get("type"), list):
        choices = [{**schema, "type": name} for name in schema["type"]]
    else:
        choices = [schema]
    return [*choices, {"type": "null"}] if schema.get("nullable") else choices


def _readings(value: Any, *, takes_text: bool) -> list[Any]:
    """What the value may stand for, the likeliest first."""
    if not isinstance(value, str):
        return [value, *_other_types(value)]
    text = str(value)
    if takes_text and not isinstance(value, Unquoted):
        return [text]
    try:
        literal = _literal(text.strip())
    except ValueError:
        return [text]
    if not takes_text:
        return [literal, *_other_types(literal)]
    # Where text is allowed too, 007 and none stay text: a template would not print a value like that.
    is_usual = isinstance(literal, list | dict) or text.strip() in (repr(literal), json.dumps(literal))
    return [literal, text] if is_usual and not isinstance(literal, str) else [text]


def _other_types(value: Any) -> list[Any]:
    """The same value in other types, with nothing lost."""
    if type(value) is float and value.is_integer():
        return [int(value)]
    if type(value) is int:
        return [str(value), bool(value)] if value in (0, 1) else [str(value)]
    return []


def _literal(text: str) -> Any:
    """Reads JSON, or Python's way to write the same."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text):
        return int(text) if _INTEGER.fullmatch(text) else float(text)
    if not text.startswith(("[", "{", "(", '"', "'")):
        raise ValueError(text)
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(text) from error


def _matched(value: Any, schema: Schema) -> Any:
    if schema.get("type") in _TYPES and type(value) not in _TYPES[schema["type"]]:
        raise ValueError
    if "enum" in schema and value not in schema["enum"]:
        raise ValueError
    if isinstance(value, list) and "prefixItems" in schema:
        return [typed(*pair) for pair in zip(value, schema["prefixItems"], strict=True)]
    if isinstance(value, list) and schema.get("items"):
        return [typed(item, schema["items"]) for item in value]
    if isinstance(value, dict) and isinstance(schema.get("additionalProperties"), dict):
        return {key: typed(item, schema["additionalProperties"]) for key, item in value.items()}
    return value


def _describe(schema: Schema) -> str:
    if "enum" in schema:
        return f"one of {json.dumps(schema['enum'], ensure_ascii=False)}"
    if "prefixItems" in schema:
        return f"[{', '.join(_describe_union(each) for each in schema['prefixItems'])}]"
    inner = schema.get("items") or schema.get("additionalProperties")
    name = schema.get("type", "anything")
    return f"{name} of {_describe_union(inner)}" if isinstance(inner, dict) else name


def _describe_union(schema: Schema) -> str:
    return " or ".join(dict.fromkeys(map(_describe, _choices(schema))))
