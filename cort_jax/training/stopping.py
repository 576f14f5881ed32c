"""Turns SIGTERM and Ctrl-C into an exception at a moment when the state can be saved."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self

import jax

from cort_jax.training import hosts


class Stopped(BaseException):
    """Not an `Exception`, so that reward code cannot swallow it."""

    def as_usual(self) -> BaseException:
        """What the caller expects of the signal."""
        return KeyboardInterrupt() if self.args[0] == signal.SIGINT else SystemExit(128 + self.args[0])


class Stopping:
    """Raises `Stopped` at once while `is_safe()`, and else from `check`. Several hosts must meet there."""

    def __init__(self, is_safe: Callable[[], bool]) -> None:
        self._is_safe, self._signal = is_safe, 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def check(self) -> None:
        if number := max(hosts.gather(lambda: self._signal)):
            raise Stopped(number)

    def _handle(self, number: int, _: Any) -> None:
        repeated, self._signal = self._signal, number
        if repeated and number == signal.SIGINT:
            raise KeyboardInterrupt
        if not repeated and self._is_safe() and jax.process_count() == 1:
            raise Stopped(number)
