"""Has a judge sort wrong math solutions by what went wrong (the kinds are from arXiv 2607.02869)."""

from collections.abc import Sequence

from cort_jax.data.wording import as_messages
from cort_jax.judges.judge import Case, Judge, Ruling
from cort_jax.rewards.base import Group, Scores
from cort_jax.verifiers.thinking import visible_text

STATEMENTS = {
    "arithmetic": "A calculation in the response has a wrong result.",
    "wrong_derivation": "The response uses a wrong operation, formula or line of reasoning.",
    "false_premise": "The response misreads the question or starts from a wrong assumption.",
    "missing_step": "The response leaves out a step that the solution needs.",
    "contradiction": "The response contradicts itself.",
    "invented_fact": "The response uses a number or fact that the question neither gives nor implies.",
    "format": "The response reaches the right value but does not state it as its final answer.",
}
KINDS = (*STATEMENTS, "other")


def add_error_kinds(judge: Judge, groups: Sequence[Group], results: Sequence[Scores]) -> None:
    """Adds the detail `error_kind`, and each kind's share of the wrong responses as `error/KIND`."""
    cases = {}
    for place, (group, scores) in enumerate(zip(groups, results, strict=True)):
        reference = {"role": "reference solution", "content": group.row.answer}
        conversation = [*as_messages(group.row.prompt or ""), reference]
        for member, (response, correct) in enumerate(
            zip(group.responses, scores.details["correct"], strict=True)
        ):
            if correct is False:
                cases[place, member] = Case(
                    conversation, visible_text(response.text), list(STATEMENTS.values())
                )
    kinds = dict(zip(cases, map(_likeliest, judge.grade(list(cases.values()))), strict=True))
    for place, (group, scores) in enumerate(zip(groups, results, strict=True)):
        found = [kinds.get((place, member), []) for member in range(len(group.responses))]
        scores.details["error_kind"] = [", ".join(each) or None for each in found]
        scores.metrics.update(
            {f"error/{kind}": [(kind in each) / len(each) for each in found if each] for kind in KINDS}
        )


def _likeliest(rulings: Sequence[Ruling]) -> list[str]:
    """Several if they tie, as they do when a server gives no probabilities; none if the judge failed."""
    if any(ruling.failure for ruling in rulings):
        return []
    best = max(ruling.yes or 0 for ruling in rulings)
    return [
        kind for kind, ruling in zip(STATEMENTS, rulings, strict=True) if ruling.met and ruling.yes == best
    ] or ["other"]
