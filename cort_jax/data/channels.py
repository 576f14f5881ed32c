"""Models that mark their thinking with control tokens of their own: gpt-oss and Gemma 4.

Rewards, judges and data files know thinking as `<think>` and `</think>`. These classes translate both ways.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from cort_jax.data.rows import Message
from cort_jax.verifiers.thinking import GEMMA_THOUGHT, GEMMA_THOUGHT_END, is_unclosed, split_thinking

# For each token of a response, the token itself or the text that is shown in its place.
Shown: TypeAlias = list[int | str]

_START, _CHANNEL, _MESSAGE, _END, _CALL = "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>"
_ANALYSIS = f"{_CHANNEL}analysis{_MESSAGE}"
_FINAL = f"{_CHANNEL}final{_MESSAGE}"


class Channels:
    """Those of most models, which write the tags as they are."""

    tokens: tuple[str, ...] = ()

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self._names = {index: token.content for index, token in added if token.content in self.tokens}

    def shown(self, tokens: Sequence[int], keep: Collection[str] = ()) -> Shown:
        """`keep` has control tokens that the caller will look for in the text."""
        return list(tokens)

    def spelled(self, text: str) -> str:
        """The start of a reply, as the model would write it."""
        return text

    def for_template(self, turn: Message) -> Message:
        """A tidy assistant's turn, with its thinking where the chat template looks for it."""
        return turn

    def end_of_reply(self, printed: str, stops: Sequence[str]) -> int:
        """Where the model's own words end, in a conversation that is printed up to another's text."""
        ends = [printed.rindex(stop) + len(stop) for stop in stops if stop in printed]
        return max(ends, default=len(printed))


class Harmony(Channels):
    """gpt-oss writes several messages in a turn. Each has a header, with a channel and any recipient."""

    tokens = (_START, _CHANNEL, _MESSAGE, _END, _CALL)

    def shown(self, tokens: Sequence[int], keep: Collection[str] = ()) -> Shown:
        shown: Shown = list(tokens)
        header: int | None = 0  # where an unfinished one starts
        # The prompt may have begun a message. Only thinking goes on to another message.
        ending = "</think>"
        for place, name in enumerate(map(self._names.get, tokens)):
            if name == _START:
                header = place
            elif name in (_END, _CALL):
                shown[place] = name * (name in keep) + ending
                header = None
                ending = ""
            elif name == _MESSAGE and header is not None:
                shown[header:place] = [""] * (place - header)
                shown[place], ending = _tags(self._tokenizer.decode(list(tokens[header:place])), keep)
                header = None
        if header is not None and any(token in self._names for token in tokens[header:]):
            shown[header:] = [""] * (len(tokens) - header)
        return shown

    def spelled(self, text: str) -> str:
        if not text.lstrip().startswith("<think>"):
            return _FINAL + text
        thinking, closed, answer = text.lstrip().removeprefix("<think>").partition("</think>")
        return _ANALYSIS + thinking + (f"{_END}{_START}assistant{_FINAL}{answer}" if closed else "")

    def for_template(self, turn: Message) -> Message:
        turn = _with_thinking_apart(turn)
        thinking = turn.pop("reasoning_content", None)
        if thinking is None:
            return turn
        if "tool_calls" not in turn:
            return {**turn, "thinking": thinking}
        turn.pop("thinking", None)  # the template prints the text beside a call as thinking, and refuses both
        return {**turn, "content": f"{thinking}\n\n{turn['content']}".strip()}

    def end_of_reply(self, printed: str, stops: Sequence[str]) -> int:
        """In a history, an answer ends in a token with which the model would not stop."""
        return len(printed.rpartition(_START)[0].removesuffix(_END))


def _tags(header: str, keep: Collection[str]) -> tuple[str, str]:
    """What is shown before and after a message with this header."""
    recipient = re.search(r"to=([^\s<]+)", header)
    if recipient and recipient[1] != "assistant":
        return recipient[0] + (_MESSAGE if _MESSAGE in keep else " "), "\n"
    return ("<think>", "</think>") if f"{_CHANNEL}analysis" in header else ("", "\n")


class GemmaThoughts(Channels):
    """Gemma 4 has one channel, whose name follows its opening token."""

    tokens = ("<|channel>", GEMMA_THOUGHT_END)

    def shown(self, tokens: Sequence[int], keep: Collection[str] = ()) -> Shown:
        shown: Shown = list(tokens)
        expected = ""  # the rest of the channel's name
        for place, token in enumerate(tokens):
            if (name := self._names.get(token)) == GEMMA_THOUGHT_END:
                shown[place] = name * (name in keep) + "</think>"
                expected = ""
            elif name:
                shown[place] = "<think>"
                expected = GEMMA_THOUGHT.removeprefix(name)
            elif expected and expected.startswith(piece := self._tokenizer.decode([token])):
                shown[place] = ""
                expected = expected.removeprefix(piece)
            else:
                expected = ""
        return shown

    def spelled(self, text: str) -> str:
        return re.sub(r"\A\s*<think>", GEMMA_THOUGHT, text).replace("</think>", GEMMA_THOUGHT_END, 1)

    def for_template(self, turn: Message) -> Message:
        return _with_thinking_apart(turn)


def _with_thinking_apart(turn: Message) -> Message:
    """A copy, with a finished `<think>` block moved from `content` to `reasoning_content`."""
    if not turn["content"].lstrip().startswith("<think>") or is_unclosed(turn["content"]):
        return dict(turn)
    block, answer = split_thinking(turn["content"])
    thinking = block.strip().removeprefix("<think>").removesuffix("</think>").strip()
    return {**turn, "content": answer} | ({"reasoning_content": thinking} if thinking else {})


def channels_of(tokenizer: Any) -> Channels:
    added = {token.content for token in tokenizer.added_tokens_decoder.values()}
    return next(kind for kind in (Harmony, GemmaThoughts, Channels) if added >= set(kind.tokens))(tokenizer)
