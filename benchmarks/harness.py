"""What all benchmarks share: their options and the report."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.table import Table

from cort_jax.bench.measuring import environment


def parser(description: str | None) -> argparse.ArgumentParser:
    """An argument parser that has `--json`."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--json", action="store_true", help="print one JSON object instead of tables")
    return result


def report(
    tables: Mapping[str, Sequence[Mapping[str, Any]]], *, as_json: bool, packages: Iterable[str] = ()
) -> None:
    """Prints the environment and each named list of rows."""
    machine = environment(packages)
    if as_json:
        print(json.dumps({"environment": machine, **tables}, indent=2))
        return
    console = Console(width=200)
    print(", ".join(f"{name}: {value}" for name, value in machine.items()))
    for title, rows in tables.items():
        columns = list(dict.fromkeys(name for row in rows for name in row))
        table = Table(*columns, title=title)
        for row in rows:
            table.add_row(*(_cell(row.get(name)) for name in columns))
        console.print(table)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "-" if value is None else escape(str(value))
