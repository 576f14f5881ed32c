"""Names a run's folder after its experiment, so that the same command resumes and another starts anew."""

import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

from cort_jax.config import Config
from cort_jax.runs.stored_settings import changes_no_result
from cort_jax.training.from_python import FromPython

# A longer run goes on from the shorter one.
_LENGTH = ("run.steps", "run.epochs", "eval.every")


def with_folder(config: Config, given: FromPython) -> Config:
    """With `run.dir: auto` turned into a folder. Iterators of rows in `given` become lists."""
    if config.run.dir != "auto":
        return config
    # Only the keys that were set count, so a later release's defaults lead to the same folder.
    settings = _flat(config.model_dump(mode="json", exclude_unset=True))
    chosen = {key: value for key, value in settings if key not in _LENGTH and not changes_no_result(key)}
    code = [given.reward_functions, given.credit, given.optimizer, given.tools, given.environment_factory]
    code += [given.agent] if given.agent else []
    digest = hashlib.sha256(json.dumps([chosen, _describe(code, set())], sort_keys=True).encode())
    for file in _code_files(chosen):
        digest.update(file.read_bytes())
    for argument in ("rows", "eval_rows"):
        rows = getattr(given, argument)
        if isinstance(rows, Iterator):
            rows = list(rows)
            setattr(given, argument, rows)
        digest.update(argument.encode())
        for row in [rows] if isinstance(rows, str | os.PathLike | None) else rows:
            digest.update(json.dumps(_describe(row, set())).encode())
    model = re.sub(r"[^\w.-]", "_", PurePath(config.model.name).name)[:60]
    return config.changed("run", dir=f"runs/{model}-{digest.hexdigest()[:10]}")


def _code_files(settings: Mapping[str, Any]) -> list[Path]:
    """The files that values such as `my.py:reward` name. An edited reward is another experiment."""
    values = (each for value in settings.values() for each in (value if isinstance(value, list) else [value]))
    named = (match[1] for each in values if (match := re.fullmatch(r"(.+\.py):\w+", str(each))))
    return sorted(filter(Path.is_file, {Path(name).expanduser() for name in named}))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _describe(value: Any, seen: set[int]) -> Any:
    """Data or code as JSON that is the same in every process, so with no address and no order of a set."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes | os.PathLike):
        return str(value)
    inner = functools.partial(_describe, seen=seen)
    if isinstance(value, Mapping):
        return [[inner(key), inner(each)] for key, each in value.items()]
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(inner(each)) for each in value)
    if hasattr(type(value), "tolist"):
        return inner(value.tolist())
    name = getattr(value, "__name__", type(value).__name__)
    if id(value) in seen:  # functions may call each other
        return name
    seen.add(id(value))
    return [name, inner(_parts_of_code(value))]


def _parts_of_code(value: Any) -> list[Any]:
    """What tells apart two functions of one name, such as two lambdas, or two made by one factory."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, _fixed(dict(enumerate(value.args)) | value.keywords)]
    if inspect.ismethod(value):
        return [value.__func__, _fixed(getattr(value.__self__, "__dict__", {}))]
    if inspect.isfunction(value):
        defaults = dict(enumerate(value.__defaults__ or ())) | (value.__kwdefaults__ or {})
        used = {name: value.__globals__.get(name) for name in _names_in(value.__code__)}
        # A library's functions are known by their names alone.
        used = {name: each for name, each in used.items() if not _is_imported(each, value.__module__)}
        return [value.__code__, _fixed(defaults), _fixed(used), _fixed(dict(enumerate(_closure(value))))]
    if inspect.isclass(value):
        members = vars(value).items()
        return [_fixed({name: each for name, each in members if callable(each) or not name.startswith("__")})]
    return [type(value), _fixed(getattr(value, "__dict__", {}))] if callable(value) else []


def _fixed(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Without lists and other objects that change as code runs, such as its logs and caches.

    A list, set or dict whose name is in capitals is a constant by convention, and stays.
    """
    kinds = str | int | float | tuple | frozenset | functools.partial
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, kinds)
        or (str(name).isupper() and isinstance(value, list | set | dict))
        or inspect.isfunction(value)
        or inspect.ismethod(value)
    }


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _closure(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable has no value yet
            yield None


def _is_imported(value: Any, module: str) -> bool:
    return inspect.isfunction(value) and value.__module__ != module
