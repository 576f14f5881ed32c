"""Users' own reward functions, called as TRL calls them."""

import functools
import importlib.util
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from cort_jax.data.rows import Prompt, Row
from cort_jax.data.wording import PromptConfig, frame, prompt_forms
from cort_jax.errors import UserError, suggest
from cort_jax.rewards.base import Group, Scores

RewardFunction: TypeAlias = Callable[..., Any]

_NOT_PASSED = ("prompt", "completion", "completion_ids")
_LARGEST = float(np.finfo(np.float32).max)


def load_function(spec: str) -> RewardFunction:
    """Imports `file.py:name` or `module:name`."""
    location, _, name = spec.rpartition(":")
    if not location or not name.isidentifier():
        raise UserError(f"Reward function '{spec}' must be written as file.py:name or module:name.")
    path = Path(location).expanduser().resolve()
    if path.suffix == ".py" and not path.is_file():
        raise UserError(f"Reward function '{spec}': {path} does not exist. Check the path.")
    try:
        if path.suffix == ".py":
            module = _import_file(path, path.stat().st_mtime_ns)
        else:
            _search_in(Path.cwd())
            module = importlib.import_module(location)
    except Exception as error:
        raise UserError(f"Reward function '{spec}': the import raised {_describe(error)}") from error
    if not callable(getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        hint = suggest(name, known) if known else "Define it there."
        raise UserError(f"Reward function '{spec}': {location} has no function '{name}'. {hint}")
    return getattr(module, name)


@functools.cache
def _import_file(path: Path, modified: int) -> Any:
    """Runs a file once for all its functions, and again after it is edited."""
    _search_in(path.parent)
    name = f"_cort_reward_{abs(hash((path, modified)))}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_in(folder: Path) -> None:
    """Lets reward code import its neighbours, behind the installed packages."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
    origin = f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{origin}"


class FunctionReward:
    """The sum of the functions' values. None or NaN skips a function; if all skip, there is no reward."""

    def __init__(self, functions: Sequence[RewardFunction], prompt: PromptConfig) -> None:
        if not functions:
            raise UserError(
                "The function reward has no functions. "
                'Set reward.functions=["file.py:name"], or pass --function file.py:name to cort score.'
            )
        self._functions: dict[str, RewardFunction] = {}
        for number, function in enumerate(functions, 1):
            if not callable(function):
                raise UserError(f"Reward function {number} must be a function, not {function!r:.60}.")
            inner = function.func if isinstance(function, functools.partial) else function
            name = getattr(inner, "__name__", type(inner).__name__)
            if inspect.iscoroutinefunction(inner):
                raise UserError(f"Reward function '{name}' is async. Wrap it in one that calls asyncio.run.")
            self._functions[f"{name}_{number}" if name in self._functions else name] = function
        self._prompt = prompt
        self._columns: set[str] = set()

    def check_row(self, row: Row) -> None:
        self._seen_prompt(row)
        # Remembered so that a column which only some rows have is passed in every batch.
        self._columns.update(_columns(row))

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        if not groups:
            return []
        names = list(self._functions)
        parts = np.array([self._call(name, groups) for name in names])  # [functions, responses]
        edges = np.cumsum([len(group.responses) for group in groups])[:-1]
        scores = []
        for values in np.split(parts, edges, axis=1):
            skipped = np.isnan(values)
            rewards = np.where(skipped.all(axis=0), np.nan, np.nansum(values, axis=0))
            by_response = np.where(skipped, None, values).T.tolist()  # type: ignore[call-overload]
            details = {"reward_parts": [dict(zip(names, each, strict=True)) for each in by_response]}
            metrics = {f"function/{name}": values[i][~skipped[i]].tolist() for i, name in enumerate(names)}
            scores.append(Scores(rewards, details, metrics))
        return scores

    def _seen_prompt(self, row: Row) -> Prompt | None:
        if row.prompt is None:
            return None
        messages = frame(prompt_forms(row, self._prompt)[0], self._prompt)
        return messages[-1]["content"] if isinstance(row.prompt, str) else messages

    def _arguments(self, groups: Sequence[Group]) -> dict[str, list[Any]]:
        pairs = [(group.row, response) for group in groups for response in group.responses]
        columns = [_columns(row) for row, _ in pairs]
        names = sorted(self._columns.union(*columns))
        return {name: [each.get(name) for each in columns] for name in names} | {
            "prompts": [self._seen_prompt(row) for row, _ in pairs],
            "completions": [
                [{"role": "assistant", "content": r.text}] if isinstance(row.prompt, list) else r.text
                for row, r in pairs
            ],
            "completion_ids": [
                None if r.token_ids is None else list(map(int, r.token_ids)) for _, r in pairs
            ],
        }

    def _call(self, name: str, groups: Sequence[Group]) -> list[float]:
        places = [group.row.place for group in groups for _ in group.responses]
        where = groups[0].row.place if len(groups) == 1 else f"the batch that starts at {groups[0].row.place}"
        arguments = self._arguments(groups)
        try:
            result = self._functions[name](**arguments)
            values = list(result) if np.iterable(result) and not isinstance(result, str | dict) else None
        except Exception as error:
            if len(groups) > 1:  # halve the batch until one row is left to name
                self._call(name, groups[: len(groups) // 2])
                self._call(name, groups[len(groups) // 2 :])
            hint = " Add **kwargs to its parameters." if "unexpected keyword" in str(error) else ""
            raise UserError(f"{where}: reward function '{name}' raised {_describe(error)}.{hint}") from error
        if values is None or len(values) != len(places):
            returned = f"{result!r:.60}" if values is None else f"{len(values)} values"
            raise UserError(
                f"{where}: reward function '{name}' returned {returned} for {len(places)} completions. "
                "Return a list with a number or None for each."
            )
        return [_as_reward(value, name, place) for value, place in zip(values, places, strict=True)]


def _columns(row: Row) -> dict[str, Any]:
    columns = {str(name): value for name, value in row.columns.items() if name not in _NOT_PASSED}
    if row.answer is not None:
        columns.setdefault("answer", row.answer)  # it came from a column of another name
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
