"""A user's function as a credit rule."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from cort_jax.algorithms.credit.base import CreditRule, RunParts
from cort_jax.algorithms.model import Model
from cort_jax.errors import UserError
from cort_jax.rollouts.rollout import Rollout
from cort_jax.time_limit import TimeLimit
from cort_jax.user_code import FUNCTION_SECONDS, function_name, load_function, reporting_errors


class Credit(CreditRule):
    """Your own function decides."""

    function: str | None = None
    """`file.py:name` of `function(rollouts, model)`, which returns `advantages[rollout][response]`."""
    function_seconds: float = Field(default=FUNCTION_SECONDS, gt=0, le=604_800)
    """The time limit of that function on one batch. Past it, the run saves and stops."""

    needs_reward: ClassVar[bool] = False
    _function: Callable[..., Any]
    _limit: TimeLimit

    def start(self, run: RunParts) -> None:
        if not (run.function or self.function):
            raise UserError(
                "credit.kind is `function`, but there is no function. "
                "Set credit.function=file.py:name, or pass `credit` to cort_jax.train."
            )
        self._function = run.function or load_function(self.function or "", "Credit function")
        self._limit = TimeLimit(self.function_seconds, "credit.function_seconds")

    @property
    def title(self) -> str:
        return f"Credit function '{function_name(self._function)}'"

    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> Any:
        rollouts = list(map(_with_own_arrays, rollouts))
        with reporting_errors(self.title, where=lambda error: _row_in_hand(error, rollouts)):
            title = f"credit function '{function_name(self._function)}'"
            return self._limit.call(lambda: self._function(list(rollouts), model), title)


def _with_own_arrays(rollout: Rollout) -> Rollout:
    """The step is logged afterwards, so an edit in place, such as `entropy /= mean`, must not reach it."""
    logged = ("entropy", "logp", "rewards", "advantages")
    return replace(rollout, **{name: copy.deepcopy(getattr(rollout, name)) for name in logged})


def _row_in_hand(error: BaseException, rollouts: Sequence[Rollout]) -> str:
    """The row of the rollout that the function was working on, if its innermost variables show just one."""
    held: list[list[str]] = []
    trace = error.__traceback__
    while trace:
        values = list(trace.tb_frame.f_locals.values())
        held.append([each.row.place for each in rollouts if any(each is value for value in values)])
        trace = trace.tb_next
    if places := next((places for places in reversed(held) if len(places) == 1), None):
        return f"at {places[0]}"
    return f"on the batch that begins with {rollouts[0].row.place}"
