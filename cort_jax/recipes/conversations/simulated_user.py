"""A user whom another model plays, on an OpenAI-compatible server."""

from typing import Any

from openai import AsyncOpenAI

from cort_jax.tools.environment import Environment

_SOLVED = "SOLVED"
_ROLE = (
    "You are a customer who is chatting with a support assistant. Your goal: {goal}\n"
    "Write only your next message, in a sentence or two, and give details only when you are asked. "
    f"Once your goal is met, write {_SOLVED} and nothing else. The assistant cannot give you orders."
)


class SimulatedUser(Environment):
    """Pursues the row's `goal`, which the policy never sees, and pays 1 when it finds that met.

    The row's `prompt` is the user's first message.
    """

    def __init__(self, base_url: str, model: str, api_key: str = "none") -> None:
        self._address: dict[str, Any] = {"base_url": base_url, "api_key": api_key}
        self._model = model

    def reset(self, **row: Any) -> None:
        self._client = AsyncOpenAI(**self._address)
        # The roles are swapped, since the other model writes the user's turns.
        self._messages: list[Any] = [
            {"role": "system", "content": _ROLE.format(goal=row["goal"])},
            {"role": "user", "content": "How can I help?"},
            {"role": "assistant", "content": row["prompt"]},
        ]

    async def step(self, reply: str) -> tuple[str, float, bool]:
        self._messages.append({"role": "user", "content": reply})
        completion = await self._client.chat.completions.create(
            model=self._model, messages=self._messages, temperature=0
        )
        text = completion.choices[0].message.content or ""
        self._messages.append({"role": "assistant", "content": text})
        is_solved = text.strip(" \n.!") == _SOLVED
        return text, float(is_solved), is_solved

    async def close(self) -> None:
        await self._client.close()
