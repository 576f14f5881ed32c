"""What the rewards that read final answers have in common."""

from collections.abc import Sequence

from cort_jax.rewards.base import Group
from cort_jax.verifiers.answers import extract_answer
from cort_jax.verifiers.symbolic import Verdict
from cort_jax.verifiers.thinking import visible_text


def final_answers(group: Group) -> list[str | None]:
    return [extract_answer(visible_text(each.text), truncated=each.truncated) for each in group.responses]


def answer_metrics(
    answers: Sequence[str | None], verdicts: Sequence[Verdict | None]
) -> dict[str, list[float]]:
    """The ways in which a response can miss without being wrong."""
    return {
        "no_answer": [float(answer is None) for answer in answers],
        "checker_timeout": [float(verdict is Verdict.TIMEOUT) for verdict in verdicts],
        "checker_error": [float(verdict is Verdict.ERROR) for verdict in verdicts],
    }
