"""Measures judges on held-out pairs, each in both orders."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TypeAlias

import numpy as np

from cort_jax.intervals import change_interval, mean_interval
from cort_jax.judges.chat import Chat
from cort_jax.judges.pairwise import Comparison, PairPrompts, margins
from cort_jax.judges.reward_model import Judgement, judgement_record
from cort_jax.recipes.c2.pairs import comparison
from cort_jax.recipes.stages import Record

System: TypeAlias = Callable[[Sequence[Comparison]], list[Judgement]]

UNTRAINED = "untrained"


def forced_choice(chat: Chat, prompts: PairPrompts, analysis_tokens: int) -> System:
    """The likelier letter, so that a model is not marked down for a format that it never learned."""
    return lambda cases: [
        Judgement(
            answer=None if reply.margin is None else "A" if reply.margin >= 0 else "B",
            replies=(reply.text,),
            tokens=reply.prompt_tokens + reply.reply_tokens,
        )
        for reply in margins(chat, prompts, cases, analysis_tokens)
    ]


def in_both_orders(system: System, cases: Sequence[Comparison]) -> list[tuple[Judgement, Judgement]]:
    judgements = system([*cases, *(case.swapped() for case in cases)])
    return list(zip(judgements[: len(cases)], judgements[len(cases) :], strict=True))


def picks(judged: tuple[Judgement, Judgement]) -> tuple[str | None, str | None]:
    """The response that each order picks, by its letter in the first order."""
    return judged[0].answer, {"A": "B", "B": "A"}.get(judged[1].answer or "")


def judge_set(system: System, pairs: Sequence[Record]) -> list[Record]:
    results = in_both_orders(system, [comparison(pair) for pair in pairs])
    return [
        {**pair, "picks": picks(judged), "judgements": [judgement_record(each) for each in judged]}
        for pair, judged in zip(pairs, results, strict=True)
    ]


def figures(records: Sequence[Record], untrained: Sequence[Record]) -> Record:
    """A missing answer is wrong and inconsistent. Intervals count each pair once."""
    right, baseline = (
        np.array([r["picks"].count(r["answer"]) / 2 for r in each]) for each in (records, untrained)
    )
    judgements = [each for record in records for each in record["judgements"]]
    forced, has_rubrics = records is untrained, any(each["rubric"] for each in judgements)
    return {
        "pairs": len(records),
        "accuracy": right.mean(),
        "interval": mean_interval(right.tolist(), share=True),
        "gain": (right - baseline).mean(),
        "gain_interval": None if forced else change_interval((right - baseline).tolist(), share=True),
        "consistency": fmean(
            first is not None and first == second for first, second in (r["picks"] for r in records)
        ),
        "unanswered": fmean(each["answer"] is None for each in judgements),
        "format": None if forced else fmean(each["well_formed"] for each in judgements),
        "rubrics_rejected": fmean(not each["used_rubric"] for each in judgements) if has_rubrics else None,
        "tokens": fmean(each["tokens"] for each in judgements),
    }


def table(rows: Sequence[Record]) -> str:
    def shown(value: float | Sequence[float | None] | None) -> str:
        if isinstance(value, Sequence):
            return " to ".join(map(shown, value))
        return "-" if value is None else f"{value:.3f}"

    names = ("accuracy", "interval", "consistency", "format", "rubrics_rejected")
    cells = [["set", "system", *names, "tokens"]]
    cells += [
        [row["set"], row["system"], *(shown(row[name]) for name in names), f"{row['tokens']:,.0f}"]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
