"""The base of every config section, and how users' settings become one.

Each package defines the sections that it reads.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, ValidationError

from cort_jax.errors import UserError, suggest

DECIMAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")

Location = Annotated[
    str, BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x), Field(min_length=1)
]

# The tags of a key that has a short form and a long one. Messages leave them out of the key's path.
SHORT, LONG = Tag("<short>"), Tag("<long>")
BY_FORM = Discriminator(lambda value: LONG.tag if isinstance(value, Mapping) else SHORT.tag)


class Section(BaseModel):
    """Immutable settings. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


SectionT = TypeVar("SectionT", bound=Section)


def parse_section(cls: type[SectionT], mapping: Any, *, where: str, prefix: str = "") -> SectionT:
    """Validates settings. Errors start with `where`, such as a file's name, and name each dotted key.

    `prefix` is the section's own key, for a section that is parsed apart from its config.
    """
    try:
        return cls.model_validate(mapping)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(cls, problem, prefix) for problem in error.errors())
        raise UserError("\n".join(f"{where}: {problem}" for problem in list(problems)[:10])) from None


def apply_overrides(
    mapping: Mapping[str, Any], overrides: Iterable[str], schema: type[Section] | None = None
) -> dict[str, Any]:
    """A copy of `mapping` with each `a.b=value` applied.

    Values are YAML, except that a key which `schema` types as text keeps what was typed.
    """
    result = dict(mapping)
    for override in overrides:
        key, equals, text = override.partition("=")
        path = key.strip().split(".")
        if not equals or not all(path):
            raise UserError(f"'{override}' is not a setting. Write section.key=value, with no spaces.")
        node = result
        for depth, name in enumerate(path[:-1], 1):
            if node.get(name) is None:
                node[name] = {}
            elif (
                isinstance(node[name], str)
                and _types_at(schema, [*path[:depth], "model"])
                and any(map(_is_section, _types_at(schema, path[:depth])))
            ):
                node[name] = {"model": node[name]}  # the short form of a model to ask
            if not isinstance(node[name], dict):
                raise UserError(f"{override}: '{name}' holds a value, not a section, so it has no keys.")
            node[name] = dict(node[name])  # a YAML alias may share it with another key
            node = node[name]
        node[path[-1]] = _override_value(override, text, _types_at(schema, path))
    return result


def _override_value(override: str, text: str, types: list[Any]) -> Any:
    if text == "null" and NoneType in types:
        return None
    others = [kind for kind in types if kind is not NoneType]
    texts = [kind for kind in others if _is_text(kind)]
    if texts and (texts == others or not text.lstrip().startswith(("[", "{"))):
        return text
    try:
        if DECIMAL.fullmatch(text):  # YAML 1.1 reads 1e-6 as text and 010 as eight
            return int(text) if text.lstrip("+-").isdigit() else float(text)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise UserError(f"{override}: the value is not valid YAML. Check its brackets and quotes.") from None


def _is_text(kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return all(isinstance(choice, str) for choice in get_args(kind))
    return kind in (str, Path)


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _alternatives(member)]
    return [annotation]


def _types_at(schema: Any, path: Iterable[str | int]) -> list[Any]:
    """The types that the value at `path` may have; empty for an unknown key."""
    types = [schema]
    for name in path:
        inner = []
        for kind in types:
            if _is_section(kind) and name in kind.model_fields:
                inner += _alternatives(kind.model_fields[name].annotation)
            elif get_origin(kind) in (dict, Mapping):
                inner += _alternatives(get_args(kind)[1])
            elif get_origin(kind) in (list, tuple):
                inner += _alternatives(get_args(kind)[0])
        types = inner
    return types


def _explain(cls: type[Section], problem: Mapping[str, Any], prefix: str) -> str:
    path = tuple(name for name in problem["loc"] if name not in (SHORT.tag, LONG.tag))
    given = problem["input"]
    key = ".".join(str(name) for name in (prefix, *path) if name != "")
    shown = f"{given!r:.80}"
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key '{key}'. {_suggest_key(cls, path)}".rstrip()
        case "missing":
            return f"'{key}' is required."
        case "model_type" | "dict_type":
            subject = f"'{key}'" if key else "the settings"
            return f"{subject} must be a section of `key: value` pairs, not {shown}."
        case "value_error":
            return f"{key}: {problem['ctx']['error']}" if key else str(problem["ctx"]["error"])
        case "string_type":
            return f"'{key}' must be text, not {shown}. Put it in quotes."
        case _:
            return f"'{key}' cannot be {shown}. {problem['msg']}."


def _suggest_key(cls: type[Section], path: tuple[str | int, ...]) -> str:
    name = str(path[-1])
    known = [key for kind in _types_at(cls, path[:-1]) if _is_section(kind) for key in kind.model_fields]
    # A key that is spelled right but sits in the wrong section.
    homes = [f"{section}.{name}" for section in cls.model_fields if _types_at(cls, [section, name])]
    homes = [home for home in homes if any(map(_is_section, _types_at(cls, home.split(".")[:1])))]
    if len(homes) == 1:
        return f"Did you mean '{homes[0]}'?"
    return suggest(name, known) if known else ""
