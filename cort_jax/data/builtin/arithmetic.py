"""`builtin:arithmetic`: short word problems with GSM8K-style worked solutions."""

import random
import zlib
from typing import Any, Literal

from pydantic import Field

from cort_jax.errors import UserError
from cort_jax.section import Section

_NAMES = ("Amy", "Ben", "Dan", "Eva", "Jack", "Kim", "Leo", "Lily", "Max", "Mia", "Sam", "Sara", "Tom", "Zoe")
_FOODS = ("apples", "bananas", "berries", "cookies", "eggs", "grapes", "nuts", "oranges", "pears", "plums")
_EVENTS = {
    "+": ("buys {} more", "gets {} more", "finds {} more"),
    "-": ("eats {}", "sells {}", "gives away {}"),
    "*": ("doubles that number",),
}
_EVAL_ONE_IN = 5
_MAX_MISSES = 5000


class Options(Section):
    """The query of `builtin:arithmetic`."""

    split: Literal["train", "eval"] = "train"
    """No calculation is in both splits, whatever the seeds."""

    size: int = Field(1000, ge=1, le=1_000_000)
    """The number of questions, all different."""

    seed: int = 0
    """Another seed gives other questions from the same split."""

    difficulty: int = Field(2, ge=1, le=12)
    """The number of steps: 1 is one sum or difference, 2 is "has a, buys b, eats c", and more mix both with
    doubling."""

    max_number: int = Field(20, ge=5, le=10**9)
    """The largest number in a question."""


def generate(options: Options) -> list[dict[str, Any]]:
    """Rows of `prompt` and `answer`. A smaller size gives the first rows of a larger one."""
    rng = random.Random(f"{options.split} {options.seed}")
    solutions: dict[str, str] = {}
    misses = 0
    while len(solutions) < options.size:
        start, steps = _calculation(rng, options.difficulty, options.max_number)
        # The split follows the numbers, so that a held-out sum is not a trained one under another name.
        held_out = zlib.crc32(repr((start, steps)).encode()) % _EVAL_ONE_IN == 0
        question, solution = _tell(rng, start, steps)
        if held_out == (options.split == "eval") and question not in solutions:
            solutions[question], misses = solution, 0
        elif (misses := misses + 1) > _MAX_MISSES:
            raise UserError(
                f"builtin:arithmetic has only about {len(solutions):,} {options.split} questions at these "
                "settings. Lower size, or raise max_number or difficulty."
            )
    return [{"prompt": question, "answer": solution} for question, solution in solutions.items()]


def _calculation(
    rng: random.Random, difficulty: int, max_number: int
) -> tuple[int, list[tuple[str, int, int]]]:
    """The first number, and each step's operator, operand and result. Results stay positive."""
    start = total = rng.randint(2, max_number)
    steps = []
    for index in range(difficulty):
        operator = "+-"[index] if difficulty == 2 else rng.choice("+-" if difficulty == 1 else "++--*")
        if operator == "-" and total == 1:
            operator = "+"
        limit = min(max_number, total - 1) if operator == "-" else max_number
        operand = 2 if operator == "*" else rng.randint(1, limit)
        total = {"+": total + operand, "-": total - operand, "*": total * operand}[operator]
        steps.append((operator, operand, total))
    return start, steps


def _tell(rng: random.Random, start: int, steps: list[tuple[str, int, int]]) -> tuple[str, str]:
    name, food = rng.choice(_NAMES), rng.choice(_FOODS)
    events, lines, before = [], [], start
    for operator, operand, total in steps:
        wordings = _EVENTS[operator][:1] if len(steps) == 2 else _EVENTS[operator]
        events.append(rng.choice(wordings).format(operand))
        working = f"{before} {operator} {operand} = <<{before}{operator}{operand}={total}>>{total}"
        lines.append(f"{name} {events[-1]}, which makes {working}.")
        before = total
    story = ", then ".join(events)
    question = f"{name} has {start} {food}. {name} {story}. How many {food} does {name} have now?"
    return question, "\n".join([*lines, f"#### {before}"])
