"""Prints docs/api.md from the public names' own docstrings. A test keeps the page equal to this."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import cort_jax

INTRODUCTION = """# Python API

Public are the names on this page, the commands, the config keys and the row fields. Everything else is
private and may change. `cort_jax.__version__` is the release. In a shape, G counts a group's responses,
T tokens, C criteria, S steps, N voting roll-outs, D the model's width and V its vocabulary.
[Extending](extending.md) has examples.
"""
# The methods that are public. Others that lack an underscore are for the trainer.
METHODS = {
    "Model": ("sample", "logprobs", "divergences", "gradients", "save"),
    "Environment": ("reset", "step", "close"),
    "RewardModel": ("judge", "judge_many"),
}
CONSTRUCTED_BY_USERS = ("RewardModel",)
FIRST = ("train", "load", "Model", "Rollout", "evaluate", "score", "explain", "export")


def signature(name: str, function: Any) -> str:
    """Without annotations, which the descriptions put in words."""
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return f"`{name}{found.replace(parameters=parameters, return_annotation=found.empty)}`"


def description(target: Any) -> Iterator[str]:
    """The docstring's paragraphs as Markdown. Its examples stay in `help`, where the tests run them."""
    for paragraph in (inspect.getdoc(target) or "").split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:"):
            entries = re.findall(r"(?m)^    (\*{0,2}\w+): (.*(?:\n {8}.*)*)", body)
            yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries)
        elif title == "Returns:":
            yield f"Returns: {' '.join(body.split())}"
        elif title != "Example:":
            yield " ".join(paragraph.split())


def entry(name: str) -> Iterator[str]:
    target = getattr(cort_jax, name)
    yield f"### {name}"
    if not inspect.isclass(target) or name in CONSTRUCTED_BY_USERS:
        yield signature(name, target)
    yield from description(target)
    for method in METHODS.get(name, ()):
        yield f"#### {name}.{method}"
        yield signature(method, getattr(target, method))
        yield from description(getattr(target, method))


def reference() -> str:
    sections: dict[str, list[str]] = {"Models and runs": [], "Pipelines": [], "Primitives": [], "Errors": []}
    homes = {"recipes": "Pipelines", "judges": "Pipelines", "kernels": "Primitives", "errors": "Errors"}
    for name in dict.fromkeys([*FIRST, *cort_jax.__all__]):
        package = getattr(cort_jax, name).__module__.split(".")[1]
        sections[homes.get(package, "Models and runs")] += entry(name)
    parts = [text for title, entries in sections.items() for text in (f"## {title}", *entries)]
    return INTRODUCTION + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
