"""A run's tools, environments or agent. `tools` and `environment_factory` also take what TRL's do."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from transformers.utils import get_json_schema

from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest
from cort_jax.time_limit import TimeLimit
from cort_jax.tools.environment import Environment
from cort_jax.tools.runner import Runner
from cort_jax.tools.threads import Job, TimedOut
from cort_jax.user_code import function_name, private_copy, reporting_errors

Tool: TypeAlias = Callable[..., Any]
Factory: TypeAlias = Callable[[], Any]

_ENVIRONMENT_TIME = 10  # in limits of a call. An environment may have to start a container or run tests


class Toolbox:
    """`factories` is one function that makes environments, or a dict of them by the rows' `environment`.

    `seconds` limits the model's calls, and `environment_seconds` the rest of the user's code.
    """

    def __init__(
        self,
        tools: Sequence[Tool],
        factories: Factory | Mapping[str, Factory] | None,
        seconds: float,
        environment_seconds: float | None = None,
        agent: Callable[..., Any] | None = None,
    ) -> None:
        self.agent = agent
        self.runner = Runner(TimeLimit(seconds, "rollout.tool_seconds"))
        self.limit = TimeLimit(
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
        if agent:
            _check_agent(agent)
        first = {name: self._make(name) for name in self._factories}
        self._idle = {name: [environment] for name, environment in first.items()}
        self._idle_threads = self.runner.threads
        self._schemas = {
            name: _schemas(self.tools_of(each)) for name, each in (first or {None: None}).items()
        }
        rewarding = dict.fromkeys(type(each) for each in first.values() if hasattr(each, "get_reward"))
        self.reward_functions = [_reward_function(kind, self.runner, self.limit) for kind in rewarding]
        conversing = [type(each) for each in first.values() if isinstance(each, Environment)]
        self.has_conversations = bool(conversing)
        self.has_tools = any(self._schemas.values()) or len(conversing) < len(first)
        if conversing or agent:
            self.reward_functions.append(_own_rewards(function_name(agent or conversing[0])))

    @property
    def has_environments(self) -> bool:
        """Whether the user's code begins each roll-out from the row's columns, as an agent does too."""
        return bool(self._factories or self.agent)

    def schemas(self, row: Row) -> list[dict[str, Any]]:
        return self._schemas[self._environment_name(row)]

    def offered_in(self, row: Row) -> Row:
        """The row as the chat template needs it. An environment may supply all of the prompt."""
        prompt = "" if row.prompt is None and self.has_environments else row.prompt
        return replace(row, prompt=prompt, targets={**row.targets, "tools": self.schemas(row)})

    def tools_of(self, environment: Any) -> list[Tool]:
        """With the environment's public methods. They are listed on its class, so that no property runs."""
        if isinstance(environment, Environment):
            return self._tools
        names = [name for name, _ in inspect.getmembers(type(environment), inspect.isfunction)]
        own = [name for name in names if not name.startswith("_") and name not in ("reset", "get_reward")]
        return [*self._tools, *(getattr(environment, name) for name in own)]

    def begin(self, row: Row, count: int) -> list[tuple[Any, Any]]:
        """For each of `count` roll-outs, an environment that is reset for the row, and what `reset` returned.

        Both are None if the run has no environments.
        """
        if not self._factories:
            return [(None, None)] * count
        name = self._environment_name(row)
        if self._idle_threads != self.runner.threads:
            self._idle = {key: [] for key in self._factories}
            self._idle_threads = self.runner.threads
        idle = self._idle[name]
        environments = [idle.pop() if idle else self._make(name) for _ in range(count)]
        columns = {str(key): value for key, value in row.columns.items()}
        if self._by_name:
            del columns["environment"]
        jobs = [self.call_method(each, "reset", **private_copy(columns)) for each in environments]
        with reporting_errors(f"{row.place}: {jobs[0].title}"):
            observations = _needed_results(self.runner, jobs, row.place)
        return list(zip(environments, observations, strict=True))

    def call_method(self, environment: Any, name: str, /, *arguments: Any, **named: Any) -> Job:
        """Starts one of an environment's own methods."""
        call = functools.partial(getattr(environment, name), *arguments, **named)
        return self.runner.submit(call, f"{type(environment).__name__}.{name}", self.limit)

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
            environment = _needed_result(self.runner, self.runner.submit(factory, f"the {title}", self.limit))
        if not callable(getattr(environment, "reset", None)):
            raise UserError(f"The environment {type(environment).__name__} needs a method `reset`. Add one.")
        if isinstance(environment, Environment):
            _check_conversation(type(environment))
        return environment


def _check_conversation(kind: type[Environment]) -> None:
    if kind.step is Environment.step:
        raise UserError(f"The environment {kind.__name__} needs a method `step(self, reply)`. Add one.")
    if hasattr(kind, "get_reward"):
        raise UserError(f"{kind.__name__}.get_reward would not be called. Return the reward from `step`.")


def _check_agent(agent: Any) -> None:
    try:
        inspect.signature(agent).bind("row", "base_url", "api_key")
    except TypeError:
        raise UserError(
            f"An agent must be a function of (row, base_url, api_key), and {agent!r:.60} is not."
        ) from None


def _own_rewards(name: str) -> Callable[..., Any]:
    """The reward function that reports what an environment's steps, or an agent, returned."""

    def returned(returned_rewards: list[float | None], **_: Any) -> list[float | None]:
        return returned_rewards

    returned.__name__ = name
    return returned


def _needed_result(runner: Runner, job: Job, place: str = "") -> Any:
    """The run cannot go on without it."""
    try:
        return runner.wait(job).result()
    except TimedOut:
        raise job.limit.overdue(job.title, place) from None


def _needed_results(runner: Runner, jobs: Sequence[Job | None], place: str = "") -> list[Any]:
    """None where there is no job. If one fails, the rest are given up."""
    try:
        return [job and _needed_result(runner, job, place) for job in jobs]
    finally:
        for job in filter(None, jobs):
            job.future.cancel()


def _reward_function(kind: Any, runner: Runner, limit: TimeLimit) -> Callable[..., Any]:
    title = f"{kind.__name__}.get_reward"

    def get_reward(environments: Sequence[Any], **_: Any) -> list[Any]:
        jobs = [
            runner.submit(each.get_reward, title, limit) if type(each) is kind else None
            for each in environments
        ]
        return _needed_results(runner, jobs)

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
