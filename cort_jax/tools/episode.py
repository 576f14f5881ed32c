"""One roll-out with tools: it reads each turn that the model ends, and starts that turn's calls."""

import functools
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from cort_jax.data.rows import Message, Prompt, Row
from cort_jax.data.wording import as_messages
from cort_jax.engine.scheduler import Sample
from cort_jax.engine.stream import Tokens
from cort_jax.tools.chat_format import Call, ToolFormat
from cort_jax.tools.runner import TimeLimit
from cort_jax.tools.toolbox import Toolbox
from cort_jax.user_code import function_name

FAILURES = ("malformed", "unknown", "raised", "timed_out")
COUNTS = ("calls", *FAILURES, "results_cut", "out_of_turns")


@dataclass
class Exchange:
    """What came of a roll-out. `row` has the environment's observation in its prompt."""

    row: Row
    environment: Any = None
    messages: list[Message] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))


def begin_exchange(toolbox: Toolbox, row: Row) -> Exchange:
    """Its environment is used again once nothing refers to the exchange."""
    environment, observation = toolbox.begin(row)
    prompts = {name: _observed(getattr(row, name), observation) for name in ("prompt", "base_prompt")}
    exchange = Exchange(replace(row, **prompts) if observation else row, environment)
    counts, thread = exchange.counts, toolbox.runner.threads

    def release() -> None:
        if not counts["timed_out"]:  # such a call may still be changing it
            toolbox.take_back(row, environment, thread)

    if environment is not None:
        weakref.finalize(exchange, release)
    return exchange


def _observed(prompt: Prompt | None, observation: str) -> Any:
    if not isinstance(prompt, list):
        return prompt if prompt is None else prompt + observation
    messages = as_messages(prompt)
    messages[-1]["content"] += observation
    return messages


@dataclass
class Episode:
    """The sampler's `Turns` for one response. `decode(before, tokens)` gives a turn's text."""

    exchange: Exchange
    toolbox: Toolbox
    format: ToolFormat
    prompt: Tokens
    decode: Callable[[Tokens, Tokens], str]
    most_turns: int
    most_characters: int
    last_text: str = ""
    _turns: int = 0
    _read_up_to: int = 0
    _calls: list[tuple[str, Future[Any] | Exception]] = field(default_factory=list)

    def start_calls(self, sample: Sample) -> bool:
        """Whether the turn that has just ended asks for results, and may have them."""
        calls = self._read_turn(sample)
        self.exchange.counts["out_of_turns"] += bool(calls) and self._turns == self.most_turns
        if not calls or self._turns == self.most_turns:
            return False
        self._calls = [(call.name or "unknown", self._start(call)) for call in calls]
        return True

    def results(self, room: int) -> Tokens:
        """Waits for them. Results that leave no `room` for a reply are dropped, as in TRL."""
        turns = [{"role": "tool", "name": name, "content": self._result(each)} for name, each in self._calls]
        tokens = self.format.result_tokens(turns, self.exchange.row)
        if len(tokens) >= room:
            return ()
        self.exchange.messages += turns
        return tokens

    def finish(self, sample: Sample) -> None:
        """Reads a last turn that the length limit cut off."""
        if self._read_up_to < len(sample.tokens):
            self._read_turn(sample)

    def _read_turn(self, sample: Sample) -> list[Call]:
        first = max(sample.given, default=-1) + 1
        before, tokens = [*self.prompt, *sample.tokens[:first]], sample.tokens[first:]
        self.last_text, self._read_up_to = self.decode(before, tokens), len(sample.tokens)
        message, calls = self.format.read(tokens, self.last_text, before, self.exchange.row)
        self.exchange.messages.append(message)
        self._turns += 1
        return calls

    def _start(self, call: Call) -> Future[Any] | Exception:
        tools = {function_name(each): each for each in self.toolbox.tools_of(self.exchange.environment)}
        self.exchange.counts["calls"] += 1
        if call.fault or call.name not in tools:
            self.exchange.counts["malformed" if call.fault else "unknown"] += 1
            return ValueError(call.fault or f"Tool {call.name} not found.")
        return self.toolbox.runner.submit(functools.partial(tools[call.name], **call.arguments))

    def _result(self, call: Future[Any] | Exception) -> str:
        counts = self.exchange.counts
        try:
            text = str({"error": str(call)} if isinstance(call, Exception) else call.result())
        except Exception as error:
            counts["timed_out" if isinstance(error, TimeLimit) else "raised"] += 1
            text = str({"error": str(error)})
        if (excess := len(text) - self.most_characters) > 0:
            counts["results_cut"] += 1
            text = f"{text[: self.most_characters]}\n[{excess:,} more characters were cut.]"
        return text.encode(errors="replace").decode()  # a tokenizer refuses half of a surrogate pair
