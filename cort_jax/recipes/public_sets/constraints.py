"""Recognises the constraints in rows of public instruction-following sets. Nothing in a row is ever run."""

import functools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np

from cort_jax.data.fields import as_list, as_text, from_literal_text, is_blank, plain_name
from cort_jax.errors import UserError

_COLUMNS = ("ground_truth", "constraint", "constraints", "criteria", "source", "dataset")
_HIR_KEYS = ("instruction_id_list", "constraints", "checker", "functions")
_AI2_KEY = re.compile(r"""["'](?:instruction_id|func_name)\\*["']""")
_ANY_QUANTIFIER = "at least / around / at most"
_MOST_SLOTS = 8  # so that a long argument cannot be repeated without end


@dataclass(frozen=True)
class Constraints:
    """What a set's own columns say about a row.

    Attributes:
        criteria: In the form of `rubric`.
        wordings: The texts that ask for them; none if the row does not give them all.
        in_prompt: The set's prompts hold the wordings. HIR-16K's do not.
        kinds: By the criterion's index, the set's name for one that has no checker here.
        has_ids: The checks are instruction ids, as IFEval's are.
        unreadable: Why the columns could not be read, if so.
    """

    criteria: Sequence[dict[str, Any]] = ()
    wordings: Sequence[str] = ()
    in_prompt: bool = True
    kinds: Mapping[int, str] = field(default_factory=dict)
    has_ids: bool = False
    unreadable: str | None = None


def find_constraints(record: Mapping[Any, Any]) -> Constraints | None:
    """None for a row of any other layout. It raises nothing: a user's reward may not need the result."""
    columns = {name: record[key] for name, key in _columns(tuple(record)) if not is_blank(record[key])}
    try:
        if _is_hir(columns):
            return _read_hir(columns)
        if _is_ai2(columns):
            return _read_ai2(columns)
        if _is_muldimif(columns):
            return _read_muldimif(columns)
    except UserError as error:
        return Constraints(unreadable=str(error))
    return None


def without_examples(text: str) -> str:
    """A third of MulDimIF's prompts open with worked examples, which follow the same constraints."""
    _, label, request = text.rpartition("**Question**")
    return label + request if text.startswith("# Example") else text


@functools.lru_cache(maxsize=256)
def _columns(keys: tuple[Any, ...]) -> list[tuple[str, Any]]:
    return [(plain_name(key), key) for key in keys if plain_name(key) in _COLUMNS]


def _is_list(value: Any) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple | np.ndarray)


def _decoded(value: Any) -> Any:
    """A column's structure, if it has one."""
    with suppress(UserError):
        return from_literal_text("", value)
    return None


def _is_hir(columns: Mapping[str, Any]) -> bool:
    if not columns.keys() >= {"criteria", "ground_truth"}:
        return False
    if re.fullmatch(r"type\d", str(columns.get("source"))):
        return True
    truth = _decoded(columns["ground_truth"])
    return isinstance(truth, Mapping) and any(key in truth for key in _HIR_KEYS)


def _is_ai2(columns: Mapping[str, Any]) -> bool:
    truth = columns.get("ground_truth")
    first = truth[0] if _is_list(truth) and len(truth) else truth
    if isinstance(first, Mapping):
        return any(first.get(key) is not None for key in ("instruction_id", "func_name"))
    if not isinstance(first, str):
        return False
    names_a_check = first.lstrip().startswith(("[", "{")) and _AI2_KEY.search(first)
    return bool(names_a_check) or (str(columns.get("dataset")) == "ifeval" and "constraint" in columns)


def _is_muldimif(columns: Mapping[str, Any]) -> bool:
    listed = _decoded(columns.get("constraints"))
    return _is_list(listed) and any(map(_is_triple, listed))


def _is_triple(value: Any) -> bool:
    return _is_list(value) and len(value) == 3 and all(isinstance(part, str) for part in value)


def _kind_of_triple(triple: Sequence[str]) -> str:
    return f"{triple[0]:.40}/{triple[1].partition(':')[0]:.40}, which needs a judge"


def _read_muldimif(columns: Mapping[str, Any]) -> Constraints:
    triples = _decoded(columns["constraints"])
    for triple in triples:
        if not _is_triple(triple):
            raise UserError(f"each of `constraints` must be [category, kind, wording], not {triple!r:.60}.")
    wordings = [triple[2] for triple in triples]
    kinds = dict(enumerate(map(_kind_of_triple, triples)))
    return Constraints([{"text": text} for text in wordings], wordings, kinds=kinds)


