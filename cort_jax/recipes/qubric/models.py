"""What every QUBRIC stage works with: the models in their roles, the prompts, and how replies are read."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from cort_jax.data.rows import Prompt
from cort_jax.data.wording import as_messages, as_plain_text
from cort_jax.judges.cache import CACHE_FILE
from cort_jax.judges.calls import Backend, Reply, Request
from cort_jax.judges.chat import Chat, ModelFailure, open_backend
from cort_jax.judges.config import ChatConfig
from cort_jax.judges.judge import Judge, Ruling
from cort_jax.judges.keys import check_key_has_one_server
from cort_jax.judges.templates import load_templates
from cort_jax.recipes.qubric.config import QubricConfig
from cort_jax.recipes.stages import Record

T = TypeVar("T")

# Each template's variables: those that it must print, and those that it may.
_TEMPLATES = {
    "points": (["response"], ["query", "count"]),
    "support": (["response", "point"], ["query"]),
    "rewrite": (["points"], ["query"]),
    "narrow": (["query"], []),
    "validate": (["scenario", "check"], ["points"]),
    "criteria": (["teacher", "kind"], ["query", "policy", "points", "count"]),
    "weigh": (["criterion", "level"], ["query"]),
}
_ITEM = re.compile(r"^[ \t]*(?:[-*•]|\d{1,2}[.)])[ \t]+(.+)$", re.M)
_BOLD = re.compile(r"(?<![\w`(])\*\*(?=\w)([^*]+?)(?<=\S)\*\*(?![\w`])")  # not a power, nor **kwargs
_SEED_STRIDE = 1 << 20
_ROWS_NAMED = 10


class QubricModels:
    """Roles that name one model share its weights."""

    def __init__(self, config: QubricConfig, report: Callable[[str], None]) -> None:
        self.config = config
        self.templates = load_templates(Path(__file__).with_name("prompts"), config.prompts, _TEMPLATES)
        self._backends: dict[str, Backend] = {}
        check_key_has_one_server([config.writer, config.policy, config.judge, *config.teachers])
        self.writer, self.policy, *self.teachers = (
            Chat(role, self._backend(role)) for role in (config.writer, config.policy, *config.teachers)
        )
        self.judge = Judge(
            config.judge,
            self._backend(config.judge),
            needs_probabilities="rewrite.threshold" if config.rewrite.threshold else None,
        )
        self.chats = {"writer": self.writer, "judge": self.judge.chat, "policy": self.policy}
        self.chats |= {f"teacher {number}": chat for number, chat in enumerate(self.teachers, 1)}
        for chat in self.chats.values():
            chat.cache_in(Path(config.dir) / CACHE_FILE)
            chat.report = report

    def request(
        self, prompt: Prompt, temperature: float = 0.0, sample: int = 0, limit: int | None = None
    ) -> Request:
        draw = self.config.seed * _SEED_STRIDE + sample if temperature else 0
        return Request(as_messages(prompt), limit or self.config.max_new_tokens, temperature, sample=draw)

    def prompt(self, template: str, **values: Any) -> Prompt:
        return self.templates[template].messages(**values)

    def write(
        self, chat: Chat, records: Sequence[Record], requests: Sequence[Sequence[Request]]
    ) -> list[list[Reply]]:
        """Each record's replies, asked for all at once."""
        replies = regroup(chat.write([request for row in requests for request in row]), requests)
        self.require_answers(chat, records, [[reply.failure for reply in own] for own in replies])
        return replies

    def answer(
        self, records: Sequence[Record], families: Sequence[Sequence[Prompt]], graded: Sequence[str]
    ) -> list[list[Ruling]]:
        """Each family of questions has its record in `records`, and the text it is about in `graded`."""
        rulings = self.judge.answer([[as_messages(p) for p in family] for family in families], graded)
        self.require_answers(self.judge.chat, records, [[r.failure for r in own] for own in rulings])
        return rulings

    def require_answers(
        self, chat: Chat, records: Sequence[Record], failures: Sequence[Sequence[str | None]]
    ) -> None:
        """An outage says nothing about a row, so it stops the stage. Only the user can let the row go."""
        skipped, blocked = self.config.skip_unanswered, {}
        for record, own in zip(records, failures, strict=True):
            if "unavailable" in own and record.get("row") in skipped:
                drop(record, "a server did not answer")
            elif "unavailable" in own:
                blocked[record.get("row")] = as_plain_text(record.get("query") or "")
        if not blocked:
            return
        rows = list(blocked)[:_ROWS_NAMED]
        named = ", ".join(f"row {row} ({blocked[row][:40]!r})" for row in rows)
        more = f" and {len(blocked) - len(rows):,} more" * (len(blocked) > len(rows))
        raise ModelFailure(
            f"{chat.config.model} did not answer for {named}{more} of {self.config.queries} "
            f"({chat.usage.last_failure}). Run the same command again: it asks only for what is missing. "
            f"To drop rows that always fail, add 'skip_unanswered=[{','.join(map(str, [*skipped, *rows]))}]'."
        )

    def _backend(self, role: ChatConfig) -> Backend:
        key = repr(role.model_dump(include=set(ChatConfig.model_fields) - {"cache", "patience"}))
        if key not in self._backends:
            self._backends[key] = open_backend(role, self.config.engine)
        return self._backends[key]


def regroup(flat: Sequence[T], like: Sequence[Sequence[Any]]) -> list[list[T]]:
    items = iter(flat)
    return [[next(items) for _ in row] for row in like]


def list_items(reply: Reply, most: int) -> list[str]:
    """The distinct items of a bulleted or numbered list, less headings and a line that was cut off."""
    text = reply.text.rpartition("\n")[0] if reply.failure else reply.text
    items = (_BOLD.sub(r"\1", item).strip() for item in _ITEM.findall(text))
    return list({item.casefold(): item for item in items if item and not item.endswith(":")}.values())[:most]


def drop(record: Record, reason: str) -> None:
    """The first reason stands, since later ones may only follow from it."""
    record["dropped"] = record.get("dropped") or {"reason": reason}
