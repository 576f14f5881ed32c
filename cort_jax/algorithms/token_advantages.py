"""Checks the advantages that a credit rule or a user gives, and spreads them over the tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cort_jax.errors import UserError
from cort_jax.rollouts.rollout import Rollout


def advantages_by_token(rollouts: Sequence[Rollout], advantages: Any, source: str) -> list[list[np.ndarray]]:
    """`advantages[rollout][response]`, each a number or `[T]`, as `[T]` arrays that are 0 outside the mask.

    `source` opens each error, as in "Credit function 'mine' returned".
    """
    if _length(advantages) != len(rollouts):
        raise UserError(
            f"{source} {_describe(advantages)} for {len(rollouts)} rollouts, the first of them from "
            f"{rollouts[0].row.place}. Give one item for each rollout, as advantages[rollout][response]."
        )
    spread = []
    for rollout, own in zip(rollouts, advantages, strict=True):
        if _length(own) != len(rollout.tokens):
            raise UserError(
                f"{source} {_describe(own)} for the {len(rollout.tokens)} responses to {rollout.row.place}. "
                "Give one item for each response: a number, or one number for each of its tokens."
            )
        own = np.asarray(own) if hasattr(own, "shape") else own  # a device's array is fetched once
        spread.append(
            [
                _spread(value, np.asarray(mask, bool), source, f"response {index} to {rollout.row.place}")
                for index, (value, mask) in enumerate(zip(own, rollout.loss_mask, strict=True))
            ]
        )
    return spread


def _spread(value: Any, mask: np.ndarray, source: str, place: str) -> np.ndarray:
    try:
        numbers = np.asarray(value)
        with np.errstate(over="ignore"):
            numbers = numbers.astype(np.float32, casting="same_kind")
    except (TypeError, ValueError):
        raise UserError(f"{source} {value!r:.60} for {place}. Give numbers.") from None
    if numbers.shape not in ((), mask.shape):
        raise UserError(
            f"{source} an array of shape {numbers.shape} for {place}, which has {len(mask)} tokens. "
            "Give one number, or one for each token, the stop token included."
        )
    numbers = np.where(mask, numbers, np.float32(0))
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise UserError(
            f"{source} {numbers[bad[0]]} for token {bad[0]} of {place}. Give finite numbers: "
            "look for a division by 0, or for a reward that is NaN."
        )
    return numbers


def _length(value: Any) -> int | None:
    is_sequence = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return len(value) if is_sequence else None


def _describe(value: Any) -> str:
    return f"{value!r:.60}" if _length(value) is None else f"a list of {len(value)}"
