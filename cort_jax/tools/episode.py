"""One roll-out with tools: it reads each turn that the model ends, and starts that turn's calls."""

import copy
import functools
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from cort_jax.data.rows import Message, Prompt, Row
from cort_jax.data.wording import as_messages
from cort_jax.engine.scheduler import Sample
from cort_jax.engine.stream import Tokens
from cort_jax.tools.calls import Call
from cort_jax.tools.chat_format import ToolFormat
from cort_jax.tools.results import result_text
from cort_jax.tools.threads import Job, TimedOut
from cort_jax.tools.toolbox import Tool, Toolbox
from cort_jax.user_code import describe_error, function_name

FAILURES = ("malformed", "unknown", "raised", "timed_out")
COUNTS = ("calls", *FAILURES, "results_cut", "out_of_turns")


@dataclass
class Exchange:
    """What came of a roll-out.

    Attributes:
        row: With the environment's observation in its prompt.
        text: The whole response, with its calls and their results.
        outcomes: For each call that reached a tool, the tool's name and its error, or None if it worked.
    """

    row: Row
    environment: Any = None
    messages: list[Message] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    text: str = ""
    outcomes: list[tuple[str, str | None]] = field(default_factory=list)


def begin_exchange(toolbox: Toolbox, row: Row) -> Exchange:
    """Its environment is used again once nothing refers to the exchange."""
    environment, observation = toolbox.begin(row)
    prompts = {name: _observed(getattr(row, name), observation) for name in ("prompt", "base_prompt")}
    exchange = Exchange(replace(row, **prompts) if observation else row, environment)
    counts = exchange.counts
    threads = toolbox.runner.threads

    def release() -> None:
        if not counts["timed_out"]:  # such a call may still be changing it
            toolbox.take_back(row, environment, threads)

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
    """The sampler's `Turns` for one response. `decode(before, tokens)` gives a turn's text.

    Attributes:
        last_text: The latest turn, without its calls.
    """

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
    _calls: list[tuple[Call, Job | str]] = field(default_factory=list)

    def start_calls(self, sample: Sample) -> bool:
        """Whether the turn that has just ended asks for results, and may have them."""
        calls = self._read_turn(sample)
        self.exchange.counts["out_of_turns"] += bool(calls) and self._turns == self.most_turns
        if not calls or self._turns == self.most_turns:
            return False
        self._calls = [(call, self._start(call)) for call in calls]
        return True

    def results(self, room: int) -> Tokens:
        """Waits for them. Results that leave no `room` for a reply are dropped, as in TRL."""
        turns = [self._result_turn(call, job) for call, job in self._calls]
        self._calls = []
        tokens = self.format.result_tokens(turns, self.exchange.row)
        if len(tokens) >= room:
            return ()
        self.exchange.messages += turns
        return tokens

    def cancel(self) -> None:
        """Gives up the calls whose results have not been taken."""
        for _, job in self._calls:
            if isinstance(job, Job):
                job.future.cancel()

    def finish(self, sample: Sample) -> None:
        """Reads a last turn that the length limit cut off, and the whole response."""
        if self._read_up_to < len(sample.tokens):
            self._read_turn(sample)
        observed = sum(place == index for index, place in enumerate(sample.given))  # the rest of the prompt
        self.exchange.text = self.decode([*self.prompt, *sample.tokens[:observed]], sample.tokens[observed:])

    def _read_turn(self, sample: Sample) -> list[Call]:
        first = max(sample.given, default=-1) + 1
        before = [*self.prompt, *sample.tokens[:first]]
        tokens = sample.tokens[first:]
        turn = self.format.read(tokens, self.decode(before, tokens), before, self.exchange.row)
        self.exchange.messages.append(turn.message)
        self.last_text = turn.text
        self._read_up_to = len(sample.tokens)
        self._turns += 1
        return turn.calls

    def _tools(self) -> dict[str, Tool]:
        return {function_name(each): each for each in self.toolbox.tools_of(self.exchange.environment)}

    def _start(self, call: Call) -> Job | str:
        """The running call, or why it cannot run."""
        tool = self._tools().get(call.name)
        self.exchange.counts["calls"] += 1
        if call.fault or tool is None:
            self.exchange.counts["malformed" if call.fault else "unknown"] += 1
            return call.fault or f"Tool {call.name} not found."
        arguments = copy.deepcopy(call.arguments)  # the messages keep what the model wrote
        return self.toolbox.runner.submit(functools.partial(tool, **arguments), f"the tool '{call.name}'")

    def _result_turn(self, call: Call, job: Job | str) -> Message:
        text = self._result(call, job) if isinstance(job, Job) else str({"error": job})
        if (excess := len(text) - self.most_characters) > 0:
            self.exchange.counts["results_cut"] += 1
            text = f"{text[: self.most_characters]}\n[{excess:,} more characters were cut.]"
        text = text.encode(errors="replace").decode()  # a tokenizer refuses half of a surrogate pair
        turn: Message = {"role": "tool", "name": call.name or "unknown", "content": text}
        return {**turn, "tool_call_id": call.id} if call.id else turn

    def _result(self, call: Call, job: Job) -> str:
        future = self.toolbox.runner.wait(job)
        # Raising the error here would tie this episode, and so its environment, to the traceback.
        error = future.exception()
        if error is None:
            try:
                text = result_text(future.result())
            except Exception as unprintable:
                error = unprintable
            else:
                self.exchange.outcomes.append((call.name, None))
                return text
        if not isinstance(error, Exception):
            raise error
        self.exchange.counts["timed_out" if isinstance(error, TimedOut) else "raised"] += 1
        if _takes(self._tools()[call.name], call.arguments):
            self.exchange.outcomes.append((call.name, describe_error(error)))
        error.__traceback__ = None
        return str({"error": str(error)})


def _takes(tool: Tool, arguments: dict[str, Any]) -> bool:
    try:
        inspect.signature(tool).bind(**arguments)
    except TypeError:
        return False
    return True
