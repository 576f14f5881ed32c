"""The tokens per second of many `openai` clients at once, beside those of one batch of that size.

The clients share the server's process, so their own work counts against it.
"""

import asyncio
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
from harness import parser, report

import cort_jax
from cort_jax.data.sources import load_rows
from cort_jax.instruments.serve import open_server


async def ask_all(url: str, prompts: list[Any], tokens: int) -> tuple[list[str | None], int, float]:
    """The replies, their tokens and the seconds that they took."""
    clients = [openai.AsyncOpenAI(base_url=url, api_key="none") for _ in prompts]
    started = time.perf_counter()
    replies = await asyncio.gather(
        *(
            client.chat.completions.create(
                model="any", messages=[{"role": "user", "content": prompt}], temperature=0, max_tokens=tokens
            )
            for client, prompt in zip(clients, prompts, strict=True)
        )
    )
    seconds = time.perf_counter() - started
    for client in clients:
        await client.close()
    texts = [each.choices[0].message.content for each in replies]
    return texts, sum(each.usage.completion_tokens for each in replies if each.usage), seconds


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments.add_argument("--clients", type=int, default=32)
    arguments.add_argument("--tokens", type=int, default=64)
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    prompts = [row.prompt for row in load_rows("builtin:tickets")[: options.clients]]
    model = cort_jax.load(options.model)
    rounds = []
    with open_server(options.model) as (url, endpoint), ThreadPoolExecutor(1) as pool:
        for _ in range(1 + options.rounds):  # the first compiles
            started = time.perf_counter()
            rollouts = model.sample(prompts, temperature=0, max_new_tokens=options.tokens)
            batch = sum(each.lengths[0] for each in rollouts) / (time.perf_counter() - started)
            clients = pool.submit(asyncio.run, ask_all(url, prompts, options.tokens))
            while not clients.done():
                endpoint.service.step()
            texts, tokens, seconds = clients.result()
            same = sum(text == each.texts[0] for text, each in zip(texts, rollouts, strict=True))
            served = tokens / seconds
            rounds.append({"batch": batch, "served": served, "ratio": served / batch, "same replies": same})
    median = {name: statistics.median(each[name] for each in rounds[1:]) for name in rounds[0]}
    report({"tokens per second": rounds[1:], "median": [median]}, as_json=options.json)


if __name__ == "__main__":
    main()
