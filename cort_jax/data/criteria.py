"""Reads a row's rubric: criteria, instruction ids, or items with points. Errors here carry no place."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cort_jax.data.criterion_keys import WEIGHT_WORDS, with_our_keys
from cort_jax.data.fields import as_flag, as_list, as_number, as_text, from_json_text, is_blank, plain_name
from cort_jax.data.limits import MAX_CRITERIA
from cort_jax.data.rows import Criterion, Uncheckable
from cort_jax.errors import UserError
from cort_jax.verifiers import constraints
from cort_jax.verifiers.constraints import OwnCheckers

_NO_CHECKER = (
    "there is no checker for it, so a judge must decide it. "
    "Name one with reward.judge.model=MODEL (in `cort score`, --judge MODEL)."
)


class _BadCheck(UserError):
    """A criterion whose check is unknown, or has wrong arguments."""

    def __init__(self, message: str, kind: str, criterion: Criterion) -> None:
        super().__init__(message)
        self.kind, self.criterion = kind, criterion


def parse_rubric(
    value: Any,
    *,
    in_prompt: bool,
    own: OwnCheckers | None = None,
    problems: list[Uncheckable] | None = None,
    kinds: Mapping[int, str] | None = None,
    weights: Any = None,
) -> tuple[Criterion, ...]:
    """`in_prompt` says that the prompt already states the criteria, so none is hidden by default.

    With `problems`, a bad check is added to that list and not raised, and so is the want of any check.
    `kinds` names the criteria of that second sort, by their index. `weights` is a column that lists theirs.
    """
    if is_blank(value):
        return ()
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = from_json_text("rubric", value)
    items = [value] if isinstance(value, str | Mapping) else as_list("rubric", value)
    if len(items) > MAX_CRITERIA:
        raise UserError(f"{len(items):,} criteria are over the limit of {MAX_CRITERIA:,}. Split the row.")
    if weights is not None:
        items = _with_weights(items, as_list("rubric_weights", weights))
    rubric = []
    for number, item in enumerate(items, 1):
        try:
            rubric.append(_parse_criterion(item, in_prompt, own))
        except UserError as error:
            if problems is None or not isinstance(error, _BadCheck):
                raise UserError(f"criterion {number}: {error}") from None
            rubric.append(error.criterion)
            problems.append(Uncheckable(error.kind, f"criterion {number}: {error}"))
        if problems is not None and rubric[-1].check is None:
            kind = (kinds or {}).get(number - 1, "wording alone, which needs a judge")
            problems.append(Uncheckable(kind, f"criterion {number}: {_NO_CHECKER}", judge_can_decide=True))
    if rubric and not any(criterion.weight for criterion in rubric):
        raise UserError("every criterion has weight 0, so nothing could be scored. Give one a weight.")
    return tuple(rubric)


def parse_instruction_ids(
    ids: Any, kwargs: Any, own: OwnCheckers | None, problems: list[Uncheckable]
) -> tuple[Criterion, ...]:
    if is_blank(ids):
        return ()
    checks = as_list("instruction_id_list", ids)
    args = [None] * len(checks) if is_blank(kwargs) else as_list("kwargs", kwargs)
    if len(args) != len(checks):
        raise UserError(
            f"`instruction_id_list` has {len(checks)} entries and `kwargs` has {len(args)}. "
            "Give {} for an instruction without arguments."
        )
    criteria = [{"check": check, "args": each} for check, each in zip(checks, args, strict=True)]
    return parse_rubric(criteria, in_prompt=True, own=own, problems=problems)


def parse_tags(value: Any) -> tuple[str, ...]:
    """A list of tags, one tag, or a list as a CSV cell has it: in JSON, or as Python or NumPy prints it."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = [tag for _, tag in re.findall(r"""(["'])(.*?)\1""", value)]
    tags = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(dict.fromkeys(str(tag).strip() for tag in tags if not is_blank(tag)))


