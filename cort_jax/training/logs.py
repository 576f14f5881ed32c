"""A run's logs: metrics, evaluations and samples as JSONL, and the first two for TensorBoard."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from cort_jax.data.writers import to_json, write_jsonl
from cort_jax.training.batches import ScoredGroup
from cort_jax.training.evaluation import Evaluation, group_record


class Logs:
    """Opening them drops what was written after step `done`, since those steps are taken again."""

    def __init__(self, folder: Path, done: int, tensorboard: bool) -> None:
        self._folder = folder
        last = done or -1  # without a checkpoint, the first evaluation is repeated too
        for name in ("metrics", "eval", "samples"):
            if (path := folder / f"{name}.jsonl").exists():
                write_jsonl(path, [record for record in read_log(path) if record["step"] <= last])
        for path in folder.glob("eval_samples/*.jsonl"):
            if path.stem.isdigit() and int(path.stem) > last:
                path.unlink()
        self._board = None
        if tensorboard:
            # `SummaryWriter` writes from a thread, and blocks for ever once a full disk has killed that.
            (folder / "tensorboard").mkdir(exist_ok=True)
            self._board = EventsWriter(str(folder / "tensorboard" / "events"))
            self._board.write_event(Event(step=last + 1, session_log=SessionLog(status=SessionLog.START)))

    def step(self, step: int, metrics: Mapping[str, float], groups: Sequence[ScoredGroup]) -> None:
        self._append("metrics", step, [metrics])
        self._append(
            "samples",
            step,
            ({**group_record(g.rollout, g.scores), "advantages": g.advantages} for g in groups),
        )
        self._plot("train", step, metrics)

    def evaluation(self, step: int, result: Evaluation) -> None:
        write_jsonl(self._folder / "eval_samples" / f"{step}.jsonl", result.records)
        self._append("eval", step, [{**result.means, "intervals": result.intervals}])
        self._plot("eval", step, result.means)

    def held_out_rewards(self) -> dict[int, float]:
        """By step, for each evaluation that is logged whole."""
        rewards = {line["step"]: line.get("reward") for line in read_log(self._folder / "eval.jsonl")}
        return {step: -math.inf if reward is None else reward for step, reward in rewards.items()}

    def evaluated_rows(self, step: int) -> list[dict[str, Any]]:
        """The rows of that step's evaluation; none if it had no evaluation."""
        return read_log(self._folder / "eval_samples" / f"{step}.jsonl")

    def close(self) -> None:
        if self._board is not None:
            with suppress(OSError):  # every event was flushed, or its failure raised, when it was written
                self._board.close()

    def _append(self, name: str, step: int, records: Iterable[Mapping[str, Any]]) -> None:
        with (self._folder / f"{name}.jsonl").open("a") as file:
            file.writelines(json.dumps(to_json({"step": step, **record})) + "\n" for record in records)

    def _plot(self, prefix: str, step: int, values: Mapping[str, float]) -> None:
        if self._board is not None:
            for name, value in values.items():
                if math.isfinite(value):
                    summary = scalar(f"{prefix}/{name.replace(':', '/').replace('@', '_')}", value)
                    self._board.write_event(Event(wall_time=time.time(), step=step, summary=summary))
            self._board.flush()


def read_log(path: Path) -> list[dict[str, Any]]:
    """A log's records, less a last line that a crash cut short."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
