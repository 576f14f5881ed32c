"""What a credit rule is."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PrivateAttr

from cort_jax.algorithms.config import AlgorithmConfig
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.policy import Policy
from cort_jax.algorithms.token_advantages import advantages_by_token
from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.rewards.base import Reward
from cort_jax.rollouts.rollout import Rollout
from cort_jax.section import Section


@dataclass(frozen=True)
class RunParts:
    """What a rule may need of its run.

    Attributes:
        rows: The training rows.
        function: The `credit` that `train` was given.
        open_model: From the name of a model or a run to its policy, and to a function that loads its weights.
    """

    config: AlgorithmConfig
    policy: Policy
    rows: Sequence[Row]
    reward: Reward
    function: Callable[..., Any] | None
    open_model: Callable[[str], tuple[Policy, Callable[[], Model]]]


class CreditRule(Section):
    """Decides which tokens of a response earned its reward. Its fields are keys of the `credit` section."""

    _metrics: dict[str, float] = PrivateAttr(default_factory=dict)

    # The default of `loss.aggregate`, for a rule whose paper has one.
    aggregate: ClassVar[str | None] = None
    # False for a rule that can train under `reward.kind: none`.
    needs_reward: ClassVar[bool] = True
    # The dotted keys of other sections that have no effect under this rule, and why.
    ignores: ClassVar[dict[str, str]] = {}

    @classmethod
    def defaults_for(cls, steps: int) -> dict[str, Any]:
        """Those of its defaults that follow the run's length."""
        return {}

    @property
    def why_idle(self) -> str | None:
        """Why its settings leave it with no effect, if they do."""
        return None

    def start(self, run: RunParts) -> None:
        """Takes what it needs of the run, and refuses one that it cannot serve, before any weights load."""

    def load_weights(self) -> None:
        """Loads any model of its own."""

    @abstractmethod
    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> Any:
        """`advantages[rollout][response]`: a number, or `[T]` with one for each token."""

    def by_token(self, rollouts: Sequence[Rollout], model: Model) -> list[list[np.ndarray]]:
        """The same, checked, with every number spread over its response's tokens."""
        given = self(rollouts, model) if rollouts else []
        return advantages_by_token(rollouts, given, f"{self.title} returned")

    @property
    def title(self) -> str:
        """How an error names it."""
        return f"The credit rule '{type(self).__module__.rpartition('.')[2]}'"

    @property
    def criteria_free_prompts(self) -> Literal["unused", "optional", "required"]:
        """Whether rows need a form of their prompt that leaves the criteria out."""
        return "unused"

    def take_metrics(self) -> dict[str, float]:
        """What it has put in `_metrics` since the last step was logged."""
        metrics, self._metrics = self._metrics, {}
        return metrics


def require_one_prompt(rollouts: Sequence[Rollout], kind: str) -> None:
    """For a rule that replays a group after another form of its prompt."""
    for rollout in rollouts:
        if rollout.drawn and not all(mask[0] for mask in rollout.drawn):
            raise UserError(
                f"{rollout.row.place}: credit.kind={kind} replays a group after one prompt, but `reset` gave "
                "its roll-outs different observations. Make them depend on the row alone, or use another "
                "credit.kind."
            )
