"""`cort bench --primitives`: checks each primitive against NumPy, and times it beside the device's limit."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import cort_jax
from cort_jax.bench import plain
from cort_jax.bench.floors import Rates, measure_rates
from cort_jax.bench.measuring import Timing, environment, measure
from cort_jax.bench.primitive_cases import Case, cases, describe_reduction, sizes_on
from cort_jax.data.writers import check_output, replacing
from cort_jax.engine.out_of_memory import advising_on_memory
from cort_jax.errors import TrainingError
from cort_jax.terminal import say

_TITLES = {"papers": "At the papers' size", "ten_times": "At ten times that"}
_HEADER = f"{'primitive':<20}{'shape':>18}{'ms':>10}{'NumPy, ms':>11}{'reached':>9} {'of':<11}{'error':>8}"


class Comparison(NamedTuple):
    """A primitive beside its NumPy version. `bytes` are those of its inputs and `outputs`."""

    outputs: list[np.ndarray]
    error: float
    bytes: int
    compile_seconds: float
    seconds: float
    numpy_seconds: float


@advising_on_memory(lambda: "stop the other programs that use this device.")
def bench_primitives(out: Path | None) -> None:
    """On the first device. Each result is printed and saved as it comes."""
    out = check_output(out) if out else None
    setup = environment()
    say(", ".join(f"{name}: {value}" for name, value in setup.items()))
    with jax.default_matmul_precision("highest"):
        rates = measure_rates(np.float32)
    say(f"One device, in float32: {rates.flops / 1e9:,.0f} GFLOP/s, and {rates.bandwidth / 1e9:,.0f} GB/s.")
    results: dict[str, Any] = {"setup": setup, "rates": rates._asdict(), "notes": []}
    failed = set()

    def note(text: str) -> None:
        results["notes"].append(text)
        say(text)

    for size_name, size in sizes_on(jax.default_backend()).items():
        say(f"\n{_TITLES[size_name]}:")
        if reduction := describe_reduction(size):
            note(reduction)
        say(_HEADER)
        for case in cases(size):
            figures = _figures(case, compare_with_numpy(case), rates)
            results.setdefault(case.name, {})[size_name] = figures
            say(_line(case.name, figures))
            if case.stride > 1:
                note(f"At {case.shape}, NumPy checks 1 in {case.stride} results, and its time is scaled up.")
            if not figures["passed"]:
                failed.add(case.name)
            if out:
                with replacing(out) as file:
                    json.dump(results, file, indent=2)
    if failed:
        raise TrainingError(f"These differ from their NumPy versions: {', '.join(sorted(failed))}.")


def compare_with_numpy(case: Case) -> Comparison:
    """The primitive runs under `jit`, on inputs that are already on the device."""
    primitive = jax.jit(getattr(cort_jax, case.name))
    arrays = jax.device_put(case.inputs)
    with jax.default_matmul_precision("highest"):  # accelerators round float32 products by default
        ours = time_call(lambda: primitive(*arrays))
    theirs = time_call(lambda: getattr(plain, case.name)(np, *(case.thinned_inputs or case.inputs)))
    outputs = jax.device_get(jax.tree.leaves(ours.result))
    checked = [output[:: case.stride] for output in outputs] if case.stride > 1 else outputs
    return Comparison(
        outputs=outputs,
        error=largest_error(checked, jax.tree.leaves(theirs.result)),
        bytes=sum(array.nbytes for array in (*case.inputs, *outputs)),
        compile_seconds=ours.compile,
        seconds=ours.median,
        numpy_seconds=theirs.median * case.stride,
    )


def time_call(function: Callable[[], Any]) -> Timing:
    return measure(function, repeats=3, min_seconds=0.2)


def largest_error(found: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest absolute difference of two lists of arrays. A NaN or another shape makes it infinite."""
    if list(map(np.shape, found)) != list(map(np.shape, expected)):
        return math.inf
    errors = [
        np.abs(np.asarray(one, np.float32) - np.asarray(other, np.float32)).max()
        for one, other in zip(found, expected, strict=True)
    ]
    return math.inf if np.isnan(errors).any() else float(max(errors))


def _figures(case: Case, comparison: Comparison, rates: Rates) -> dict[str, Any]:
    floor = rates.seconds([(case.operations, comparison.bytes)])
    by_arithmetic = case.operations / rates.flops > comparison.bytes / rates.bandwidth
    return {
        "shape": case.shape,
        "passed": comparison.error <= case.tolerance,
        "error": comparison.error if math.isfinite(comparison.error) else None,  # JSON has no infinity
        "tolerance": case.tolerance,
        "compile_seconds": comparison.compile_seconds,
        "seconds": comparison.seconds,
        "numpy_seconds": comparison.numpy_seconds,
        "floor_seconds": floor,
        "bound_by": "arithmetic" if by_arithmetic else "bandwidth",
        "reached": floor / comparison.seconds,
    }


def _line(name: str, figures: dict[str, Any]) -> str:
    error = math.inf if figures["error"] is None else figures["error"]
    return (
        f"{name:<20}{figures['shape']:>18}{1e3 * figures['seconds']:10.3f}"
        f"{1e3 * figures['numpy_seconds']:11.3f}{figures['reached']:9.1%} {figures['bound_by']:<11}"
        f"{error:8.1g}  {'ok' if figures['passed'] else 'FAILED'}"
    )
