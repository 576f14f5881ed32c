"""Keeps a tokenizer's control tokens apart from text that only spells them out."""

import itertools
import re
import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from cort_jax.data.channels import channels_of

# Marks a cut inside a control token that a row's text spells out. It never reaches the tokenizer.
CUT = uuid.uuid4().hex
# Mistral's reasoning models have these special tokens. Rewards and judges know thinking by one spelling.
_THINKING_TAGS = {"[THINK]": "<think>", "[/THINK]": "</think>"}


class ControlTokens:
    """Some special tokens are tags that a model writes around parts of a reply, as `<think>` and `<answer>`.

    Those are tokens in an assistant's turn, and stay in a response's text. All others frame the turns.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.channels = channels_of(tokenizer)
        added = tokenizer.added_tokens_decoder
        closed = {token.content[2:-1] for token in added.values() if re.fullmatch(r"</\w+>", token.content)}
        self.tags = {f"<{slash}{name}>" for name in closed - {"s"} | {"think"} for slash in ("", "/")}
        special = {index: token.content for index, token in added.items() if token.special}
        self._respelled = {tag: usual for tag, usual in _THINKING_TAGS.items() if tag in special.values()}
        self.tags |= self._respelled.keys()
        self._framing = {index: text for index, text in special.items() if text not in self.tags}
        self._any_start, self._framing_start = _starts(special.values()), _starts(self._framing.values())
        self._tag_start = _starts(
            [*special.values(), *(t.content for t in added.values() if t.content in self.tags)]
        )
        self._lead = [text for text in special.values() if len(text) > 1][:1]

    def as_text(self, value: Any, *, in_reply: bool = False) -> Any:
        """The value with a `CUT` in each control token that its texts spell out, at any depth."""
        if isinstance(value, str):
            return (self._framing_start if in_reply else self._any_start).sub(rf"\g<0>{CUT}", value)
        if isinstance(value, dict):
            return {self.as_text(key): self.as_text(item, in_reply=in_reply) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.as_text(item, in_reply=in_reply) for item in value]
        return value

    def as_inert_text(self, text: str) -> str:
        """Like `as_text`, and tags such as `</tool_response>` stay text too."""
        return self._tag_start.sub(rf"\g<0>{CUT}", text)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Texts that start a sequence. No token spans a `CUT`."""
        pieces = [text.split(CUT) for text in texts]
        heads = self._tokenize([head for head, *_ in pieces])
        return [head + self._continue(rest) for head, (_, *rest) in zip(heads, pieces, strict=True)]

    def encode_after(self, before: str, text: str) -> list[int]:
        """`text` as it is tokenised behind `before`, or on its own if a token would span the two."""
        if before:
            context, whole = self.encode([before, before + text])
            if whole[: len(context)] == context:
                return whole[len(context) :]
        return self._continue(text.split(CUT))

    def decode(self, tokens: Iterable[int], keep: Collection[str] = ()) -> str:
        """A response's text, without the tokens that frame turns, except for those in `keep`."""
        runs = itertools.groupby(self.channels.shown(list(tokens), keep), lambda each: isinstance(each, str))
        return "".join(
            "".join(map(str, run)) if is_text else self._decode_plainly(run, keep) for is_text, run in runs
        )

    def _decode_plainly(self, tokens: Iterable[Any], keep: Collection[str]) -> str:
        shown = [token for token in tokens if token not in self._framing or self._framing[token] in keep]
        text = self._tokenizer.decode(shown, clean_up_tokenization_spaces=False)
        for tag, usual in self._respelled.items():
            text = text.replace(tag, usual)
        return text

    def _continue(self, pieces: Sequence[str]) -> list[int]:
        # Behind a control token, which is then dropped, SentencePiece adds no leading space.
        tails = self._tokenize(["".join([*self._lead, piece]) for piece in pieces])
        return [token for tail in tails for token in tail[len(self._lead) :]]

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self._tokenizer(texts, **options)["input_ids"]


def _starts(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of each of these tokens."""
    alternatives = "|".join(re.escape(token) for token in tokens if len(token) > 1)
    return re.compile(f"(?={alternatives or '(?!)'}).", re.S)
