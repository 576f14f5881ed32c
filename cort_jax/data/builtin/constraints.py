"""`builtin:constraints`: instructions with compatible constraints that code can check."""

import functools
import itertools
import random
from importlib import resources
from typing import Any, Literal, Self

import yaml
from pydantic import Field, model_validator

from cort_jax.data.builtin import constraints_levels as levels
from cort_jax.section import Section
from cort_jax.verifiers.constraints import describe


class Options(Section):
    """The query of `builtin:constraints?key=value`."""

    split: Literal["train", "eval"] = "train"
    """`eval` has topics and arguments that `train` never has."""
    size: int | None = Field(None, ge=1, le=100_000)
    """Rows. By default 2,000 for `train` and 64 for `eval`, or one for each of the split's `instructions`."""
    seed: int = 0
    """Chooses the rows. It does not change what is held out."""
    level: Literal["easy", "short", "full", "hard"] = "easy"
    """`easy` adds two simple constraints to the topic, `short` five that one sentence can meet, `full` two to
    four, and `hard` four to seven."""
    instructions: str | None = Field(None, min_length=1)
    """A file of your own instructions, to use in place of the built-in prompts."""
    column: str = "instruction"
    """The column of that file that holds them."""

    @model_validator(mode="after")
    def _column_needs_a_file(self) -> Self:
        if "column" in self.model_fields_set and self.instructions is None:
            raise ValueError("`column` names a column of a file: add `instructions=PATH`")
        return self


def generate(options: Options) -> list[dict[str, Any]]:
    """Records with a criteria-free `prompt` and a `rubric` whose first criterion names the topic."""
    lists = _lists(options.split)
    subjects: list[tuple[str | None, str]]
    if options.instructions is None:
        subjects = [(None, topic) for topic in lists["topics"]]
        size = options.size or {"train": 2000, "eval": 64}[options.split]
    else:
        # Imported here because scikit-learn takes a second to load.
        from cort_jax.data.builtin.constraints_instructions import read_instructions

        subjects = [
            *read_instructions(options.instructions, options.column, options.split, lists["task_words"])
        ]
        size = options.size or len(subjects)
    rng = random.Random(f"{options.split} {options.seed}")
    rng.shuffle(subjects)
    return [
        _record(instruction, topic, options.level, lists, rng)
        for instruction, topic in itertools.islice(itertools.cycle(subjects), size)
    ]


@functools.cache
def _lists(split: str) -> dict[str, list[Any]]:
    material = yaml.safe_load(resources.files(__package__).joinpath("constraints.yaml").read_text("utf-8"))
    return material["shared"] | {
        name: [entry for index, entry in enumerate(entries) if (index % 5 == 4) == (split == "eval")]
        for name, entries in material["split"].items()
    }


def _record(
    instruction: str | None, topic: str, level: str, lists: dict[str, list[Any]], rng: random.Random
) -> dict[str, Any]:
    word = topic.split()[-1]

    def pick(name: str) -> Any:
        if name in ("keywords", "forbidden_words"):  # the topic must neither satisfy nor break these
            return rng.choice([entry for entry in lists[name] if entry not in word])
        return rng.choice(lists[name])

    if level == "easy":
        prompt = instruction or pick("easy_prompts").format(topic=topic)
        constraints = levels.easy_constraints(rng, pick)
    elif level == "short":
        prompt = instruction or pick("easy_prompts").format(topic=topic)
        constraints = levels.short_constraints(rng, pick)
    elif level == "hard":
        prompt = instruction or pick("full_prompts").format(topic=topic)
        constraints = levels.hard_constraints(rng, pick, word)
    else:
        checks = levels.full_checks(rng, yes_no=instruction is None)
        phrasings = "yes_no_prompts" if levels.YES_NO in checks else "full_prompts"
        prompt = instruction or pick(phrasings).format(topic=topic)
        constraints = [(check, levels.full_arguments(check, rng, pick, prompt)) for check in checks]

    rubric: list[dict[str, Any]] = [
        {"text": f'Mention "{word}".', "check": "keywords:existence", "args": {"keywords": [word]}}
    ]
    rubric += [{"text": describe(check, args), "check": check, "args": args} for check, args in constraints]
    for criterion in rubric:
        if level == "short" and criterion["check"] == levels.WORD_RANGE:
            criterion["weight"] = levels.WORD_RANGE_WEIGHT
    return {"prompt": prompt, "rubric": rubric}
