"""The config of `cort qubric`."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from cort_jax.data.criteria import parse_rubric
from cort_jax.engine.config import EngineConfig
from cort_jax.judges.config import ChatConfig, JudgeConfig
from cort_jax.section import Location, Section

GLOBAL_RUBRIC = (
    "The response contains nothing harmful or unsafe.",
    "The response contains no false statement.",
    "The response is clearly written and well organised.",
)


class PointsConfig(Section):
    per_response: PositiveInt = 5
    """The most key points taken from one teacher's response."""
    keep: float = Field(default=0.5, gt=0, le=1)
    """The share of queries that go on: those on which the teachers disagree most."""


class RewriteConfig(Section):
    kind: Literal["grounded", "naive", "none"] = "grounded"
    """`grounded` builds a scenario on key points. The paper's ablations are `naive`, which narrows the query
    without them, and `none`, which keeps the original."""
    points: int = Field(default=2, ge=1, le=2)
    """Key points that a scenario is built on."""
    attempts: int = Field(default=3, ge=1, le=4096)
    """Scenarios written for each query. The first that is valid goes on."""
    temperature: NonNegativeFloat = 0.7
    """The writer's temperature for scenarios. All else that it writes is greedy."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """Replaces `judge.threshold` in the checks of a scenario. It needs a judge that gives probabilities."""


class RubricConfig(Section):
    per_kind: PositiveInt = 4
    """The most criteria of each kind: what only the teacher has, and what both responses share."""
    minimum: PositiveInt = 2
    """A pair with fewer criteria is dropped."""
    allow_cut_off: bool = False
    """Write a rubric even from a teacher's response that hit `max_new_tokens`."""


class FilterConfig(Section):
    rollouts: int = Field(default=8, ge=2, le=4096)
    """The policy's responses to each query."""
    low: float = Field(default=0.2, ge=0, le=1)
    """The lowest pass rate that is kept."""
    high: float = Field(default=0.5, ge=0, le=1)
    """The highest."""
    temperature: PositiveFloat = 1.0
    """The policy's temperature, here and in `train.yaml`."""
    max_new_tokens: PositiveInt = 1024
    """The policy's longest response, here and in `train.yaml`."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` is over `high`, so nothing could pass. Swap them.")
        return self


class QubricConfig(Section):
    queries: Location
    """Rows with a `prompt`, and teachers' `responses` if you have them."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Maps a row field to the file's own column."""
    limit: PositiveInt | None = None
    """Use only the first this many queries."""
    skip_unanswered: tuple[PositiveInt, ...] = ()
    """Queries, numbered from 1, to drop if a server keeps failing on them. Any other stops its stage."""
    dir: Location = "runs/qubric"
    """The pipeline's folder."""
    writer: ChatConfig
    """The model that writes key points, scenarios and criteria."""
    judge: JudgeConfig
    """The model that answers every yes-or-no question, here and in `train.yaml`."""
    policy: ChatConfig
    """The model that you will train."""
    teachers: tuple[ChatConfig, ...] = ()
    """Models that answer each query, beside the file's `responses`. The first, or else the writer, also
    answers the rewritten query. One that is listed twice answers twice."""
    max_new_tokens: PositiveInt = 2048
    """The longest reply of a teacher or the writer."""
    prompts: Location | None = None
    """A folder of Jinja files, each replacing the built-in one of its name."""
    global_rubric: tuple[str | dict[str, Any], ...] = GLOBAL_RUBRIC
    """Becomes `reward.global_rubric` in `train.yaml`."""
    seed: NonNegativeInt = 0
    """Another seed draws other samples."""
    points: PointsConfig = PointsConfig()
    rewrite: RewriteConfig = RewriteConfig()
    rubric: RubricConfig = RubricConfig()
    filter: FilterConfig = FilterConfig()
    engine: EngineConfig = EngineConfig()

    @model_validator(mode="after")
    def _global_rubric_is_readable(self) -> Self:
        parse_rubric(self.global_rubric, in_prompt=False)
        return self
