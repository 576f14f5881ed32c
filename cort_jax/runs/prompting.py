"""What a run's model was told beside each question, so that it can be asked in the same way later."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cort_jax.config import Config
from cort_jax.data.rows import Criterion, Row
from cort_jax.models.families import read_json
from cort_jax.models.hub import find_file
from cort_jax.section import Section, parse_section

FILE = "prompting.json"


class Rule(Section):
    text: str
    weight: float = 1.0
    check: str | None = None
    hidden: bool = False

    @classmethod
    def of(cls, criterion: Criterion) -> "Rule":
        return cls(**{name: getattr(criterion, name) for name in cls.model_fields})


class Shared(Section):
    """What all of a run's training rows have in common.

    Attributes:
        rules: The criteria that every row has.
        system: The system turn that every row opens with.
        other_criteria: Whether some rows have further criteria.
        other_systems: Whether some rows have a system turn that others lack.
    """

    rules: tuple[Rule, ...] = ()
    system: str | None = None
    other_criteria: bool = False
    other_systems: bool = False

    @classmethod
    def by(cls, rows: Sequence[Row]) -> "Shared":
        first = rows[0].rubric
        others = [row.rubric for row in rows if row.rubric != first]
        common = [each for each in first if all(each in rubric for rubric in others)]
        systems = set(map(_system_turn, rows))
        return cls(
            rules=tuple(map(Rule.of, common)),
            system=next(iter(systems)) if len(systems) == 1 else None,
            other_criteria=any(len(row.rubric) > len(common) for row in rows),
            other_systems=len(systems) > 1,
        )


def _system_turn(row: Row) -> str | None:
    if isinstance(row.prompt, list) and row.prompt[0]["role"] in ("system", "developer"):
        return row.prompt[0]["content"]
    return None


class Prompting(Section):
    """An export's `prompting.json`. Anyone may have written it, so no key of it can name code or a file.

    Attributes:
        rules: The criteria that the model saw with every question.
        base: The Hub name of the model that training began with. None for a folder.
    """

    rules: tuple[Rule, ...] = ()
    system: str | None = None
    template: str = "{prompt}"
    uses_chat_template: bool = True
    chat_template_args: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    max_prompt_tokens: int
    max_new_tokens: int
    stop: tuple[str, ...] = ()
    include_stop: bool = False
    base: str | None = None

    @classmethod
    def of(cls, config: Config, shared: Shared, base: str | None = None) -> "Prompting":
        prompt = config.prompt
        return cls(
            rules=tuple(rule for rule in shared.rules if prompt.rubric == "shown" and not rule.hidden),
            system=prompt.system if shared.system is None else shared.system,
            template=prompt.template,
            uses_chat_template=prompt.chat_template != "none",
            chat_template_args=prompt.chat_template_args,
            max_prompt_tokens=prompt.max_tokens,
            max_new_tokens=config.rollout.max_new_tokens,
            stop=config.rollout.stop,
            include_stop=config.rollout.include_stop,
            base=base,
        )

    @classmethod
    def stored_with(cls, model: str) -> "Prompting | None":
        """None unless the folder or the Hub's model is an export."""
        path = find_file(model, FILE)
        return parse_section(cls, read_json(path), where=str(path)) if path else None

    def write(self, folder: Path) -> None:
        text = json.dumps(self.model_dump(mode="json"), indent=2)
        (folder / FILE).write_text(f"{text}\n")

    def settings(self) -> dict[str, Any]:
        """As the sections of a config."""
        prompt = self.model_dump(include={"system", "template", "chat_template_args"})
        prompt["chat_template"] = "model" if self.uses_chat_template else "none"
        prompt["max_tokens"] = self.max_prompt_tokens
        rollout = self.model_dump(include={"max_new_tokens", "stop", "include_stop"})
        return {"prompt": prompt, "rollout": rollout}
