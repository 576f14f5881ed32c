"""From a request's body to the tokens of its prompts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cort_jax.data.prompts import PromptRenderer
from cort_jax.data.rows import Message, Row
from cort_jax.data.turns import begun_turn
from cort_jax.engine.stream import Tokens
from cort_jax.errors import UserError
from cort_jax.models.hub import ModelFiles
from cort_jax.serving.protocol import ApiError, ChatBody, CompletionBody
from cort_jax.tools.chat_format import ToolFormat
from cort_jax.verifiers.thinking import is_unclosed

# `transformers` would read these as its own arguments, and one of them is a template to run.
_NOT_VARIABLES = {
    *("chat_template", "conversation", "tools", "documents", "tokenize", "add_generation_prompt"),
    *("continue_final_message", "messages", "padding", "truncation", "max_length"),
}


@dataclass(frozen=True)
class ChatPrompt:
    """`lead` is the start of the reply that the prompt already holds, such as the opening of a call."""

    row: Row
    tokens: Tokens
    in_thinking: bool
    lead: str = ""


class Prompts:
    """Renders chats as training does. No prompt may have more than `most_tokens`."""

    def __init__(self, renderer: PromptRenderer, files: ModelFiles, most_tokens: int) -> None:
        self.renderer = renderer
        self.files = files
        self._most_tokens = most_tokens
        self.spelling = functools.cache(self._spelling)

    def _spelling(self, token: int) -> str:
        """Behind a copy of itself, a SentencePiece token keeps its leading space."""
        decode = functools.partial(self.files.tokenizer.decode, clean_up_tokenization_spaces=False)
        return decode([token, token])[len(decode([token])) :]

    @functools.cached_property
    def tool_format(self) -> ToolFormat:
        return ToolFormat(self.files.tokenizer, self.renderer.template, self.files.stop_ids)

    def of_chat(self, body: ChatBody) -> ChatPrompt:
        for name in body.chat_template_kwargs:
            if name in _NOT_VARIABLES or not self.renderer.template.mentions(name):
                raise ApiError(
                    400, f"The chat template has no variable {name!r:.60}.", param="chat_template_kwargs"
                )
        tools = [] if body.tool_choice == "none" else [each.as_schema() for each in body.tools]
        messages = _with_result_names([each.model_dump(exclude_none=True) for each in body.messages])
        row = Row(
            "messages", messages, targets={"tools": tools, "chat_template_kwargs": body.chat_template_kwargs}
        )
        try:
            opening = self.tool_format.opening if tools else None
            text = self.renderer.texts(row)[0]
        except UserError as error:
            raise ApiError(400, str(error), param="messages") from None
        lead = (opening or "") if body.tool_choice == "required" else ""
        self._check_characters(text)
        [prompt] = self.renderer.encode([(text, None, None)])
        begun = begun_turn(messages)
        in_thinking = prompt.opens_thinking or bool(begun and is_unclosed(begun["content"]))
        if body.tool_choice == "required" and (in_thinking or not lead):
            raise ApiError(400, "A call cannot be required of this prompt. Use `auto`.", param="tool_choice")
        forced = self.renderer.template.controls.encode_after("", lead) if lead else ()
        return ChatPrompt(row, self._checked([*prompt.sampled, *forced]), in_thinking, lead)

    def of_completion(self, body: CompletionBody) -> list[Tokens]:
        """No template applies, so a control token that the text spells out is that token."""
        given: Any = body.prompt
        is_one = isinstance(given, str) or not given or isinstance(given[0], int)
        prompts = []
        for prompt in [given] if is_one else given:
            if isinstance(prompt, str):
                self._check_characters(prompt)
                prompt = self.renderer.with_bos(self.renderer.template.controls.encode([prompt])[0])
            if not prompt or min(prompt) < 0 or max(prompt) >= self.files.vocabulary:
                raise ApiError(400, "The prompt is empty, or has an id that the model lacks.", param="prompt")
            prompts.append(self._checked(prompt))
        return prompts

    def _check_characters(self, text: str) -> None:
        """Text that no tokenisation could fit is refused without the cost of trying."""
        if len(text) > self._most_tokens * self.renderer.longest_token:
            raise self._too_long(f"{len(text):,} characters")

    def _checked(self, tokens: Tokens) -> Tokens:
        if len(tokens) > self._most_tokens:
            raise self._too_long(f"{len(tokens):,} tokens")
        return tokens

    def _too_long(self, size: str) -> ApiError:
        message = f"The prompt has {size}, and the limit is {self._most_tokens:,} tokens."
        return ApiError(400, message, "context_length_exceeded")


def _with_result_names(messages: Sequence[Message]) -> list[Message]:
    """The protocol ties a result to its call by an id alone, but some templates print the tool's name."""
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    names = {call["id"]: call["function"]["name"] for call in calls if "id" in call}
    return [
        {"name": names[each["tool_call_id"]], **each} if each.get("tool_call_id") in names else each
        for each in messages
    ]
