"""Copies of a run's metrics for TensorBoard and Weights & Biases."""

import hashlib
import importlib.util
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from cort_jax.config import Config
from cort_jax.errors import UserError


class Tracker(Protocol):
    def plot(self, step: int, values: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...


class TensorBoard:
    """Opening it hides what was plotted after step `last`."""

    def __init__(self, folder: Path, last: int) -> None:
        # `SummaryWriter` writes from a thread, and blocks for ever once a full disk has killed that.
        (folder / "tensorboard").mkdir(exist_ok=True)
        self._writer = EventsWriter(str(folder / "tensorboard" / "events"))
        self._writer.write_event(Event(step=last + 1, session_log=SessionLog(status=SessionLog.START)))

    def plot(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            summary = scalar(name.replace(":", "/").replace("@", "_"), value)
            self._writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()

    def close(self) -> None:
        with suppress(OSError):  # every event was flushed, or its failure raised, when it was written
            self._writer.close()


class WeightsAndBiases:
    """A resumed run continues the W&B run of the same `identity`."""

    def __init__(self, config: Config, folder: Path, identity: str) -> None:
        import wandb

        entity, _, project = (config.run.wandb or "").rpartition("/")
        try:
            self._run = wandb.init(
                entity=entity or None,
                project=project,
                name="/".join(Path(config.run.dir).parts[-2:]),
                id=hashlib.sha256(identity.encode()).hexdigest()[:16],
                resume="allow",
                reinit="create_new",
                dir=folder,
                config=config.model_dump(mode="json"),
                # W&B's metadata holds the command line, where a secret may have been typed.
                settings=wandb.Settings(console="off", x_disable_meta=True),
            )
        except wandb.Error as error:
            raise UserError(f"run.wandb: {error} Run `wandb login`, or set WANDB_MODE=offline.") from error
        # W&B drops rows whose own step goes back, as it does when a run resumes.
        self._run.define_metric("*", step_metric="step")

    def plot(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def close(self) -> None:
        self._run.finish(exit_code=int(sys.exception() is not None))


def check_trackers(config: Config) -> None:
    if config.run.wandb and importlib.util.find_spec("wandb") is None:
        raise UserError("run.wandb needs the wandb extra: pip install 'cort_jax[wandb]'.")
