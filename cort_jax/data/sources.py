"""Loads rows from files, a Hugging Face data set, a built-in task or Python dicts."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from cort_jax.data.layout import Columns
from cort_jax.data.readers import read_records
from cort_jax.data.records import parse_records
from cort_jax.data.row_problems import checking_row
from cort_jax.data.rows import Row
from cort_jax.data.uncheckable import Skipping
from cort_jax.data.writers import FilePath, check_jsonl_output
from cort_jax.errors import UserError, suggest
from cort_jax.section import Section, parse_section
from cort_jax.terminal import warn
from cort_jax.time_limit import TimeLimit
from cort_jax.user_code import FUNCTION_SECONDS, describe_error, exits_as_errors, load_function
from cort_jax.verifiers.constraints import OwnCheckers

BUILTINS = ("arithmetic", "constraints", "guessing", "preferences", "questions", "stock", "tickets")

Data: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Transform: TypeAlias = str | Callable[[dict[str, Any]], Mapping[str, Any] | None]


class HubOptions(Section):
    """The query of an `hf:` source."""

    subset: str | None = None
    """The data set's configuration, such as `main`."""

    split: str = "train"
    """A split, or a slice of one such as `train[:100]`."""


def load_rows(
    data: Data,
    *,
    columns: Columns | None = None,
    transform: Transform | None = None,
    checkers: OwnCheckers | None = None,
    dropped: Callable[[str], None] | None = None,
    skipping: Skipping | None = None,
) -> list[Row]:
    """Reads a path, `hf:NAME?subset=main&split=test`, `builtin:NAME?key=value&key=value` or dicts.

    Args:
        data: A path may be a folder or a pattern. Dicts may be any iterable, such as a `datasets.Dataset`.
        columns: Maps our field names to the data's own, as in `{"prompt": "instruction"}`.
        transform: A function, or its `file.py:name`. It sees each record first.
        checkers: Those that the config adds.
        dropped: Is told the place of each record that the transform drops. Without it, a warning counts them.
        skipping: Leaves out the rows whose criteria cannot be checked, and counts them in a warning.
    """
    if not isinstance(data, str | os.PathLike):
        source, records = "the given data", _numbered("the given data", data)
    elif (source := os.fspath(data)).startswith("hf:"):
        records = _numbered(source, _hub_records(source))
    elif source.startswith("builtin:"):
        records = _numbered(source, _builtin_records(source))
    elif source.partition("?")[0] in BUILTINS and not Path(source).exists():
        raise UserError(f"{source} does not exist. For the built-in task, write builtin:{source}")
    else:
        records = read_records(source, columns)
    places: list[str] = []
    if transform is not None:
        function = load_function(transform, "Transform") if isinstance(transform, str) else transform
        records = _transformed(records, function, dropped or places.append)
    rows = parse_records(records, source, columns or {}, checkers, skipping)
    if places:
        warn(describe_dropped(places, len(rows)))
    return rows


def describe_dropped(places: Sequence[str], kept: int, what: str = "rows") -> str:
    return (
        f"The transform dropped {len(places):,} of {len(places) + kept:,} {what}, the first at {places[0]}."
    )


def read_rows(
    data: Data,
    columns: Columns | None,
    out: FilePath | None,
    transform: Transform | None = None,
    checkers: OwnCheckers | None = None,
    skipping: Skipping | None = None,
) -> list[Row]:
    """The rows, once it is clear that `out` can take a command's results as JSONL."""
    check_jsonl_output(out, data)
    return load_rows(data, columns=columns, transform=transform, checkers=checkers, skipping=skipping)


def _transformed(
    records: Iterable[tuple[str, Any]], transform: Callable[..., Any], dropped: Callable[[str], None]
) -> list[tuple[str, Any]]:
    """As in `datasets.map`, the result updates the record."""

    def apply(place: str, given: Any) -> tuple[str, dict[str, Any] | None]:
        try:
            record = dict(given)
            with exits_as_errors():
                result = transform(record)
        except Exception as error:
            with checking_row():
                raise UserError(f"{place}: the transform raised {describe_error(error)}.") from error
            return place, None
        if result is None:
            dropped(place)
            return place, None
        if not isinstance(result, Mapping):
            raise UserError(
                f"{place}: the transform returned {result!r:.60}. Return a dict, or None to drop it."
            )
        return place, {**record, **result}

    results = TimeLimit(FUNCTION_SECONDS).map(apply, records, "the transform")
    kept = [(place, record) for place, record in results if record is not None]
    if results and not kept:
        last = results[-1][0]
        raise UserError(f"{last}: the transform returned None for this row and all others. Return a dict.")
    return kept


def _numbered(source: str, records: Iterable[Any]) -> Iterable[tuple[str, Any]]:
    return ((f"{source}, row {number}", record) for number, record in enumerate(records, 1))


def _name_and_query(source: str) -> tuple[str, dict[str, str]]:
    """Not URL decoding: values are paths and splits, in which `+` and `%` stand for themselves."""
    name, _, query = source.partition(":")[2].partition("?")
    options = {}
    for pair in filter(None, query.split("&")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or key in options:
            raise UserError(f"{source}: '{pair}' is no new option. Write NAME?key=value&other=value.")
        options[key] = value
    return name.strip(), options


def _builtin_records(source: str) -> list[dict[str, Any]]:
    name, query = _name_and_query(source)
    if name not in BUILTINS:
        raise UserError(f"{source}: there is no built-in task '{name}'. {suggest(name, BUILTINS)}")
    task = importlib.import_module(f"cort_jax.data.builtin.{name}")
    return task.generate(parse_section(task.Options, query, where=source))


def _hub_records(source: str) -> Iterable[dict[str, Any]]:
    name, query = _name_and_query(source)
    name = name.removeprefix("//datasets/")  # as pandas and `huggingface_hub` spell it
    options = parse_section(HubOptions, query, where=source)
    try:
        import datasets
    except ImportError:
        raise UserError(f"{source} needs the datasets extra: pip install 'cort_jax[datasets]'.") from None
    try:
        return datasets.load_dataset(name, options.subset, split=options.split)
    except Exception as error:  # the library has no common base for a wrong name, split or network
        raise UserError(
            f"{source} could not be loaded: {error}\n"
            "Check the name, and choose its part as in hf:NAME?subset=main&split=test."
        ) from error
