"""Reads what a conversation has besides text: tools, tool calls and reasoning. Errors carry no place."""

import json
import re
from collections.abc import Sequence
from typing import Any

from cort_jax.data.fields import as_flag, from_json_text, is_blank
from cort_jax.data.rows import Message, Prompt, Row
from cort_jax.data.writers import to_json
from cort_jax.errors import UserError

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_CALL_KEYS = ("tool_calls", "function_call")  # the second is OpenAI's older name for a single call
# Under these keys, other trainers say whether a turn is learned. A true `masked` says that it is not.
_LOSS_KEYS = (
    *("weight", "loss", "loss_mask", "step_loss_mask", "loss_weight", "loss_scale"),
    *("train", "training", "trainable", "masked"),
)


def is_wanted(message: Message) -> bool:
    """False for a turn that is marked as not to be learned, as by `weight: 0`."""
    if not is_blank(message.get("mask")):
        raise UserError(
            "a turn's `mask` may mean either to learn it or not. Write `weight: 1` or `weight: 0`."
        )
    for key in _LOSS_KEYS:
        if is_blank(value := message.get(key)):
            continue
        try:
            flag = as_flag(key, value)
        except UserError:
            raise UserError(
                f"a turn's `{key}` is {value!r:.40}, but a turn is learned whole or not at all. Write 1 or 0."
            ) from None
        if flag == (key == "masked"):
            return False
    return True


def tidy_turn(message: Message, tools: Sequence[Any] = ()) -> Message:
    """The message with `tool_calls` and `reasoning_content` under those names, and only if it has any.

    A call keeps a null argument only where its schema, among `tools`, has a use for one.
    """
    turn = {key: value for key, value in message.items() if key in ("role", "content") or not is_blank(value)}
    if thoughts := [turn[key] for key in REASONING_KEYS if isinstance(turn.get(key), str)]:
        turn["reasoning_content"] = thoughts[0]
    for key in _CALL_KEYS:
        given = to_json(from_json_text(key, turn.pop(key, [])))
        calls = [given] if isinstance(given, dict) else given
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise UserError(f'`{key}` must be like [{{"function": {{"name": ...}}}}], not {given!r:.60}.')
        if calls := [tidy for call in calls if (tidy := _tidy_call(call, tools))]:
            wrapped = [{"type": "function", "function": call} for call in calls]
            turn["tool_calls"] = calls if key == "tool_calls" else wrapped
    return turn


def has_calls(message: Message) -> bool:
    return any(to_json(message.get(key)) not in (None, "", [], {}) for key in _CALL_KEYS)


def with_parsed_arguments(turn: Message) -> Message:
    """A tidy turn whose calls have their `arguments` as objects. OpenAI's logs hold them as JSON text."""

    def parsed(call: dict[str, Any]) -> dict[str, Any]:
        if isinstance(call.get("function"), dict):
            return {**call, "function": parsed(call["function"])}
        if isinstance(text := call.get("arguments"), str):
            return {**call, "arguments": from_json_text("arguments", text.strip() or "{}")}
        return call

    return {**turn, "tool_calls": list(map(parsed, turn["tool_calls"]))}


def has_doubtful_nulls(message: Message, row: Row) -> bool:
    """Whether `tidy_turn` takes null arguments out of a call with no schema to show that they are padding."""
    calls = to_json(message.get("tool_calls"))
    functions = [call.get("function") or call for call in calls if call] if isinstance(calls, list) else []
    return any(
        _without_nulls(each.get("arguments")) != each.get("arguments")
        and _parameters(each.get("name"), read_tools(row) or ()) is None
        for each in functions
        if isinstance(each, dict)
    )


def template_variables(row: Row) -> dict[str, Any]:
    """The row's `chat_template_kwargs`, and its `tools` if they are schemas."""
    given = row.targets.get("chat_template_kwargs")
    variables = {} if is_blank(given) else _structure("chat_template_kwargs", given)
    if not isinstance(variables, dict):
        raise UserError(
            f'`chat_template_kwargs` must be like {{"enable_thinking": false}}, not {given!r:.60}.'
        )
    return {**variables, "tools": tools} if (tools := read_tools(row)) else variables


def read_tools(row: Row) -> list[dict[str, Any]] | None:
    """None if the column holds something other than schemas, such as names."""

    def read(value: Any) -> Any:
        is_prose = isinstance(value, str) and not re.match(r"""\s*(\[\s*["']?)?(\{|\]|$)""", value)
        return value if is_prose else _structure("tools", value)

    if is_blank(row.targets.get("tools")):
        return []
    given = read(row.targets["tools"])
    tools = list(map(read, given)) if isinstance(given, list) else [given]
    return [tool for tool in tools if tool] if all(isinstance(tool, dict) for tool in tools) else None


def begun_turn(prompt: Prompt | None) -> Message | None:
    """The assistant's turn in which the prompt ends, and which a response continues."""
    return prompt[-1] if isinstance(prompt, list) and prompt[-1]["role"] == "assistant" else None


def reply_text(turns: Sequence[Message]) -> str:
    """A reply with its reasoning and tool calls, for a reader that has no chat template, such as a judge."""
    texts: list[str] = []
    for turn in map(tidy_turn, turns):
        calls = [json.dumps(c.get("function", c), ensure_ascii=False) for c in turn.get("tool_calls", ())]
        text = "\n".join(filter(None, [turn["content"], *calls]))
        if "reasoning_content" in turn:
            text = f"<think>{turn['reasoning_content']}</think>{text}"
        texts.append(f"{turn['role']}: {text}" if texts else text)
    return "\n\n".join(texts)


def _structure(name: str, value: Any) -> Any:
    return _without_nulls(to_json(from_json_text(name, value)))


def _tidy_call(call: dict[str, Any], tools: Sequence[Any]) -> dict[str, Any]:
    tidy = _without_nulls(call)
    if isinstance(call.get("function"), dict):
        tidy["function"] = _tidy_call(call["function"], tools)
    elif isinstance(call.get("arguments"), dict):
        tidy["arguments"] = _without_nulls(call["arguments"], _parameters(call.get("name"), tools))
    return tidy


def _parameters(name: Any, tools: Sequence[Any]) -> Any:
    """The schema of the arguments of the tool with that name; None if there is no such tool."""
    functions = (_member(tool, "function") or tool for tool in tools)
    return next(
        (_member(each, "parameters") or {} for each in functions if _member(each, "name") == name), None
    )


def _without_nulls(value: Any, schema: Any = None) -> Any:
    """Parquet and `datasets` give each object the keys of all others in its column, with null values.

    A null stays where the value's JSON `schema` requires the key, or allows it to be null.
    """
    if isinstance(value, list):
        return [_without_nulls(item, _member(schema, "items")) for item in value]
    if not isinstance(value, dict):
        return value
    properties = _member(schema, "properties")
    required = _member(schema, "required")
    meant = ["default", *(required if isinstance(required, list) else ())]
    return {
        key: _without_nulls(item, _member(properties, key))
        for key, item in value.items()
        if item is not None or key in meant or _allows_null(_member(properties, key))
    }


def _allows_null(schema: Any) -> bool:
    kind = _member(schema, "type")
    choices = _member(schema, "anyOf")
    return (
        _member(schema, "nullable") is True
        or "null" in (kind if isinstance(kind, list) else [kind])
        or (isinstance(choices, list) and any(map(_allows_null, choices)))
    )


def _member(value: Any, key: str) -> Any:
    """Rows hold schemas of any shape."""
    return value.get(key) if isinstance(value, dict) else None
