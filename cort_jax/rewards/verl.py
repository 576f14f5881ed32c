"""Gives verl's `compute_score` functions, of one response or of a batch, TRL's signature."""

import asyncio
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cort_jax.data.fields import from_json_text
from cort_jax.data.layout import nested


def adapt_verl(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function without a `solution_str` or `solution_strs` parameter is returned as it is."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # written in C
        return function
    if "completions" in parameters or not parameters.keys() & {"solution_str", "solution_strs"}:
        return function
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def call(arguments: Mapping[str, Any]) -> Any:
        return function(
            **{name: value for name, value in arguments.items() if takes_any or name in parameters}
        )

    def adapted(completions: list[Any], log_metric: Any, log_extra: Any, **columns: Any) -> Any:
        cases = [_case(completion, columns, index) for index, completion in enumerate(completions)]
        batched = "solution_strs" in parameters
        calls = [{f"{name}s": [case[name] for case in cases] for name in cases[0]}] if batched else cases
        results = [call(arguments) for arguments in calls]

        def finish(results: Sequence[Any]) -> list[Any]:
            return _scores(list(results[0] if batched else results), log_metric, log_extra)

        async def finish_later() -> list[Any]:
            return finish(await asyncio.gather(*results))

        return finish_later() if inspect.isawaitable(results[0]) else finish(results)

    return adapted


def _case(completion: Any, columns: Mapping[str, Any], index: int) -> dict[str, Any]:
    row = {name: values[index] for name, values in columns.items() if isinstance(values, list)}
    truths = (nested(row, path) for path in ("reward_model.ground_truth", "ground_truth", "answer"))
    extra_info = nested(row, "extra_info")
    if isinstance(extra_info, str) and extra_info.lstrip().startswith("{"):  # from a CSV cell
        extra_info = from_json_text("extra_info", extra_info)
    return {
        "data_source": row.get("data_source"),
        "solution_str": completion if isinstance(completion, str) else completion[0]["content"],
        "ground_truth": next((truth for truth in truths if truth is not None), None),
        "extra_info": {} if extra_info is None else extra_info,
    }


def _scores(results: list[Any], log_metric: Any, log_extra: Any) -> list[Any]:
    """A result may be a dict with a `score`. Its other entries are logged."""
    others = [result if isinstance(result, Mapping) else {} for result in results]
    for name in dict.fromkeys(name for each in others for name in each if name != "score"):
        values = [each.get(name) for each in others]
        log_extra(name, values)
        for value in values:
            if isinstance(value, numbers.Real):
                log_metric(name, value)
    return [result.get("score", result) if isinstance(result, Mapping) else result for result in results]
