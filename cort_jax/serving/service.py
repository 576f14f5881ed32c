"""Lets other threads submit requests to a generator, which one thread steps."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from cort_jax.background import stop_if_abandoned
from cort_jax.engine.generator import Generator
from cort_jax.engine.stream import Tokens
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.engine.weight_checks import check_logits
from cort_jax.serving.protocol import ApiError

_IDLE_SECONDS = 0.05
# An idle generator waits while requests keep coming, since those that start together share a prefill.
_GAP_SECONDS = 0.01
_MOST_GATHERING_SECONDS = 0.2


@dataclass(eq=False)
class Task:
    """One request's responses, by prompt.

    Attributes:
        notify: Is called on the generator's thread after `progress` has changed.
        progress: For each response, how many tokens it has and whether it has ended. Other threads read this
            in place of the trajectories' lengths, which change during a step.
    """

    groups: list[tuple[Tokens, list[Trajectory]]]
    sampling: Sampling
    notify: Callable[[], None] = lambda: None
    progress: list[tuple[int, bool]] = field(default_factory=list)
    is_cancelled: bool = False

    @property
    def trajectories(self) -> list[Trajectory]:
        return [each for _, group in self.groups for each in group]

    @property
    def ended(self) -> bool:
        return bool(self.progress) and all(ended for _, ended in self.progress)


class Service:
    """At most `capacity` responses run or wait."""

    def __init__(self, generator: Generator, capacity: float = math.inf) -> None:
        self._generator = generator
        self._capacity = capacity
        self._arrivals = SimpleQueue[Task]()
        self._tasks: list[Task] = []
        self._lock = threading.Lock()
        self.load = 0

    def submit(self, task: Task) -> None:
        """Setting `task.is_cancelled` frees its rows before the next burst."""
        with self._lock:
            if self.load + len(task.trajectories) > self._capacity:
                message = f"{self.load:,} responses are under way, and the limit is {self._capacity:,}."
                raise ApiError(429, f"{message} Try again soon.", "rate_limit_exceeded")
            self.load += len(task.trajectories)
        self._arrivals.put(task)

    def step(self) -> None:
        """Takes new requests and draws one burst. With nothing to draw, it waits briefly."""
        stop_if_abandoned()
        self._take_arrivals()
        cancelled = [task for task in self._tasks if task.is_cancelled]
        if cancelled:
            self._generator.cancel({each for task in cancelled for each in task.trajectories})
        if not self._generator.idle:
            check_logits([sum(each.logp) for each in self._generator.step()])
        tasks = self._tasks
        self._tasks = []
        for task in tasks:
            before = task.progress
            task.progress = [(len(each.tokens), each.ended) for each in task.trajectories]
            if task.ended or task in cancelled:
                with self._lock:
                    self.load -= len(task.trajectories)
            else:
                self._tasks.append(task)
            if task.progress != before:
                task.notify()

    def close(self) -> None:
        self._generator.close()

    def _take_arrivals(self) -> None:
        was_idle = self._generator.idle
        wait = _IDLE_SECONDS * was_idle
        deadline = time.monotonic() + _MOST_GATHERING_SECONDS
        with suppress(Empty):
            while time.monotonic() < deadline:
                task = self._arrivals.get(timeout=wait)
                for prompt, trajectories in task.groups:
                    self._generator.submit(prompt, trajectories, task.sampling)
                self._tasks.append(task)
                wait = _GAP_SECONDS * was_idle
