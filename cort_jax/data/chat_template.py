"""Runs a chat template, and finds out by trial how it prints a reply. Errors carry no place."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from cort_jax.data.control_tokens import CUT, ControlTokens
from cort_jax.data.rows import Message
from cort_jax.data.turns import begun_turn, tidy_turn, with_parsed_arguments
from cort_jax.data.wording import PromptConfig, frame
from cort_jax.errors import UserError
from cort_jax.verifiers.thinking import ends_in_opening, is_unclosed, without_opening

_TRIAL_TEXT = "7319046285"  # digits, which no filter of a template changes
_MOST_SHAPES = 256


class ChatTemplate:
    """The template that `config` names. Without one, the turns' texts are joined by blank lines.

    `now` is the time for templates that print the date, as Llama 3.2's does.
    """

    def __init__(self, tokenizer: Any, config: PromptConfig, now: datetime | None = None) -> None:
        self._tokenizer, self._arguments = tokenizer, config.chat_template_args
        now = now or datetime.now()
        self._sources = {name: _dated(text, now) for name, text in _sources(tokenizer, config).items()}
        self.exists = bool(self._sources)
        self.controls = ControlTokens(tokenizer)
        self.trial_prompt = frame("probe", config)
        self._words = set(re.findall(r"\w+", " ".join(self._sources.values())))
        self._lost: dict[str, list[int]] = {}  # by the shape of a conversation

    def mentions(self, name: str) -> bool:
        """A template cannot use a variable, or a key of a message, that it does not mention."""
        return name in self._words

    def prepare(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> list[Message]:
        """A row's turns as the other methods take them. Under a template, their text stays text."""
        turns = [tidy_turn(message, tools) for message in messages]
        if not self.mentions("developer"):
            turns = _developer_as_system(turns)
        if not self.exists:
            return turns
        turns = [
            with_parsed_arguments(turn) if "tool_calls" in turn and not self._takes_json_text else turn
            for turn in turns
        ]
        turns = [
            self.controls.channels.for_template(turn) if turn["role"] == "assistant" else turn
            for turn in turns
        ]
        return [self.controls.as_text(turn, in_reply=turn["role"] == "assistant") for turn in turns]

    def check_turns(self, messages: Sequence[Message], variables: Mapping[str, Any], first: int = 0) -> None:
        """Refuses prepared turns, from the index `first` on, that the template would leave out."""
        if not self.mentions("tool_calls") and any("tool_calls" in turn for turn in messages[first:]):
            raise UserError(
                "a turn has `tool_calls`, which the chat template does not print. Use a model or a "
                "prompt.chat_template that has tools, or write the calls into the turn's `content`."
            )
        for index in self._lost_turns(messages, variables):
            if index >= first and messages[index]["content"].strip():
                role, text = messages[index]["role"], messages[index]["content"].replace(CUT, "")
                raise UserError(
                    f"the chat template leaves out the `{role}` turn {text!r:.60}, so the model would not "
                    "see it. Move its text into a `user` turn, or set a prompt.chat_template that prints it."
                )

    def _lost_turns(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> list[int]:
        """Prints a marker in place of each text. Some templates print a call in place of its turn's text."""
        if len(messages) == 1 or not self.exists:
            return []
        settings = {
            name: value is not None if name == "tools" else value for name, value in variables.items()
        }
        shape = repr(([(turn["role"], "tool_calls" in turn) for turn in messages], settings))
        if shape not in self._lost:
            if len(self._lost) > _MOST_SHAPES:  # a server meets new ones without end
                self._lost.clear()
            markers = [f"{_TRIAL_TEXT}{index:08}" for index in range(len(messages))]
            marked = [{**turn, "content": marker} for turn, marker in zip(messages, markers, strict=True)]
            printed = self.prompt(marked, variables)
            self._lost[shape] = [
                index
                for index, turn in enumerate(marked)
                if turn["content"] not in printed and "tool_calls" not in turn
            ]
        return self._lost[shape]

    def prompt(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        """The text after which the assistant writes: a new turn, or more of a begun one."""
        begun = begun_turn(list(messages))
        if begun and self.exists and is_unclosed(begun["content"]):
            # A template prints a turn as finished, with a closed thinking block before this open one.
            start = self.prompt(messages[:-1], variables)
            if ends_in_opening(start):
                return start + without_opening(begun["content"], start)
            return start + self.controls.channels.spelled(begun["content"])
        return self.render(
            messages, variables, add_generation_prompt=not begun, continue_final_message=bool(begun)
        )

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any], **ending: bool) -> str:
        """`variables` are a row's own, and take the place of the config's."""
        if not self.exists:
            return "\n\n".join(message["content"] for message in messages)
        variables = {**self._arguments, **self.controls.as_text(dict(variables))}
        name = "tool_use" if variables.get("tools") and "tool_use" in self._sources else "default"
        try:
            return self._tokenizer.apply_chat_template(
                list(messages), chat_template=self._sources[name], tokenize=False, **ending, **variables
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise UserError(
                f"the chat template failed: {str(error).replace(CUT, ''):.300}. Check the messages, "
                "prompt.system, prompt.chat_template and prompt.chat_template_args."
            ) from error

    @functools.cached_property
    def closing(self) -> str | None:
        """What it prints after the text of a last reply. None if it prints no replies."""
        _, found, closing = self._try({"content": _TRIAL_TEXT}, {}).rpartition(_TRIAL_TEXT)
        return closing if found and self.exists else None

    def end_of_turn(self, declared: Collection[int]) -> int | None:
        """The token in `closing` that ends a reply: a `declared` stop token, or else a control token."""
        added = self._tokenizer.added_tokens_decoder
        [closing] = self.controls.encode([self.closing or ""])
        candidates = [
            token
            for token in closing
            if token in added and added[token].content.strip() not in ("", *self.controls.tags)
        ]
        return min(candidates, key=lambda t: (t not in declared, not added[t].special), default=None)

    def reply_ending(self, declared: Collection[int]) -> list[int]:
        """The stop token to put after a given reply, or nothing if the model has none."""
        candidates = (self.end_of_turn(declared), self._tokenizer.eos_token_id, *declared)
        return [token for token in candidates if token is not None][:1]

    def stop_ids(self, declared: Collection[int]) -> tuple[int, ...]:
        """`declared` and the end of a turn, which a base model's config leaves out."""
        end = self.end_of_turn(declared)
        return tuple(sorted({*declared} if end is None else {*declared, end}))

    @functools.cached_property
    def _takes_json_text(self) -> bool:
        """Whether it prints a call's arguments, given as JSON text, as they are. Many would quote them."""
        arguments = f'{{"x": {_TRIAL_TEXT}}}'
        call = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": arguments}}
        schema = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
        tools = [{"type": "function", "function": schema}]
        return arguments in self._try({"content": "", "tool_calls": [call]}, {"tools": tools})

    def _try(self, reply: Message, variables: Mapping[str, Any]) -> str:
        """Empty if the template refuses such a reply."""
        try:
            return self.render([*self.trial_prompt, {"role": "assistant", **reply}], variables)
        except UserError:
            return ""


def _developer_as_system(turns: Sequence[Message]) -> list[Message]:
    """`developer` is OpenAI's newer name for `system`. Many templates print only the first such turn."""
    if all(turn["role"] != "developer" for turn in turns):
        return list(turns)
    renamed: list[Message] = []
    for turn in turns:
        if turn["role"] not in ("system", "developer"):
            renamed.append(turn)
        elif renamed and renamed[-1]["role"] == "system":
            renamed[-1]["content"] += f"\n\n{turn['content']}"
        else:
            renamed.append({**turn, "role": "system"})
    return renamed


def _dated(template: str, now: datetime) -> str:
    """Writes the date into the template, since `transformers` passes it no function of ours."""
    call = r"""strftime_now\(\s*(['"])(.*?)\1\s*\)"""
    return re.sub(call, lambda match: repr(now.strftime(match[2])), template)


def _sources(tokenizer: Any, config: PromptConfig) -> dict[str, str]:
    """By name. Some models have a `tool_use` template beside the `default` one."""
    if config.chat_template == "model":
        own = tokenizer.chat_template or {}
        return own if isinstance(own, dict) else {"default": own}
    try:
        return {} if (text := config.template_file_text()) is None else {"default": text}
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(
            f"prompt.chat_template must be `model`, `none` or the path of a UTF-8 Jinja file: {error}"
        ) from None
