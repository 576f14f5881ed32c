"""Runs `async` reward functions on the calling thread, where a plain function would run.

Only the main thread can set an alarm, which math-verify and many sandboxes use as their time limit.
"""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

_CANCEL_SECONDS = 0.5
_WAKE_SECONDS = 1.0
_one_thread_at_a_time = threading.RLock()


def await_together(
    waiting: Mapping[str, Awaitable[Any]], limited: Callable[[str, Callable[[], None]], None]
) -> dict[str, Any]:
    """Each one's result, or the exception that it raised. `limited(name, wait)` keeps the time for one."""
    with _one_thread_at_a_time, _callers_loop_set_aside():
        loop = _event_loop()
        tasks = {name: asyncio.ensure_future(each, loop=loop) for name, each in waiting.items()}
        together = asyncio.gather(*tasks.values(), return_exceptions=True)
        try:
            for name, task in tasks.items():
                limited(name, functools.partial(_run_until_done, loop, task))
            _run_until_done(loop, together)
        except BaseException:
            for task in tasks.values():
                task.cancel()
            loop.run_until_complete(asyncio.wait([together], timeout=_CANCEL_SECONDS))
            raise
    return dict(zip(waiting, together.result(), strict=True))


def _run_until_done(loop: asyncio.AbstractEventLoop, task: asyncio.Future[Any]) -> None:
    """Wakes now and then, since only the main thread can be interrupted in its sleep."""
    while not task.done():
        with suppress(SystemExit):  # it leaves the loop, but also reaches whoever awaits its task
            loop.run_until_complete(asyncio.wait([task], timeout=_WAKE_SECONDS))


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for all steps, since clients bind to theirs."""
    return asyncio.new_event_loop()


@contextmanager
def _callers_loop_set_aside() -> Iterator[None]:
    """A notebook calls from a loop of its own, and a thread may run only one.

    Despite their underscores, asyncio exports these functions, for those who implement loops and tasks.
    """
    outer = asyncio._get_running_loop()
    task = asyncio.current_task(outer) if outer else None
    if task:
        asyncio._leave_task(task.get_loop(), task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer)
        if task:
            asyncio._enter_task(task.get_loop(), task)
