"""Finds a table's header and separator. A title, or Excel's `sep=` line, may stand above the header."""

import csv
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cort_jax.data.fields import plain_name

SEARCHED_LINES = 20
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)


class Header(NamedTuple):
    line: int
    separator: str
    spaced: bool  # a space follows each separator
    title_lines: list[int]


class _Line(NamedTuple):
    number: int
    text: str
    separator: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_header(first_lines: Sequence[str], names: Collection[str], separator: str | None) -> Header:
    """`names` are the plain names of the columns that are looked for. `separator` is given if it is known.

    Otherwise the header decides it: cells hold prose and JSON, which mislead `csv.Sniffer`.
    """
    declared = _DECLARATION.fullmatch(first_lines[0]) if first_lines else None
    if declared:
        separator = declared[1]
    lines = []
    for number, text in list(enumerate(first_lines, 1))[bool(declared) :]:
        own = separator or max(",;\t", key=text.count)
        line = _Line(number, text, own, next(csv.reader([text], delimiter=own), []))
        if line.filled:
            lines.append(line)
        if text.count('"') % 2:  # the next lines are inside a cell
            break
    if not lines:
        return Header(1 + bool(declared), separator or ",", False, [])
    index = _header_index(lines, names)
    header = lines[index]
    spaced = header.text.count(header.separator + " ") == header.text.count(header.separator) > 0
    return Header(header.number, header.separator, spaced, [line.number for line in lines[:index]])


def _header_index(lines: Sequence[_Line], names: Collection[str]) -> int:
    known = [len({plain_name(cell) for cell in line.cells}.intersection(names)) for line in lines]
    for index, line in enumerate(lines):
        is_widest = all(above.filled < line.filled for above in lines[:index])
        if known[index] > 1 or (known[index] and line.filled > 1 and is_widest):
            return index
    lone = next((index for index, line in enumerate(lines) if line.filled > 1), len(lines))
    if any(known[:lone]):  # a table of one column
        return known.index(1)
    # Only a transform knows these columns. Lone cells are a title if an even table follows them.
    widths = {len(line.cells) for line in lines[lone:]}
    return lone if len(lines) > lone + 1 and len(widths) == 1 else 0
