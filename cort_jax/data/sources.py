"""Loads rows from a file, a Hugging Face data set, a built-in task or Python dicts."""

import importlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from cort_jax.data.readers import read_records
from cort_jax.data.records import parse_records
from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest
from cort_jax.section import Section, parse_section

BUILTINS = ("arithmetic", "constraints", "preferences")


class HubOptions(Section):
    """The query of an `hf:` source."""

    subset: str | None = None
    """The data set's configuration, such as `main`."""

    split: str = "train"
    """A split, or a slice of one such as `train[:100]`."""


def load_rows(source: str | os.PathLike[str], *, columns: Mapping[str, str] | None = None) -> list[Row]:
    """Reads a path, `hf:NAME?subset=main&split=test` or `builtin:NAME?key=value&key=value`.

    `columns` maps our field names to the source's own, as in `{"prompt": "instruction"}`.
    """
    source = os.fspath(source)
    if source.startswith("hf:"):
        records = _numbered(source, _hub_records(source))
    elif source.startswith("builtin:"):
        records = _numbered(source, _builtin_records(source))
    else:
        records = read_records(source)
    return parse_records(records, source=source, columns=columns)


def parse_rows(
    records: Iterable[Mapping[str, Any]], *, columns: Mapping[str, str] | None = None
) -> list[Row]:
    """Rows from dicts given in Python: a list, or any iterable such as a `datasets.Dataset`."""
    return parse_records(_numbered("the given data", records), source="the given data", columns=columns)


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
