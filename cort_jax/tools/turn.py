"""Splits a turn that a model wrote into its thinking, its calls and the rest."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from cort_jax.data.rows import Message
from cort_jax.tools.call_forms import CallForm
from cort_jax.tools.calls import Call, Malformed, checked_call, faulty

_THOUGHT_END = "</think>"
_IN_THINKING = "The call is inside the thinking. Write </think> first."


class Turn(NamedTuple):
    """`text` is the turn without its calls, which are no part of an answer."""

    message: Message
    calls: list[Call]
    text: str


class _Block(NamedTuple):
    start: int
    end: int
    calls: list[Call]

    @property
    def is_sound(self) -> bool:
        return not any(call.fault for call in self.calls)


def read_turn(text: str, form: CallForm, tools: Sequence[dict[str, Any]]) -> Turn:
    """`tools` are the schemas. A call in finished thinking is only a thought."""
    start, blocks = _scan(text, form, tools)
    if not start and text.lstrip().startswith("<think>"):
        start = blocks[0].start if blocks else len(text)
        blocks = [block._replace(calls=[faulty(_IN_THINKING)] * len(block.calls)) for block in blocks]
    calls = [call for block in blocks for call in block.calls]
    # A call that could not be read stays in the message, where a reward function can see it.
    content = _without(text, start, [block for block in blocks if block.is_sound])
    content = content.lstrip() if start else content
    message: Message = {"role": "assistant", "content": content.strip() if calls else content}
    if start:
        message["reasoning_content"] = re.sub("</?think>", "", text[:start]).strip()
    if sound := [{"name": call.name, "arguments": call.arguments} for call in calls if not call.fault]:
        message["tool_calls"] = [{"type": "function", "function": each} for each in sound]
    return Turn(message, calls, _without(text, 0, blocks).rstrip() if calls else text)


def _scan(text: str, form: CallForm, tools: Sequence[dict[str, Any]]) -> tuple[int, list[_Block]]:
    """Where the thinking ends, or 0, and the blocks after it. In order, since a call may spell tags."""
    blocks: list[_Block] = []
    start = place = 0
    is_thinking = text.lstrip().startswith("<think>")
    while True:
        opening = form.opening.search(text, place)
        stop = opening.start() if opening else len(text)
        block = None
        if opening and _THOUGHT_END not in text[place:stop]:
            try:
                written, end = form.read(text, opening.end())
                block = _Block(stop, end, [checked_call(each, tools) for each in written])
            except Malformed as error:
                block = _Block(stop, _end_of_unread(text, opening.end(), form), [faulty(error)])
                stop = block.end if is_thinking else stop  # thinking may only mention the opening
        if (found := text.find(_THOUGHT_END, place, stop)) >= 0:
            place = found + len(_THOUGHT_END)
            if not blocks or "<think>" in text[start : blocks[0].start]:  # a stray tag undoes no call
                start = place
                blocks = []
                is_thinking = False
        elif block:
            blocks.append(block)
            place = block.end
        else:
            return start, blocks


def _end_of_unread(text: str, start: int, form: CallForm) -> int:
    if form.closing and form.closing in text[start:]:
        return text.index(form.closing, start) + len(form.closing)
    return len(text)


def _without(text: str, start: int, blocks: Sequence[_Block]) -> str:
    starts = [start, *(block.end for block in blocks)]
    ends = [*(block.start for block in blocks), len(text)]
    return "".join(text[first:end] for first, end in zip(starts, ends, strict=True))
