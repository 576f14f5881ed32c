"""A run's steps one at a time, with no logs or checkpoints, for timing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cort_jax.config import Config
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.progress import Progress
from cort_jax.training.from_python import FromPython
from cort_jax.training.loop import take_step
from cort_jax.training.setup import Setup


class Stepper:
    def __init__(self, config: Config, given: FromPython, folder: Any, progress: Progress) -> None:
        run = RunFolder(folder)
        self.setup = Setup(config, given, lambda: run.started, progress)
        self.model, self.optimizer = self.setup.load(run)
        self._sampling = self.model.policy.sampling

    def take(self, step: int, lengths: Sequence[Sequence[int]] | None = None) -> Any:
        """The step's metrics and rollouts. `lengths` cuts each prompt's responses off at those lengths."""
        self.model.step = step
        self.model.policy.sampling = lambda *args: replace(self._sampling(*args), lengths=lengths)
        metrics, record = take_step(self.setup, self.model, self.optimizer)
        return metrics, record.sampled
