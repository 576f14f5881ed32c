"""Chooses the replies that supervised training learns from."""

from collections import Counter
from collections.abc import Sequence

from cort_jax.data.fields import is_blank
from cort_jax.data.layout import nested
from cort_jax.data.pairs import demonstration, earlier_replies, turns_after_last_reply
from cort_jax.data.row_problems import checking_row, naming_place
from cort_jax.data.rows import Row
from cort_jax.data.turns import is_wanted
from cort_jax.data.wording import as_messages
from cort_jax.errors import UserError


def replies_to_learn(rows: Sequence[Row], *, all_turns: bool) -> tuple[list[Row], Counter[str]]:
    """A demonstration for each reply to learn, and how many of each sort were left out.

    Without `all_turns`, a conversation gives only the last of its replies that is not marked as unwanted.
    """
    _refuse_numbered_labels(rows)
    kept: list[Row] = []
    skipped: Counter[str] = Counter()
    for row in rows:
        with checking_row():
            if mark := _unwanted_mark(row):
                skipped[f"rows with `{mark}`"] += 1
                continue
            last = demonstration(row)
            skipped["turns after a conversation's last reply"] += turns_after_last_reply(row)
            replies = [last]
            if all_turns or not _is_wanted(last):
                replies = [*earlier_replies(last), last]
            if all_turns:
                spoken = sum(turn["role"] == "assistant" for turn in as_messages(last.prompt or "")[:-1])
                skipped["turns of the assistant that answer no other turn"] += spoken + 1 - len(replies)
            wanted = [each for each in replies if _is_wanted(each)]
            skipped["replies that are marked as not to be learned"] += len(replies) - len(wanted)
            kept += wanted if all_turns else wanted[-1:]
    if rows and not kept:
        raise UserError(
            f"{rows[0].place} and all other rows are marked as not to be learned, by a false `label` or a "
            "`weight` of 0. Add good responses, or ignore a `label` with `data.columns: {label: null}`."
        )
    return kept, +skipped


def _is_wanted(row: Row) -> bool:
    with naming_place(row.place):
        return is_wanted(row.replies[0][0])


def _unwanted_mark(row: Row) -> str | None:
    """KTO's rows mark a bad response with a false `label`, or in LLaMA-Factory with a false `kto_tag`."""
    if _spelled(row.targets.get("label")) == "false":
        return "label: false"
    for name in ("kto_tag", "weight"):
        if (value := _spelled(nested(row.columns, name))) in ("false", "0"):
            return f"{name}: {value}"
    return None


def _refuse_numbered_labels(rows: Sequence[Row]) -> None:
    labels = {_spelled(row.targets.get("label")): row for row in reversed(rows)}
    if "0" in labels and labels.keys() <= {"0", "1", "true", "false", ""}:
        raise UserError(
            f"{labels['0'].place}: `label` is 0, which may be a class or may mark a bad response. Write "
            "false to leave the row out, or ignore the column with `data.columns: {label: null}`."
        )


def _spelled(value: object) -> str:
    """The same for a value and for its text in a CSV cell."""
    return "" if is_blank(value) else str(value).strip().lower().removesuffix(".0")
