"""The base class of an environment that holds a conversation."""

from typing import Any


class Environment:
    """Answers each of the model's turns. Every roll-out gets a new one, and each method may be `async`.

    Give a subclass, or a function that makes one, as `environment_factory` or `rollout.environment`.
    """

    def reset(self, **row: Any) -> Any:
        """Begins a roll-out on a row. Returns text or messages to add to the row's prompt, or None."""

    def step(self, reply: str) -> Any:
        """Returns `(observation, reward, done)`. A roll-out's reward is the sum over its steps.

        Args:
            reply: The model's turn, without its thinking. The observation, as text or as messages, is what
                it reads next, unless `done` is true.
        """
        raise NotImplementedError

    def close(self) -> Any:
        """Is called once, when the roll-out has ended."""
