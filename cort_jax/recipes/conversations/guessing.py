"""A guessing game on the rows of `builtin:guessing`, as an environment and as an agent."""

import re
from typing import Any

from openai import AsyncOpenAI

from cort_jax.tools.environment import Environment

GUESSES = 3


class GuessingGame(Environment):
    """Pays 1 for the secret within three guesses. A reply counts as a guess only if it has one number."""

    def reset(self, **row: Any) -> None:
        self._low = row["low"]
        self._high = row["high"]
        self._secret = row["secret"]
        self._guesses = 0

    def step(self, reply: str) -> tuple[str, float, bool]:
        self._guesses += 1
        numbers = re.findall(r"\d{1,9}", reply)
        guess = int(numbers[0]) if len(numbers) == 1 else None
        if guess == self._secret:
            return "Right!", 1.0, True
        if guess is None:
            hint = "Give one number."
        elif guess < self._secret:
            hint = "Higher."
            self._low = max(self._low, guess + 1)
        else:
            hint = "Lower."
            self._high = min(self._high, guess - 1)
        return f"{hint} Pick from {self._low} to {self._high}.", 0.0, self._guesses == GUESSES


async def guessing_agent(row: dict[str, Any], base_url: str, api_key: str) -> float:
    """Plays the same game through the `openai` client."""
    game = GuessingGame()
    game.reset(**row)
    messages: list[Any] = [{"role": "user", "content": row["prompt"]}]
    async with AsyncOpenAI(base_url=base_url, api_key=api_key) as client:
        while True:
            completion = await client.chat.completions.create(model="policy", messages=messages)
            reply = completion.choices[0].message.content or ""
            observation, reward, done = game.step(reply)
            if done:
                return reward
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": observation}]
