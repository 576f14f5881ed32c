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


def tidy_turn(message: Message) -> Message:
    """The message with `tool_calls` and `reasoning_content` under those names, and only if it has any."""
    turn = {key: value for key, value in message.items() if key in ("role", "content") or not is_blank(value)}
    if thoughts := [turn[key] for key in REASONING_KEYS if isinstance(turn.get(key), str)]:
        turn["reasoning_content"] = thoughts[0]
    for key in _CALL_KEYS:
        given = _structure(key, turn.pop(key, []))
        calls = [given] if isinstance(given, dict) else given
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise UserError(f'`{key}` must be like [{{"function": {{"name": ...}}}}], not {given!r:.60}.')
        if calls := [call for call in calls if call]:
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


def has_null_arguments(message: Message) -> bool:
    """Whether `tidy_turn` takes anything out of the arguments of its calls."""
    calls = to_json(message.get("tool_calls"))
    functions = [call.get("function") or call for call in calls if call] if isinstance(calls, list) else []
    given = [function.get("arguments") for function in functions if isinstance(function, dict)]
    return _without_nulls(given) != given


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


def _without_nulls(value: Any) -> Any:
    """Parquet and `datasets` give each object the keys of all others in its column, with null values."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None or key == "default"}
        return {key: _without_nulls(item) for key, item in kept.items()}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
