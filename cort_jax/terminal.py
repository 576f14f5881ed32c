"""The one place that prints. Text from rows, models and exceptions cannot steer the terminal from here."""

import functools
import logging
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import TextIO

# Every control character but tab and newline, and the marks that reverse the direction of later text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with each control character spelled out, as in `\\x1b`."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "", file: TextIO | None = None, end: str = "\n") -> None:
    """Prints a line, to stdout by default. Characters that the stream cannot encode are spelled out too."""
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"
    shown = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    print(shown, file=file, end=end, flush=True)


def warn(text: str) -> None:
    """Warns through the logger `cort_jax`, which prints to stderr."""
    _log.warning(text)


warn_once = functools.cache(warn)  # for what a process meets again with each model that it loads


@contextmanager
def without_warnings() -> Iterator[None]:
    """For a first look at input whose full reading will give the same warnings."""
    disabled = _log.disabled
    _log.disabled = True
    try:
        yield
    finally:
        _log.disabled = disabled


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}", sys.stderr)


_log = logging.getLogger("cort_jax")
_log.addHandler(_StderrHandler())
_log.propagate = False  # Orbax gives the root logger a handler, which would print each warning again


class PrintableLogRecord(logging.LogRecord):
    """For `logging.setLogRecordFactory`, which reaches every library's logger."""

    def getMessage(self) -> str:
        return printable(super().getMessage())


def print_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """For `sys.excepthook`."""
    say("".join(traceback.format_exception(kind, error, trace)).rstrip("\n"), sys.stderr)
