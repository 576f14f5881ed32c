"""A run's tools and environments, in the forms that TRL's `tools` and `environment_factory` take."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeAlias

from transformers.utils import get_json_schema

from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest
from cort_jax.tools.runner import Runner
from cort_jax.user_code import function_name, reporting_errors

Tool: TypeAlias = Callable[..., Any]
Factory: TypeAlias = Callable[[], Any]


class Toolbox:
    """`factories` is one function that makes environments, or a dict of them by the rows' `environment`."""

    def __init__(
        self, tools: Sequence[Tool], factories: Factory | Mapping[str, Factory] | None, seconds: float
    ) -> None:
        self.runner, self._tools = Runner(seconds), list(tools)
        self._by_name = isinstance(factories, Mapping)
        self._factories: dict[Any, Any] = (
            dict(factories) if isinstance(factories, Mapping) else {None: factories} if factories else {}
        )
        for each in (*self._tools, *self._factories.values()):
            if not callable(each):
                raise UserError(f"A tool or an environment's factory must be a function, not {each!r:.60}.")
        first = {name: self._make(name) for name in self._factories}
        # By the runner's thread too, since an environment may hold objects that belong to one.
        self._idle = defaultdict(list, {(name, 1): [environment] for name, environment in first.items()})
        self._schemas = {
            name: _schemas(self.tools_of(each)) for name, each in (first or {None: None}).items()
        }
        rewarding = dict.fromkeys(type(each) for each in first.values() if hasattr(each, "get_reward"))
        self.reward_functions = list(map(self._reward_function, rewarding))

    @property
    def has_environments(self) -> bool:
        return bool(self._factories)

    def schemas(self, row: Row) -> list[dict[str, Any]]:
        return self._schemas[self._environment_name(row)]

    def offered_in(self, row: Row) -> Row:
        """The row as the chat template needs it. An environment may supply all of the prompt."""
        prompt = "" if row.prompt is None and self.has_environments else row.prompt
        return replace(row, prompt=prompt, targets={**row.targets, "tools": self.schemas(row)})

    def tools_of(self, environment: Any) -> list[Tool]:
        """With the environment's public methods. They are listed on its class, so that no property runs."""
        names = [name for name, _ in inspect.getmembers(type(environment), inspect.isfunction)]
        own = [name for name in names if not name.startswith("_") and name not in ("reset", "get_reward")]
        return [*self._tools, *(getattr(environment, name) for name in own)]

    def begin(self, row: Row) -> tuple[Any, str]:
        """An environment that is reset for the row, or None; and what it adds to the prompt."""
        if not self.has_environments:
            return None, ""
        name = self._environment_name(row)
        idle = self._idle[name, self.runner.threads]
        environment = idle.pop() if idle else self._make(name)
        columns = {str(key): value for key, value in row.columns.items()}
        if self._by_name:
            del columns["environment"]
        with reporting_errors(f"{row.place}: {type(environment).__name__}.reset"):
            observation = self._start(environment.reset, **columns).result()
        if not isinstance(observation, str | None):
            raise UserError(f"{row.place}: `reset` returned {observation!r:.60}. Return text or None.")
        return environment, observation or ""

    def take_back(self, row: Row, environment: Any, thread: int) -> None:
        """For another roll-out, once this one is scored."""
        self._idle[self._environment_name(row), thread].append(environment)

    def _start(self, function: Callable[..., Any], /, **arguments: Any) -> Future[Any]:
        """With no time limit, since the run could not go on without the result."""
        return self.runner.submit(functools.partial(function, **arguments), limited=False)

    def _environment_name(self, row: Row) -> Any:
        if self._by_name and (name := row.get("environment")) not in list(self._factories):
            hint = suggest(str(name), map(str, self._factories))
            raise UserError(f"{row.place}: its `environment` is {name!r:.60}, which has no factory. {hint}")
        return row["environment"] if self._by_name else None

    def _make(self, name: Any) -> Any:
        factory = self._factories[name]
        with reporting_errors(f"The environment's factory '{function_name(factory)}'"):
            environment = self._start(factory).result()
        if not callable(getattr(environment, "reset", None)):
            raise UserError(f"The environment {type(environment).__name__} needs a method `reset`. Add one.")
        return environment

    def _reward_function(self, kind: Any) -> Callable[..., Any]:
        def get_reward(environments: Sequence[Any], **_: Any) -> list[Any]:
            calls = [self._start(each.get_reward) if type(each) is kind else None for each in environments]
            return [call and call.result() for call in calls]

        get_reward.__name__ = kind.__name__
        return get_reward


def _schemas(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    names = list(map(function_name, tools))
    for name in {name for name in names if names.count(name) > 1}:
        raise UserError(f"Two tools are named '{name}'. Rename one.")
    schemas = []
    for name, tool in zip(names, tools, strict=True):
        try:
            schemas.append(get_json_schema(tool))
        except Exception as error:  # it raises several kinds
            raise UserError(
                f"The tool '{name}' cannot be described to the model ({error}). "
                "Give it type hints, and a docstring with an `Args:` section."
            ) from error
    return schemas
