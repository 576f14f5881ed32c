"""Lays an answer out as criteria may ask, with marks that leave what it says as it was.

Each mark comes once. Imitating marks that recur, such as bullets or emphasis, teaches a small model to loop.
"""

import json
import re
import string
from collections.abc import Callable, Sequence
from functools import partial

from cort_jax.rewards.sentence_edits import Form, first_sentence, sentences_of, stems
from cort_jax.verifiers.constraints.lexicon import STOP_WORDS

_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
_LIST_MARK = re.compile(r"\A(?:[-*+•]|\d+[.)])\s+")
_PUNCTUATION = string.punctuation + "“”‘’«»¿¡।؟"
_TITLE_WORDS = 4
_MOST_PADDING = 8  # words


def needed_layout(
    text: str, question: str, phrases: Sequence[str], tests: Sequence[Callable[[str], bool]]
) -> tuple[Form, set[int]]:
    """The layout of `text` that meets some of `tests`, which prose fails, and the indices of those tests.

    `phrases` are the texts that the criteria spell out, such as the marker of a postscript.
    """
    chosen: list[Form] = []
    met: set[int] = set()
    for alternatives in _layouts(question, phrases):
        for layout in alternatives:
            laid_out = layout(text)
            if gained := {n for n, test in enumerate(tests) if n not in met and _needs_marks(test, laid_out)}:
                chosen.append(layout)
                met |= gained
                text = laid_out
                break

    def together(text: str) -> str:
        for layout in chosen:
            text = layout(text)
        return text

    return together, met


def _needs_marks(test: Callable[[str], bool], laid_out: str) -> bool:
    """A title must not be added for its words or its line, as to reach a length or to hold a keyword."""
    words = "\n".join(" ".join(_WORD.findall(line)) for line in laid_out.splitlines())
    return test(laid_out) and not any(test(words + " so" * count) for count in range(_MOST_PADDING + 1))


def _layouts(question: str, phrases: Sequence[str]) -> list[list[Form]]:
    """In the order in which they are applied. At most one of each list is."""
    words = [phrase for phrase in phrases if len(phrase.split()) == 1]
    title = _title(question)
    return [
        [partial(_with_postscript, marker, stems(question)) for marker in words],
        [partial(_titled, form.format(title)) for form in ("<<{}>>", "# {}") if title],
        [_as_json, _quoted],  # in this order, since a quoted text is JSON too
    ]


def _with_postscript(marker: str, topic: set[str], text: str) -> str:
    """The last sentence becomes the postscript, if what is before it can stand as the answer."""
    *before, last = sentences_of(text, finished=True) or [""]
    body = "".join(before).rstrip()
    is_closed = body.endswith((".", "!", "?")) and body.count('"') % 2 == 0
    if not (is_closed and topic & stems(body)) or "```" in text:
        return text
    return f"{body}\n\n{_in_case_of(text, marker)} {_LIST_MARK.sub('', last)}"


def _title(question: str) -> str:
    """From the question's first sentence. Its first word is left out, being mostly a verb such as "Write"."""
    words = [word.strip(_PUNCTUATION) for word in first_sentence(question).split()[1:]]
    content = [word for word in words if word and word.lower() not in STOP_WORDS]
    return " ".join(word[0].upper() + word[1:] for word in content[-_TITLE_WORDS:])


def _titled(title: str, text: str) -> str:
    return f"{_in_case_of(text, title)}\n\n{text}"


def _as_json(text: str) -> str:
    if text.startswith("{") or "```json" in text:
        return text
    return json.dumps({_in_case_of(text, "answer"): text}, ensure_ascii=False)


def _quoted(text: str) -> str:
    return text if text.startswith('"') else f'"{text}"'


def _in_case_of(text: str, added: str) -> str:
    return added.upper() if text.isupper() else added.lower() if text.islower() else added
