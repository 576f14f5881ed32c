"""Users' own reward functions, called as TRL calls them."""

import functools
import inspect
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np

from cort_jax.data.rows import Prompt, Row
from cort_jax.data.wording import PromptConfig, frame, prompt_forms
from cort_jax.errors import UserError, suggest
from cort_jax.rewards.awaiting import await_together
from cort_jax.rewards.base import Group, Response, Scores, TrainerState
from cort_jax.rewards.verl import call_verl, is_verl
from cort_jax.time_limit import Overdue, TimeLimit
from cort_jax.user_code import FUNCTION_SECONDS, describe_error, exits_as_errors, private_copy

RewardFunction: TypeAlias = Callable[..., Any]

_NOT_PASSED = ("prompt", "completion", "completion_ids")
_LARGEST = float(np.finfo(np.float32).max)


@dataclass
class _Notes:
    """What a function logs about a batch."""

    metrics: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    extras: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def log_metric(self, name: str, value: float) -> None:
        self.metrics[f"logged/{name}"].append(float(value))

    def log_extra(self, column: str, values: Sequence[Any]) -> None:
        self.extras[str(column)].extend(values)

    def extras_of(self, index: int) -> dict[str, Any]:
        return {name: values[index] for name, values in self.extras.items() if index < len(values)}


