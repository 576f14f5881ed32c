"""Prints docs/config.md from the configs' own fields. A test keeps the page equal to this."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from cort_jax.config import Config
from cort_jax.data.config import EvalSet, TrainSource
from cort_jax.judges.config import JudgeConfig
from cort_jax.recipes.c2.config import C2Config
from cort_jax.recipes.qubric.config import QubricConfig
from cort_jax.section import Section

INTRODUCTION = """# Config reference

A config is YAML, and `section.key=value` on the command line overrides it. Omitted keys have these defaults.
An unknown or repeated key is an error. Relative paths start from the current folder.

The first sections are for `cort train`. After them come [sources](#sources),
[a model to ask](#a-model-to-ask), [`cort qubric`](#cort-qubric) and [`cort c2`](#cort-c2).
"""
SOURCES = """## Sources

The keys of each entry in `data.train` and `data.eval`. A bare string stands for `{path: STRING}`. `weight`
is for training, and the keys after it are for evaluation.
"""
MODELS = """## A model to ask

The keys of `reward.judge` and of QUBRIC's models. A bare string stands for `{model: STRING}`. The last four
are for judges only.
"""


def subsections(section: type[Section]) -> dict[str, type[Section]]:
    """Those with no meaning of their own to print, only their keys'."""
    return {name: field.annotation for name, field in section.model_fields.items() if not field.description}


def lines(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if not field.description:
            continue
        meaning = " ".join(field.description.split())
        kinds = (field.annotation, *get_args(field.annotation))
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        if any(f"`{choice}`" not in meaning for choice in choices):
            meaning += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
        default = "Required"
        if not field.is_required():
            default = f"`{json.dumps(to_jsonable_python(field.get_default(call_default_factory=True)))}`"
        yield f"| `{prefix}{name}` | {default} | {meaning} |"


def table(rows: Iterable[str]) -> str:
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) + "\n"


def pipeline(command: str, config: type[Section]) -> str:
    own = {name: kind for name, kind in subsections(config).items() if name != "engine"}
    rows = [*lines(config), *(line for name, kind in own.items() for line in lines(kind, f"{name}."))]
    return f"## `cort {command}`\n\nIts `engine` is as for `cort train`.\n\n{table(rows)}"


def reference() -> str:
    parts = [INTRODUCTION, table(lines(Config))]
    parts += [f"## `{name}`\n\n{table(lines(kind))}" for name, kind in subsections(Config).items()]
    parts += [SOURCES, table(dict.fromkeys([*lines(TrainSource), *lines(EvalSet)]))]
    parts += [MODELS, table(lines(JudgeConfig)), pipeline("qubric", QubricConfig), pipeline("c2", C2Config)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(reference(), end="")
