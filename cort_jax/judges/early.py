"""Lets a judge on a server start on each group while others are still being sampled."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from cort_jax.background import Background


class EarlyGrading:
    """One thread grades all that waits, again and again, so the judge's limit on concurrent calls holds."""

    def __init__(self, grade: Callable[[Sequence[Any]], list[Any]]) -> None:
        self._grade, self._lock = grade, threading.Lock()
        self._futures: dict[str, Future[Any]] = {}
        self._waiting: list[tuple[Any, Future[Any]]] = []
        self._worker: Background[None] | None = None

    def start(self, cases: Sequence[Any]) -> list[Future[Any]]:
        with self._lock:
            for case in cases:
                if repr(case) not in self._futures:
                    self._futures[repr(case)] = future = Future[Any]()
                    self._waiting.append((case, future))
            if self._waiting and not self._worker:
                waiting = self._waiting
                self._worker = Background(lambda: self._work(waiting), "cort-judging")
            return [self._futures[repr(case)] for case in cases]

    def collect(self, cases: Sequence[Any]) -> list[Any]:
        """What `grade` gives. It starts any cases that were not started."""
        if not self._futures:
            return self._grade(cases)
        results = [future.result() for future in self.start(cases)]
        with self._lock:
            for case in cases:
                self._futures.pop(repr(case), None)
        return results

    def abandon(self) -> None:
        with self._lock:
            self._waiting.clear()
            worker, self._worker, self._futures, self._waiting = self._worker, None, {}, []
        if worker:
            worker.abandon()

    def _work(self, waiting: list[tuple[Any, Future[Any]]]) -> None:
        while True:
            with self._lock:
                taken, waiting[:] = waiting[:], []
                if not taken:
                    self._worker = None if waiting is self._waiting else self._worker
                    return
            try:
                for (_, future), result in zip(taken, self._grade([case for case, _ in taken]), strict=True):
                    future.set_result(result)
            except Exception as error:
                for _, future in taken:
                    future.set_exception(error)
