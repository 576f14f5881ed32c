"""Writes the instructions of our study: those of Self-Instruct that are short, each with its first input."""

import argparse
from pathlib import Path

from cort_jax.data.readers import read_records
from cort_jax.data.writers import write_jsonl

FILES = ("seed_tasks.jsonl", "user_oriented_instructions.jsonl")
MOST_CHARACTERS = 160


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {' and '.join(FILES)}")
    parser.add_argument("--out", default="instructions.jsonl")
    options = parser.parse_args()
    tasks = [task for name in FILES for _, task in read_records(str(options.folder / name))]
    texts = [
        f"{task['instruction'].strip()}\n{task['instances'][0]['input'].strip()}".strip() for task in tasks
    ]
    write_jsonl(options.out, ({"instruction": text} for text in texts if len(text) <= MOST_CHARACTERS))


if __name__ == "__main__":
    main()
