"""One roll-out of several turns. Tools answer a turn with calls, and an `Environment` answers any other.

Calls run on other threads, while the generator goes on with other responses.
"""

import copy
import functools
import inspect
import weakref
from dataclasses import dataclass, replace
from typing import Any

from cort_jax.data.rows import Message, Row
from cort_jax.engine.detokenizer import Detokenizer
from cort_jax.engine.stream import Tokens
from cort_jax.engine.trajectory import Trajectory
from cort_jax.errors import UserError
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.rollouts.exchange import Exchange
from cort_jax.rollouts.observations import ObservationFormat, checked_step, is_observation, with_observation
from cort_jax.terminal import warn
from cort_jax.tools.calls import Call
from cort_jax.tools.chat_format import ToolFormat
from cort_jax.tools.environment import Environment
from cort_jax.tools.results import result_text
from cort_jax.tools.threads import Job, TimedOut
from cort_jax.tools.toolbox import Tool, Toolbox
from cort_jax.tools.turn import Turn
from cort_jax.user_code import describe_error, function_name
from cort_jax.verifiers.thinking import visible_text


@dataclass(frozen=True)
class EpisodeParts:
    """What all episodes share. A format is None if the run has no tools, or no `Environment`."""

    toolbox: Toolbox
    config: RolloutConfig
    detokenizer: Detokenizer
    tool_format: ToolFormat | None
    observation_format: ObservationFormat | None


def begin_exchanges(toolbox: Toolbox, row: Row, count: int) -> list[Exchange]:
    """Each has an environment that is reset for the row, if the run has any."""
    exchanges = []
    for environment, observation in toolbox.begin(row, count):
        if not (observation is None or is_observation(observation)):
            raise UserError(
                f"{row.place}: `reset` returned {observation!r:.60}. Return text, messages or None."
            )
        exchange = Exchange(row, environment)
        if observation:
            prompt = with_observation(row.prompt, observation)
            base_prompt = with_observation(row.base_prompt, observation)
            exchange.row = replace(row, prompt=prompt, base_prompt=base_prompt)
        if environment is not None and not isinstance(environment, Environment):
            # As in TRL, it is used again once the rewards are done with it.
            weakref.finalize(
                exchange, _take_back, toolbox, row, environment, exchange.counts, toolbox.runner.threads
            )
        exchanges.append(exchange)
    return exchanges


def _take_back(toolbox: Toolbox, row: Row, environment: Any, counts: dict[str, int], threads: Any) -> None:
    if not counts["timed_out"]:  # such a call may still be changing it
        toolbox.take_back(row, environment, threads)


