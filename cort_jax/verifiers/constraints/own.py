"""Users' own checkers: functions of a response's text and of a criterion's arguments."""

import copy
import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from cort_jax.errors import UserError, suggest
from cort_jax.terminal import warn
from cort_jax.time_limit import Overdue, TimeLimit
from cort_jax.user_code import exits_as_errors, load_function, load_object, private_copy
from cort_jax.verifiers.constraints.registry import CHECKERS, Test

CHECKER_SECONDS = 60.0
_MOST_OVERDUE_CALLS = 3  # of a checker that has never returned


class OwnChecker:
    """An argument is matched to its parameter in any case, and converted to that parameter's annotation."""

    def __init__(self, name: str, test: Test) -> None:
        if name in CHECKERS:
            if CHECKERS[name].benchmark == "ifeval":
                raise UserError(f"'{name}' is a built-in check. Give your checker another name.")
            _warn_of_replacing(name)
        if not callable(test) or inspect.iscoroutinefunction(test):
            raise UserError(f"The checker '{name}' must be a plain function, not {test!r:.60}.")
        try:
            parameters = list(inspect.signature(test, eval_str=True).parameters.values())
        except NameError:  # an annotation that only a type checker can resolve
            parameters = list(inspect.signature(test).parameters.values())
        if not parameters or parameters[0].kind is inspect.Parameter.VAR_KEYWORD:
            raise UserError(f"The checker '{name}' must take the response's text as its first argument.")
        named = [each for each in parameters[1:] if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self._name = name
        self.function = test
        self._limit = TimeLimit(CHECKER_SECONDS, "reward.checker_seconds")
        self._has_returned = False
        self._overdue_calls = 0
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._required = [each.name for each in named if each.default is each.empty]
        self._types = {each.name: _adapter(each) for each in named}

    def clean(self, args: Mapping[str, Any] | None) -> dict[str, Any]:
        spellings = {name.lower(): name for name in self._types}
        cleaned = {}
        for key, value in (args or {}).items():
            name = key if key in self._types else spellings.get(key.lower(), key)
            if value is None:
                continue
            if name not in self._types and not self._takes_any:
                cure = suggest(name, self._types) if self._types else "It takes none: remove it."
                raise UserError(f"'{self._name}' has no argument '{name}'. {cure}")
            try:
                cleaned[name] = self._types[name].validate_python(value) if name in self._types else value
            except ValidationError as error:
                raise UserError(
                    f"'{name}' of '{self._name}' cannot be {reprlib.repr(value)}. {error.errors()[0]['msg']}."
                ) from None
        if missing := [name for name in self._required if name not in cleaned]:
            raise UserError(f"'{self._name}' needs the argument '{missing[0]}'.")
        return cleaned

    def limited_to(self, seconds: float) -> "OwnChecker":
        limited = copy.copy(self)
        limited._limit = TimeLimit(seconds, "reward.checker_seconds")
        return limited

    def test(self, text: str, /, **args: Any) -> bool:
        """Raises `TimeoutError` for a call that runs too long, and `Overdue` if every call does."""
        call = functools.partial(self.function, text, **private_copy(args))
        try:
            with exits_as_errors():
                verdict = self._limit.call(call, f"the checker '{self._name}'")
        except Overdue as error:
            self._overdue_calls += 1
            if self._overdue_calls >= _MOST_OVERDUE_CALLS and not self._has_returned:
                raise
            raise TimeoutError(str(error)) from None
        self._has_returned = True
        if not isinstance(verdict, bool | int | np.bool_) or verdict not in (0, 1):
            raise TypeError(f"it returned {verdict!r:.60}, and must return True or False")
        return bool(verdict)


OwnCheckers: TypeAlias = Mapping[str, OwnChecker]

REGISTERED: dict[str, OwnChecker] = {}


def register_checker(name: str, checker: Callable[..., bool]) -> None:
    """Lets rows name `checker(text, **args) -> bool` as a criterion's `check`, in this process."""
    REGISTERED[name] = OwnChecker(name, checker)


def load_checkers(named: str | Mapping[str, str], seconds: float = CHECKER_SECONDS) -> OwnCheckers:
    """From `{name: "file.py:function"}`, or from the `file.py:name` of a dict of functions.

    The registered checkers are among the result, so that they get the time limit too.
    """
    if isinstance(named, str):
        table = load_object(named, "reward.checkers")
        if not isinstance(table, Mapping):
            raise UserError(
                f"reward.checkers: '{named}' must be a dict of names and functions. "
                f"For one function, write reward.checkers: {{NAME: {named}}}."
            )
    else:
        table = {name: load_function(spec, "Checker") for name, spec in named.items()}
    checkers = REGISTERED | {name: OwnChecker(name, test) for name, test in table.items()}
    return {name: checker.limited_to(seconds) for name, checker in checkers.items()}


@functools.cache  # a config's checkers are loaded several times
def _warn_of_replacing(name: str) -> None:
    warn(f"Your checker '{name}' is used in place of the built-in one. Remove or rename it to use that.")


def _adapter(parameter: inspect.Parameter) -> TypeAdapter:
    kind = parameter.annotation
    known = kind is not parameter.empty and not isinstance(kind, str)
    try:
        return TypeAdapter(kind if known else Any)
    except PydanticUserError:  # a type that it cannot convert to
        return TypeAdapter(Any)
