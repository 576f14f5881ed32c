"""Reads the rows that a config names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cort_jax.data.config import Source
from cort_jax.data.rows import Row
from cort_jax.data.sources import Data, load_rows
from cort_jax.errors import UserError
from cort_jax.training.config import Config


@dataclass(frozen=True)
class Inputs:
    """`held_out` is by the set's name. `dropped` are the places of the records that a transform dropped."""

    rows: list[Row]
    held_out: dict[str, list[Row]]
    dropped: list[str]


def read_inputs(config: Config, records: Iterable[Mapping[str, Any]] | None = None) -> Inputs:
    """`records` stand in for `data.train`."""
    dropped: list[str] = []

    def load(data: Data, source: Source | None, settings: Config) -> list[Row]:
        layout = source if source and (source.columns is not None or source.transform) else config.data
        return load_rows(
            data,
            columns=layout.columns,
            transform=layout.transform,
            checkers=settings.reward.own_checkers(),
            dropped=dropped.append,
        )

    if records is not None:
        rows = load(records, None, config)
    elif config.data.train is None:
        raise UserError("There is nothing to train on. Set data.train to a file, hf:NAME or builtin:NAME.")
    else:
        rows = [
            replace(row, source=name) if name else row
            for name, source in config.data.training_sources.items()
            for row in load(source.path, source, config)
        ]
    held_out = {
        name: load(source.path, source, config.for_eval_set(name))
        for name, source in config.data.eval_sets.items()
    }
    return Inputs(rows, held_out, dropped)
