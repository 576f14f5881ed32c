"""The errors that commands print without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Its message names the place and the cure. Commands print it and exit with status 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all when none is near."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


class TrainingError(RuntimeError):
    """A run cannot go on, though its input was valid. Commands print it and exit with status 1."""
