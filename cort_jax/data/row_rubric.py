"""Decides a row's rubric and its criteria-free prompt, from our own fields or a public set's columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cort_jax.data.criteria import parse_instruction_ids, parse_rubric
from cort_jax.data.fields import is_blank
from cort_jax.data.layout import Columns
from cort_jax.data.rows import Prompt, Row, Uncheckable
from cort_jax.data.stated import states, without_wording
from cort_jax.errors import UserError
from cort_jax.recipes.public_sets.constraints import Constraints, find_constraints, without_examples
from cort_jax.verifiers.constraints import OwnCheckers


def with_rubric(
    row: Row, values: Mapping[str, Any], columns: Columns, own: OwnCheckers | None, *, skipping: bool
) -> Row:
    """`values` are the row's fields. A bad check in a `rubric` is raised at once, unless `skipping`."""
    problems: list[Uncheckable] = []
    by_ids = parse_instruction_ids(values.get("instruction_id_list"), values.get("kwargs"), own, problems)
    has_base = row.base_prompt is not None
    weights = _listed_weights(values)
    rubric = parse_rubric(
        values.get("rubric"),
        in_prompt=has_base,
        own=own,
        problems=problems if skipping else None,
        weights=weights,
    )
    if by_ids and rubric:
        raise UserError("it has both `rubric` and `instruction_id_list`. Move all criteria into one.")
    row = replace(
        row,
        rubric=rubric or by_ids,
        rubric_in_prompt=bool(by_ids) or has_base,
        has_instruction_ids=bool(by_ids),
        uncheckable=tuple(problems),
    )
    ignored = {field for field, column in columns.items() if column is None}
    if "rubric" in ignored or (found := find_constraints(row.columns)) is None:
        return row
    if rubric:
        if [each.text for each in rubric] != list(found.wordings):
            return row
        if found.in_prompt and not any(states(row.prompt or "", wording) for wording in found.wordings):
            return row  # a transform has taken the wording out
        if all(each.hidden for each in rubric):  # as bare text is by default, but these are for the policy
            rubric = parse_rubric(values["rubric"], in_prompt=True, own=own, problems=[], weights=weights)
        if any(each.hidden for each in rubric):
            return row
        if rubric != row.rubric:
            row = replace(row, rubric=rubric, rubric_in_prompt=True)
    elif not by_ids:
        row = _with_constraints(row, found, own)
    return _with_both_prompts(row, found, derive="base_prompt" not in ignored)


def _listed_weights(values: Mapping[str, Any]) -> Any:
    """None unless the column holds a list. One number under the name `points` is the whole row's."""
    weights = values.get("rubric_weights")
    if is_blank(weights) or isinstance(weights, int | float):
        return None
    return None if isinstance(weights, str) and not weights.lstrip().startswith("[") else weights


def _with_constraints(row: Row, found: Constraints, own: OwnCheckers | None) -> Row:
    """What cannot be read or checked is only recorded: a user's reward may read these columns itself."""
    problems: list[Uncheckable] = []
    try:
        if found.unreadable:
            raise UserError(found.unreadable)
        rubric = parse_rubric(found.criteria, in_prompt=True, own=own, problems=problems, kinds=found.kinds)
    except UserError as error:
        rubric, problems = (), [Uncheckable("constraints that cannot be read", str(error))]
    return replace(
        row,
        rubric=rubric,
        rubric_in_prompt=bool(rubric) or row.rubric_in_prompt,
        has_instruction_ids=found.has_ids and not problems,
        uncheckable=tuple(problems),
        rubric_is_implied=True,
    )


def _with_both_prompts(row: Row, found: Constraints, *, derive: bool) -> Row:
    """Takes the wording out of a prompt that holds it, or has it put into one that does not."""
    if row.prompt is None or not row.rubric or row.base_prompt not in (None, row.prompt):
        return row
    if not found.in_prompt:
        # A transform may have put the wording in already.
        stated = [states(row.prompt, wording) for wording in found.wordings]
        if not (all(stated) if row.rubric_is_implied else any(stated)):
            rubric = row.rubric
            if len(rubric) == len(found.wordings):
                rubric = tuple(replace(c, text=text) for c, text in zip(rubric, found.wordings, strict=True))
            return replace(row, rubric=rubric, rubric_in_prompt=False, base_prompt=None)
    if row.base_prompt is None and derive and row.rubric_in_prompt:
        return replace(row, base_prompt=without_wording(_request(row.prompt), found.wordings))
    return row


def _request(prompt: Prompt) -> Prompt:
    if isinstance(prompt, str):
        return without_examples(prompt)
    return [{**turn, "content": without_examples(turn["content"])} for turn in prompt]
