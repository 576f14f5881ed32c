"""Simple demonstrations of the four roles, for a model too small to keep their format unaided.

Each turns on one word that only A has and one that only B has. They teach a form, and little judgement.
"""

import itertools
import random
import re
from collections.abc import Sequence

from cort_jax.judges.pairwise import PairPrompts
from cort_jax.judges.verdicts import LETTERS, write_verdict
from cort_jax.recipes.c2.pairs import comparison
from cort_jax.recipes.stages import Record

_ROLES = ("plain", "critical", "follow", "generator", "critical")
_RUBRICS = ("Look for {}.", "It should say {}.", "Prefer {}.")


def demonstrations(pairs: Sequence[Record], prompts: PairPrompts, seed: int) -> list[Record]:
    """A `prompt` and a `response` for each pair. Half of the rubrics point at the worse response."""
    rng, rows = random.Random(seed), []
    for pair, role in zip(pairs, itertools.cycle(_ROLES)):
        words = {"A": _own_word(pair["a"], pair["b"]), "B": _own_word(pair["b"], pair["a"])}
        pointed_at = rng.choice(LETTERS)
        rubric = rng.choice(_RUBRICS).format(words[pointed_at])
        answer = pointed_at if role == "follow" else pair["answer"]
        analysis = f"{words['A']} is in A, {words['B']} is in B. Best: {words[answer]} is in {answer}"
        label = None if role != "critical" else "helpful" if pointed_at == answer else "misleading"
        response = rubric if role == "generator" else write_verdict(f" {analysis}", answer, label)
        rows.append({"prompt": prompts.messages(role, comparison(pair).under(rubric)), "response": response})
    return rows


def _own_word(text: str, other: str) -> str:
    shared = set(re.findall(r"\w+", other))
    return next((word for word in re.findall(r"\w+", text) if word not in shared), "nothing new")
