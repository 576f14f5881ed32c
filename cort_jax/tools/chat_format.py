"""How one chat template words tools: the form of its calls, and the tokens that carry their results."""

import os
import re
from collections.abc import Sequence
from typing import Any

from cort_jax.data.chat_template import ChatTemplate
from cort_jax.data.rows import Message, Row
from cort_jax.data.turns import template_variables
from cort_jax.errors import UserError
from cort_jax.tools.call_forms import FORMS, LLAMA_3, CallForm
from cort_jax.tools.calls import Call, checked_call, faulty
from cort_jax.tools.turn import Turn, read_turn

# Digits, which no filter of a template changes.
_IN_SCHEMA, _IN_QUESTION, _IN_CALL, _IN_RESULT = "5820417369", "9152803746", "7319046285", "4068251937"
_TRIAL_ID = "123456789"
_TRIAL_CALL = {"name": "f", "arguments": {"x": _IN_CALL}}
_TRIAL_TOOL = {
    "name": "f",
    "description": _IN_SCHEMA,
    "parameters": {"type": "object", "properties": {"x": {"type": "string"}}},
}
_TRIAL_TOOLS = [{"type": "function", "function": _TRIAL_TOOL}]
_PARSER_ERRORS = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class ToolFormat:
    """Refuses a template that cannot carry an exchange with tools, or whose calls cannot be read.

    Attributes:
        markers: The tokens that a turn's text must keep for its calls to be read.
        opening: The text that begins a call, if the form has one.
    """

    def __init__(self, tokenizer: Any, template: ChatTemplate, stop_ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._template = template
        self._turn_end = re.compile("|".join(map(re.escape, tokenizer.convert_ids_to_tokens(list(stop_ids)))))
        # The templates of SmolLM3 and Granite 3 print no calls, but expect them in the text of a turn.
        self._prints_calls = template.mentions("tool_calls")
        calls = [_trial_call(_TRIAL_ID, "f")]
        reply: Message = {"content": "", "tool_calls": calls} if self._prints_calls else {"content": _IN_CALL}
        self._trial: list[Message] = [
            {"role": "user", "content": _IN_QUESTION},
            {"role": "assistant", **reply},
        ]
        try:
            self._form = self._find_form()
        except UserError as error:
            lack = str(error).rstrip(".")
            raise UserError(
                f"The chat template cannot do tools: {lack}. Use a model that calls tools."
            ) from None
        self.markers = self._form.markers if self._form else ()
        marker_opens = self._form and self._form.opening.fullmatch(self.markers[0])
        self.opening = self.markers[0] if marker_opens else None

    def read(self, tokens: Sequence[int], text: str, before: Sequence[int], row: Row) -> Turn:
        """`before` are the tokens that precede the turn."""
        tools = row.targets["tools"]
        if self._form:
            return read_turn(text, self._form, tools)
        try:
            message, calls = self._parse(list(tokens), list(before), tools)
        except _PARSER_ERRORS as error:  # it has read the trial's call, so this turn is to blame
            message = {}
            calls = [faulty(f"The call cannot be read: {error}")]
        if any(call.fault for call in calls):
            return Turn({"role": "assistant", "content": text}, calls, "")
        content = (message.get("content") or "").removesuffix(self._tokenizer.eos_token or "")
        return Turn({"role": "assistant", **message, "content": content}, calls, content if calls else text)

    def tokens(self, results: Sequence[Message], row: Row) -> list[int]:
        """All that stands between the stop token of a turn with calls and the model's next turn.

        It is cut from the trial, a made-up conversation that ends in a call, printed with these results.
        """
        controls = self._template.controls
        turns = [{key: controls.as_inert_text(text) for key, text in each.items()} for each in results]
        trial = self._trial
        if self._form and self._form.names_results:
            turns = [{**turn, "tool_call_id": str(index)} for index, turn in enumerate(turns)]
            calls = [_trial_call(turn["tool_call_id"], turn["name"]) for turn in turns]
            trial = [trial[0], {**trial[1], "tool_calls": calls}]
        printed = self._printed(trial, turns, template_variables(row))
        end = self._end_of_call(printed)
        return controls.encode_after(end[0], printed[end.end() :])

    def _parse(self, turn: Any, before: Any, tools: Sequence[dict[str, Any]]) -> tuple[Message, list[Call]]:
        message = self._tokenizer.parse_response(turn, prefix=before, tools=tools)
        written = [each.get("function", each) for each in message.get("tool_calls") or ()]
        return message, [checked_call(each, tools) for each in written]

    def _printed(
        self, trial: Sequence[Message], results: Sequence[Message], variables: dict[str, Any]
    ) -> str:
        turns = [{"tool_call_id": _TRIAL_ID, **each} for each in results]
        return self._template.render([*trial, *turns], variables, add_generation_prompt=True)

    def _end_of_call(self, printed: str) -> re.Match[str]:
        """The token that ends the trial's call."""
        end = self._turn_end.search(printed, printed.find(_IN_CALL))
        if _IN_CALL not in printed or not end or not end[0]:
            raise UserError("it does not print a call, the end of its turn, and then its result")
        return end

    def _find_form(self) -> CallForm | None:
        """The form that the template prints or asks for. None if only the tokenizer's parser reads it."""
        if not self._template.exists:
            raise UserError("there is none")
        variables = {"tools": _TRIAL_TOOLS}
        result: Message = {"role": "tool", "name": "f", "content": _IN_RESULT}
        printed = self._printed(self._trial, [result], variables)
        if _IN_SCHEMA not in printed:
            raise UserError("it does not print `tools`")
        end = self._end_of_call(printed)
        if _IN_RESULT not in printed[end.end() :]:
            raise UserError("it does not print a call, the end of its turn, and then its result")
        prompt = self._template.render(self._trial[:1], variables, add_generation_prompt=True)
        before = os.path.commonprefix([prompt, printed])  # noqa: RUF071 (these are no paths)
        turn = printed[len(before) : end.start()]
        after_question = printed[: end.start()].partition(_IN_QUESTION)[2]
        for form in FORMS:
            if not self._prints_calls:
                is_its_form = form.markers[0] in prompt
            elif form is LLAMA_3:  # with no marker, it would also match the JSON inside an unknown form
                read = read_turn(turn, form, _TRIAL_TOOLS)
                is_its_form = _is_trial(read.calls) and not read.message["content"]
            else:
                is_its_form = _is_trial(read_turn(after_question, form, _TRIAL_TOOLS).calls)
            if is_its_form:
                return form
        if getattr(self._tokenizer, "response_template", None) is None:
            raise UserError(
                "its calls have a form that we cannot read, and the tokenizer has no `response_template`"
            )
        if self._prints_calls:
            self._try_parser(printed[len(before) : end.end()], before)
        return None

    def _try_parser(self, turn: str, before: str) -> None:
        try:
            calls = self._parse(turn, before, _TRIAL_TOOLS)[1]
        except _PARSER_ERRORS as error:
            raise UserError(
                f"the tokenizer's `response_template` fails on a call that it prints ({error})"
            ) from None
        if not _is_trial(calls):
            raise UserError("the tokenizer's `response_template` does not read the calls that it prints")


def _trial_call(call_id: str, name: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": _TRIAL_CALL | {"name": name}}


def _is_trial(calls: Sequence[Call]) -> bool:
    return [{"name": call.name, "arguments": call.arguments} for call in calls] == [_TRIAL_CALL]
