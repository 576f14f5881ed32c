"""The pages of `cort explain`."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from cort_jax.data.rows import Criterion
from cort_jax.reports.page import write_page

_FULL_SHADE_NATS = 5.0


@dataclass(frozen=True)
class Explained:
    """One response. The arrays are `[T]`, and `dependence` has one for each criterion.

    A verdict is None if nothing decided it. `restated` says that the criteria were appended to `base_prompt`
    for `dependence`, since they cannot be taken out of the row's own wording one by one.
    """

    place: str
    prompt: str
    criteria: Sequence[Criterion]
    verdicts: Sequence[bool | None]
    tokens: Sequence[str]
    logp_with: np.ndarray
    logp_without: np.ndarray
    weights: np.ndarray
    dependence: Sequence[np.ndarray]
    restated: bool


def write_credit_page(path: str | os.PathLike[str], model: str, responses: Sequence[Explained]) -> None:
    spread = max((float(np.abs(each.weights - 1).max(initial=0)) for each in responses), default=0)
    shown = [
        (each, [_span(each, members, spread) for members in _whole_characters(each.tokens)])
        for each in responses
    ]
    write_page(path, "credit", model=model, responses=shown, spread=spread, full_nats=_FULL_SHADE_NATS)


def write_groups_page(
    path: str | os.PathLike[str], model: str, rule: str, groups: Sequence[dict[str, Any]]
) -> None:
    """A group has its `place`, `prompt` and `criteria`, and the lists that `explain` returns for it."""
    shown = []
    for group in groups:
        spans = [
            [
                ("".join(tokens[index] for index in run), sum(values[index] for index in run) / len(run))
                for run in _whole_characters(tokens)
            ]
            for tokens, values in zip(
                map(_showing_stop, group["tokens"]), group["token_advantages"], strict=True
            )
        ]
        darkest = max((abs(value) for own in spans for _, value in own), default=0)
        responses = list(zip(group["reward"], group["advantage"], spans, strict=True))
        shown.append(group | {"responses": responses, "darkest": darkest})
    write_page(path, "groups", model=model, rule=rule, groups=shown)


def _showing_stop(tokens: Sequence[str]) -> list[str]:
    return [*tokens[:-1], *(last or "∎" for last in tokens[-1:])]


def _whole_characters(tokens: Sequence[str]) -> list[list[int]]:
    """Joins the tokens that share a character, an accent's or an emoji sequence's parts included."""
    starts = {match.start() for match in regex.finditer(r"\X", "".join(tokens))}
    runs: list[list[int]] = []
    for index, offset in enumerate(itertools.accumulate(map(len, tokens[:-1]), initial=0) if tokens else ()):
        if not runs or (tokens[index] and offset in starts):
            runs.append([])
        runs[-1].append(index)
    return runs


def _span(response: Explained, members: list[int], spread: float) -> dict[str, Any]:
    """Log-probabilities add up over the tokens of a span, and weights are averaged."""
    weight = float(response.weights[members].mean())
    plus, minus = (float(logp[members].sum()) for logp in (response.logp_with, response.logp_without))
    dependence = [float(each[members].sum()) for each in response.dependence]
    lines = [
        f"weight {weight:.3f}" + (f", the mean of {len(members)} tokens" if len(members) > 1 else ""),
        f"log p with the criteria {plus:.2f}",
        f"log p without them {minus:.2f}",
        f"Δ {plus - minus:+.2f}",
        *(f"Δ from criterion {number}: {value:+.2f}" for number, value in enumerate(dependence, 1)),
    ]
    shades = [(weight - 1) / (spread or 1), *np.clip(np.divide(dependence, _FULL_SHADE_NATS), -1, 1)]
    return {
        "text": "".join(response.tokens[index] for index in members),
        "numbers": "\n".join(lines),
        "shades": [f"{shade:.2f}" for shade in shades],
    }
