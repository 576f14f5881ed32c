"""Reports what is wrong with rows by kind, so that a thousand alike take a few lines."""

import re
import traceback
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cort_jax.errors import UserError
from cort_jax.terminal import warn

_SHOWN_OF_A_KIND = 5
# Under `listing_bad_rows`, the distinct messages of each kind, in the order in which they arose.
_found: ContextVar[dict[Hashable, dict[str, None]] | None] = ContextVar("bad_rows", default=None)


@contextmanager
def checking_row(place: str | None = None) -> Iterator[None]:
    """Surrounds the work on one row. `place` is put before the message of a `UserError` that it raises.

    Under `listing_bad_rows` that error is recorded, and the program goes on after the block.
    """
    try:
        yield
    except UserError as error:
        message = f"{place}: {error}" if place else str(error)
        if (found := _found.get()) is not None:
            found.setdefault(_kind(error), {})[message] = None
        elif place:
            raise UserError(message) from None
        else:
            raise


@contextmanager
def naming_place(place: str) -> Iterator[None]:
    """Puts `place` before the message of a `UserError`. Unlike `checking_row`, it always raises that."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def list_bad_rows(problems: Iterable[tuple[Hashable, str]]) -> bool:
    """Under `listing_bad_rows`, records `(kind, message)` pairs. Elsewhere it returns False."""
    if (found := _found.get()) is not None:
        for kind, message in problems:
            found.setdefault(kind, {})[message] = None
    return found is not None


@contextmanager
def listing_bad_rows() -> Iterator[None]:
    """Passes over bad rows, and at the end raises one error with the count and first few of each kind."""
    found: dict[Hashable, dict[str, None]] = {}
    outer, ending = _found.set(found), []
    try:
        yield
    except UserError:
        if not found:
            raise
        # The error may only follow from the rows that were passed over, as "it has no rows" does.
        ending = ["\nThe check could go no further. Correct these rows and run it again."]
    finally:
        _found.reset(outer)
    if found:
        lines = [f"the rows have {_counted(sum(map(len, found.values())), 'mistake')}."]
        for messages in map(list, found.values()):
            lines.append(f"\n{_counted(len(messages), 'row')} like this:")
            lines += [f"  {message}" for message in messages[:_SHOWN_OF_A_KIND]]
            if len(messages) > _SHOWN_OF_A_KIND:
                lines.append(f"  and {len(messages) - _SHOWN_OF_A_KIND:,} more")
        raise UserError("\n".join([*lines, *ending]))


def warn_about_rows(remarks: Iterable[tuple[str, str]]) -> None:
    """Takes `(place, remark)` pairs, and logs each remark once, with its first row and its count."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for place, remark in remarks:
        places[remark][place] = None
    for remark, (first, *others) in places.items():
        more = f" and {_counted(len(others), 'more row')}" if others else ""
        warn(f"{first}{more}: {remark}")


def _kind(error: UserError) -> Hashable:
    """Two errors are of one kind if one line of code raised them about one field."""
    while isinstance(error.__context__, UserError):
        error = error.__context__
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return frame.f_code, line, *re.findall(r"`(\w+)", str(error))[:1]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
