"""Runs a user's tools beside the sampler, each call within a time limit.

Plain functions run one at a time, in order and on one thread, so they need no locks and may keep objects
that belong to a thread, such as SQLite's. `async` functions run together on one event loop.
Whoever waits for a call keeps the time, so no call needs a thread of its own.
"""

import inspect
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from cort_jax.background import stop_if_abandoned
from cort_jax.terminal import warn
from cort_jax.time_limit import Overdue, TimeLimit
from cort_jax.tools.threads import EventLoop, Job, Worker

MOST_HELD_THREADS = 16
_SECONDS_FOR_A_THREAD_TO_END = 5.0
_LEAST_BLOCKED_SECONDS = 1.0
_POLL_SECONDS = 0.05


class Runner:
    """`limit` is that of the model's calls."""

    def __init__(self, limit: TimeLimit) -> None:
        self.limit = limit
        self._jobs = SimpleQueue[Job | None]()
        self._worker = Worker(self._jobs)
        self._held: list[threading.Thread] = []
        self._has_warned = False
        self._lock = threading.Lock()  # under a lag, two threads wait
        weakref.finalize(self, self._jobs.put, None)

    @property
    def threads(self) -> tuple[threading.Thread, threading.Thread]:
        """Those that run calls now. An environment may hold objects that belong to them."""
        return self._worker.thread, EventLoop.get().thread

    def submit(self, call: Callable[[], Any], title: str, limit: TimeLimit | None = None) -> Job:
        """`title` names it in messages, as in "the tool 'search'"."""
        job = Job(call, title, limit or self.limit)
        if inspect.iscoroutinefunction(call):
            EventLoop.submit(job)
        else:
            self._jobs.put(job)
        return job

    def wait(self, job: Job) -> Future[Any]:
        """Its future, once that has a result, an exception or `TimedOut`. Ctrl-C cancels it."""
        try:
            while not job.future.done():
                with suppress(TimeoutError):
                    job.future.exception(_POLL_SECONDS)
                stop_if_abandoned()
                self._keep_time(job)
        finally:
            job.future.cancel()
        return job.future

    def _keep_time(self, awaited: Job) -> None:
        with self._lock:
            for job in (awaited, self._worker.job):
                if job and not job.future.done():
                    job.limit.notice(job.title, job.seconds_run)
            if awaited.is_overdue:
                awaited.expire()
            if late := self._worker.retire_if_held():
                late.expire()
                try:
                    self._leave_behind(self._worker.thread, f"{late.title} ran past its time limit")
                finally:
                    self._worker = Worker(self._jobs)
            blocked_seconds = max(self.limit.seconds, _LEAST_BLOCKED_SECONDS)
            if thread := EventLoop.retire_if_blocked(awaited, blocked_seconds):
                self._leave_behind(thread, "an `async` function blocked the event loop")

    def _leave_behind(self, thread: threading.Thread, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"A call is left running, since {cause}. Later calls take a new thread, "
                "where objects that belong to the old one, such as SQLite's, may fail."
            )
        self._held.append(thread)
        deadline = time.monotonic() + _SECONDS_FOR_A_THREAD_TO_END
        while True:
            self._held = [each for each in self._held if each.is_alive()]
            if len(self._held) < MOST_HELD_THREADS:
                return
            if time.monotonic() > deadline:
                raise Overdue(
                    f"{len(self._held)} calls that timed out are still running, the last since {cause}. "
                    "Python cannot stop a thread. Give that work a time-out of its own, or a subprocess."
                )
            time.sleep(_POLL_SECONDS)