def logged_criteria(rubric: Sequence[Criterion]) -> dict[str, list[Any]]:
    """A rubric as a run's logs have it. Weights are left out where all are 1."""
    logged: dict[str, list[Any]] = {"criteria": [each.text for each in rubric]} if rubric else {}
    if any(each.weight != 1 for each in rubric):
        logged["criterion_weights"] = [each.weight for each in rubric]
    return logged


def with_penalties_marked(logged: Mapping[str, Any]) -> list[str]:
    """The criteria of a logged group, for display."""
    texts = logged.get("criteria", ())
    weights = logged.get("criterion_weights") or [1] * len(texts)
    return [
        f"Avoid (a penalty): {text}" if weight < 0 else text
        for text, weight in zip(texts, weights, strict=True)
    ]


def _with_weights(items: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
    if len(weights) != len(items) or any(map(is_blank, weights)):
        raise UserError(f"it has {len(items)} criteria, and the weights {weights!r:.60}. Give one for each.")
    weighted = []
    for item, weight in zip(items, weights, strict=True):
        keys = {plain_name(k): v for k, v in item.items()} if isinstance(item, Mapping) else {"text": item}
        if not is_blank(keys.get("weight")) and _parse_weight(keys["weight"]) != _parse_weight(weight):
            raise UserError("a criterion's own `weight` differs from that in the row's list. Keep one.")
        weighted.append({**keys, "weight": weight})
    return weighted


def _parse_criterion(item: Any, in_prompt: bool, own: OwnCheckers | None) -> Criterion:
    if isinstance(item, str):
        item = {"text": item}
    if not isinstance(item, Mapping):
        raise UserError(f"it must be text or an object with `text` or `check`, not {item!r:.60}.")
    given = with_our_keys(item)
    check = as_text("check", given["check"]).strip() if "check" in given else None
    args = _parse_args(given.get("args", {}))
    hidden = as_flag("hidden", given.get("hidden", check is None and not in_prompt))
    if constraints.is_built_in(check, own):
        args = {plain_name(key): value for key, value in args.items()}
    if check is not None:
        try:
            args = constraints.validate(check, args, own)
        except UserError as error:
            kind = "wrong arguments for" if constraints.is_known(check, own) else "unknown check"
            unchecked = Criterion(str(given.get("text", check)), check=check, args=args, hidden=hidden)
            raise _BadCheck(str(error), f"{kind} {check!r:.100}", unchecked) from None
    elif args:
        raise UserError("it has `args` but no `check`. Name the checker that takes them.")
    if "text" in given:
        text = as_text("text", given["text"])
    elif check is None:
        raise UserError("it is empty. Give it a `text`, a `check` or both.")
    elif constraints.is_built_in(check, own):
        text = constraints.describe(check, args)
    elif in_prompt and not hidden:  # it is then only a label
        text = f"{check} {args}" if args else check
    else:
        raise UserError(f"'{check}' is your own checker, so the criterion needs a `text` that asks for it.")
    tags = parse_tags(given.get("tags"))
    return Criterion(text, _parse_weight(given.get("weight", 1.0)), check, args, hidden, tags)


def _parse_args(value: Any) -> dict[str, Any]:
    value = from_json_text("args", value)
    if not isinstance(value, Mapping):
        raise UserError(f"`args` must be an object of names and values, not {value!r:.60}.")
    # Tables give every criterion every argument, with null for the unused ones.
    return {str(key).strip(): item for key, item in value.items() if item is not None}


def _parse_weight(value: Any) -> float:
    try:
        weight = WEIGHT_WORDS.get(str(value).strip().lower()) or as_number("weight", value)
    except UserError:
        weight = math.nan
    if not abs(weight) <= 1e30:  # rewards are summed in float32
        raise UserError(
            f"`weight` must be a number such as 2 or -0.5, or one of {', '.join(WEIGHT_WORDS)}; "
            f"not {value!r:.60}."
        )
    return weight
