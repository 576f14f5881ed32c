"""A training target: what the chat template prints for a reply, from the prompt's end to the turn's."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from cort_jax.data.channels import GemmaThoughts
from cort_jax.data.control_tokens import CUT
from cort_jax.data.prompts import PromptRenderer, RenderedPrompt
from cort_jax.data.row_problems import naming_place
from cort_jax.data.rows import Message, Row
from cort_jax.data.turns import (
    REASONING_KEYS,
    begun_turn,
    has_doubtful_nulls,
    template_variables,
    tidy_turn,
)
from cort_jax.data.wording import prompt_forms
from cort_jax.errors import UserError
from cort_jax.verifiers.thinking import GEMMA_THOUGHT, GEMMA_THOUGHT_END, split_thinking, without_opening

# How much of a prompt's end is searched for thinking tags, and tokenised before a target.
_TAIL = 64
_EMPTY_TAGS = r"(?:(?:</?think>|<\|channel>thought|<channel\|>)\s*)+"
_THINKING_ENDS = ("</think>", GEMMA_THOUGHT_END)


class Target(tuple[int, ...]):
    """A response's tokens. `by_others` has the spans of any users' and tools' turns between the model's."""

    by_others: tuple[range, ...] = ()

    @property
    def loss_mask(self) -> np.ndarray:
        """`[T]`: true for the tokens that the model would write."""
        mask = np.ones(len(self), bool)
        for span in self.by_others:
            mask[span.start : span.stop] = False
        return mask


class Targets:
    """Encodes rows' replies. `remarks` gathers `(place, remark)` for what a target leaves out."""

    def __init__(self, renderer: PromptRenderer, stop_ids: Sequence[int], most_tokens: int) -> None:
        self._renderer, self._stop_ids = renderer, stop_ids
        self._most_characters = most_tokens * renderer.longest_token
        tokenizer, template = renderer.tokenizer, renderer.template
        self._stop_texts = tuple(filter(None, tokenizer.convert_ids_to_tokens(list(stop_ids))))
        end = template.end_of_turn(stop_ids)
        self._end = template.reply_ending(stop_ids)
        # What follows the end of a turn, such as ChatML's newline, is never sampled.
        self._after_end = ""
        if template.closing and end is not None:
            self._after_end = template.closing.partition(tokenizer.convert_ids_to_tokens(end))[2]
        self.remarks: list[tuple[str, str]] = []

    def encode(self, row: Row, prompt: RenderedPrompt) -> tuple[Target, ...] | None:
        """Each reply's tokens, which end in a stop token. None if no tokenisation could fit the model."""
        replies = [list(map(self._without_spelled_stop, reply)) for reply in row.replies]
        with naming_place(row.place):
            printer = _ReplyPrinter(self._renderer, row, prompt)
            texts = [printer.print(reply).removesuffix(self._after_end) for reply in replies]
            others = [printer.spans_of_others(reply, self._stop_texts) for reply in replies]
        for reply, text in zip(replies, texts, strict=True):
            printer.remarks += self._remarks(reply, text.replace(CUT, ""), row)
        if not row.responses[0].strip():
            printer.remarks.append("the reply to learn is empty, so it teaches the model to say nothing.")
        self.remarks += [(row.place, remark) for remark in dict.fromkeys(printer.remarks)]
        if any(len(text.replace(CUT, "")) > self._most_characters for text in texts):
            return None
        return tuple(self._target(prompt, text, spans) for text, spans in zip(texts, others, strict=True))

    def _without_spelled_stop(self, turn: Message) -> Message:
        """Logs often keep a reply's stop token. As text, the model would learn to spell it and go on."""
        if turn["role"] != "assistant" or not self._renderer.template.exists:
            return turn
        text = turn["content"]
        while stop := next((each for each in self._stop_texts if text.rstrip().endswith(each)), None):
            if stop.startswith("</") and stop.replace("/", "") in text:  # as HTML's <s>, it closes a tag
                break
            text = text.rstrip().removesuffix(stop)
        return {**turn, "content": text}

    def _target(self, prompt: RenderedPrompt, text: str, by_others: Sequence[range]) -> Target:
        """`by_others` are spans of `text`."""
        if text.rstrip().endswith(self._stop_texts):
            text = text.rstrip()

        def encode(end: int) -> list[int]:
            return self._renderer.template.controls.encode_after(prompt.text[-_TAIL:], text[:end])

        def tokens_before(end: int) -> int:
            return len(os.path.commonprefix([encode(end), tokens]))  # noqa: RUF071

        tokens = encode(len(text))
        target = Target(tokens if tokens and tokens[-1] in self._stop_ids else tokens + self._end)
        if by_others:
            # The loss finds a response by its first token, so that always counts.
            target.by_others = tuple(
                range(max(1, tokens_before(span.start)), tokens_before(span.stop)) for span in by_others
            )
        return target

    def _remarks(self, reply: Sequence[Message], target: str, row: Row) -> Iterator[str]:
        if any(has_doubtful_nulls(turn, row) for turn in reply):
            yield (
                "a call has null arguments, which may be Parquet's padding, and no schema to tell by. They "
                "are left out. To keep them, give the row its `tools`, or give `arguments` as JSON text."
            )
        channels = self._renderer.template.controls.channels
        for turn in map(tidy_turn, reply):
            if channels.tokens:
                moved = channels.for_template(turn)
                if not all(_holds(target, moved.get(key, "")) for key in ("content", *REASONING_KEYS)):
                    yield (
                        "the chat template does not print all of a reply's thinking and text, so some is "
                        "not trained on. Check that thinking is on, and give each turn a row of its own."
                    )
                continue
            if not _holds(target, turn.get("reasoning_content", "")):
                yield (
                    "the chat template does not print a reply's `reasoning_content`, so it is not trained "
                    "on. With thinking turned on, put it at the start of `content`, in <think> tags."
                )
            if "tool_calls" in turn and not _holds(target, turn["content"]):
                yield "the chat template prints no text beside a tool call, so that text is not trained on."


