"""A run's tools and environments, in the forms that TRL's `tools` and `environment_factory` take."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from transformers.utils import get_json_schema

from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest
from cort_jax.time_limit import TimeLimit
from cort_jax.tools.runner import Runner
from cort_jax.tools.threads import Job, TimedOut
from cort_jax.user_code import function_name, private_copy, reporting_errors

Tool: TypeAlias = Callable[..., Any]
Factory: TypeAlias = Callable[[], Any]

_ENVIRONMENT_TIME = 10  # in limits of a call. An environment may have to start a container or run tests


class Toolbox:
    """`factories` is one function that makes environments, or a dict of them by the rows' `environment`.

    `seconds` limits the model's calls, and `environment_seconds` the factories, `reset` and `get_reward`.
    """

    def __init__(
        self,
        tools: Sequence[Tool],
        factories: Factory | Mapping[str, Factory] | None,
        seconds: float,
        environment_seconds: float | None = None,
    ) -> None:
        self.runner = Runner(TimeLimit(seconds, "rollout.tool_seconds"))
        self._limit = TimeLimit(
            environment_seconds or _ENVIRONMENT_TIME * seconds, "rollout.environment_seconds"
        )
        self._tools = list(tools)
        self._by_name = isinstance(factories, Mapping)
        self._factories: dict[Any, Any] = (
            dict(factories) if isinstance(factories, Mapping) else {None: factories} if factories else {}
        )
        for each in (*self._tools, *self._factories.values()):
            if not callable(each):
                raise UserError(f"A tool or an environment's factory must be a function, not {each!r:.60}.")
        first = {name: self._make(name) for name in self._factories}
        self._idle = {name: [environment] for name, environment in first.items()}
        self._idle_threads = self.runner.threads
        self._schemas = {
            name: _schemas(self.tools_of(each)) for name, each in (first or {None: None}).items()
        }
        rewarding = dict.fromkeys(type(each) for each in first.values() if hasattr(each, "get_reward"))
        self.reward_functions = [_reward_function(kind, self.runner, self._limit) for kind in rewarding]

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
        if self._idle_threads != self.runner.threads:
            self._idle = {key: [] for key in self._factories}
            self._idle_threads = self.runner.threads
        idle = self._idle[name]
        environment = idle.pop() if idle else self._make(name)
        columns = {str(key): private_copy(value) for key, value in row.columns.items()}
        if self._by_name:
            del columns["environment"]
        title = f"{type(environment).__name__}.reset"
        job = self.runner.submit(functools.partial(environment.reset, **columns), title, self._limit)
        with reporting_errors(f"{row.place}: {title}"):
            observation = _needed_result(self.runner, job, row.place)
        if not isinstance(observation, str | None):
            raise UserError(f"{row.place}: `reset` returned {observation!r:.60}. Return text or None.")
        return environment, observation or ""

    def take_back(self, row: Row, environment: Any, threads: Any) -> None:
        """For another roll-out, once this one is scored, unless the `threads` that it ran on are retired."""
        if threads == self._idle_threads:
            self._idle[self._environment_name(row)].append(environment)

    def _environment_name(self, row: Row) -> Any:
        if self._by_name and (name := row.get("environment")) not in list(self._factories):
            hint = suggest(str(name), map(str, self._factories))
            raise UserError(f"{row.place}: its `environment` is {name!r:.60}, which has no factory. {hint}")
        return row["environment"] if self._by_name else None

    def _make(self, name: Any) -> Any:
        factory = self._factories[name]
        title = f"environment's factory '{function_name(factory)}'"
        with reporting_errors(f"The {title}"):
            environment = _needed_result(
                self.runner, self.runner.submit(factory, f"the {title}", self._limit)
            )
        if not callable(getattr(environment, "reset", None)):
            raise UserError(f"The environment {type(environment).__name__} needs a method `reset`. Add one.")
        return environment


def _needed_result(runner: Runner, job: Job, place: str = "") -> Any:
    """The run cannot go on without it."""
    try:
        return runner.wait(job).result()
    except TimedOut:
        raise job.limit.overdue(job.title, place) from None


def _reward_function(kind: Any, runner: Runner, limit: TimeLimit) -> Callable[..., Any]:
    title = f"{kind.__name__}.get_reward"

    def get_reward(environments: Sequence[Any], **_: Any) -> list[Any]:
        jobs = [
            runner.submit(each.get_reward, title, limit) if type(each) is kind else None
            for each in environments
        ]
        try:
            return [job and _needed_result(runner, job) for job in jobs]
        finally:
            for job in filter(None, jobs):
                job.future.cancel()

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
