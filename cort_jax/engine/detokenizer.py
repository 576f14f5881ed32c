"""From a response's tokens to its text, which ends at a stop token or a stop string."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cort_jax.data.prompts import PromptRenderer
from cort_jax.engine.decode import BURST
from cort_jax.engine.stream import Tokens
from cort_jax.verifiers.thinking import ends_in_opening

_TAIL = 16  # tokens before a turn that are searched for an opening <think>


@dataclass(frozen=True)
class Detokenizer:
    """`include_stop` keeps the string of `stop_strings` that ended a response."""

    renderer: PromptRenderer
    stop_ids: Collection[int]
    stop_strings: Sequence[str] = ()
    include_stop: bool = False

    def text(self, tokens: Tokens, *, in_thinking: bool = False, markers: Collection[str] = ()) -> str:
        """`in_thinking` puts back the `<think>` that the prompt opened. Control tokens in `markers` stay."""
        written = tokens[:-1] if tokens and tokens[-1] in self.stop_ids else tokens
        text = self.renderer.template.controls.decode(written, keep=[*self.stop_strings, *markers])
        found = [stop for stop in self.stop_strings if stop in text]
        ends = [text.index(stop) + self.include_stop * len(stop) for stop in found]
        return "<think>" * in_thinking + text[: min(ends, default=None)]

    def settled(self, text: str) -> str:
        """The start of an unfinished response's text that later tokens cannot change."""
        whole_characters = text.rstrip("\N{REPLACEMENT CHARACTER}")
        unsure = max(map(len, self.stop_strings), default=1) - 1  # a stop string may have begun
        return text[: max(0, len(whole_characters) - unsure)]

    def opens_thinking(self, before: Tokens) -> bool:
        return ends_in_opening(self.renderer.template.controls.decode(before[-_TAIL:]))

    def holds_stop_string(self, tokens: Tokens) -> bool:
        """It is asked after every `BURST` tokens, so only the end is new. A token has at least one byte."""
        reach = BURST + max(len(stop.encode()) for stop in self.stop_strings)
        text = self.renderer.tokenizer.decode(tokens[-reach - 1 :], clean_up_tokenization_spaces=False)
        return any(stop in text for stop in self.stop_strings)
