"""From drawn tokens to the choices of a reply, whole or piece by piece."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from cort_jax.data.rows import Message
from cort_jax.engine.detokenizer import Detokenizer
from cort_jax.engine.stream import Tokens
from cort_jax.engine.trajectory import Trajectory
from cort_jax.serving.prompts import ChatPrompt, Prompts
from cort_jax.serving.protocol import ChatBody, CompletionBody

Json = dict[str, Any]

_LEAST_LOGP = -9999.0  # JSON has no infinity


class Choice(ABC):
    """One response. Each call of `advance` gives what is new since the last."""

    kind: ClassVar[str]
    chunk_kind: ClassVar[str]

    def __init__(
        self, body: Any, prompt: Tokens, trajectory: Trajectory, detokenizer: Detokenizer, prompts: Prompts
    ) -> None:
        self.body = body
        self.prompt = prompt
        self.trajectory = trajectory
        self._detokenizer = detokenizer
        self._prompts = prompts
        self._spelling = prompts.spelling
        self.tokens_sent = 0
        self._text_sent = 0

    def advance(self, count: int, ended: bool) -> Json | None:
        """Up to `count` tokens. None if there is nothing to say yet."""
        places = range(self.tokens_sent, count)
        if not places or not (ended or self._streams):
            return None
        finish = ("stop" if self.trajectory.stopped else "length") if ended else None
        choice = {"finish_reason": finish, **self._content(self.trajectory.tokens[:count], places, ended)}
        if self.body.return_token_ids:
            choice["token_ids"] = self.trajectory.tokens[places.start : count]
        self.tokens_sent = count
        return choice

    @property
    def _streams(self) -> bool:
        return self.body.stream

    @abstractmethod
    def _content(self, tokens: Tokens, places: range, ended: bool) -> Json:
        """`places` are those of the new tokens."""

    def _new_text(self, text: str, ended: bool) -> str:
        new = (text if ended else self._detokenizer.settled(text))[self._text_sent :]
        self._text_sent += len(new)
        return new

    def _alternatives(self, place: int) -> Sequence[tuple[int, float]]:
        recorded = self.trajectory.alternatives
        return [(token, max(logp, _LEAST_LOGP)) for token, logp in recorded[place]] if recorded else ()


class ChatChoice(Choice):
    kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"
    body: ChatBody

    def __init__(
        self,
        body: ChatBody,
        chat: ChatPrompt,
        trajectory: Trajectory,
        detokenizer: Detokenizer,
        prompts: Prompts,
    ) -> None:
        super().__init__(body, chat.tokens, trajectory, detokenizer, prompts)
        self.chat = chat
        self._format = prompts.tool_format if chat.row.targets["tools"] else None

    def message(self) -> Message:
        """Of the whole response, with each call's arguments as an object. A malformed call stays text."""
        tokens = self.trajectory.tokens
        text = self._text(tokens)
        turn = self._format and self._format.read(tokens, text, self.prompt, self.chat.row)
        if turn and turn.message.get("tool_calls"):
            return turn.message
        return {"role": "assistant", "content": text}

    @property
    def _streams(self) -> bool:
        return self.body.stream and not self._format  # only a whole turn shows what is a call

    def _text(self, tokens: Tokens) -> str:
        markers = self._format.markers if self._format else ()
        drawn = self._detokenizer.text(tokens, in_thinking=self.chat.in_thinking, markers=markers)
        return self.chat.lead + drawn

    def _content(self, tokens: Tokens, places: range, ended: bool) -> Json:
        message: Message = {"role": "assistant"} if not places.start else {}
        message |= self.message() if self._format else {"content": self._new_text(self._text(tokens), ended)}
        choice: Json = {"delta" if self.body.stream else "message": message, "logprobs": None}
        if calls := message.get("tool_calls"):
            calls = calls if self.body.parallel_tool_calls else calls[:1]
            message["tool_calls"] = [
                self._call(index, each.get("function", each)) for index, each in enumerate(calls)
            ]
            message["content"] = message["content"] or None
            if self.trajectory.stopped:
                choice["finish_reason"] = "tool_calls"
        if self.body.logprobs:
            choice["logprobs"] = {"content": [self._logprobs(place) for place in places]}
        return choice

    def _call(self, index: int, function: Json) -> Json:
        # Some templates print the id, so it is repeatable. Mistral's want nine letters or digits.
        digest = hashlib.sha256(repr((self.prompt, self.trajectory.tokens, index)).encode()).hexdigest()
        arguments = json.dumps(function["arguments"], ensure_ascii=False)
        called = {"name": function["name"], "arguments": arguments}
        call = {"id": digest[:9], "type": "function", "function": called}
        return {"index": index, **call} if self.body.stream else call

    def _logprobs(self, place: int) -> Json:
        def entry(token: int, logp: float) -> Json:
            text = self._spelling(token)
            is_whole = "\N{REPLACEMENT CHARACTER}" not in text
            return {"token": text, "logprob": logp, "bytes": list(text.encode()) if is_whole else None}

        drawn = entry(self.trajectory.tokens[place], self.trajectory.logp[place])
        return drawn | {"top_logprobs": [entry(*pair) for pair in self._alternatives(place)]}


class TextChoice(Choice):
    kind = chunk_kind = "text_completion"
    body: CompletionBody
    _offset = 0

    def _content(self, tokens: Tokens, places: range, ended: bool) -> Json:
        text = self._detokenizer.text(tokens)
        first = self._spelling(tokens[0])
        if text and first.startswith(" ") and first != self._prompts.files.tokenizer.decode(tokens[:1]):
            text = " " + text  # SentencePiece drops it at the start of a text
        choice: Json = {"text": self._new_text(text, ended), "logprobs": None}
        if self.body.logprobs is not None:
            choice["logprobs"] = self._logprobs(places)
        if self.body.return_token_ids and not places.start:
            choice["prompt_token_ids"] = self.prompt
        return choice

    def _logprobs(self, places: range) -> Json:
        spellings = [self._spelling(self.trajectory.tokens[place]) for place in places]
        offsets = []
        for spelling in spellings:
            offsets.append(self._offset)
            self._offset += len(spelling)
        return {
            "tokens": spellings,
            "token_logprobs": [self.trajectory.logp[place] for place in places],
            "top_logprobs": [
                {self._spelling(token): logp for token, logp in reversed(self._alternatives(place))}
                for place in places
            ],
            "text_offset": offsets,
        }
