"""Reads JSONL, JSON, CSV and Parquet files as plain records, each with its place."""

import csv
import io
import itertools
import json
import lzma
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from cort_jax.data.compression import codec_of, open_bytes
from cort_jax.data.csv_header import SEARCHED_LINES, Header, find_header
from cort_jax.data.layout import Columns, column_names
from cort_jax.data.limits import MAX_JSON_ARRAY_BYTES, MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LARGE
from cort_jax.data.row_problems import checking_row
from cort_jax.data.shards import FORMATS, KNOWN_FORMATS, find_files, format_of
from cort_jax.data.spreadsheets import CsvPlace
from cort_jax.errors import UserError
from cort_jax.terminal import warn

Records: TypeAlias = Iterator[tuple[str, dict[str, Any]]]

_BATCH_BYTES = 64_000_000
_TOTALS = re.compile(r"(?i)(?:grand )?totals?:?\s[-\d.,\s]+")


def read_records(source: str | Path, columns: Columns | None = None) -> Records:
    """Yields `(place, record)` for each row of a file, a folder or a pattern. CSV cells stay text.

    The names in `columns` help to tell a table's header from a title above it.
    """
    files, warnings = find_files(source)
    for warning in warnings:
        warn(warning)
    for path in files:
        with checking_row():  # a damaged file is listed like a row, and the next is read
            yield from _read_file(path, columns or {})


def _read_file(path: Path, columns: Columns) -> Records:
    if (kind := format_of(path)) not in FORMATS:
        raise UserError(f"{path}: unknown file type. Save it as one of {KNOWN_FORMATS}.")
    if not path.is_file():
        raise UserError(f"{path} is a broken link, a pipe or a device. Name a regular file.")
    try:
        if kind in (".csv", ".tsv"):
            yield from _read_csv(path, columns)
        else:
            yield from _read_parquet(path) if kind == ".parquet" else _read_json(path)
    except UnicodeDecodeError:
        raise UserError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8'), "
            "or if it is compressed, say so in its name, as in rows.jsonl.gz."
        ) from None
    except (OSError, EOFError, lzma.LZMAError) as error:
        if isinstance(error, OSError) and (error.errno or not codec_of(path)):
            raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None
        raise UserError(
            f"{path} is not whole {codec_of(path)} data ({str(error).strip()}). "
            f"Copy it again, or if it is not compressed, take {path.suffix} off its name."
        ) from None


def _open_text(path: Path) -> TextIO:
    return io.TextIOWrapper(open_bytes(path, "rb", codec_of(path)), encoding="utf-8-sig")


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    """Splits at CR and LF only (`str.splitlines` would also cut at U+2028) and bounds each read."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise UserError(f"{path}, line {number}: {TOO_LARGE}")
        if "\0" in line:
            raise UserError(f"{path}, line {number} has NUL bytes. Remove them, or save the file as UTF-8.")
        yield line


def _read_json(path: Path) -> Records:
    """Either extension may hold either layout: `datasets` itself writes JSON lines to `.json`."""
    with _open_text(path) as file:
        is_array = file.read(4096).lstrip().startswith("[")
    with _open_text(path) as file:  # a compressed stream cannot seek
        if is_array:
            most = MAX_JSON_ARRAY_BYTES
            if path.stat().st_size > most or len(text := file.read(most + 1)) > most:
                raise UserError(
                    f"{path} is over the limit of {MAX_JSON_ARRAY_BYTES:,} bytes for a JSON array. "
                    "Save it as JSONL or Parquet."
                )
            for number, value in enumerate(_decode(text, path, first_line=1), 1):
                with checking_row():
                    yield _as_record(f"{path}, row {number}", value)
        else:
            for number, line in enumerate(_lines(path, file), 1):
                if not line.isspace():
                    with checking_row():
                        yield _as_record(f"{path}, line {number}", _decode(line.rstrip(), path, number))


def _decode(text: str, path: Path, first_line: int) -> Any:
    try:
        # Joining files with `cat` leaves byte-order marks at the start of inner lines.
        return json.loads(text.removeprefix("\ufeff"), strict=False)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}) near {text[max(0, error.pos - 20) : error.pos + 20]!r}. "
            "Write one whole {...} on each line, or one array of them."
        ) from None
    except RecursionError:
        raise UserError(f"{path}, line {first_line}: {TOO_DEEP}") from None
    except ValueError:
        raise UserError(f"{path}, line {first_line}: a number is too long. Put it in quotes.") from None


def _as_record(place: str, value: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(value, dict):
        raise UserError(f'{place}: a row must be an object such as {{"prompt": "..."}}, not {value!r:.60}.')
    return place, value


def _csv_rows(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """From the header on, yields each row that is not blank, with the line on which it starts."""
    with _open_text(path) as file:
        lines = itertools.islice(_lines(path, file), header.line - 1, None)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=True)
        start = header.line
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield start, cells
                start = header.line + reader.line_num
        except csv.Error as error:
            raise UserError(
                f"{path}, line {start}: not valid CSV ({error}). "
                'Close each quoted cell, and write a quote inside it as "".'
            ) from None


def _find_header(path: Path, columns: Columns) -> Header:
    with _open_text(path) as file:
        first_lines = list(itertools.islice(_lines(path, file), SEARCHED_LINES))
    header = find_header(first_lines, column_names(columns), "\t" if format_of(path) == ".tsv" else None)
    if header.title_lines:
        title = first_lines[header.title_lines[0] - 1].strip()
        warn(f"{path}: the header is on line {header.line}. What is above it is not read: {title!r:.60}")
    return header


def _read_csv(path: Path, columns: Columns) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    found = _find_header(path, columns)
    rows = _csv_rows(path, found)
    header_line, header = next(rows, (0, []))
    names = [name.strip() for name in header]
    while names and not names[-1]:
        names.pop()
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{path}, line {header_line}: two columns are named '{repeated[0]}'. Rename one.")
    names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    line, cells = header_line, list[str]()
    for line, cells in rows:
        with checking_row():
            if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
                raise UserError(
                    f"{path}, line {line} has {len(cells)} cells, but the header on line {header_line} names "
                    f"{len(names)} ({', '.join(names):.80}). Start the file with the column names, give each "
                    "row a cell for each, and quote cells that hold the separator or a line break."
                )
            yield CsvPlace.at(path, line, found.separator), dict(zip(names, cells, strict=False))
    if _TOTALS.fullmatch(" ".join(cells).strip()):
        raise UserError(f"{path}, line {line} is a row of totals, not an example. Remove it.")


def _read_parquet(path: Path) -> Records:
    import pyarrow
    import pyarrow.parquet

    if codec_of(path):
        raise UserError(
            f"{path}: Parquet files are compressed inside. Unpack this one, or if pandas wrote it, "
            f"take {path.suffix} off its name."
        )
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            if any(
                group.total_byte_size > 4 * MAX_ROW_CHARACTERS * max(group.num_rows, 1) for group in groups
            ):
                raise UserError(f"{path}: {TOO_LARGE}")
            # One stored value may stand for every row's, so each row can be as large as its whole group.
            size = _BATCH_BYTES // max([1, *(group.total_byte_size for group in groups)])
            stored = file.iter_batches(min(max(size, 1), 256))
            batches = (batch.to_pylist(maps_as_pydicts="strict") for batch in stored)
            for number, record in enumerate((record for batch in batches for record in batch), 1):
                yield f"{path}, row {number}", record
    except (pyarrow.ArrowException, KeyError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None
