"""Names a long wait for a user's code, and interrupts code that runs on the calling thread past its limit."""

import ctypes
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from cort_jax.errors import TrainingError
from cort_jax.stopping import Stopping
from cort_jax.terminal import warn

T = TypeVar("T")

_FIRST_NOTICE_SECONDS = 30.0
_SECONDS_BETWEEN_INTERRUPTS = 1.0
_MOST_INTERRUPTS = 30
_SIGNAL = signal.SIGVTALRM  # users' code, such as math-verify, needs SIGALRM for itself


class Overdue(TrainingError):
    """A user's code, which the run cannot go on without, ran past its limit."""


class _Interrupt(KeyboardInterrupt):
    """`except Exception` and asyncio let it pass, as they do Ctrl-C."""


class TimeLimit:
    """`setting` is the config key that holds `seconds`, if one does."""

    def __init__(self, seconds: float, setting: str | None = None) -> None:
        self.seconds = seconds
        self._setting = setting
        self._patience = defaultdict[str, float](lambda: _FIRST_NOTICE_SECONDS)

    def notice(self, title: str, waited: float) -> None:
        """Names a long wait. The next must be twice as long, so slow code is not named each step."""
        if waited >= self._patience[title]:
            self._patience[title] = 2 * waited
            limit = f"{self._setting}={self.seconds:g}" if self._setting else f"{self.seconds:,g} seconds"
            warn(f"Still waiting for {title} after {waited:,.0f} seconds. The limit is {limit}.")

    def overdue(self, title: str, place: str = "") -> Overdue:
        subject = f"{place}: {title}" if place else title[0].upper() + title[1:]
        other_cure = f", or raise {self._setting}" if self._setting else ""
        return Overdue(
            f"{subject} did not return within {self.seconds:g} seconds. "
            f"Look for what it waits for, such as a lock or a server{other_cure}."
        )

    def call(self, function: Callable[[], T], title: str, place: str = "") -> T:
        """Runs it on this thread. Raises `Overdue` even if it catches the interrupt and returns."""
        return self._under(_Watch(self, title, place), function)

    def map(self, function: Callable[[str, Any], T], items: Iterable[tuple[str, Any]], title: str) -> list[T]:
        """`call` on each `(place, item)`, under one watch: a thread for each would take longer than most."""
        watch = _Watch(self, title, "")

        def timed(place: str, item: Any) -> T:
            if watch.has_interrupted:  # the last call caught it
                raise _Interrupt
            watch.place = place
            watch.started = time.monotonic()
            return function(place, item)

        return self._under(watch, lambda: [timed(place, item) for place, item in items])

    def _under(self, watch: "_Watch", function: Callable[[], T]) -> T:
        try:
            try:
                watch.start()
                result = function()
            finally:
                watch.is_over = True
        except (Exception, _Interrupt) as error:
            if watch.has_interrupted:
                raise self.overdue(watch.title, watch.place) from error
            raise
        finally:
            watch.end()
        if watch.has_interrupted:
            raise self.overdue(watch.title, watch.place)
        return result


class _Watch:
    """Interrupts the thread that made it, again and again, from the deadline until it is over."""

    def __init__(self, limit: TimeLimit, title: str, place: str) -> None:
        self.is_over = False
        self.has_interrupted = False
        self._limit = limit
        self.title = title
        self.place = place
        self.started = time.monotonic()
        self._caller = threading.get_ident()
        self._on_main = threading.current_thread() is threading.main_thread()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="cort-time-limit", daemon=True)
        self._previous: tuple[Any, tuple[float, float]] | None = None

    def start(self) -> None:
        if self._on_main:
            handler = signal.signal(_SIGNAL, self._handle)
            # A regular expression that never ends lets no other thread run, but this timer reaches it.
            timer = signal.setitimer(signal.ITIMER_VIRTUAL, self._limit.seconds, _SECONDS_BETWEEN_INTERRUPTS)
            self._previous = handler, timer
        self._thread.start()

    def end(self) -> None:
        self._ended.set()
        try:
            if self._thread.is_alive():
                self._thread.join()  # first, so that no signal of its own meets the default handler
        finally:
            if self._previous:
                handler, timer = self._previous
                signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
                signal.signal(_SIGNAL, signal.SIG_DFL if handler is None else handler)

    def _handle(self, *_: Any) -> None:
        if not self.is_over and time.monotonic() - self.started >= self._limit.seconds:
            self.has_interrupted = True
            raise _Interrupt

    def _watch(self) -> None:
        interrupts = 0
        while not self._ended.wait(min(self._limit.seconds, _SECONDS_BETWEEN_INTERRUPTS)):
            waited = time.monotonic() - self.started
            self._limit.notice(self.title, waited)
            if waited < self._limit.seconds or self.is_over:
                continue
            interrupts += 1
            if interrupts == _MOST_INTERRUPTS:
                warn(f"{self._limit.overdue(self.title)} It cannot be interrupted.")
                if self._on_main and Stopping.listening:
                    signal.pthread_kill(self._caller, signal.SIGTERM)  # the run is saved from another thread
            elif self._on_main:
                signal.pthread_kill(self._caller, _SIGNAL)
            else:  # signals reach only the main thread; this is raised at the next line of Python
                self.has_interrupted = True
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._caller), ctypes.py_object(_Interrupt)
                )
