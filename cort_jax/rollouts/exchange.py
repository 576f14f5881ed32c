"""What came of a roll-out of several turns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cort_jax.data.rows import Message, Row
from cort_jax.errors import TrainingError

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
        longest_call: For an agent, the most tokens of one reply, since the length limit is for each.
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
    longest_call: int | None = None


def describe_failures(exchanges: Iterable[Exchange | None]) -> str | None:
    """How many roll-outs failed, and why the first did. None if none did."""
    failed = [each for each in exchanges if each and each.failure]
    if not failed:
        return None
    return f"{len(failed):,} failed. The first was {failed[0].row.place}: {failed[0].failure!s:.600}"


def require_a_success(exchanges: Sequence[Exchange | None]) -> None:
    """Stops at a batch, or an evaluation, whose every roll-out has failed."""
    if exchanges and all(each and each.failure for each in exchanges):
        raise TrainingError(
            f"No roll-out is left, since all {describe_failures(exchanges)} "
            "Fix that, and run the same command again."
        )
