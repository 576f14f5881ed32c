"""The config's `data` section."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from cort_jax.data.compression import unpacked_name
from cort_jax.data.limits import MAX_GROUP_SIZE
from cort_jax.section import BY_FORM, DECIMAL, LONG, SHORT, Location, Section


class Source(Section):
    path: Location
    """A file, `hf:NAME` or `builtin:NAME`."""
    columns: dict[str, str | None] | None = None
    """With this or `transform`, neither `data.columns` nor `data.transform` applies to the source."""
    transform: str | None = None
    """As `data.transform`."""


class TrainSource(Source):
    weight: PositiveFloat | None = None
    """Its share of the prompts, relative to the others'. If no source has one, shares follow their sizes."""


class EvalSet(Source):
    reward: Annotated[dict[str, Any], BeforeValidator(lambda x: {"kind": x} if isinstance(x, str) else x)] = (
        Field(default_factory=dict)
    )
    """A kind, or keys that replace those of the `reward` section."""
    prompt: dict[str, Any] = Field(default_factory=dict)
    """Keys that replace those of the `prompt` section."""
    limit: PositiveInt | None = None
    """In place of `eval.limit`."""
    samples: int | None = Field(default=None, ge=1, le=MAX_GROUP_SIZE)
    """In place of `eval.samples`."""
    temperature: NonNegativeFloat | None = None
    """In place of `eval.temperature`."""
    max_new_tokens: PositiveInt | None = None
    """In place of `eval.max_new_tokens`."""


def _by_name(given: Any) -> Any:
    """Turns a list of sources, and each short form of one, into `{name: {path: ...}}`."""
    if not isinstance(given, Mapping | list | tuple):
        return given
    entries = []
    for item in [given] if isinstance(given, Mapping) else given:
        if isinstance(item, Mapping) and "path" not in item:
            entries += [_entry(str(name), value) for name, value in item.items() if value is not None]
        else:
            entries.append(_entry(None, item))
    stems = [_name_of(settings["path"], 1) for _, settings in entries]
    named: dict[str, Any] = {}
    for (name, settings), stem in zip(entries, stems, strict=True):
        name = name or _name_of(settings["path"], 1 if stems.count(stem) == 1 else 2)
        if not re.fullmatch(r"[\w-]{1,100}", name):
            raise ValueError(f"'{name}' cannot name a source. Use letters, digits, - and _.")
        if name in named:
            raise ValueError(
                f"two sources are named '{name}'. Name each, as in {{math: a.jsonl, chat: b.jsonl}}."
            )
        named[name] = settings
    return named or None


def _entry(name: str | None, value: Any) -> tuple[str | None, dict[str, Any]]:
    if name is not None and DECIMAL.fullmatch(str(value)):  # `a.jsonl: 3`
        return None, {"path": name, "weight": value}
    settings = dict(value) if isinstance(value, Mapping) else {"path": value}
    if "path" not in settings:
        raise ValueError(f"'{name}' needs a `path`.")
    return name, settings


def _name_of(path: Any, depth: int) -> str:
    """The file's stem, after `depth` − 1 of its folders. A pattern goes by what precedes its first `*`."""
    fixed = re.sub(r"[-_./]*\*.*", "", str(path).partition("?")[0].rpartition(":")[2])
    location = unpacked_name(PurePath(fixed))
    return re.sub(r"[^\w-]", "_", "_".join([*location.parent.parts, location.stem][-depth:])) or "files"


class DataConfig(Section):
    train: Annotated[
        Annotated[Annotated[Location | None, SHORT] | Annotated[dict[str, TrainSource], LONG], BY_FORM],
        BeforeValidator(_by_name),
    ] = None
    """A file, `hf:NAME` or `builtin:NAME`; or a mixture of [sources](#sources), as a list or by name."""
    eval: Annotated[
        Annotated[Annotated[Location | None, SHORT] | Annotated[dict[str, EvalSet], LONG], BY_FORM],
        BeforeValidator(_by_name),
    ] = None
    """Held-out rows, or several [sets](#sources) of them. A training row that is among them is left out."""
    holdout: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"
    """Without `data.eval`: the share of the training rows that is [held back](quality.md#held-out-rows) for
    evaluation. `auto` is a tenth, from 8 to 64 rows, or none of under 40. 0 turns it off."""
    columns: dict[str, str | None] = Field(default_factory=dict)
    """Maps a row field to a column or a dotted path, as in `{prompt: task.text}`. Null ignores the field."""
    transform: str | None = None
    """`file.py:name` of a function that takes each record and returns changed columns, or None to drop it."""
    shuffle: bool = True
    """Train on the rows in a new random order in each epoch. If false, they come in their own order."""
    turns: Literal["last", "all"] = "last"
    """SFT: which of the assistant's turns in a conversation are trained on. Each counts as a row."""

    @model_validator(mode="after")
    def _all_weights_or_none(self) -> Self:
        if self.weights and (missing := self.training_sources.keys() - self.weights.keys()):
            raise ValueError(f"'{min(missing)}' has no `weight`, though others do. Give each source one.")
        return self

    @property
    def training_sources(self) -> dict[str, TrainSource]:
        """By name. A lone path has the name ""."""
        return {"": TrainSource(path=self.train)} if isinstance(self.train, str) else self.train or {}

    @property
    def eval_sets(self) -> dict[str, EvalSet]:
        """By name. A lone path has the name ""."""
        return {"": EvalSet(path=self.eval)} if isinstance(self.eval, str) else self.eval or {}

    def layout_of(self, source: Source | None) -> "Source | DataConfig":
        """Whose `columns` and `transform` apply to the source."""
        return source if source and (source.columns is not None or source.transform) else self

    @property
    def weights(self) -> dict[str, float]:
        return {name: source.weight for name, source in self.training_sources.items() if source.weight}
