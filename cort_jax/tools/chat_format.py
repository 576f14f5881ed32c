"""How one chat template words tools: reading a turn's calls, and the tokens that carry their results."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cort_jax.data.chat_template import ChatTemplate
from cort_jax.data.rows import Message, Row
from cort_jax.data.turns import template_variables
from cort_jax.errors import UserError
from cort_jax.verifiers.thinking import split_thinking

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)
_FUNCTION = re.compile(r"\s*<function=([^>]*)>(.*)</function>\s*", re.S)  # Qwen3.5's, in place of JSON
_PARAMETER = re.compile(r"<parameter=([^>]*)>\n?(.*?)\n?</parameter>", re.S)
# Digits, which no filter of a template changes.
_IN_SCHEMA, _IN_QUESTION, _IN_CALL, _IN_RESULT = "5820417369", "9152803746", "7319046285", "4068251937"
_TRIAL_CALL = {"name": "f", "arguments": {"x": _IN_CALL}}
_TRIAL_TOOL = {
    "name": "f",
    "description": _IN_SCHEMA,
    "parameters": {"type": "object", "properties": {"x": {"type": "string"}}},
}


class Call(NamedTuple):
    """A call that could not be read has a `fault`, in words for the model."""

    name: str
    arguments: dict[str, Any]
    fault: str = ""


class ToolFormat:
    """Refuses a template that cannot carry an exchange with tools."""

    def __init__(self, tokenizer: Any, template: ChatTemplate, stop_ids: Sequence[int]) -> None:
        self._tokenizer, self._template = tokenizer, template
        self._has_parser = getattr(tokenizer, "response_template", None) is not None
        self._turn_end = re.compile("|".join(map(re.escape, tokenizer.convert_ids_to_tokens(list(stop_ids)))))
        # SmolLM3's template expects a call in the text of its turn.
        in_text: Message = {"content": f"<tool_call>\n{json.dumps(_TRIAL_CALL)}\n</tool_call>"}
        apart: Message = {
            "content": "",
            "tool_calls": [{"id": "123456789", "type": "function", "function": _TRIAL_CALL}],
        }
        self._trial: list[Message] = [
            {"role": "user", "content": _IN_QUESTION},
            {"role": "assistant", **(apart if template.mentions("tool_calls") else in_text)},
        ]
        if lack := self._lack():
            raise UserError(f"The chat template cannot do tools: {lack}. Use a model that calls tools.")

    def read(
        self, tokens: Sequence[int], text: str, before: Sequence[int], row: Row
    ) -> tuple[Message, list[Call]]:
        """A turn as a message, and its calls. `before` are the tokens that precede it."""
        if self._has_parser:
            return self._read_by_parser(tokens, text, before, row)
        thinking, answer = split_thinking(text)
        calls = [_call(match, row.targets["tools"]) for match in _CALL.finditer(answer)]
        # A call that could not be read stays in the text, where a reward can see it.
        faulty = iter([bool(call.fault) for call in calls])
        content = _CALL.sub(lambda match: match[0] * next(faulty), answer)
        message: Message = {"role": "assistant", "content": content.strip() if calls else content}
        if thinking:
            message["reasoning_content"] = re.sub("</?think>", "", thinking).strip()
        if sound := [{"name": call.name, "arguments": call.arguments} for call in calls if not call.fault]:
            message["tool_calls"] = [{"type": "function", "function": each} for each in sound]
        return message, calls

    def result_tokens(self, results: Sequence[Message], row: Row) -> list[int]:
        """All that stands between the stop token of a turn with calls and the model's next turn."""
        controls = self._template.controls
        turns = [{key: controls.as_inert_text(text) for key, text in each.items()} for each in results]
        return controls.encode_after(*self._after_calls(self._printed(turns, template_variables(row))))

    def _read_by_parser(
        self, tokens: Sequence[int], text: str, before: Sequence[int], row: Row
    ) -> tuple[Message, list[Call]]:
        try:
            message = self._tokenizer.parse_response(
                list(tokens), prefix=list(before), tools=row.targets["tools"]
            )
            calls = [_checked(each.get("function", each)) for each in message.get("tool_calls") or ()]
        except (ValueError, TypeError, AttributeError) as error:
            return {"role": "assistant", "content": text}, [Call("", {}, f"The call cannot be read: {error}")]
        content = (message.get("content") or "").removesuffix(self._tokenizer.eos_token or "")
        if any(call.fault for call in calls):
            return {"role": "assistant", "content": text}, calls
        return {"role": "assistant", **message, "content": content}, calls

    def _printed(self, results: Sequence[Message], variables: dict[str, Any]) -> str:
        turns = [{"tool_call_id": "123456789", **each} for each in results]
        return self._template.render([*self._trial, *turns], variables, add_generation_prompt=True)

    def _after_calls(self, printed: str) -> tuple[str, str]:
        """The token that ends the trial's call, and what follows. Both are empty if it has no end."""
        end = self._turn_end.search(printed, printed.find(_IN_CALL))
        return (end[0], printed[end.end() :]) if end and end[0] else ("", "")

    def _lack(self) -> str | None:
        if not self._template.exists:
            return "there is none"
        tools = [{"type": "function", "function": _TRIAL_TOOL}]
        try:
            printed = self._printed([{"role": "tool", "name": "f", "content": _IN_RESULT}], {"tools": tools})
        except UserError as error:
            return str(error).rstrip(".")
        if _IN_SCHEMA not in printed:
            return "it does not print `tools`"
        if _IN_CALL not in printed or _IN_RESULT not in self._after_calls(printed)[1]:
            return "it does not print a call, the end of its turn, and then its result"
        calls = [_call(match, tools) for match in _CALL.finditer(printed.partition(_IN_QUESTION)[2])]
        if not self._has_parser and calls != [_checked(_TRIAL_CALL)]:
            return "its calls have a form that we cannot read, and the tokenizer has no `response_template`"
        return None


def _call(match: re.Match[str], tools: Sequence[dict[str, Any]]) -> Call:
    if not match[0].endswith("</tool_call>"):
        return Call("", {}, "The call does not end in </tool_call>.")
    try:
        tagged = _FUNCTION.fullmatch(match[1])
        return _checked(_from_tags(tagged[1], tagged[2], tools) if tagged else json.loads(match[1]))
    except (ValueError, RecursionError) as error:
        return Call("", {}, f"The call is not valid JSON: {error}")


def _from_tags(name: str, body: str, tools: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Text stands there without quotes, so only the schema can tell the text 12 from the number."""
    schemas = {each["function"]["name"]: each["function"]["parameters"]["properties"] for each in tools}
    arguments = dict(_PARAMETER.findall(body))
    for key, text in arguments.items():
        if schemas.get(name, {}).get(key, {}).get("type") != "string":
            with suppress(ValueError):
                arguments[key] = json.loads(
                    {"True": "true", "False": "false", "None": "null"}.get(text, text)
                )
    return {"name": name, "arguments": arguments}


def _checked(call: Any) -> Call:
    name, arguments = (
        (call.get("name"), call.get("arguments") or {}) if isinstance(call, dict) else (None, None)
    )
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        return Call("", {}, 'A call must be like {"name": "...", "arguments": {...}}.')
    if re.search("[\ud800-\udfff]", json.dumps([name, arguments], ensure_ascii=False)):
        return Call("", {}, "The call has half of a surrogate pair, which is no character.")
    return Call(name, arguments)
