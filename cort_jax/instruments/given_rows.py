"""Reads the rows that a command is given for a model or a run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cort_jax.data.config import DataConfig
from cort_jax.data.layout import Columns
from cort_jax.data.rows import Row
from cort_jax.data.sources import Data, Transform, describe_dropped, load_rows
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.load import WeightSource


def read_rows_for(
    source: WeightSource,
    data: Data,
    columns: Columns | None,
    transform: Transform | None,
    say: Callable[[str], None],
    own_set: str | None = None,
) -> list[Row]:
    """`own_set` names the run's held-out set that `data` is, since two sets may share a path."""
    if run := source.folder:
        columns, transform = as_in_training(run.config().data, data, columns, transform, say, own_set)
    dropped: list[str] = []
    rows = load_rows(
        data,
        columns=columns,
        transform=None if transform == "null" else transform,
        checkers=source.config.reward.own_checkers(),
        dropped=dropped.append,
        skipping=source.config.reward.skipping,
    )
    if dropped:
        say(describe_dropped(dropped, len(rows)))
    return rows


def as_in_training(
    run: DataConfig,
    data: Data,
    columns: Columns | None,
    transform: Transform | None,
    say: Callable[[str], None],
    own_set: str | None,
) -> tuple[Columns | None, Transform | None]:
    """The mapping and transform to read with. A run's own source gives the rows that it gave in training."""
    sources = [*run.eval_sets.values(), *run.training_sources.values()]
    is_named = isinstance(data, str | os.PathLike)
    source = next((each for each in sources if is_named and same_place(each.path, data)), None)
    if own_set is not None:
        source = run.eval_sets[own_set]
    if source is None:
        if run.transform and transform is None:
            say(f"The run's transform applies only to its own sources. Here, add --transform {run.transform}")
        return columns, transform
    layout = run.layout_of(source)
    if transform not in (None, layout.transform):
        return columns, transform
    if layout.transform and transform is None:
        say(f"Applying the run's transform, {layout.transform}. `--transform null` leaves it out.")
    return {**(layout.columns or {}), **(columns or {})}, layout.transform


def find_own_set(run: RunFolder, data: Data | None) -> str | None:
    """The name of the run's held-out set that `data` is or names. Without `data`, that of its first."""
    if not run.is_run():
        return None
    sets = run.config().data.eval_sets
    if data is None:
        return next(iter(sets), "")
    if not isinstance(data, str | os.PathLike):
        return None
    if os.fspath(data) in sets and not Path(data).exists():
        return os.fspath(data)
    return next((name for name, each in sets.items() if same_place(each.path, data)), None)


def same_place(first: Any, second: Any) -> bool:
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()
