"""What a run shows while it works: a live line on a terminal, and plain lines elsewhere."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, TextIO

import jax
import numpy as np
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from cort_jax.judges.chat import Chat
from cort_jax.recipes.benchmarks import is_headline
from cort_jax.reports.verdict import QUALITY
from cort_jax.runs.before_after import headlines
from cort_jax.runs.hosts import is_first
from cort_jax.runs.records import Evaluation
from cort_jax.terminal import printable, say, warn

_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_STEP_PARTS = {
    "grad_norm": "grad norm {:.2f}",
    "length": "length {:.0f}",
    "constant_groups": "constant groups {:.0%}",
    "margin": "margin {:.3f}",
    "judge/calls": "judge calls {:,}",
    "judge_failures": "judge failures {:.0%}",
    "tokens_per_second": "{:,.0f} tokens/s",
}


class Progress:
    """Also counts XLA's compiles. One that is entered inside another gives way to the outer one."""

    _open: ClassVar[ContextVar["Progress | None"]] = ContextVar("progress", default=None)

    def __init__(self) -> None:
        self._console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=not is_first()
        )
        self._spinner = Spinner("dots")
        # Rich prints stdout's lines above the spinner, which would take them from `cort train > log`.
        self._live = Live(
            self._spinner, console=self._console, transient=True, redirect_stdout=sys.stdout.isatty()
        )
        self._activity, self._last_step, self._said_compiling = "", "", False
        self._step_seconds: list[float] = []
        self._announced = time.monotonic()
        self.compiles, self.compile_seconds = 0, 0.0
        self.ignores_lost_output = False

    def __enter__(self) -> "Progress":
        if outer := self._open.get():
            return outer
        self._open.set(self)
        jax.monitoring.register_scalar_listener(self._compile_started)
        jax.monitoring.register_event_duration_secs_listener(self._compile_ended)
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._open.get() is not self:
            return
        self._open.set(None)
        self.close()
        jax.monitoring.unregister_scalar_listener(self._compile_started)
        jax.monitoring.unregister_event_duration_listener(self._compile_ended)

    def close(self) -> None:
        """Removes the live line, and gives the terminal its cursor back."""
        self._live.stop()

    def say(self, text: str) -> None:
        """Prints text as text: a response cannot move the cursor or recolour the terminal."""
        if not self._console.quiet:
            with self._printing(sys.stdout):
                say(text)

    def warn(self, warnings: Iterable[str]) -> None:
        """Of several hosts, only the first warns."""
        for text in () if self._console.quiet else warnings:
            warn(text)

    def doing(self, activity: str, *, announce: bool = True) -> None:
        self._activity, self._said_compiling = activity, False
        self._show(activity, announce)

    def working(self, activity: str) -> None:
        """Like `doing`, for news that comes often: a log gets a line a minute."""
        due = time.monotonic() - self._announced > 60
        self._activity = activity
        self._show(activity, due)

    def step(self, step: int, steps: int, metrics: Mapping[str, float]) -> None:
        self._step_seconds.append(metrics["seconds"] - metrics["compile_seconds"])
        # A mean, since partial roll-outs sample for several steps in one.
        left = timedelta(seconds=round(np.mean(self._step_seconds[-16:]) * (steps - step)))
        headline = "reward" if "reward" in metrics else "loss"
        self._last_step = f"step {step}/{steps}  {headline} {metrics[headline]:.3f}"
        parts = [text.format(metrics[name]) for name, text in _STEP_PARTS.items() if name in metrics]
        self.say("  ".join([self._last_step, *parts, f"{left} left"]))

    def usage(self, chats: Iterable[Chat]) -> None:
        for chat in chats:
            self.say(f"Asked {chat.config.model}: {chat.usage}.")

    def evaluation(self, step: int, results: Mapping[str, Evaluation]) -> None:
        for title, result in results.items():
            names = headlines(result.means)
            names += filter(is_headline, result.means)
            names += [name for name in QUALITY if np.isfinite(result.means.get(name, np.nan))]
            figures = "  ".join(f"{name.removeprefix('quality/')} {result.means[name]:.3f}" for name in names)
            if share := result.means.get("trained_on"):
                title = f"{title or 'evaluation'} ({share:.0%} of its rows are trained on)"
            self.say(f"{title or 'held-out'} at step {step}: {figures}")

    def _show(self, activity: str, announce: bool) -> None:
        activity = printable(activity)
        self._spinner.update(text=Text(f"{activity}  {self._last_step}"))
        if announce and not self._console.is_terminal:
            self._announced = time.monotonic()
            with self._printing(sys.stderr):
                self._console.print(f"{activity}...")

    @contextmanager
    def _printing(self, stream: TextIO) -> Iterator[None]:
        """A stream that fails is discarded from then on, so that Python can still flush it at exit."""
        try:
            yield
        except (OSError, SystemExit):  # Rich exits on a broken pipe
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
            if not self.ignores_lost_output:
                raise

    def _compile_started(self, event: str, *_: Any, **__: Any) -> None:
        if event == _COMPILE_EVENT:
            self._show(f"{self._activity}: compiling", announce=not self._said_compiling)
            self._said_compiling = True

    def _compile_ended(self, event: str, duration_secs: float, **_: Any) -> None:
        if event == _COMPILE_EVENT:
            self.compiles, self.compile_seconds = self.compiles + 1, self.compile_seconds + duration_secs
            self._show(self._activity, announce=False)
