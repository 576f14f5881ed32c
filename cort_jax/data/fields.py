"""Reads one field's value in the forms in which files hold it. Errors here carry no place."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from cort_jax.data.limits import MAX_LITERAL_CHARACTERS, MAX_NESTING, TOO_DEEP, check_record
from cort_jax.data.rows import Message, Prompt
from cort_jax.errors import UserError
from cort_jax.verifiers.thinking import split_thinking

_MESSAGES_AS_TEXT = re.compile(
    r"""\s*\[\s*\{\s*["'“](role|content|from(?=["'”]\s*:\s*["'“](?:human|user|system|gpt)))["'”]\s*:""",
    re.IGNORECASE,
)
_OTHER_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}
_CALL_ROLES = ("function_call", "tool_call")  # the text of such a turn is the assistant's call, in JSON
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def plain_name(name: Any) -> str:
    """`Base Prompt` and `base_prompt` name the same thing."""
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def is_blank(value: Any) -> bool:
    """An empty cell: null in JSON and Parquet, no text in CSV, NaN from pandas."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(name: str, value: Any) -> str:
    """Text as it is, or a number in positional notation."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer):
        return str(value)
    if isinstance(value, float | np.floating | Decimal) and math.isfinite(value):
        return format(Decimal(str(value)), "f")
    raise UserError(f"`{name}` must be text, not {value!r:.60}.")


def as_number(name: str, value: Any) -> float:
    if not isinstance(value, bool):
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
    raise UserError(f"`{name}` must be a number such as 2 or -0.5, not {value!r:.60}.")


def as_flag(name: str, value: Any) -> bool:
    flag = _FLAGS.get(str(value).strip().lower().removesuffix(".0"))
    if flag is None:
        raise UserError(f"`{name}` must be true or false, not {value!r:.60}.")
    return flag


def from_json_text(name: str, value: Any) -> Any:
    """Decodes a list or object that was saved as text, as in a CSV cell."""
    if not isinstance(value, str):
        return value
    try:
        decoded = json.loads(value, strict=False)
    except RecursionError:
        raise UserError(TOO_DEEP) from None
    except ValueError as error:
        raise UserError(
            f"`{name}` is not valid JSON ({error}): {value!r:.60}. "
            "Write it with straight double quotes, as json.dumps does."
        ) from None
    check_record(decoded)
    return decoded


def from_literal_text(name: str, value: Any) -> Any:
    """As `from_json_text`, but the text may also be a Python literal, which is parsed and never run."""
    if not isinstance(value, str):
        return value
    if len(value) > MAX_LITERAL_CHARACTERS:
        raise UserError(f"`{name}` is over the limit of {MAX_LITERAL_CHARACTERS:,} characters. Shorten it.")
    with suppress(UserError):
        return from_json_text(name, value)
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as "\d"
            decoded = ast.literal_eval(value.strip())
    except (RecursionError, MemoryError):  # the parser raises either when its stack is full
        raise UserError(TOO_DEEP) from None
    except (SyntaxError, ValueError, TypeError, OverflowError):
        raise UserError(
            f"`{name}` is neither JSON nor a Python literal of at most {MAX_NESTING} levels: {value!r:.60}. "
            "Write plain values, as json.dumps does. Code in a row is never run."
        ) from None
    check_record(decoded)
    return decoded


def as_list(name: str, value: Any) -> list[Any]:
    value = from_json_text(name, value)
    if not isinstance(value, list | tuple | np.ndarray):
        raise UserError(f"`{name}` must be a list, not {value!r:.60}.")
    return list(value)


def as_prompt(name: str, value: Any) -> Prompt | None:
    if is_blank(value):
        return None
    is_chat = isinstance(value, list | tuple | np.ndarray)
    if not is_chat and not (isinstance(value, str) and _MESSAGES_AS_TEXT.match(value)):
        return as_text(name, value)
    turns: list[Message] = []
    for index, item in enumerate(as_list(name, value)):
        turn = _as_message(f"{name}[{index}]", item)
        if turn["role"] in _CALL_ROLES:
            # An assistant's text and the calls that follow it are one turn.
            before = turns.pop() if turns and turns[-1]["role"] == "assistant" else {"content": ""}
            turn = _with_calls(f"{name}[{index}]", before, turn)
        turns.append(turn)
    return turns or None


def _with_calls(name: str, before: Message, turn: Message) -> Message:
    thinking, text = split_thinking(turn["content"])
    given = from_json_text(name, text)
    calls = given if isinstance(given, list) else [given]
    if not calls or not all(isinstance(call, dict) and "name" in call for call in calls):
        raise UserError(f'`{name}` must be a call like {{"name": ..., "arguments": ...}}, not {text!r:.60}.')
    earlier = as_list("tool_calls", before.get("tool_calls", []))
    return {
        **before,
        **turn,
        "role": "assistant",
        "content": thinking + before["content"],
        "tool_calls": [*earlier, *({"type": "function", "function": call} for call in calls)],
    }


def _as_message(name: str, value: Any) -> Message:
    items = value.items() if isinstance(value, Mapping) else ()
    message = {plain_name(key): item for key, item in items if item is not None}
    if "role" not in message and "from" in message and "value" in message:
        message["role"] = message.pop("from")
        message["content"] = message.pop("value")
    if "tool_calls" in message or "function_call" in message:
        message.setdefault("content", "")
    if not isinstance(message.get("role"), str) or "content" not in message:
        raise UserError(f'`{name}` must be like {{"role": "user", "content": "..."}}, not {value!r:.60}.')
    role, content = message["role"].strip().lower(), message["content"]
    if role in _CALL_ROLES and not isinstance(content, str):
        content = json.dumps(content, default=str)
    if isinstance(content, list | tuple | np.ndarray):
        if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content):
            raise UserError(f"`{name}.content` has a part that is not text. Only text is supported.")
        content = "".join(part["text"] for part in content)
    return {
        **message,
        "role": _OTHER_ROLES.get(role, role),
        "content": as_text(f"{name}.content", content),
    }
