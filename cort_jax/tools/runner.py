"""Runs a user's tools beside the sampler, each call within a time limit.

Plain functions run one at a time, in order and on one thread, so they need no locks and may keep objects
that belong to a thread, such as SQLite's. `async` functions run together on one event loop.
"""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from cort_jax.terminal import warn
from cort_jax.user_code import exits_as_errors


class TimeLimit(Exception):
    """A call took too long. Python cannot stop a thread, so a plain function may still be running."""


class Runner:
    """`threads` counts those that have run plain functions. A call past its limit holds on to its own."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self.threads = seconds, 0
        self._calls = SimpleQueue[tuple[Callable[[], Any], Future[Any], bool]]()
        self._start_thread()

    def submit(self, call: functools.partial[Any], *, limited: bool = True) -> Future[Any]:
        """A plain function's time limit counts from when its turn comes."""
        future = Future[Any]()
        if not inspect.iscoroutinefunction(call):
            self._calls.put((call, future, limited))
            return future
        running = asyncio.run_coroutine_threadsafe(_await(call, future), _event_loop())
        if limited:
            self._limit(future, then=running.cancel)
        return future

    def _start_thread(self) -> None:
        if self.threads == 1:
            warn(
                "A tool ran past rollout.tool_seconds and is left running. Later calls take a new thread, "
                "where objects that belong to the old one, such as SQLite's, may fail."
            )
        self.threads += 1
        threading.Thread(target=self._work, name="cort-tools", daemon=True).start()

    def _work(self) -> None:
        while True:
            call, future, limited = self._calls.get()
            if limited:
                self._limit(future, then=self._start_thread)
            try:
                with exits_as_errors():
                    settle = functools.partial(future.set_result, call())
            except BaseException as error:
                settle = functools.partial(future.set_exception, error)
            if not _first_to(settle):
                return  # another thread has taken over

    def _limit(self, future: Future[Any], then: Callable[[], Any]) -> None:
        def expire() -> None:
            late = TimeLimit(f"The call took over {self._seconds:g} seconds.")
            if _first_to(functools.partial(future.set_exception, late)):
                then()

        timer = threading.Timer(self._seconds, expire)
        timer.daemon = True
        timer.start()
        future.add_done_callback(lambda _: timer.cancel())


async def _await(call: Callable[[], Any], future: Future[Any]) -> None:
    try:
        with exits_as_errors():
            _first_to(functools.partial(future.set_result, await call()))
    except Exception as error:
        _first_to(functools.partial(future.set_exception, error))


def _first_to(settle: Callable[[], None]) -> bool:
    """A call and its timer race to settle one future."""
    with suppress(InvalidStateError):
        settle()
        return True
    return False


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for all calls, since clients bind to theirs."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="cort-async-tools", daemon=True).start()
    return loop
