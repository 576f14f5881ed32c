"""A run's logs: metrics, evaluations and samples as JSONL."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cort_jax.config import Config
from cort_jax.data.writers import to_json, write_jsonl
from cort_jax.errors import UserError
from cort_jax.rollouts.rollout import Rollout
from cort_jax.runs.hosts import is_first
from cort_jax.runs.records import Evaluation, advantage_record, group_record
from cort_jax.runs.trackers import TensorBoard, Tracker, WeightsAndBiases


class Logs:
    """Opening them drops what was written after step `done`, since those steps are taken again."""

    def __init__(self, folder: Path, done: int, config: Config, identity: str) -> None:
        self._folder = folder
        last = done or -1  # without a checkpoint, the first evaluation is repeated too
        for name in ("metrics", "eval", "samples"):
            if (path := folder / f"{name}.jsonl").exists():
                write_jsonl(path, [record for record in read_log(path) if record["step"] <= last])
        for path in (*folder.glob("eval_samples/*.jsonl"), *folder.glob("responses/*.jsonl")):
            if (step := path.stem.partition("-")[0]).isdigit() and int(step) > last:
                path.unlink()
        self._trackers: list[Tracker] = [TensorBoard(folder, last)] if config.run.tensorboard else []
        if config.run.wandb and is_first():
            self._trackers.append(WeightsAndBiases(config, folder, identity))

    def step(
        self,
        step: int,
        metrics: Mapping[str, float],
        groups: Sequence[Rollout],
        advantages: Sequence[Sequence[np.ndarray] | None],
    ) -> None:
        """`advantages` has each group's `[T]` arrays, or None for a group that was not trained on."""
        self._append("metrics", step, [metrics])
        records = (
            group_record(each, each.scores) | advantage_record(each, own)
            for each, own in zip(groups, advantages, strict=True)
        )
        self._append("samples", step, records)
        self._plot("train", step, metrics)

    def evaluation(
        self, step: int, results: Mapping[str, Evaluation], start: Mapping[str, Evaluation] | None = None
    ) -> dict[str, float]:
        """Logs and returns the means: the first set's as they are, and each named set's under its name.

        `start` has the starting model's results, if this evaluation measures in another way than the last.
        """
        for name, result in results.items():
            if result.responses:
                write_jsonl(self._folder / "responses" / f"{step}-{name or 'eval'}.jsonl", result.responses)
        write_jsonl(self._folder / "eval_samples" / f"{step}.jsonl", set_records(results))
        line = _line(results)
        means = {name: value for name, value in line.items() if name != "intervals"}
        if start is not None:
            write_jsonl(self._folder / "eval_samples" / f"{step}-start.jsonl", set_records(start))
            line["start"] = _line(start) if start else {}
        self._append("eval", step, [line])
        self._plot("eval", step, means)
        return means

    def history(self) -> list[dict[str, Any]]:
        return read_log(self._folder / "metrics.jsonl")

    def evaluations(self) -> list[dict[str, Any]]:
        return read_log(self._folder / "eval.jsonl")

    def changes_since(self, step: int) -> list[str]:
        """The settings that resumes have changed after that step. Each text begins with its key."""
        records = read_log(self._folder / "settings.jsonl")
        return [change for record in records if record["first_step"] > step for change in record["changes"]]

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.close()

    def _append(self, name: str, step: int, records: Iterable[Mapping[str, Any]]) -> None:
        with (self._folder / f"{name}.jsonl").open("a") as file:
            file.writelines(json.dumps(to_json({"step": step, **record})) + "\n" for record in records)

    def _plot(self, prefix: str, step: int, values: Mapping[str, float]) -> None:
        finite = {f"{prefix}/{name}": value for name, value in values.items() if math.isfinite(value)}
        for tracker in self._trackers:
            tracker.plot(step, finite)


def set_records(results: Mapping[str, Evaluation]) -> list[dict[str, Any]]:
    """The rows of `eval_samples/`: every set's records, each with its set's name if that has one."""
    return [
        ({"set": name} if name else {}) | record
        for name, result in results.items()
        for record in result.records
    ]


def _line(results: Mapping[str, Evaluation]) -> dict[str, Any]:
    first = next(iter(results.values()))
    means, intervals = dict(first.means), dict(first.intervals)
    for name, result in results.items():
        if name:
            means |= {f"{name}/{key}": value for key, value in result.means.items()}
            intervals |= {f"{name}/{key}": value for key, value in result.intervals.items()}
    return {**means, "intervals": intervals}


def starting_records(folder: Path) -> list[dict[str, Any]]:
    """The starting model's evaluated rows, measured as the run's last evaluation was."""
    again = [line["step"] for line in read_log(folder / "eval.jsonl") if "start" in line]
    return read_log(folder / "eval_samples" / (f"{again[-1]}-start.jsonl" if again else "0.jsonl"))


def first_and_last_records(folder: Path) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The first set's rows, from the starting model and from the last evaluation after it."""
    last = max((line["step"] for line in read_log(folder / "eval.jsonl")), default=0)
    if not last:
        return [], []
    before, after = (
        [row for row in rows if row.get("set") == rows[0].get("set")]
        for rows in (starting_records(folder), read_log(folder / "eval_samples" / f"{last}.jsonl"))
    )
    return before, after


def read_log(path: Path) -> list[dict[str, Any]]:
    """A log's records, less a last line that a crash cut short."""
    try:
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
    except ValueError as error:
        raise UserError(
            f"{path} has a line that is not JSON ({error}). Remove it, or restore the file."
        ) from None
