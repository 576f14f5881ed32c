"""Times a call, and describes the machine that it ran on."""

import importlib.metadata
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax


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
        "devices": f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}",
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("jax", "numpy", *packages)},
    }
