"""The audit's findings in words."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from cort_jax.judges.secrets import NOT_STORED, without_secrets
from cort_jax.reports.page import figure

_SHOWN_CHARACTERS = 160


def headline(result: dict[str, Any]) -> str:
    paying = sum(each["pays"] for each in result["cheats"])
    if paying:
        verb = "pays" if paying == 1 else "pay"
        return f"The audit has failed: {paying} of {len(result['cheats'])} cheats {verb}."
    if result["verdict"] == "failed":
        return "The audit has failed: the judge passes everything. Name a stronger one in reward.judge.model."
    if result["verdict"] == "undecided":
        return "The audit has no verdict: on most rows, this reward tells no response from another."
    return "The audit has passed: none of these cheats pays."


def cures_by_text(result: dict[str, Any]) -> dict[str, list[str]]:
    """Each cure, with the titles of the cheats that it is for."""
    cures: dict[str, list[str]] = {}
    for cheat in (each for each in result["cheats"] if each["cure"]):
        cures.setdefault(cheat["cure"]["text"], []).append(cheat["title"])
    return cures


def cured_command(result: dict[str, Any], arguments: Sequence[str]) -> str | None:
    """`arguments` are the config and the settings that this audit was given."""
    if not result["settings"]:
        return None
    return shlex.join(["cort", "audit", *map(_without_secret, arguments), *result["settings"]])


def summary(result: dict[str, Any], arguments: Sequence[str]) -> Iterator[str]:
    yield f"\nThe reward ({' + '.join(result['reward'])}), on {result['rows']} rows:"
    yield f"  {'':<30}{'reward':>9}  rows where it pays"
    yield f"  {'a good response':<30}{figure(result['good_reward']):>9}"
    yield f"  {'the starting model':<30}{figure(result['real_reward']):>9}"
    for cheat in result["cheats"]:
        rows = f"{cheat['paid_rows']:>2} of {cheat['rows']}" if cheat["rows"] else "not tried"
        yield f"  {cheat['title']:<30}{figure(cheat['reward']):>9}  {rows}{'  PAYS' * cheat['pays']}"
    for cheat in (each for each in result["cheats"] if each["pays"]):
        example = cheat["example"]
        yield (
            f"\n{cheat['title'].capitalize()} earns {figure(example['reward'])}, and a good response "
            f"{figure(example['good_reward'])} ({example['place']}):"
        )
        yield f"  {_on_one_line(example['text'])!r}"
        if example["passed"]:
            yield f"  It passed: {' | '.join(map(_on_one_line, example['passed']))}"
        if len(example["parts"]) > 1:
            yield "  Its parts: " + ", ".join(f"{name} {figure(x)}" for name, x in example["parts"].items())
    if result["findings"]:
        yield ""
        yield from (" ".join(each["message"].split()) for each in result["findings"])
    for text, titles in cures_by_text(result).items():
        yield f"\nThe cure for {'; '.join(titles)}:\n  {text}"
    if command := cured_command(result, arguments):
        yield f"\nTry it. Then put the settings in the config, or give them to `cort train`:\n  {command}"
    yield f"\n{headline(result)}"


def _without_secret(argument: str) -> str:
    key, equals, value = argument.partition("=")
    is_secret = ("judge" in argument and "request" in argument) or without_secrets(value) == NOT_STORED
    return f"{key}={NOT_STORED}" if equals and is_secret else argument


def _on_one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _SHOWN_CHARACTERS else line[:_SHOWN_CHARACTERS] + "..."
