"""What a step reports of itself."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cort_jax.rollouts.rollout import Rollout


class Update(NamedTuple):
    """The loss's sums for the logs, and the gradient's norm before clipping."""

    sums: Counter[str]
    grad_norm: float

    @property
    def skipped(self) -> bool:
        return not math.isfinite(self.grad_norm)


@dataclass
class StepRecord:
    """Every rollout that was sampled, trained on or not; each update; and the step's metrics.

    `advantages` has, for each of `sampled` that was trained on, a `[T]` array for each trained response.
    """

    sampled: list[Rollout] = field(default_factory=list)
    advantages: dict[Rollout, list[np.ndarray]] = field(default_factory=dict)
    updates: list[Update] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=lambda: defaultdict(int))

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.metrics[f"seconds/{phase}"] += time.perf_counter() - started
