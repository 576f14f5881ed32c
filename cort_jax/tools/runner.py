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

from cort_jax.user_code import exits_as_errors


class TimeLimit(Exception):
    """A call took too long. Python cannot stop a thread, so a plain function may still be running."""


class Runner:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._calls = seconds, SimpleQueue[tuple[Callable[[], Any], Future[Any]]]()
        self._start_thread()

    def submit(self, function: Callable[..., Any], /, **arguments: Any) -> Future[Any]:
        """The time limit counts from when the call starts."""
        future, call = Future[Any](), functools.partial(function, **arguments)
        if inspect.iscoroutinefunction(function):
            asyncio.run_coroutine_threadsafe(self._await(call, future), _event_loop())
        else:
            self._calls.put((call, future))
        return future

    def _start_thread(self) -> None:
        threading.Thread(target=self._work, name="cort-tools", daemon=True).start()

    def _work(self) -> None:
        while True:
            call, future = self._calls.get()
            timer = self._timer(future, then=self._start_thread)
            try:
                with exits_as_errors():
                    settle = functools.partial(future.set_result, call())
            except BaseException as error:
                settle = functools.partial(future.set_exception, error)
            timer.cancel()
            if not _first_to(settle):
                return  # another thread has taken over

    async def _await(self, call: Callable[[], Any], future: Future[Any]) -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        timer = self._timer(future, then=lambda: loop.call_soon_threadsafe(task.cancel))
        try:
            with exits_as_errors():
                _first_to(functools.partial(future.set_result, await call()))
        except Exception as error:
            _first_to(functools.partial(future.set_exception, error))
        timer.cancel()

    def _timer(self, future: Future[Any], then: Callable[[], Any]) -> threading.Timer:
        def expire() -> None:
            late = TimeLimit(f"The call took over {self._seconds:g} seconds.")
            if _first_to(functools.partial(future.set_exception, late)):
                then()

        timer = threading.Timer(self._seconds, expire)
        timer.daemon = True
        timer.start()
        return timer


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