class Functions:
    """Calls each function on a whole batch. The `async` ones are then awaited together."""

    def __init__(
        self,
        functions: Sequence[RewardFunction],
        prompt: PromptConfig,
        state: TrainerState,
        taken: Sequence[str],
        has_environments: bool = False,
        seconds: float = FUNCTION_SECONDS,
    ) -> None:
        self._limit = TimeLimit(seconds, "reward.function_seconds")
        self._functions: dict[str, RewardFunction] = {}
        for number, function in enumerate(functions, 1):
            if not callable(function):
                raise UserError(f"Reward function {number} must be a function, not {function!r:.60}.")
            inner = function.func if isinstance(function, functools.partial) else function
            name = getattr(inner, "__name__", type(inner).__name__)
            name = f"{name}_{number}" if name in self._functions or name in taken else name
            self._functions[name] = function
        self.names = list(self._functions)
        self._prompt, self._state, self._has_environments = prompt, state, has_environments
        self._columns: set[str] = set()

    def check_row(self, row: Row) -> None:
        self._seen_prompt(row)
        # Remembered so that a column which only some rows have is passed in every batch.
        self._columns.update(_columns(row))

    def check_arguments(self) -> None:
        """Refuses a function that needs a column which none of the checked rows has."""
        offered = self._columns | self._arguments([], _Notes()).keys()
        for name, function in self._functions.items():
            parameters = _parameters(function)
            # A decorator may add or drop arguments.
            if not parameters or is_verl(parameters) or hasattr(function, "__wrapped__"):
                continue
            if (
                not any(each.kind is each.VAR_KEYWORD for each in parameters.values())
                and offered - parameters.keys()
            ):
                raise UserError(
                    f"Reward function '{name}' is given every column. Add **kwargs to its parameters."
                )
            for key, each in parameters.items():
                named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
                if named and each.default is each.empty and key not in offered:
                    raise UserError(
                        f"Reward function '{name}' needs `{key}`, but no row has that column. "
                        f"{suggest(key, offered)}"
                    )

    def __call__(self, groups: Sequence[Group]) -> dict[str, list[Scores]]:
        """By function, each group's scores. NaN is a response that the function skipped."""
        edges = np.cumsum([0, *(len(group.responses) for group in groups)])
        scores: dict[str, list[Scores]] = {name: [] for name in self.names}
        for name, (values, notes) in self._run(self.names, groups).items():
            for start, end in itertools.pairwise(edges):
                extras = [notes.extras_of(index) for index in range(start, end)]
                details = {"reward_extras": extras} if notes.extras else {}
                means = {key: [float(np.mean(logged))] for key, logged in notes.metrics.items()}
                scores[name].append(Scores(np.array(values[start:end], float), details, means))
        return scores

    def score(self, name: str, group: Group) -> Scores:
        """With one of the functions. What it logs is dropped."""
        return Scores(np.array(self._run([name], [group])[name][0], float))

    def _run(self, names: Sequence[str], groups: Sequence[Group]) -> dict[str, tuple[list[float], _Notes]]:
        places = [group.row.place for group in groups for _ in group.responses]
        notes = {name: _Notes() for name in names}

        def limited(name: str, work: Callable[[], Any]) -> Any:
            return self._limit.call(work, f"reward function '{name}'", _where(groups))

        results: dict[str, Any] = {}
        for name in names:
            try:
                results[name] = limited(name, functools.partial(self._call, name, groups, notes[name]))
            except Overdue:
                for coroutine in filter(inspect.iscoroutine, results.values()):
                    coroutine.close()
                raise  # looking for the row would take as long again
            except Exception as error:
                results[name] = error
        if waiting := {name: result for name, result in results.items() if inspect.isawaitable(result)}:
            results |= await_together(waiting, limited)
        checked = {}
        for name, result in results.items():
            try:
                values = limited(name, functools.partial(_as_list, result))
            except Overdue:
                raise
            except Exception as error:
                self._blame(name, groups, error)
            if values is None or len(values) != len(places):
                returned = f"{result!r:.60}" if values is None else f"{len(values)} values"
                raise UserError(
                    f"{_where(groups)}: reward function '{name}' returned {returned} for {len(places)} "
                    "completions. Return a list with a number or None for each."
                )
            rewards = [_as_reward(value, name, place) for value, place in zip(values, places, strict=True)]
            checked[name] = rewards, notes[name]
        return checked

    def _call(self, name: str, groups: Sequence[Group], notes: _Notes) -> Any:
        function = self._functions[name]
        with exits_as_errors():
            if is_verl(_parameters(function)):
                return call_verl(function, groups, notes.log_metric, notes.log_extra)
            return function(**self._arguments(groups, notes))

    def _blame(self, name: str, groups: Sequence[Group], error: Exception) -> NoReturn:
        if len(groups) > 1:  # halve the batch until one row is left to name
            self._run([name], groups[: len(groups) // 2])
            self._run([name], groups[len(groups) // 2 :])
        hint = " Add **kwargs to its parameters." if "unexpected keyword" in str(error) else ""
        if isinstance(error.__cause__, SystemExit):
            hint = " It called exit(). Catch SystemExit around code that may, or run that in a subprocess."
        raise UserError(
            f"{_where(groups)}: reward function '{name}' raised {describe_error(error)}.{hint}"
        ) from error

    def _seen_prompt(self, row: Row) -> Prompt | None:
        if row.prompt is None:
            return None
        messages = frame(prompt_forms(row, self._prompt)[0], self._prompt)
        return private_copy(messages) if row.is_conversation else messages[-1]["content"]

    def _arguments(self, groups: Sequence[Group], notes: _Notes) -> dict[str, Any]:
        pairs = [(group.row, response) for group in groups for response in group.responses]
        columns = [private_copy(_columns(row)) for row, _ in pairs]
        names = sorted(self._columns.union(*columns))
        arguments = {name: [each.get(name) for each in columns] for name in names}
        if self._has_environments:
            arguments["environments"] = [r.exchange and r.exchange.environment for _, r in pairs]
            arguments["returned_rewards"] = [r.exchange and r.exchange.reward for _, r in pairs]
        return arguments | {
            "prompts": [self._seen_prompt(r.exchange.row if r.exchange else row) for row, r in pairs],
            "completions": [_completion(row, response) for row, response in pairs],
            "completion_ids": [
                None if r.token_ids is None else list(map(int, r.token_ids)) for _, r in pairs
            ],
            "trainer_state": self._state,
            "log_metric": notes.log_metric,
            "log_extra": notes.log_extra,
        }


def _as_list(result: Any) -> list[Any] | None:
    with exits_as_errors():  # a generator runs only now
        if isinstance(result, BaseException):
            raise result
        return list(result) if np.iterable(result) and not isinstance(result, str | dict) else None


def _completion(row: Row, response: Response) -> Prompt:
    if response.exchange:
        return private_copy(response.exchange.messages)  # the logs keep the original
    return [{"role": "assistant", "content": response.text}] if row.is_conversation else response.text


def _parameters(function: RewardFunction) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # written in C
        return {}


def _where(groups: Sequence[Group]) -> str:
    return groups[0].row.place if len(groups) == 1 else f"the batch that starts at {groups[0].row.place}"


def _columns(row: Row) -> dict[str, Any]:
    columns = {str(name): value for name, value in row.columns.items() if name not in _NOT_PASSED}
    for name, value in (("answer", row.answer), ("data_source", row.targets.get("data_source"))):
        if value is not None:
            columns.setdefault(name, value)  # it came from a column of another name
    return columns


def _as_reward(value: Any, name: str, place: str) -> float:
    try:
        reward = math.nan if value is None else math.inf if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        reward = math.inf
    if abs(reward) > _LARGEST:
        raise UserError(
            f"{place}: reward function '{name}' returned {value!r:.60}. "
            "Return a finite number, or None to skip the response."
        )
    return reward
