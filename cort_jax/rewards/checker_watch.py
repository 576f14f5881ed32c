"""Stops a run whose checker raises in place of giving verdicts."""

from collections import defaultdict
from collections.abc import Sequence

from cort_jax.data.rows import Criterion, Row
from cort_jax.errors import TrainingError
from cort_jax.rewards.base import Group, Scores
from cort_jax.terminal import warn
from cort_jax.user_code import describe_error
from cort_jax.verifiers.thinking import visible_text


class CheckerWatch:
    """Remembers each checker's last exception, and which checkers have ever given a verdict."""

    def __init__(self) -> None:
        self._last_errors: dict[str, str] = {}
        self._have_worked: set[str] = set()

    def report(self, row: Row, check: str, error: Exception) -> None:
        self._last_errors[check] = describe_error(error)
        warn(f"{row.place}: the checker '{check}' raised {error!r}")

    def require_verdicts(
        self, groups: Sequence[Group], rubrics: Sequence[Sequence[Criterion]], results: Sequence[Scores]
    ) -> None:
        """Raises if a checker gave no verdict in this batch, and either never has or lost most of its rows.

        It reads only the results, which every host has, so every host raises alike.
        """
        lost: dict[str, dict[int, Row]] = defaultdict(dict)
        worked = set()
        for index, (group, rubric, scores) in enumerate(zip(groups, rubrics, results, strict=True)):
            for response, verdicts in zip(group.responses, scores.details.get("verdicts", ()), strict=False):
                if not visible_text(response.text).strip():  # no checker is called on a blank response
                    continue
                for criterion, verdict in zip(rubric, verdicts, strict=True):
                    if criterion.check and verdict is None:
                        lost[criterion.check][index] = group.row
                    elif criterion.check:
                        worked.add(criterion.check)
        self._have_worked |= worked
        for check, rows in lost.items():
            if check not in worked and (check not in self._have_worked or len(rows) > len(groups) / 2):
                error = self._last_errors.get(check, "see the warnings of the other hosts")
                raise TrainingError(
                    f"The checker '{check}' raised on every response to {len(rows):,} of {len(groups):,} "
                    f"rows, such as {next(iter(rows.values())).place}: {error}. Fix it, or have it return "
                    "False for a response that it cannot read, and run the same command again."
                )
