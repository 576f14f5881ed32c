"""Work on a thread that can be abandoned, so that neither an error nor a signal has to wait for it."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

_SECONDS_TO_NOTICE = 0.5
_own = threading.local()


class Background(Generic[T]):
    """Starts at once. Python would wait at exit for an executor's thread, but not for this one."""

    def __init__(self, work: Callable[[], T], name: str) -> None:
        self._future, self._abandoned = Future[T](), threading.Event()

        def run() -> None:
            _own.abandoned = self._abandoned
            try:
                self._future.set_result(work())
            except BaseException as error:
                self._future.set_exception(error)

        self._thread = threading.Thread(target=run, name=name, daemon=True)
        self._thread.start()

    def result(self) -> T:
        return self._future.result()

    def abandon(self) -> None:
        self._abandoned.set()
        self._thread.join(_SECONDS_TO_NOTICE)


def stop_if_abandoned() -> None:
    """Long work calls this often. Outside a `Background` it does nothing."""
    if (abandoned := getattr(_own, "abandoned", None)) and abandoned.is_set():
        raise CancelledError


def next_unless_abandoned(queue: SimpleQueue[T]) -> T:
    while True:
        stop_if_abandoned()
        with suppress(Empty):
            return queue.get(timeout=_SECONDS_TO_NOTICE / 5)
