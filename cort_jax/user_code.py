"""Imports the code that a config or a command line names. A data file never names any."""

import copy
import functools
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cort_jax.errors import TrainingError, UserError, suggest
from cort_jax.exiting import exit_status
from cort_jax.time_limit import TimeLimit

FUNCTION_SECONDS = 3600.0  # the limit of one call, unless a setting gives another
_PLUMBING = (f"{Path(__file__).parent}{os.sep}", "importlib", "asyncio", "concurrent", "contextlib")


class AttemptedExit(Exception):
    """Stands for its cause: `SystemExit`, or another exception that `except Exception` would miss."""


@contextmanager
def exits_as_errors() -> Iterator[None]:
    """Keeps the user's code from ending the process in silence, as `exit()` would. Ctrl-C still passes."""
    process = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != process:  # the code forked, and its child must not go on as a second trainer
            os._exit(exit_status(error))
        if isinstance(error, Exception | KeyboardInterrupt):
            raise
        raise AttemptedExit(repr(error)) from error


def load_function(spec: str, role: str) -> Callable[..., Any]:
    """`load_object`, for something to call."""
    found = load_object(spec, role)
    if not callable(found):
        raise UserError(f"{role} '{spec}' is {found!r:.60}. Name a function.")
    return found


def load_object(spec: str, role: str) -> Any:
    """Imports `file.py:name` or `module:name`. `role` opens each error, as in "Reward function"."""
    location, _, name = spec.rpartition(":")
    if not location or not name.isidentifier():
        raise UserError(f"{role} '{spec}' must be written as file.py:name or module:name.")
    path = Path(location).expanduser().resolve()
    if path.suffix == ".py" and not path.is_file():
        raise UserError(f"{role} '{spec}': {path} does not exist. Check the path.")

    def imported() -> Any:
        try:
            with exits_as_errors():
                if path.suffix == ".py":
                    return _import_file(path, path.stat().st_mtime_ns)
                _search_in(Path.cwd())
                return importlib.import_module(location)
        except Exception as error:
            raise UserError(f"{role} '{spec}': the import raised {describe_error(error)}") from error

    module = TimeLimit(FUNCTION_SECONDS).call(imported, f"the import of {location}")
    if not hasattr(module, name):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        hint = suggest(name, known) if known else "Define it there."
        raise UserError(f"{role} '{spec}': {location} has no '{name}'. {hint}")
    return getattr(module, name)


def private_copy(value: Any) -> Any:
    """For a user's function, which may change it. What cannot be copied, such as a lock, is shared."""
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if type(value) is dict:
        return {key: private_copy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(private_copy, value))
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError, copy.Error):
        return value


def function_name(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", function)  # that of a `functools.partial`
    return getattr(inner, "__name__", type(inner).__name__)


@contextmanager
def reporting_errors(
    title: str, advice: str = "", where: Callable[[BaseException], str] | None = None
) -> Iterator[None]:
    """Turns what a user's function raises into an error that starts with `title`, as in "Callback 'log'"."""
    try:
        with exits_as_errors():
            yield
    except Exception as error:
        if isinstance(error, TrainingError) or str(error).startswith("RESOURCE_EXHAUSTED"):
            raise  # the model or the device failed, not the function
        place = f" {where(error)}" if where else ""
        raise UserError(f"{title}{place} raised {describe_error(error)}. {advice}".rstrip()) from error


def describe_error(error: BaseException) -> str:
    """An exception, with the first line of the user's own code that it passed through."""
    if isinstance(error, AttemptedExit) and error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not any(part in frame.filename for part in _PLUMBING)]
    origin = f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{origin}"


@functools.cache
def _import_file(path: Path, modified: int) -> Any:
    """Runs a file once for all its functions, and again after it is edited."""
    _search_in(path.parent)
    name = f"_cort_user_{abs(hash((path, modified)))}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_in(folder: Path) -> None:
    """Lets the code import its neighbours, behind the installed packages."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