def _read_hir(columns: Mapping[str, Any]) -> Constraints:
    listed = as_list("criteria", from_literal_text("criteria", columns["criteria"]))
    wordings = [as_text("criteria", text) for text in listed]
    truth = _decoded(columns["ground_truth"])
    truth = truth if isinstance(truth, Mapping) else {}
    lists = {key: value for key in _HIR_KEYS if _is_list(value := truth.get(key)) and len(value)}
    if "instruction_id_list" in lists:
        checks = _checks(truth, "instruction_id_list")
        if len(checks) != len(wordings):
            raise UserError(f"it has {len(wordings)} `criteria` and {len(checks)} checks. Give one for each.")
        criteria = [{**check, "text": text} for check, text in zip(checks, wordings, strict=True)]
        return Constraints(criteria, wordings, in_prompt=False, has_ids=True)
    kinds = {
        n: _kind_of_triple(each) for n, each in enumerate(lists.get("constraints", ())) if _is_triple(each)
    }
    for index, checker in enumerate(lists.get("checker", ())):
        if str(checker).startswith("[rule]"):
            kinds[index] = "Python in the row, which is never run, so it needs a judge"
    return Constraints([{"text": text} for text in wordings], wordings, in_prompt=False, kinds=kinds)


def _read_ai2(columns: Mapping[str, Any]) -> Constraints:
    labels = _labels(columns["ground_truth"])
    wording = columns.get("constraint")
    if len(labels) == 1 and labels[0].get("func_name") is not None:
        return _read_function(labels[0], wording if isinstance(wording, str) else "")
    checks = [check for label in labels for check in _checks(label, "instruction_id")]
    parts = wording.split("\t") if isinstance(wording, str) else wording if _is_list(wording) else ()
    wordings = [text for part in parts if (text := as_text("constraint", part).strip())]
    if len(wordings) == len(checks):
        checks = [{**check, "text": text} for check, text in zip(checks, wordings, strict=True)]
    elif sum(len(re.split(r"(?<=[.!?])\s|\n", text)) for text in wordings) < len(checks):
        wordings = []  # with fewer sentences than checks, some wording is missing
    return Constraints(checks, wordings, has_ids=True)


def _labels(value: Any) -> list[Mapping[str, Any]]:
    """The objects in Ai2's `ground_truth`. A list and each of its items may be saved as text."""
    value = from_literal_text("ground_truth", value)
    if isinstance(value, Mapping):
        return [value]
    if not _is_list(value) or not len(value):
        raise UserError(
            "`ground_truth` must be like [{'instruction_id': [...], 'kwargs': [...]}] or "
            f"{{'func_name': ...}}, not {value!r:.60}."
        )
    return [label for item in value for label in _labels(item)]


def _checks(label: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    ids = as_list(f"ground_truth.{key}", label.get(key))
    given = label.get("kwargs")
    kwargs = [None] * len(ids) if is_blank(given) else as_list("ground_truth.kwargs", given)
    if not ids or len(kwargs) != len(ids) or any(map(is_blank, ids)):
        raise UserError(
            f"`ground_truth` has {len(ids)} entries in `{key}` and {len(kwargs)} in `kwargs`. "
            "Give an id and its arguments for each instruction."
        )
    return [{"check": check, "args": args} for check, args in zip(ids, kwargs, strict=True)]


def _read_function(label: Mapping[str, Any], template: str) -> Constraints:
    """RLVR-IFeval's `constraint` is a template, such as "Use at least / around / at most {N} words"."""
    args = {key: value for key, value in label.items() if key != "func_name" and value is not None}
    slots = dict(args)
    if _is_list(keywords := args.get("keyword_list", ())):
        slots |= {f"keyword{number}": word for number, word in enumerate(keywords, 1)}

    def fill(slot: re.Match[str]) -> str:
        value = slots.get(slot[1].replace(" ", "_"), slot[0])
        if isinstance(value, float) and value.is_integer():  # as a table with empty cells stores a count
            value = int(value)
        return ", ".join(map(str, value)) if _is_list(value) else str(value)

    text = template.replace(_ANY_QUANTIFIER, "{quantifier}")
    text = re.sub(r"\{([\w ]{1,30})\}", fill, text, count=_MOST_SLOTS).strip()
    return Constraints([{"check": label["func_name"], "args": args, "text": text}], [text] if text else [])
