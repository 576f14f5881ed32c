"""What all benchmarks share: timing, a description of the machine, and the report."""

import argparse
import importlib.metadata
import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from rich.console import Console
from rich.markup import escape
from rich.table import Table


@dataclass(frozen=True)
class Timing:
    """`first` is the warm-up call, which includes any compiling; `result` is what it returned."""

    median: float
    first: float
    result: Any

    @property
    def compile(self) -> float:
        return max(0.0, self.first - self.median)


def measure(function: Callable[[], Any], *, repeats: int = 5, min_seconds: float = 0.0) -> Timing:
    """Times `repeats` calls after one warm-up, and more until they have taken `min_seconds`."""

    def timed() -> tuple[float, Any]:
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        return time.perf_counter() - start, result

    first, result = timed()
    times: list[float] = []
    deadline = time.perf_counter() + min_seconds
    while len(times) < repeats or time.perf_counter() < deadline:
        times.append(timed()[0])
    return Timing(statistics.median(times), first, result)


def environment(packages: Iterable[str] = ()) -> dict[str, Any]:
    """The hardware, and the versions of Python, JAX, NumPy and `packages`."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("jax", "numpy", *packages)},
    }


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
