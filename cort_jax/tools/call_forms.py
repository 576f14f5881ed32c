"""The forms in which families of models write their calls."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from cort_jax.tools.arguments import Unquoted
from cort_jax.tools.calls import Malformed, read_json, without_repeats
from cort_jax.tools.literals import GEMMA_QUOTE, read_pairs

_END = re.compile(r"\s*</tool_call>")
_FUNCTION = re.compile(r"\s*<function=([^>\n]*)>")
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]*)>\n?")
# A value may spell the closing tag, which therefore counts only before the next tag.
_PARAMETER_END = re.compile(r"\n?</parameter>(?=\s*(?:<parameter=|</function>))")
_FUNCTION_END = re.compile(r"\s*</function>")
_NAME_THEN_ARGUMENTS = re.compile(r"\s*([^\s\[\]]+)\s*(?:\[CALL_ID\]\s*(\w*)\s*)?\[ARGS\]")
_PYTHON_CALL = re.compile(r"\s*([\w.-]+)\(")
_PYTHON_END = re.compile(r"\s*</function_calls>")
_GEMMA_CALL = re.compile(r"\s*call:([^\s{<]+)\s*\{")
_GEMMA_END = re.compile(r"\s*<tool_call\|>")
# The template prints the channel after the recipient. A response's text has the recipient alone.
_RECIPIENT = re.compile(r"to=(?:functions\.)?([^\s<]{1,200})(?:<\|channel\|>\w+ \w+)?<\|message\|>")
_BARE_START = r"""
    \{\s*(?: "type"\s*:\s*"function" | "name"\s*:\s*"[^"]*"\s*,\s*"(?:parameters|arguments)"\s*: )
"""


class CallForm(NamedTuple):
    """One way to write calls.

    Attributes:
        opening: Matches where a block of calls starts.
        read: From a text and the place after an opening, the calls as dicts and where their block ends.
            It raises `Malformed` unless it can read all of the block.
        closing: What ends a block. Without one, a block that cannot be read runs to the end of the turn.
        markers: The form's own tokens, which a tokenizer may count as special.
        names_results: Whether the template takes the name of a result from its call.
    """

    opening: re.Pattern[str]
    read: Callable[[str, int], tuple[list[Any], int]]
    closing: str | None
    markers: tuple[str, ...]
    names_results: bool = False


def _read_in_tags(text: str, start: int) -> tuple[list[Any], int]:
    if not text.endswith("<tool_call>", 0, start):
        raise Malformed("The call does not start with <tool_call>.")
    function = _FUNCTION.match(text, start)
    call, end = _read_function(text, function) if function else read_json(text, start)
    closing = _END.match(text, end)
    if not closing:
        raise Malformed("The call does not end in </tool_call>. Give each call its own tags.")
    if function and "</parameter>" in text[closing.end() :].partition("<tool_call>")[0]:
        raise Malformed("A value spells the tags that end the call.")
    return [call], closing.end()


def _read_function(text: str, function: re.Match[str]) -> tuple[dict[str, Any], int]:
    pairs = []
    place = function.end()
    while parameter := _PARAMETER.match(text, place):
        closing = _PARAMETER_END.search(text, parameter.end())
        if not closing or "<parameter=" in text[parameter.end() : closing.start()]:
            raise Malformed("A parameter does not end in </parameter>.")
        pairs.append((parameter[1].strip(), Unquoted(text[parameter.end() : closing.start()])))
        place = closing.end()
    closing = _FUNCTION_END.match(text, place)
    if not closing:
        raise Malformed("A function holds only <parameter=NAME> blocks, and ends in </function>.")
    return {"name": function[1].strip(), "arguments": without_repeats(pairs)}, closing.end()


def _read_list(text: str, start: int) -> tuple[list[Any], int]:
    calls, end = read_json(text, start)
    if text[end:].lstrip().startswith(("{", '["', "[{", ",")):
        raise Malformed("The calls must be in one JSON list.")
    return calls if isinstance(calls, list) and calls else [calls], end


def _read_mistral(text: str, start: int) -> tuple[list[Any], int]:
    head = _NAME_THEN_ARGUMENTS.match(text, start)
    if not head:
        return _read_list(text, start)
    arguments, end = read_json(text, head.end())
    return [{"name": head[1], "arguments": arguments, "id": head[2]}], end


def _read_bare(text: str, start: int) -> tuple[list[Any], int]:
    call, end = read_json(text, start)
    return [call], end + text.startswith(";", end)


def _read_python(text: str, start: int) -> tuple[list[Any], int]:
    calls = []
    while name := _PYTHON_CALL.match(text, start):
        arguments, start = read_pairs(text, name.end(), "=", ")")
        calls.append({"name": name[1], "arguments": arguments})
    closing = _PYTHON_END.match(text, start)
    if not (calls and closing):
        raise Malformed("Write each call as name(key=value) on a line, and end with </function_calls>.")
    return calls, closing.end()


def _read_gemma(text: str, start: int) -> tuple[list[Any], int]:
    name = _GEMMA_CALL.match(text, start)
    if not name:
        raise Malformed("A call must be like call:name{key:value}.")
    arguments, end = read_pairs(text, name.end(), ":", "}")
    closing = _GEMMA_END.match(text, end)
    if not closing:
        raise Malformed("The call does not end after its arguments.")
    return [{"name": name[1], "arguments": arguments}], closing.end()


def _read_harmony(text: str, start: int) -> tuple[list[Any], int]:
    recipient = _RECIPIENT.match(text, start)
    assert recipient  # it is the form's opening
    arguments, end = read_json(text, recipient.end())
    if text[end:].strip():
        raise Malformed("A call holds one JSON object, and ends the turn.")
    return [{"name": recipient[1], "arguments": arguments}], len(text)


# Qwen2.5 to 3.5, Granite 4 and SmolLM3. The tags hold JSON or, from Qwen3-Coder on, more tags.
TAGS = CallForm(
    re.compile("<tool_call>|<function="), _read_in_tags, "</tool_call>", ("<tool_call>", "</tool_call>")
)
# Granite 3.1 to 3.3 are asked for the first marker, and also write the second.
GRANITE_3 = CallForm(re.compile(r"<\|tool_call\|>|<tool_call>"), _read_list, None, ("<|tool_call|>",))
MISTRAL = CallForm(
    re.compile(r"\[TOOL_CALLS\]"), _read_mistral, None, ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]")
)
# Llama 3 needs no marker, so only its keys tell a call from an answer in JSON.
LLAMA_3 = CallForm(
    re.compile(rf"<\|python_tag\|>|(?={_BARE_START})", re.X), _read_bare, None, ("<|python_tag|>",)
)
OLMO_3 = CallForm(
    re.compile("<function_calls>"),
    _read_python,
    "</function_calls>",
    ("<function_calls>", "</function_calls>"),
)
GEMMA_4 = CallForm(
    re.compile(r"<\|tool_call>"),
    _read_gemma,
    "<tool_call|>",
    ("<|tool_call>", "<tool_call|>", GEMMA_QUOTE),
    names_results=True,
)
GPT_OSS = CallForm(
    re.compile(f"(?={_RECIPIENT.pattern})"), _read_harmony, None, ("<|message|>",), names_results=True
)

FORMS = (TAGS, GRANITE_3, MISTRAL, OLMO_3, GEMMA_4, GPT_OSS, LLAMA_3)
