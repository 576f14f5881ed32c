"""The tables of built-in checks, which the modules of `checks` and `as_worded` fill."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

Test: TypeAlias = Callable[..., bool]


class Checker(NamedTuple):
    """A test of a response's text. `wording` is the template of an instruction that asks for it."""

    test: Test
    arguments: tuple[str, ...]
    wording: str
    benchmark: str


CHECKERS: dict[str, Checker] = {}


@functools.cache
def reads_prompt(test: Test) -> bool:
    return "prompt" in inspect.signature(test).parameters


def _publishes(benchmark: str, check: str, wording: str) -> Callable[[Test], Test]:
    """A test's parameters after the text are the published arguments, and `prompt` if it reads that."""

    def register(test: Test) -> Test:
        names = list(inspect.signature(test).parameters)[1:]
        arguments = tuple(name for name in names if name != "prompt")
        CHECKERS[check] = Checker(test, arguments, wording, benchmark)
        return test

    return register


ifeval = functools.partial(_publishes, "ifeval")
ifevalg = functools.partial(_publishes, "ifevalg")
ifbench = functools.partial(_publishes, "ifbench")
house = functools.partial(_publishes, "house")


# Rules that replace a published one. The first table follows our wording of a check. The second comes before
# it on a benchmark's rows, for the few checks that the benchmark's prompts word in another way.
AS_WORDED: dict[str, Test] = {}
AS_PROMPTED: dict[str, Test] = {}


def _replaces(table: dict[str, Test], *checks: str) -> Callable[[Test], Test]:
    def register(test: Test) -> Test:
        table.update(dict.fromkeys(checks, test))
        return test

    return register


as_worded = functools.partial(_replaces, AS_WORDED)
as_prompted = functools.partial(_replaces, AS_PROMPTED)


def ids_of(benchmark: str) -> list[str]:
    return sorted(check for check, checker in CHECKERS.items() if checker.benchmark == benchmark)
