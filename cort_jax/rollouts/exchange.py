"""What came of a roll-out of several turns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from cort_jax.data.rows import Message, Row
from cort_jax.errors import TrainingError
from cort_jax.terminal import warn

FAILURES = ("malformed", "unknown", "raised", "timed_out")
COUNTS = ("calls", *FAILURES, "results_cut", "out_of_turns")


@dataclass
class Exchange:
    """One response's turns, and all that answered them.

    Attributes:
        row: With the environment's observation in its prompt.
        text: The whole response, with its calls and their results.
        outcomes: For each call that reached a tool, the tool's name and its error, or None if it worked.
        reward: The sum of an `Environment`'s rewards, or what an agent returned.
        failure: Why an environment or an agent gave up. Such a roll-out is neither scored nor trained on.
        turns: How many turns the model took.
    """

    row: Row
    environment: Any = None
    messages: list[Message] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    text: str = ""
    outcomes: list[tuple[str, str | None]] = field(default_factory=list)
    reward: float | None = None
    failure: str | None = None
    turns: int = 0


class FailureWatch:
    """Names the first roll-out that fails, and stops at a batch in which all do."""

    def __init__(self) -> None:
        self._has_warned = False

    def check(self, batch: Iterable[Exchange]) -> None:
        exchanges = list(batch)
        failed = [each for each in exchanges if each.failure]
        if not failed:
            return
        example = f"{failed[0].row.place}: {failed[0].failure!s:.600}"
        if len(failed) == len(exchanges):
            raise TrainingError(
                f"All {len(failed):,} roll-outs of a batch failed. The first was {example} "
                "Fix that, and run the same command again."
            )
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"{len(failed):,} of {len(exchanges):,} roll-outs failed, and are left out. "
                f"`failed_rollouts` counts them. The first was {example}"
            )
