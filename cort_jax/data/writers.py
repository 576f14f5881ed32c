"""Writes files whole or not at all."""

import io
import json
import math
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import numpy as np

from cort_jax.data.compression import codec_of, open_bytes
from cort_jax.data.shards import find_files, format_of
from cort_jax.errors import UserError
from cort_jax.terminal import warn

FilePath: TypeAlias = str | os.PathLike[str]

_OTHER_FORMATS = (
    *(".csv", ".tsv", ".tab", ".xlsx", ".xls", ".ods", ".parquet", ".pq", ".arrow", ".feather", ".avro"),
    *(".pkl", ".pickle", ".npy", ".npz", ".h5", ".db", ".sqlite", ".safetensors", ".pt"),
    *(".html", ".htm", ".xml", ".yaml", ".yml", ".toml", ".py", ".pdf", ".docx", ".png", ".svg"),
    *(".zip", ".tar", ".tgz", ".7z", ".lz4"),
)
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


def check_jsonl_output(out: FilePath | None, data: object) -> None:
    """`check_output`, for the results of a command on `data`."""
    if out is None:
        return
    path = check_output(Path(out))
    if format_of(path) in _OTHER_FORMATS:
        raise UserError(f"{out}: the output is JSONL. Give it a name that ends in .jsonl or .jsonl.gz.")
    if isinstance(data, str | os.PathLike):
        check_not_an_input(path, os.fspath(data))
    if format_of(path) not in (".jsonl", ".ndjson"):
        warn(f"{out} is written as JSONL, one object a line, though its name does not end in .jsonl.")


def check_not_an_input(path: Path, source: str) -> None:
    files: list[Path] = []
    with suppress(UserError):  # it may be no path, and otherwise reading it says what is wrong
        files = find_files(source)[0]
    for file in files:
        check_output(path, source=file)
    target, given = path.resolve(), Path(source).expanduser().resolve()
    if files and not given.exists() and target.match(str(given)):
        warn(f"{path} matches {source}, so later commands on that pattern will read it too.")
    if files and target.parent == given:
        raise UserError(f"{path} would be read as part of {source} from then on. Write it to another folder.")


@contextmanager
def replacing(path: FilePath) -> Iterator[TextIO]:
    """A text file that takes the place and the mode of `path` once it is whole.

    It is compressed if its name says so.
    """
    target = check_output(Path(path)).resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():  # it may be private, so nobody else reads its successor meanwhile
            partial.touch(mode=0o600)
        with io.TextIOWrapper(open_bytes(partial, "wb", codec_of(Path(path))), "utf-8", newline="\n") as file:
            yield file
        if target.exists():
            _copy_access(target, partial)
        partial.replace(target)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from None
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    with suppress(OSError):  # only the group's members may set it, and only root the owner
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    mode = stat.S_IMODE(status.st_mode)
    new.chmod(mode if new.stat().st_gid == status.st_gid else mode & ~stat.S_IRWXG)


def with_results(columns: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    """A row's columns and a command's results. A column with a result's name is kept as `given_NAME`."""
    record: dict[str, Any] = {}
    for name, value in columns.items():
        kept_name = name
        if name in results:
            while kept_name in columns or kept_name in results or kept_name in record:
                kept_name = f"given_{kept_name}"
        record[kept_name] = value
    return {**record, **results}


def write_jsonl(path: FilePath, records: Iterable[Mapping[str, Any]]) -> None:
    """Writes strict JSON, one record a line. After a failure, whatever was at `path` is still there."""
    with replacing(path) as file:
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