class Episode:
    """The generator's `Turns` for one response, which follows the tokens of `prompt`.

    Attributes:
        exchange: The messages, counts and reward so far, which the reward functions will read.
        last_text: The latest turn, without its calls.
        read_up_to: How many of the response's tokens have been read as turns.
    """

    def __init__(self, exchange: Exchange, parts: EpisodeParts, prompt: Tokens) -> None:
        self.exchange = exchange
        self.parts = parts
        self.last_text = ""
        self.read_up_to = 0
        self._prompt = prompt
        self._toolbox = parts.toolbox
        self._converses = isinstance(exchange.environment, Environment)
        self._calls: list[tuple[Call, Job | str]] = []
        self._step: Job | None = None
        self._stepped_turn = 0
        self._is_open = self._converses

    def end_turn(self, trajectory: Trajectory) -> bool:
        """Reads the turn, and starts its calls or the environment's step. Returns whether it did either."""
        turn = self._read_turn(trajectory)
        if not turn.calls:
            self.start_step(turn.text)
            return self._converses
        if self._is_out_of_turns:
            self.exchange.counts["out_of_turns"] += 1
            return False
        self._calls = [(call, self._start_call(call)) for call in turn.calls]
        return True

    def answer(self, room: int) -> Tokens | None:
        """Waits for the calls' results or an observation, and returns the tokens that the model reads next.

        Those are what the chat template prints from the end of the model's turn to the start of its next.
        They are cut from a short made-up conversation, so the model's own tokens are never tokenised again.
        None means that the roll-out is complete. If they leave no `room` for a reply, it is cut off with ().
        """
        message_format: ToolFormat | ObservationFormat | None
        if self._calls:
            messages = [self._result_turn(call, job) for call, job in self._calls]
            self._calls = []
            message_format = self.parts.tool_format
        else:
            messages = self._take_step()
            if not messages or self._is_out_of_turns:
                return None
            message_format = self.parts.observation_format
        assert message_format is not None
        tokens = message_format.tokens(messages, self.exchange.row)
        if len(tokens) >= room:
            return ()
        self.exchange.messages += messages
        return tokens

    def read_rest(self, trajectory: Trajectory) -> None:
        """Reads the whole response, and a last turn that the length limit cut off.

        The environment steps on the last turn however it ended, or running on would avoid a negative reward.
        """
        if self.read_up_to < len(trajectory.tokens):
            self._read_turn(trajectory)
        if self._stepped_turn < self.exchange.turns:
            self.start_step(self.last_text)
        # Counts the given tokens at the very start, which belong to the prompt.
        observed = sum(place == index for index, place in enumerate(trajectory.given))
        before = [*self._prompt, *trajectory.tokens[:observed]]
        self.exchange.text = self._text(before, trajectory.tokens[observed:])

    def start_step(self, text: str) -> None:
        """Gives the environment a reply, if it holds a conversation."""
        self._stepped_turn = self.exchange.turns
        if self._converses:
            self._step = self._toolbox.call_method(self.exchange.environment, "step", visible_text(text))

    def finish(self) -> None:
        """Waits for a last step, and closes the environment."""
        if self._step:
            self._take_step()
        if closing := self._close():
            error = self._toolbox.runner.wait(closing).exception()
            if error:
                warn(f"{self.exchange.row.place}: {closing.title} failed with {describe_error(error)}.")

    def cancel(self) -> None:
        """Gives up the work whose results have not been taken, and closes the environment without waiting."""
        for job in (self._step, *(job for _, job in self._calls)):
            if isinstance(job, Job):
                job.future.cancel()
        self._close()

    @property
    def _is_out_of_turns(self) -> bool:
        return self.exchange.turns >= self.parts.config.max_turns

    def _close(self) -> Job | None:
        was_open = self._is_open
        self._is_open = False
        return self._toolbox.call_method(self.exchange.environment, "close") if was_open else None

    def _text(self, before: Tokens, tokens: Tokens) -> str:
        parts = self.parts
        markers = parts.tool_format.markers if parts.tool_format else ()
        in_thinking = parts.detokenizer.opens_thinking(before)
        return parts.detokenizer.text(tokens, in_thinking=in_thinking, markers=markers)

    def _read_turn(self, trajectory: Trajectory) -> Turn:
        first = max(trajectory.given, default=-1) + 1
        before = [*self._prompt, *trajectory.tokens[:first]]
        tokens = trajectory.tokens[first:]
        text = self._text(before, tokens)
        if self.parts.tool_format and self.exchange.row.targets["tools"]:
            turn = self.parts.tool_format.read(tokens, text, before, self.exchange.row)
        else:
            turn = Turn({"role": "assistant", "content": text}, [], text)
        self.exchange.messages.append(turn.message)
        self.exchange.turns += 1
        self.last_text = turn.text
        self.read_up_to = len(trajectory.tokens)
        return turn

    def _take_step(self) -> list[Message]:
        """Adds the step's reward, and returns its observation, or nothing if the roll-out has ended."""
        job = self._step
        assert job is not None
        future = self._toolbox.runner.wait(job)
        self._step = None
        exchange = self.exchange
        if error := future.exception():
            if not isinstance(error, Exception):
                raise error
            exchange.failure = f"{job.title} raised {describe_error(error)}."
            if isinstance(error, TimedOut):
                exchange.failure = str(job.limit.overdue(job.title))
            return []
        step = checked_step(future.result(), f"{exchange.row.place}: {job.title}")
        if step.reward is not None:
            exchange.reward = (exchange.reward or 0.0) + step.reward
        return step.observation

    def _tools(self) -> dict[str, Tool]:
        return {function_name(each): each for each in self._toolbox.tools_of(self.exchange.environment)}

    def _start_call(self, call: Call) -> Job | str:
        """The running call, or why it cannot run."""
        tool = self._tools().get(call.name)
        self.exchange.counts["calls"] += 1
        if call.fault or tool is None:
            self.exchange.counts["malformed" if call.fault else "unknown"] += 1
            return call.fault or f"Tool {call.name} not found."
        arguments = copy.deepcopy(call.arguments)  # the messages keep what the model wrote
        return self._toolbox.runner.submit(functools.partial(tool, **arguments), f"the tool '{call.name}'")

    def _result_turn(self, call: Call, job: Job | str) -> Message:
        text = self._result(call, job) if isinstance(job, Job) else str({"error": job})
        most = self.parts.config.tool_characters
        if len(text) > most:
            self.exchange.counts["results_cut"] += 1
            text = f"{text[:most]}\n[{len(text) - most:,} more characters were cut.]"
        text = text.encode(errors="replace").decode()  # a tokenizer refuses half of a surrogate pair
        turn: Message = {"role": "tool", "name": call.name or "unknown", "content": text}
        return {**turn, "tool_call_id": call.id} if call.id else turn

    def _result(self, call: Call, job: Job) -> str:
        future = self._toolbox.runner.wait(job)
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
