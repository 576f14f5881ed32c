"""Finds a helpful and a misleading rubric for each pair, by what they do to the judge's margin."""

import math
from collections.abc import Sequence

import numpy as np

from cort_jax.judges.calls import Request
from cort_jax.judges.chat import Chat
from cort_jax.judges.pairwise import PairPrompts, margins
from cort_jax.kernels.preference import rubric_usefulness
from cort_jax.recipes.c2.config import SynthesisConfig
from cort_jax.recipes.c2.pairs import comparison
from cort_jax.recipes.stages import Record

_SEED_STRIDE = 1 << 20


def synthesize(
    chat: Chat, prompts: PairPrompts, pairs: Sequence[Record], settings: SynthesisConfig, seed: int
) -> list[Record]:
    """Adds `margin` without a rubric, every rubric tried, and the extremes `helpful` and `misleading`."""

    def margins_of(asked: Sequence[tuple[Record, str | None]]) -> list[float]:
        """Towards the right answer; NaN if the prompt is too long."""
        replies = margins(
            chat,
            prompts,
            [comparison(pair).under(rubric) for pair, rubric in asked],
            settings.analysis_tokens,
        )
        return [
            math.nan if reply.margin is None else reply.margin * (1 if pair["answer"] == "A" else -1)
            for (pair, _), reply in zip(asked, replies, strict=True)
        ]

    without = margins_of([(pair, None) for pair in pairs])
    records = [{**pair, "margin": margin, "rubrics": []} for pair, margin in zip(pairs, without, strict=True)]
    lacking = records
    for round_ in range(1 + settings.extra_rounds):
        new = _new_rubrics(chat, prompts, lacking, settings, seed * _SEED_STRIDE + round_ * settings.rubrics)
        found = margins_of(new)
        usefulness = np.asarray(
            rubric_usefulness(np.array(found), np.array([record["margin"] for record, _ in new]))
        )
        for (record, text), margin, sign in zip(new, found, usefulness.tolist(), strict=True):
            record["rubrics"].append({"text": text, "margin": margin, "usefulness": sign})
        lacking = [
            record for record in lacking if not {1, -1} <= {each["usefulness"] for each in record["rubrics"]}
        ]
    for record in records:
        ranked = sorted(
            (each for each in record["rubrics"] if each["usefulness"]), key=lambda each: each["margin"]
        )
        paired = len({each["usefulness"] for each in ranked}) == 2
        record["helpful"], record["misleading"] = (
            (ranked[-1]["text"], ranked[0]["text"]) if paired else (None, None)
        )
    return records


def _new_rubrics(
    chat: Chat, prompts: PairPrompts, records: Sequence[Record], settings: SynthesisConfig, first_draw: int
) -> list[tuple[Record, str]]:
    """One round's rubrics, less the empty, the cut-off and the repeated."""
    draws = range(first_draw, first_draw + settings.rubrics)
    asked = [prompts.messages("generator", comparison(record)) for record in records]
    replies = chat.write(
        [
            Request(messages, settings.max_new_tokens, settings.temperature, settings.top_p, draw)
            for messages in asked
            for draw in draws
        ]
    )
    new = []
    for place, record in enumerate(records):
        own = replies[place * len(draws) : (place + 1) * len(draws)]
        tried = {each["text"] for each in record["rubrics"]}
        texts = dict.fromkeys(reply.text.strip() for reply in own if not reply.failure)
        new += [(record, text) for text in texts if text not in tried]
    return new
