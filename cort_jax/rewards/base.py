"""What every reward kind takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from cort_jax.data.rows import Row

Part = tuple[float, Sequence[float], float, float]  # of a sum: its weight, G values, gate and std floor


@dataclass(frozen=True)
class Response:
    """A response as it was written, thinking block included and stop token left out of `text`."""

    text: str
    token_ids: Sequence[int] | None = None
    truncated: bool = False
    mean_logprob: float | None = None
    exchange: Any = None  # with tools, its `Exchange`; `text` is then the last turn


@dataclass(frozen=True)
class Group:
    """One row and its G responses."""

    row: Row
    responses: Sequence[Response]


@dataclass(frozen=True)
class Scores:
    """The result for one group.

    Attributes:
        rewards: `[G]`, NaN where a response is unscorable.
        details: Named lists of G JSON values, such as `verdicts`, that are written beside the responses.
        metrics: Named lists of observations. Logs and evaluations report the mean of each over all groups.
        gate: Multiplies the group's advantages after they are standardised.
        std_floor: The least std by which they are divided.
        parts: The terms of a sum of rewards. Each has its own gate and floor, in place of the two above.
    """

    rewards: np.ndarray
    details: dict[str, list[Any]] = field(default_factory=dict)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    gate: float = 1.0
    std_floor: float = 0.0
    parts: Sequence[Part] = ()


@dataclass
class TrainerState:
    """How far a run is, for reward functions. The names are those of `transformers.TrainerState`."""

    global_step: int = 0
    max_steps: int = 1
    epoch: float = 0.0
    num_train_epochs: int = 0
    logging_steps: int = 1
    eval_steps: int = 0
    save_steps: int = 0
    log_history: list[dict[str, Any]] = field(default_factory=list)
    is_local_process_zero: bool = True
    is_world_process_zero: bool = True


class Reward(Protocol):
    """A reward kind."""

    def check_row(self, row: Row) -> None:
        """Raises `UserError` if this reward cannot score the row. Runs before any weights load."""

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        """Scores each group."""


class NoReward:
    """Gives every response 0, so that the credit rule alone trains."""

    def check_row(self, row: Row) -> None:
        """Any row will do."""

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        return [Scores(np.zeros(len(group.responses))) for group in groups]


def padded_size(size: int, smallest: int) -> int:
    """The next power of two, so that the jitted primitives meet few shapes."""
    return max(smallest, 1 << (size - 1).bit_length())
