"""The threads that run users' calls: one for plain functions, and one with an event loop for `async` ones.

Python cannot stop a thread. One that a call holds past its limit is retired, and ends if that call does.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from cort_jax.time_limit import TimeLimit
from cort_jax.user_code import exits_as_errors


class TimedOut(Exception):
    """A call took too long. A plain function may still be running."""


class Job:
    """One call. Its time counts from `started`, when its turn comes. `future.cancel()` gives it up."""

    def __init__(self, call: Callable[[], Any], title: str, limit: TimeLimit) -> None:
        self.call = call
        self.title = title
        self.limit = limit
        self.future = Future[Any]()
        self.started: float | None = None

    @property
    def seconds_run(self) -> float:
        started = self.started
        return 0.0 if started is None else time.monotonic() - started

    @property
    def is_overdue(self) -> bool:
        return self.seconds_run > self.limit.seconds

    def expire(self) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(TimedOut(f"The call took over {self.limit.seconds:g} seconds."))

    def settle(self, result: Any = None, error: BaseException | None = None) -> None:
        """A late call has timed out even if nobody was waiting, so the sampler's speed changes no result."""
        if self.is_overdue:
            self.expire()
        with suppress(InvalidStateError):
            if error is None:
                self.future.set_result(result)
            else:
                self.future.set_exception(error)


class Worker:
    """Runs the plain functions of a queue in order, until it takes a None."""

    def __init__(self, jobs: SimpleQueue[Job | None]) -> None:
        self.job: Job | None = None
        self._jobs = jobs
        self._is_retired = False
        self._lock = threading.Lock()
        self.thread = threading.Thread(target=self._work, name="cort-tools", daemon=True)
        self.thread.start()

    def retire_if_held(self) -> Job | None:
        """The job that holds it, if that is overdue."""
        with self._lock:
            if self.job is None or not self.job.is_overdue:
                return None
            self._is_retired = True
            return self.job

    def _work(self) -> None:
        while not self._is_retired and (job := self._jobs.get()):
            if not job.future.done():
                self._run(job)
            del job  # or its environment would be kept

    def _run(self, job: Job) -> None:
        job.started = time.monotonic()
        self.job = job
        result: Any = None
        failure: BaseException | None = None
        try:
            with exits_as_errors():
                result = job.call()
                result = list(result) if inspect.isgenerator(result) else result
        except BaseException as error:
            failure = error
        with self._lock:
            self.job = None
        if inspect.isawaitable(result) or inspect.isasyncgen(result):  # as from a plain decorator
            job.call = lambda: result
            job.started = None
            EventLoop.submit(job)
        else:
            job.settle(result, failure)


class EventLoop:
    """Runs `async` functions together. A process has one at a time, since clients bind to their loop."""

    current: "EventLoop | None" = None
    _lock = threading.RLock()

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._unstarted: dict[Job, None] = {}
        self._last_moved = time.monotonic()
        self.thread = threading.Thread(target=self._work, name="cort-async-tools", daemon=True)
        self.thread.start()

    @classmethod
    def get(cls) -> "EventLoop":
        with cls._lock:
            if cls.current is None:
                cls.current = cls()
            return cls.current

    @classmethod
    def submit(cls, job: Job) -> None:
        with cls._lock:
            loop = cls.get()
            if not loop._unstarted:
                loop._last_moved = time.monotonic()
            loop._unstarted[job] = None
            asyncio.run_coroutine_threadsafe(loop._run(job), loop._loop)

    @classmethod
    def retire_if_blocked(cls, waiting: Job, seconds: float) -> threading.Thread | None:
        """If no job has started or ended for so long, a new loop takes over. Returns the old thread."""
        with cls._lock:
            old = cls.get()
            if waiting not in old._unstarted or time.monotonic() - old._last_moved < seconds:
                return None
            cls.current = cls()
            for job in old._unstarted:
                cls.submit(job)
            old._unstarted.clear()
            old._loop.call_soon_threadsafe(old._loop.stop)
            return old.thread

    def _work(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # it cancels what is left, and closes the loop
            asyncio.set_event_loop(self._loop)
            while True:
                with suppress(SystemExit, KeyboardInterrupt):  # they also reach whoever awaits their task
                    self._loop.run_forever()
                    return

    async def _run(self, job: Job) -> None:
        with self._lock:
            if job not in self._unstarted:
                return  # a new loop has it
            del self._unstarted[job]
            job.started = self._last_moved = time.monotonic()
        if job.future.done():
            return
        task = asyncio.current_task()
        timer = self._loop.call_later(job.limit.seconds, job.expire)
        job.future.add_done_callback(lambda _: self._cancel(task))
        result: Any = None
        failure: BaseException | None = None
        try:
            with exits_as_errors():
                result = job.call()
                while inspect.isawaitable(result):
                    result = await result
                result = [item async for item in result] if inspect.isasyncgen(result) else result
        except BaseException as error:
            failure = error
        timer.cancel()
        self._last_moved = time.monotonic()
        job.settle(result, failure)

    def _cancel(self, task: "asyncio.Task[Any] | None") -> None:
        if task and not task.done():
            with suppress(RuntimeError):  # a retired loop may have closed
                self._loop.call_soon_threadsafe(task.cancel)
