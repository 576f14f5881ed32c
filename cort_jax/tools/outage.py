"""Stops a run whose tools are down, before it teaches the model to do without them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from cort_jax.errors import TrainingError

_MOST_FAILURES = 8
_MOST_FAILURES_OF_ONE_TOOL = 64  # while others work, the model may only be misusing this one


class ToolOutage:
    """Counts the failed calls since the last batch in which a call worked: of all tools, and of each.

    A call that never reached its tool, such as a malformed one, is the model's fault and does not count.
    """

    def __init__(self) -> None:
        self._failures = 0
        self._by_tool = Counter[str]()

    def check(self, groups: Iterable[Any]) -> None:
        """Takes the `Group`s of one batch. Raises `TrainingError` if too many calls in a row have failed."""
        self.check_exchanges([response.exchange for group in groups for response in group.responses])

    def check_exchanges(self, exchanges: Iterable[Any]) -> None:
        outcomes = [outcome for each in exchanges if each for outcome in each.outcomes]
        working = {name for name, error in outcomes if error is None}
        failed = [(name, error) for name, error in outcomes if name not in working]
        self._failures = 0 if working else self._failures + len(failed)
        self._by_tool.update(name for name, _ in failed)
        for name in working:
            self._by_tool[name] = 0
        for name, error in reversed(failed):
            if self._failures >= _MOST_FAILURES:
                calls = f"{self._failures:,} calls of tools"
            elif self._by_tool[name] >= _MOST_FAILURES_OF_ONE_TOOL:
                calls = f"{self._by_tool[name]:,} calls of one tool"
            else:
                continue
            raise TrainingError(
                f"The last {calls} have all failed, as '{name}' did with {error:.300}. "
                "Fix the tool and run the same command again. If the model's arguments are to blame, have "
                "the tool return its complaint as text, or set rollout.failing_tools=continue."
            )
