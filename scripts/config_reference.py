"""Prints docs/config.md from the config's own fields. A test keeps the page equal to this."""

import json
from typing import Literal, get_args, get_origin

from cort_jax.section import Section
from cort_jax.training.config import Config

INTRODUCTION = """# Config reference

A config is YAML, and `section.key=value` on the command line overrides it. Omitted keys have these defaults.
An unknown or repeated key is an error. Relative paths start from the current folder.
"""


def table(section: type[Section], names: list[str]) -> str:
    defaults = section().model_dump(mode="json")
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name in names:
        field = section.model_fields[name]
        meaning = " ".join((field.description or "").split())
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if any(f"`{choice}`" not in meaning for choice in choices):
            meaning += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
        lines.append(f"| `{name}` | `{json.dumps(defaults[name])}` | {meaning} |")
    return "\n".join(lines) + "\n"


def reference() -> str:
    sections = {name: type(value) for name, value in Config() if isinstance(value, Section)}
    parts = [INTRODUCTION, table(Config, [name for name in Config.model_fields if name not in sections])]
    parts += [f"## `{name}`\n\n{table(kind, list(kind.model_fields))}" for name, kind in sections.items()]
    return "\n".join(parts)


if __name__ == "__main__":
    print(reference(), end="")
