"""A user's own instructions for `builtin:constraints`: their held-out split and their topic words."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from cort_jax.data.readers import read_records
from cort_jax.errors import UserError, suggest


def read_instructions(
    path: str, column: str, split: str, task_words: Collection[str]
) -> list[tuple[str, str]]:
    """The split's distinct instructions, each with its topic word. A fixed tenth are held out."""
    instructions: dict[str, tuple[str, Counter[str]]] = {}
    for place, record in read_records(path):
        if column not in record:
            raise UserError(
                f"{place}: no column '{column}'. Name one with `column=`. {suggest(column, record)}"
            )
        text = record[column]
        if not isinstance(text, str) or not (words := _content_words(text)):
            raise UserError(
                f"{place}: '{column}' must be text with a word that can serve as its topic. "
                "Reword or remove this row."
            )
        instructions.setdefault(" ".join(text.lower().split()), (text.strip(), words))
    if len(instructions) < 2:
        raise UserError(f"{path}: give at least two different instructions, so that one can be held out.")

    spread = Counter(word for _, words in instructions.values() for word in words)

    def topic(words: Counter[str]) -> str:
        """The word that is most particular to one instruction."""
        return max(words, key=lambda w: (w not in task_words, w.isalpha(), words[w] / spread[w], len(w)))

    keys = sorted(instructions, key=lambda key: hashlib.sha256(ascii(key).encode()).digest())
    held_out = max(1, len(keys) // 10)
    kept = keys[:held_out] if split == "eval" else keys[held_out:]
    return [(text, topic(words)) for text, words in map(instructions.__getitem__, kept)]


def _content_words(text: str) -> Counter[str]:
    words = re.findall(r"\w+", text.lower())
    return Counter(
        word for word in words if word.isdigit() or (len(word) > 2 and word not in ENGLISH_STOP_WORDS)
    )
