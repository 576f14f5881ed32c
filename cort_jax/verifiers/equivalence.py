"""Decides whether two answers are the same, and sorts a group's answers into classes."""

from collections.abc import Sequence

from cort_jax.verifiers.normal_form import NormalForm, normal_form
from cort_jax.verifiers.symbolic import SymbolicChecker, Verdict

_SYMBOLIC = SymbolicChecker()


def compare_answers(reference: str, answer: str | None) -> Verdict:
    """Numbers, choice letters and words are compared exactly; only formulas go to math-verify."""
    if answer is None:
        return Verdict.DIFFERENT
    expected, given = normal_form(reference), normal_form(answer)
    if expected.choice and given.choice:
        same = expected.choice == given.choice
    elif expected.number is not None and given.number is not None:
        same = _same_number(expected, given)
    elif expected.key == given.key:
        same = True
    elif expected.is_formula or given.is_formula:
        return _SYMBOLIC.compare(reference, answer)
    else:
        same = False
    return Verdict.SAME if same else Verdict.DIFFERENT


def _same_number(first: NormalForm, second: NormalForm) -> bool:
    assert first.number is not None and second.number is not None
    if first.number == second.number:
        return True
    if first.percent != second.percent:  # `50%` stands for both 50 and 0.5
        percentage, plain = (first.number, second.number) if first.percent else (second.number, first.number)
        if percentage == 100 * plain:
            return True
    one_is_rounded = bool(first.slack) != bool(second.slack)
    return one_is_rounded and abs(first.number - second.number) <= first.slack + second.slack


def answer_classes(answers: Sequence[str | None]) -> tuple[list[int], list[Verdict | None]]:
    """Gives each answer the index of the first one that is equivalent to it, or −1 for no answer.

    Also returns each answer's checker failure, if it met one. Such an answer agrees only with its own
    spelling, and is compared no further, so that it costs one time-out and not one for each class.
    """
    found: dict[str | None, tuple[int, Verdict | None]] = {None: (-1, None)}
    leaders: dict[str, int] = {}
    for index, answer in enumerate(answers):
        if answer is None or answer in found:
            continue
        found[answer] = (index, None)
        if normal_form(answer).is_formula and (failure := _SYMBOLIC.failure(answer)):
            found[answer] = (index, failure)
            continue
        for leader, label in leaders.items():
            verdict = compare_answers(leader, answer)
            if verdict is not Verdict.DIFFERENT:
                found[answer] = (index, verdict) if verdict.failed else (label, None)
                break
        else:
            leaders[answer] = index
    return [found[answer][0] for answer in answers], [found[answer][1] for answer in answers]
