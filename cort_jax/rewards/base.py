"""What every reward kind takes and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from cort_jax.data.rows import Row

if TYPE_CHECKING:
    from cort_jax.rewards.function import Functions
    from cort_jax.rewards.rubric import RubricReward

Part = tuple[float, Sequence[float], float, float]  # of a sum: its weight, G values, gate and std floor


@dataclass(frozen=True)
class Response:
    """A response as it was written, thinking block included and stop token left out of `text`."""

    text: str
    token_ids: Sequence[int] | None = None
    truncated: bool = False
    mean_logprob: float | None = None
    exchange: Any = None  # with tools, its `Exchange`; `text` is then the last turn

    @property
    def has_failed(self) -> bool:
        """Whether its environment or its agent gave up."""
        return bool(self.exchange and self.exchange.failure)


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
        notable: The group is rare and telling, so a run logs it even beyond `run.logged_groups`.
    """

    rewards: np.ndarray
    details: dict[str, list[Any]] = field(default_factory=dict)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    gate: float = 1.0
    std_floor: float = 0.0
    parts: Sequence[Part] = ()
    notable: bool = False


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


class Reward:
    """A reward kind. It must define `__call__`; everything else has a default.

    Attributes:
        is_math: It grades final answers or steps against a row's `answer`. False for a sum.
        reads_gold: It parses a row's `answer` as math, for the reward or for metrics. False for a sum.
        functions: The user's functions in a sum. None for any other reward.
        weights_by_part: The weight of each of `parts` and `functions`.
    """

    is_math = False
    reads_gold = False
    functions: "Functions | None" = None
    weights_by_part: Mapping[str, float] = {"": 1.0}

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        """Scores each group."""
        raise NotImplementedError

    @property
    def parts(self) -> Mapping[str, "Reward"]:
        """A sum's built-in rewards by name. Any other reward is its own only part, with an empty name."""
        return {"": self}

    @property
    def rubric(self) -> "RubricReward | None":
        """The part that scores criteria, if there is one."""
        return None

    def applies_to(self, row: Row) -> bool:
        """Whether the row has the fields that this reward reads. A sum skips the part where it has not."""
        return True

    def check_row(self, row: Row) -> None:
        """Raises `UserError` if this reward cannot score the row. Runs before any weights load."""

    def check_trainable(self, rows: Sequence[Row]) -> None:
        """Raises `UserError` if every response to these training rows would be unscorable."""

    def for_held_out(self, rows: Sequence[Row], samples: int) -> "Reward":
        """The reward for evaluation. One that only ranks a group's responses returns a stand-in."""
        return self

    def full_marks(self, row: Row) -> float | None:
        """What a right answer to the row earns, for a reward that has right answers."""
        return None

    def start(self, group: Group) -> None:
        """May begin, in the background, on a group that will be scored later."""

    def abandon(self) -> None:
        """Drops the work that `start` began."""

    def require_verdicts(self, groups: Sequence[Group], results: Sequence[Scores]) -> None:
        """Raises if a judge or a checker lost most of `groups`, so that an outage uses up no rows."""


class NoReward(Reward):
    """Gives every response 0, so that the credit rule alone trains."""

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        return [Scores(np.zeros(len(group.responses))) for group in groups]


def padded_size(size: int, smallest: int) -> int:
    """The next power of two, so that the jitted primitives meet few shapes."""
    return max(smallest, 1 << (size - 1).bit_length())
