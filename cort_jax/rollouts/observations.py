"""What an environment says: how it is checked, and the tokens with which it follows a model's turn."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cort_jax.data.chat_template import ChatTemplate
from cort_jax.data.rows import Message, Prompt, Row
from cort_jax.data.turns import template_variables
from cort_jax.data.wording import as_messages
from cort_jax.errors import UserError

# Digits, which no filter of a template changes.
_IN_QUESTION, _IN_REPLY, _IN_OBSERVATION = "9152803746", "7319046285", "4068251937"
_TRIAL: list[Message] = [
    {"role": "user", "content": _IN_QUESTION},
    {"role": "assistant", "content": _IN_REPLY},
]


class Step(NamedTuple):
    """The result of `Environment.step`. `observation` is empty once the roll-out is done."""

    observation: list[Message]
    reward: float | None


def checked_step(result: Any, title: str) -> Step:
    """`title` opens each error, as in "row 3: Game.step"."""
    if not (isinstance(result, tuple | list) and len(result) == 3):
        raise UserError(f"{title} returned {result!r:.60}. Return (observation, reward, done).")
    observation, reward, done = result
    if isinstance(done, str) or done not in (True, False):
        raise UserError(f"{title} returned {done!r:.60} as `done`. Return (observation, reward, done).")
    reward = checked_reward(reward, title)
    if done:
        return Step([], reward)
    if not is_observation(observation) or as_messages(observation)[-1]["role"] == "assistant":
        raise UserError(
            f"{title} returned the observation {observation!r:.60}, and is not done. "
            "Return text, or messages that end with a turn for the model to answer."
        )
    return Step(as_messages(observation), reward)


def checked_reward(value: Any, title: str) -> float | None:
    if value is None:
        return None
    try:
        reward = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        reward = math.nan
    if not math.isfinite(reward):
        raise UserError(f"{title} returned the reward {value!r:.60}. Return a finite number, or None.")
    return reward


def is_observation(value: Any) -> bool:
    """Whether it is text, or a list of messages."""
    if not isinstance(value, list):
        return isinstance(value, str)
    return bool(value) and all(
        isinstance(each, dict) and isinstance(each.get("role"), str) and isinstance(each.get("content"), str)
        for each in value
    )


def with_observation(prompt: Prompt | None, observation: Prompt) -> Prompt | None:
    """Text joins the prompt's last message, and messages follow it."""
    if prompt is None:
        return None
    if isinstance(observation, list):
        return [*(as_messages(prompt) if prompt else ()), *as_messages(observation)]
    if isinstance(prompt, str):
        return prompt + observation
    messages = as_messages(prompt)
    messages[-1]["content"] += observation
    return messages


class ObservationFormat:
    """Prints an observation behind a trial reply, so the model's own tokens are not tokenised again."""

    def __init__(self, tokenizer: Any, template: ChatTemplate) -> None:
        self._template = template
        trial = self._after_reply([{"role": "user", "content": _IN_OBSERVATION}], {})
        between, found, _ = trial.partition(_IN_OBSERVATION)
        if not found:
            raise UserError("The chat template does not print a second user turn, as a conversation needs.")
        added = tokenizer.added_tokens_decoder
        ends = (
            place + 1
            for place, token in enumerate(template.controls.encode_after("", between))
            if token in added and added[token].content.strip() not in ("", *template.controls.tags)
        )
        self._turn_end = next(ends, 0)  # the model's stop token stands for the tokens up to here

    def tokens(self, observation: Sequence[Message], row: Row) -> list[int]:
        """All that stands between the stop token of a turn and the model's next turn."""
        # A tokenizer refuses half of a surrogate pair.
        turns = [
            {**each, "content": each["content"].encode(errors="replace").decode()} for each in observation
        ]
        text = self._after_reply(self._template.prepare(turns), template_variables(row))
        return self._template.controls.encode_after("", text)[self._turn_end :]

    def _after_reply(self, turns: Sequence[Message], variables: dict[str, Any]) -> str:
        printed = self._template.render([*_TRIAL, *turns], variables, add_generation_prompt=True)
        return printed.partition(_IN_REPLY)[2] + ("" if self._template.exists else "\n\n")