class _ReplyPrinter:
    """Prints replies to one row's prompt."""

    def __init__(self, renderer: PromptRenderer, row: Row, prompt: RenderedPrompt) -> None:
        self._template, self._prompt = renderer.template, prompt
        self._variables = template_variables(row)
        self._tools = self._variables.get("tools") or ()
        self._history = renderer.conversation(prompt_forms(row, renderer.config)[0], self._tools)
        self.remarks: list[str] = []

    def print(self, given: Sequence[Message]) -> str:
        reply = self._prepare(given)
        text = self._print(reply)
        if any("tool_calls" in turn for turn in reply) and text == self._print_without_calls(reply):
            raise UserError(
                "a reply has `tool_calls`, which the chat template does not print. Use a model or a "
                "prompt.chat_template that has tools, or write the calls into the reply's `content`."
            )
        if len(reply) > 1:
            self._template.check_turns([*self._history, *reply], self._variables, first=len(self._history))
        if self._prompt.opens_thinking and not any(end in text for end in _THINKING_ENDS):
            raise UserError(
                "the chat template opens a thinking block that the response never closes. "
                "Turn thinking off in prompt.chat_template_args, or give responses that have `</think>`."
            )
        return text

    def spans_of_others(self, given: Sequence[Message], stops: Sequence[str]) -> list[range]:
        """What of the printed reply lies between the end of one of the model's turns and its next word.

        The others' texts are found by printing the reply with two different texts in their place.
        """
        if len(given) == 1:
            return []
        reply = self._prepare(given)
        length = len(self._print(reply))
        spans = []
        for is_model, run in itertools.groupby(range(len(reply)), lambda n: reply[n]["role"] == "assistant"):
            if is_model:
                continue
            places = list(run)
            trials = [
                [{**turn, "content": text} if n in places else turn for n, turn in enumerate(reply)]
                for text in ("1", "2")
            ]
            printed = list(map(self._print, trials))
            if printed[0] == printed[1]:  # blank turns, which the template leaves out
                continue
            before, after = _shared_start(printed), _shared_end(printed)
            prompts = [[*self._history, *trial[: places[-1] + 1]] for trial in trials]
            opening = _shared_end([self._template.prompt(each, self._variables) for each in prompts])
            start = self._template.controls.channels.end_of_reply(before, stops)
            spans.append(range(start, length - len(after) + len(_shared_start([opening, after]))))
        return spans

    def _prepare(self, given: Sequence[Message]) -> list[Message]:
        reply = self._template.prepare(given, self._tools)
        if self._template.exists and self._prompt.text.rstrip().endswith(_THINKING_ENDS):
            reply[0] = self._with_thinking_off(reply[0])
        return reply

    def _print_without_calls(self, reply: list[Message]) -> str | None:
        """None if the template refuses the reply without them."""
        try:
            return self._print([_without(turn, "tool_calls") for turn in reply])
        except UserError:
            return None

    def _with_thinking_off(self, turn: Message) -> Message:
        """The prompt has closed the thinking block, so the reply may not have another."""
        thinking, answer = split_thinking(turn["content"])
        if not thinking.lstrip().startswith("<think>"):
            thinking, answer = "", turn["content"]
        if re.sub(_EMPTY_TAGS, "", thinking).strip():
            self.remarks.append(
                "thinking is turned off, so a reply's <think> block is not trained on. "
                "Turn it on in prompt.chat_template_args or in the row's `chat_template_kwargs`."
            )
        return {**_without(turn, *REASONING_KEYS), "content": answer}

    def _print(self, reply: list[Message]) -> str:
        """Many templates print a last turn as history, without its thinking. Then that is put back."""
        first, inside = reply[0], self._prompt.opens_thinking
        if isinstance(self._template.controls.channels, GemmaThoughts) and not begun_turn(self._history):
            rest = self._continuation(
                self._history, [_without(first, *REASONING_KEYS), *reply[1:]], skip_tags=True
            )
            if rest is not None:
                thought = f"{first['reasoning_content']}\n" if "reasoning_content" in first else ""
                block = GEMMA_THOUGHT * (not inside) + thought + GEMMA_THOUGHT_END
                return block + rest if thought or inside else rest
        thinking, answer = split_thinking(first["content"])
        if inside and not thinking and "reasoning_content" in first:
            thinking, answer = f"{first['reasoning_content'].strip()}\n</think>\n\n", answer.lstrip()
        text = self._continuation(self._history, reply)
        if text is not None:
            # Each turn may open one block, besides any tag that its text mentions.
            blocks = sum(1 + turn["content"].lstrip().count("<think>", 1) for turn in reply)
            kept = _holds(text, thinking) and ("</think>" in text or "</think>" not in thinking)
            if kept and inside + text.count("<think>") <= blocks:
                return text
        history = self._history[:-1] if inside and begun_turn(self._history) else self._history
        bare = [{**_without(first, *REASONING_KEYS), "content": answer}, *reply[1:]]
        rest = self._continuation(history, bare, skip_tags=True)
        if rest is None:
            rest = "\n\n".join(turn["content"] for turn in bare)
            if self._template.exists:
                self.remarks.append(
                    "the chat template does not print a reply as the continuation of its prompt, "
                    "so the target is the reply's own text and a stop token."
                )
        return (without_opening(thinking, self._prompt.text) if inside else thinking) + rest

    def _continuation(
        self, history: list[Message], reply: list[Message], *, skip_tags: bool = False
    ) -> str | None:
        """What the template prints after the prompt, or None if the whole does not start with the prompt.

        `skip_tags` disregards thinking tags, with nothing between them, where the two meet.
        """
        if self._template.closing is None:
            return None
        begun = history[-1:] if begun_turn(history) else []
        if begun:
            whole_text = begun[0]["content"] + reply[0]["content"]
            reply = [{**begun[0], **reply[0], "content": whole_text}, *reply[1:]]
        # Some templates print earlier turns differently once a reply follows, as Mistral's does with a
        # system prompt. The reply is then printed after a lone question.
        for earlier in (history[: len(history) - len(begun)], self._template.trial_prompt[-1:]):
            prompt = self._template.prompt([*earlier, *begun], self._variables)
            if skip_tags:
                prompt = prompt[:-_TAIL] + re.sub(rf"{_EMPTY_TAGS}\Z", "", prompt[-_TAIL:])
            whole = self._template.render([*earlier, *reply], self._variables)
            if whole.startswith(prompt):
                rest = whole[len(prompt) :]
                return re.sub(rf"\A{_EMPTY_TAGS}", "", rest) if skip_tags else rest
        return None


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _shared_end(texts: list[str]) -> str:
    return _shared_start([text[::-1] for text in texts])[::-1]


def _without(turn: Message, *keys: str) -> Message:
    return {key: value for key, value in turn.items() if key not in keys}


def _holds(printed: str, text: str) -> bool:
    """A template may change the white space around a text and around its thinking tags."""
    return all(part.strip() in printed for part in re.split(r"</?think>", text))
