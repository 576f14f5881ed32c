"""Writes the files of our studies, from those of Self-Instruct's instructions that are short.

`instructions.jsonl` has each with its first input. `constrained.jsonl` and `constrained_eval.jsonl` add one
to three constraints, in varied words. The latter has other instructions and other wordings.
"""

import argparse
import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from cort_jax.data.readers import read_records
from cort_jax.data.writers import write_jsonl

FILES = ("seed_tasks.jsonl", "user_oriented_instructions.jsonl")
MOST_CHARACTERS = 160
TRAINING_ROWS = 720
HELD_OUT_ROWS = 40
CONSTRAINTS = yaml.safe_load(Path(__file__).with_name("wordings.yaml").read_text("utf-8"))


def constrained(instructions: Sequence[str], *, held_out: bool) -> Iterator[dict[str, Any]]:
    """Each check comes first equally often, and up to two more follow it."""
    rng = random.Random(held_out)
    for first in itertools.cycle(CONSTRAINTS):
        instruction = rng.choice(instructions)
        checks = [first]
        for _ in range(rng.choice([0, 1, 1, 2])):
            taken = {clash for check in checks for clash in CONSTRAINTS[check].get("clash", ())}
            free = [check for check in CONSTRAINTS if taken.isdisjoint(CONSTRAINTS[check].get("clash", ()))]
            checks.append(rng.choice([check for check in free if check not in checks]))
        rubric = [_criterion(check, rng, held_out) for check in rng.sample(checks, len(checks))]
        asked = " ".join(each["text"] for each in rubric)
        parts = [instruction, asked]
        if rng.random() < 0.15:
            parts.reverse()
        yield {
            "prompt": rng.choice([" ", "\n", "\n\n"]).join(parts),
            "base_prompt": instruction,
            "rubric": rubric,
        }


def _criterion(check: str, rng: random.Random, held_out: bool) -> dict[str, Any]:
    entry = CONSTRAINTS[check]
    args = {name: rng.choice(values) for name, values in entry.get("args", {}).items()}
    *training, kept_back = entry["wordings"]
    return {
        "text": (kept_back if held_out else rng.choice(training)).format(**args),
        "check": check,
        "args": args,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {' and '.join(FILES)}")
    parser.add_argument("--out", type=Path, default=Path(), help="a folder")
    options = parser.parse_args()
    tasks = [task for name in FILES for _, task in read_records(str(options.folder / name))]
    texts = [
        f"{task['instruction'].strip()}\n{task['instances'][0]['input'].strip()}".strip() for task in tasks
    ]
    texts = [text for text in texts if len(text) <= MOST_CHARACTERS]
    training = constrained([text for n, text in enumerate(texts) if n % 10], held_out=False)
    files = {
        "instructions.jsonl": ({"instruction": text} for text in texts),
        "constrained.jsonl": itertools.islice(training, TRAINING_ROWS),
        "constrained_eval.jsonl": itertools.islice(constrained(texts[::10], held_out=True), HELD_OUT_ROWS),
    }
    for name, rows in files.items():
        write_jsonl(str(options.out / name), rows)


if __name__ == "__main__":
    main()
