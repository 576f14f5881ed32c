"""The form in which a verifier answers: `<analyze>`, then `<rubric>` if it was given one, then `<answer>`."""

import re
from typing import NamedTuple

from cort_jax.verifiers.thinking import visible_text

TAGS = ("analyze", "rubric", "answer")
LETTERS = ("A", "B")
RUBRIC_LABELS = ("helpful", "misleading")

_ANY_TAG = re.compile(rf"</?(?:{'|'.join(TAGS)})>")
_ANSWER = r"<answer>\s*([AB])\s*</answer>"
_LABEL = r"<rubric>\s*((?i:helpful|misleading))\s*</rubric>"


class Verdict(NamedTuple):
    answer: str | None
    rubric_label: str | None
    well_formed: bool


def read_verdict(reply: str, *, with_rubric: bool) -> Verdict:
    """The answer and the label come from the last tag of their kind, whatever the form."""
    text = visible_text(reply).strip()
    answers, labels = re.findall(_ANSWER, text), re.findall(_LABEL, text)
    analysis, _, rest = text.removeprefix("<analyze>").partition("</analyze>")
    well_formed = (
        text.startswith("<analyze>")
        and bool(analysis.strip())
        and not _ANY_TAG.search(analysis)
        and bool(re.fullmatch(rf"{_LABEL}\s*" * with_rubric + _ANSWER, rest.strip()))
    )
    return Verdict(answers[-1] if answers else None, labels[-1].lower() if labels else None, well_formed)


def write_verdict(analysis: str | None, answer: str, rubric_label: str | None = None) -> str:
    parts = zip(TAGS, (analysis, rubric_label, answer), strict=True)
    return "\n".join(f"<{tag}>{text}</{tag}>" for tag, text in parts if text is not None)


def analysis_of(reply: str) -> str:
    """What a reply says before any verdict, whether or not it keeps the form."""
    return _ANY_TAG.split(reply.lstrip().removeprefix("<analyze>"), maxsplit=1)[0]
