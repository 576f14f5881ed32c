"""The typed records that every data source yields."""

from collections.abc import KeysView, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]
Prompt: TypeAlias = str | list[Message]


@dataclass(frozen=True)
class Criterion:
    """One line of a rubric. A negative weight makes it a penalty."""

    text: str
    weight: float = 1.0
    check: str | None = None
    args: Mapping[str, Any] = field(default_factory=dict)
    hidden: bool = False
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Uncheckable:
    """Why no code can check one of a row's criteria. Rows are counted by `kind`."""

    kind: str
    message: str
    judge_can_decide: bool = False


@dataclass(frozen=True)
class Row:
    """One example. `place` locates it in messages, and `columns` is the record as it was read."""

    place: str
    prompt: Prompt | None = None
    rubric: tuple[Criterion, ...] = ()
    rubric_in_prompt: bool = False
    base_prompt: Prompt | None = None
    answer: str | None = None
    responses: tuple[str, ...] = ()
    replies: tuple[list[Message], ...] = ()  # in a pair or a demonstration, each response as turns
    mean_logprobs: tuple[float, ...] | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    targets: Mapping[str, Any] = field(default_factory=dict)  # unparsed, for the code that needs them
    source: str | None = None  # what its metrics are also reported under
    uncheckable: tuple[Uncheckable, ...] = ()
    rubric_is_implied: bool = False  # it came from a public set's own columns, not from a field of ours
    has_instruction_ids: bool = False  # its rubric came as `instruction_id_list`
    responses_listed: bool = False  # the record had `responses`, not `response`, so its results are lists
    system_before_text: bool = False  # the prompt is a list only because a `system` column was put before it

    @property
    def is_conversation(self) -> bool:
        """Whether the record gave its prompt as messages."""
        return isinstance(self.prompt, list) and not self.system_before_text

    def __getitem__(self, name: str) -> Any:
        """A column, so that a user's function can read the row as the dict that it was."""
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def get(self, name: str, default: Any = None) -> Any:
        return self.columns.get(name, default)

    def keys(self) -> KeysView[str]:
        return self.columns.keys()
