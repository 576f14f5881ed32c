"""Decides whether two answers are the same, and sorts a group's answers into classes."""

import re
from collections.abc import Sequence

from cort_jax.verifiers.normal_form import NormalForm, normal_form
from cort_jax.verifiers.symbolic import SymbolicChecker, Verdict
from cort_jax.verifiers.units import units_conflict

_SYMBOLIC = SymbolicChecker()
_UNORDERED = (",", "{}", "U")


class _CheckerFailed(Exception):
    """Carries a time-out or an error up from the member of a collection that met it."""


def compare_answers(reference: str, answer: str | None) -> Verdict:
    """Whether `answer` says all that `reference` does and nothing else. Only formulas need the worker."""
    if answer is None:
        return Verdict.DIFFERENT
    if answer == reference:
        return Verdict.SAME
    try:
        return Verdict.SAME if _same(normal_form(reference), normal_form(answer)) else Verdict.DIFFERENT
    except _CheckerFailed as failure:
        return failure.args[0]


def can_be_checked(reference: str) -> bool:
    """False if the checker fails on the reference itself, so that no answer is to blame for a failure."""
    return not any(map(_SYMBOLIC.failure, normal_form(reference).formulas()))


def _same(expected: NormalForm, given: NormalForm) -> bool:
    if given.rounded and not expected.rounded and re.fullmatch(r"[-\d.,]+", expected.key):
        given = given.rounded
    if expected.rounded and not given.rounded and _same(expected.rounded, given):
        return True
    if given.result and not (expected.relation or expected.name):
        given = given.result
    if expected.choice and given.choice:
        return expected.choice == given.choice
    if units_conflict(expected.unit, given.unit) or given.base not in (None, expected.base or "10"):
        return False
    if not _conflict(expected.name, given.name) and _same_value(expected, given):
        return True
    return bool(expected.relation and given.relation and _same_formula(expected.relation, given.relation))


def _conflict(first: str | None, second: str | None) -> bool:
    """A name may be left out, but not changed."""
    return bool(first and second and first != second)


def _same_value(expected: NormalForm, given: NormalForm) -> bool:
    if expected.number is not None and given.number is not None:
        return _same_number(expected, given)
    if expected.key == given.key:
        return True
    if expected.members and given.members:
        return _same_members(expected, given)
    if expected.members or given.members:  # `A, C, D` is `ACD`
        listed, joined = (expected, given) if expected.members else (given, expected)
        choices = sorted(each.choice or "?" for each in listed.members)
        return listed.brackets in _UNORDERED and "".join(choices) == joined.choice
    if expected.latex and given.latex:
        return _same_formula(expected.latex, given.latex, float(expected.slack + given.slack))
    return False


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


def _same_members(expected: NormalForm, given: NormalForm) -> bool:
    if len(expected.members) != len(given.members):
        return False
    kinds, named = {expected.brackets, given.brackets}, [_has_unknowns(expected), _has_unknowns(given)]
    if kinds <= {",", "()"} and all(named):
        in_order = False
    elif kinds == {",", "()"}:  # a point may be written `1, 2` or `x = 1, y = 2`, but two roots are no point
        in_order = True
        if expected.brackets == "," and not named[0]:
            return False
    elif len(kinds) == 1 or kinds == {",", "{}"}:
        in_order = expected.brackets not in _UNORDERED or named[0] != named[1]
    else:
        return False
    if in_order:
        return all(map(_same, _by_name(expected), _by_name(given)))
    unmatched = list(given.members)
    for member in expected.members:
        # Equal spellings are tried first, since they need no algebra.
        candidates = sorted(unmatched, key=lambda other: other.key != member.key)
        match = next((other for other in candidates if _same(member, other)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return True


def _has_unknowns(form: NormalForm) -> bool:
    """Whether the members are values of different unknowns. `x_1` and `x_2` are two values of one."""
    return len({each.name.partition("_")[0] for each in form.members if each.name}) > 1


def _by_name(form: NormalForm) -> Sequence[NormalForm]:
    """`y = 2, x = 1` is the point `(1, 2)`."""
    if form.brackets == "," and all(each.name and len(each.name) == 1 for each in form.members):
        return sorted(form.members, key=lambda each: each.name or "")
    return form.members


def _same_formula(reference: str, answer: str, slack: float = 0.0) -> bool:
    verdict = _SYMBOLIC.compare(reference, answer, slack)
    if verdict.failed:
        raise _CheckerFailed(verdict)
    return verdict is Verdict.SAME


def answer_classes(answers: Sequence[str | None]) -> tuple[list[int], list[Verdict | None]]:
    """Gives each answer the index of the first one in its class, or −1 for no answer.

    An answer joins a class only if it and each member would be right for the other. So `2` does not bring
    `x = 2` and `y = 2` together.

    Also returns each answer's checker failure, if it met one. Such an answer agrees only with its own
    spelling, and is compared no further, so that it costs one time-out and not one for each class.
    """
    found: dict[str | None, tuple[int, Verdict | None]] = {None: (-1, None)}
    classes: dict[int, list[NormalForm]] = {}
    for index, answer in enumerate(answers):
        if answer is None or answer in found:
            continue
        form = normal_form(answer)
        try:
            label = _class_of(form, classes)
        except _CheckerFailed as failure:
            found[answer] = (index, failure.args[0])
            continue
        label = index if label is None else label
        found[answer] = (label, None)
        classes.setdefault(label, []).append(form)
    return [found[answer][0] for answer in answers], [found[answer][1] for answer in answers]


def _class_of(form: NormalForm, classes: dict[int, list[NormalForm]]) -> int | None:
    for formula in form.formulas():
        if failure := _SYMBOLIC.failure(formula):
            raise _CheckerFailed(failure)
    for label, members in classes.items():
        if all(_same(member, form) and _same(form, member) for member in members):
            return label
    return None
