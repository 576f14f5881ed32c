"""What a row's prompt says, with and without its criteria. No tokenizer is involved."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from cort_jax.data.records import missing_field
from cort_jax.data.rows import Criterion, Message, Prompt, Row
from cort_jax.data.stated import without_wording
from cort_jax.data.turns import begun_turn, has_calls
from cort_jax.errors import UserError
from cort_jax.section import Section

_ROLES = ("system", "developer", "user", "assistant", "tool")


class PromptConfig(Section):
    """How a row becomes the text that the policy reads, in training and evaluation alike."""

    system: str | None = None
    """A system prompt, for rows that have none of their own."""

    template: str = "{prompt}"
    """Wraps the last user turn and its criteria. Only `{prompt}` is replaced; other braces stay."""

    chat_template: str = "model"
    """`model` (its own, if it has one), `none`, or the path of a Jinja file."""

    chat_template_args: dict[str, Any] = Field(default_factory=dict)
    """Variables for the chat template, such as `{enable_thinking: false}`. A row's own replace them."""

    rubric: Literal["shown", "hidden"] = "shown"
    """Whether the policy sees the criteria. One that is marked `hidden` is never shown."""

    max_tokens: int = Field(default=2048, ge=1)
    """The longest prompt allowed. Prompts are never cut."""

    too_long: Literal["error", "skip"] = "error"
    """Whether a longer prompt stops the run, or is skipped and counted."""

    @property
    def has_template_file(self) -> bool:
        return self.chat_template not in ("model", "none")

    def template_file_text(self) -> str | None:
        """The chat template, if it is a file of the user's."""
        return (
            Path(self.chat_template).expanduser().read_text("utf-8-sig") if self.has_template_file else None
        )

    @field_validator("template")
    @classmethod
    def _has_a_slot(cls, template: str) -> str:
        if "{prompt}" not in template:
            raise ValueError("it must contain {prompt}, where each row's text goes.")
        return template


def prompt_forms(row: Row, config: PromptConfig) -> tuple[Prompt, Prompt | None, Prompt | None]:
    """The sampling prompt, x⁺ and x⁻. The last two are None if the row has no criteria-free form."""
    if row.prompt is None:
        raise missing_field(row, "prompt")
    for prompt in (row.prompt, row.base_prompt):
        if isinstance(prompt, list):
            _check_roles(prompt, row.place)
    hide = config.rubric == "hidden"
    if not row.rubric_in_prompt and row.base_prompt is None:
        if not row.rubric:
            return row.prompt, None, None
        shown = shown_criteria(row, config)
        return _with_criteria(row.prompt, shown), _with_criteria(row.prompt, row.rubric), row.prompt
    if row.base_prompt is None:
        if hide:
            raise UserError(
                f"{row.place}: the prompt contains its criteria, so they cannot be hidden. "
                "Add `base_prompt` to the row, or use prompt.rubric=shown."
            )
        return row.prompt, None, None
    hidden = [criterion for criterion in row.rubric if criterion.hidden]
    if not hide and any(c.text in message["content"] for c in hidden for message in as_messages(row.prompt)):
        raise UserError(
            f"{row.place}: a criterion is marked hidden, but `prompt` contains its text. "
            "Take it out of the prompt, or use prompt.rubric=hidden to sample from `base_prompt`."
        )
    base = row.base_prompt
    if (begun := begun_turn(row.prompt)) and not begun_turn(base):
        base = [*as_messages(base), begun]
    return base if hide else row.prompt, _with_criteria(row.prompt, hidden), base


def with_hidden(row: Row, criteria: Sequence[Criterion]) -> Row:
    """The row with `criteria` added as hidden ones, less any that it already states."""
    if not criteria or row.prompt is None:
        return row
    stated = [each.text for each in row.rubric]
    prompt = as_plain_text(row.prompt)
    new = [each for each in criteria if each.text not in stated and each.text not in prompt]
    return replace(row, rubric=(*row.rubric, *(replace(each, hidden=True) for each in new)))


def with_and_without(row: Row, criterion: Criterion, config: PromptConfig) -> tuple[Prompt, Prompt] | None:
    """Two prompts that differ in this criterion alone. One is the sampling prompt, where that can be.

    A criterion that the policy saw is taken out, and one that it did not see is put in. None if the prompt
    holds its criteria in words that are unknown, and the row has no `base_prompt`.
    """
    sampled, _, base = prompt_forms(row, config)
    shown = shown_criteria(row, config)
    others = [each for each in shown if each is not criterion]
    if not row.rubric_in_prompt and row.base_prompt is None:
        ordered = [each for each in (*row.rubric, criterion) if each is criterion or each in shown]
        wanted = ordered[:-1] if any(each is criterion for each in row.rubric) else ordered
        return _with_criteria(base or sampled, wanted), _with_criteria(base or sampled, others)
    if len(others) == len(shown):
        return _with_criteria(sampled, [criterion]), sampled
    if without := without_wording(sampled, [criterion.text]):
        return sampled, without
    return (_with_criteria(base, shown), _with_criteria(base, others)) if base else None


def with_only(row: Row, kept: Sequence[Criterion], config: PromptConfig) -> Prompt:
    """The sampling prompt, less the criteria that are not `kept`. They stay if their words are not found."""
    sampled, _, base = prompt_forms(row, config)
    others = [each.text for each in shown_criteria(row, config) if each not in kept]
    if not (base and others):
        return sampled
    if row.rubric_in_prompt or row.base_prompt is not None:
        return without_wording(sampled, others) or sampled
    return _with_criteria(base, kept)


def shown_criteria(row: Row, config: PromptConfig) -> list[Criterion]:
    return [] if config.rubric == "hidden" else [each for each in row.rubric if not each.hidden]


def as_messages(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return [dict(message) for message in prompt]


def as_plain_text(prompt: Prompt) -> str:
    messages = as_messages(prompt)
    if len(messages) == 1:
        return messages[0]["content"]
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in messages)


def frame(prompt: Prompt, config: PromptConfig) -> list[Message]:
    """The conversation with the config's template and system prompt applied."""
    messages = as_messages(prompt)
    turn = _last_user_turn(messages)
    turn["content"] = config.template.replace("{prompt}", turn["content"])
    if config.system is not None and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": config.system})
    return messages


def _with_criteria(prompt: Prompt, criteria: Sequence[Criterion]) -> Prompt:
    wanted = "".join(f"\n- {criterion.text}" for criterion in criteria if criterion.weight >= 0)
    avoided = "".join(f"\n- {criterion.text}" for criterion in criteria if criterion.weight < 0)
    suffix = (wanted and f"\n\nRequirements:{wanted}") + (avoided and f"\n\nAvoid the following:{avoided}")
    if isinstance(prompt, str):
        return prompt + suffix
    messages = as_messages(prompt)
    _last_user_turn(messages)["content"] += suffix
    return messages


def _last_user_turn(messages: list[Message]) -> Message:
    return next(message for message in reversed(messages) if message["role"] == "user")


def _check_roles(messages: list[Message], place: str) -> None:
    roles = [message["role"] for message in messages]
    for role in roles:
        if role not in _ROLES:  # many templates would drop the turn without a word
            raise UserError(f"{place}: '{role:.40}' is not a chat role. Use one of {', '.join(_ROLES)}.")
    if "user" not in roles:
        raise UserError(f"{place}: the prompt leaves nothing to answer. End it with a `user` message.")
    if roles[-1] == "assistant" and has_calls(messages[-1]):
        raise UserError(f"{place}: the prompt ends in a tool call. Add the `tool` message that answers it.")
