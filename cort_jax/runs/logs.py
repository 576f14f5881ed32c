"""A run's logs: metrics, evaluations and samples as JSONL."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cort_jax.algorithms.rollouts import Rollout
from cort_jax.config import Config
from cort_jax.data.writers import to_json, write_jsonl
from cort_jax.errors import UserError
from cort_jax.runs.hosts import is_first
from cort_jax.runs.records import Evaluation, group_record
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

    def step(self, step: int, metrics: Mapping[str, float], groups: Sequence[Rollout]) -> None:
        self._append("metrics", step, [metrics])
        records = (group_record(each, each.scores) | {"advantages": each.advantages} for each in groups)
        self._append("samples", step, records)
        self._plot("train", step, metrics)

    def evaluation(self, step: int, results: Mapping[str, Evaluation]) -> dict[str, float]:
        """Logs and returns the means: the first set's as they are, and each named set's under its name."""
        records: list[dict[str, Any]] = []
        first = next(iter(results.values()))
        means, intervals = dict(first.means), dict(first.intervals)
        for name, result in results.items():
            records += [({"set": name} if name else {}) | record for record in result.records]
            if result.responses:
                write_jsonl(self._folder / "responses" / f"{step}-{name or 'eval'}.jsonl", result.responses)
            if name:
                means |= {f"{name}/{key}": value for key, value in result.means.items()}
                intervals |= {f"{name}/{key}": value for key, value in result.intervals.items()}
        write_jsonl(self._folder / "eval_samples" / f"{step}.jsonl", records)
        self._append("eval", step, [{**means, "intervals": intervals}])
        self._plot("eval", step, means)
        return means

    def history(self) -> list[dict[str, Any]]:
        return read_log(self._folder / "metrics.jsonl")

    def evaluations(self) -> list[dict[str, Any]]:
        return read_log(self._folder / "eval.jsonl")

    def held_out_rewards(self) -> dict[int, float]:
        """By step, for each evaluation that is logged whole."""
        rewards = {line["step"]: line.get("reward") for line in self.evaluations()}
        return {step: -math.inf if reward is None else reward for step, reward in rewards.items()}

    def evaluated_rows(self, step: int) -> list[dict[str, Any]]:
        """The first set's rows in that step's evaluation; none if it had no evaluation."""
        rows = read_log(self._folder / "eval_samples" / f"{step}.jsonl")
        return [row for row in rows if row.get("set") == rows[0].get("set")]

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


def read_log(path: Path) -> list[dict[str, Any]]:
    """A log's records, less a last line that a crash cut short."""
    try:
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
    except ValueError as error:
        raise UserError(
            f"{path} has a line that is not JSON ({error}). Remove it, or restore the file."
        ) from None
