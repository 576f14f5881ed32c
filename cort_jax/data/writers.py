"""Writes files whole or not at all."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from cort_jax.errors import UserError

# Legal inside JSON strings, but readers that use `str.splitlines` cut rows at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


def check_output(path: str | Path, *, source: str | Path | None = None) -> Path:
    """Refuses an output that cannot be written or that is the input. Call it before slow work."""
    path = Path(path).expanduser()
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a regular file. Name a file to write, such as out.jsonl.")
    original = Path(source).expanduser() if source is not None else None
    if original and original.exists() and path.exists() and path.samefile(original):
        raise UserError(f"{path} is the input file. Write the output to another file.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"{path} cannot be written: {folder} is not a writable folder. Choose another path.")
    return path


@contextmanager
def replacing(path: str | os.PathLike[str], *, source: str | Path | None = None) -> Iterator[TextIO]:
    """A text file that takes the place of `path` once it is whole."""
    target = check_output(Path(path), source=source).resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            yield file
        partial.replace(target)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from None
    finally:
        partial.unlink(missing_ok=True)


def write_jsonl(
    path: str | os.PathLike[str], records: Iterable[Mapping[str, Any]], *, source: str | Path | None = None
) -> None:
    """Writes strict JSON, one record a line. After a failure, whatever was at `path` is still there."""
    with replacing(path, source=source) as file:
        for record in records:
            line = json.dumps(to_json(record), ensure_ascii=False)
            for mark in _LINE_BREAKS:
                line = line.replace(mark, f"\\u{ord(mark):04x}")
            file.write(line + "\n")


def to_json(value: Any) -> Any:
    """A value of JSON's types: NaN and infinity become None, and dates and the like become text."""
    if isinstance(value, np.ndarray | np.generic):
        return to_json(value.tolist())
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return str(value)
