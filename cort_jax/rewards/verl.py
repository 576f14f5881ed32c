"""Calls verl's `compute_score` functions, of one response or of a batch."""

import asyncio
import inspect
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cort_jax.data.fields import from_json_text
from cort_jax.data.layout import nested
from cort_jax.data.rows import Message, Row
from cort_jax.rewards.base import Group, Response
from cort_jax.user_code import private_copy

Log = Callable[[str, Any], None]


def is_verl(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return "completions" not in parameters and bool(parameters.keys() & {"solution_str", "solution_strs"})


def call_verl(function: Callable[..., Any], groups: Sequence[Group], log_metric: Log, log_extra: Log) -> Any:
    """A score for each response, or something to await for them."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    cases = [_case(group.row, response) for group in groups for response in group.responses]
    batched = "solution_strs" in parameters
    calls = [{f"{name}s": [case[name] for case in cases] for name in cases[0]}] if batched else cases
    results = [function(**{k: v for k, v in call.items() if takes_any or k in parameters}) for call in calls]

    def finish(results: Sequence[Any]) -> list[Any]:
        return _scores(list(results[0] if batched else results), log_metric, log_extra)

    async def finish_later() -> list[Any]:
        return finish(await asyncio.gather(*results))

    return finish_later() if inspect.isawaitable(results[0]) else finish(results)


def _case(row: Row, response: Response) -> dict[str, Any]:
    answer, extra_info = row.targets.get("answer"), nested(row.columns, "extra_info")
    if isinstance(extra_info, str) and extra_info.lstrip().startswith("{"):  # from a CSV cell
        extra_info = from_json_text("extra_info", extra_info)
    text = response.text
    if exchange := response.exchange:
        text = exchange.text or text  # an earlier release's checkpoint has only the last turn
        if isinstance(extra_info, Mapping | None):
            extra_info = {**(extra_info or {}), "num_turns": _count_turns(exchange.messages)}
    case = {
        "data_source": row.targets.get("data_source"),
        "solution_str": text,
        "ground_truth": nested(row.columns, "ground_truth") if answer is None else answer,
        "extra_info": {} if extra_info is None else extra_info,
    }
    return private_copy(case)


def _count_turns(messages: Sequence[Message]) -> int:
    """As verl counts: the prompt, each of the model's turns, and each turn's results together."""
    return 1 + len(list(itertools.groupby(message["role"] for message in messages)))


def _scores(results: list[Any], log_metric: Log, log_extra: Log) -> list[Any]:
    """A result may be a dict with a `score`. Its other entries are logged."""
    others = [result if isinstance(result, Mapping) else {} for result in results]
    for name in dict.fromkeys(name for each in others for name in each if name != "score"):
        values = [each.get(name) for each in others]
        log_extra(name, values)
        for value in values:
            if isinstance(value, numbers.Real):
                log_metric(name, value)
    return [result.get("score", result) if isinstance(result, Mapping) else result for result in results]
