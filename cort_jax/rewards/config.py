"""The config's `reward` section."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from cort_jax.data.criteria import parse_rubric
from cort_jax.data.rows import Criterion
from cort_jax.judges.config import JudgeConfig
from cort_jax.section import Location, Section


class RewardConfig(Section):
    """How responses are scored."""

    kind: Literal[
        "rubric",
        "outcome",
        "process",
        "hybrid",
        "majority",
        "consensus",
        "preference",
        "verifier",
        "function",
    ] = "rubric"
    """`rubric` checks each row's criteria; `outcome`, `process` and `hybrid` compare with its `answer`;
    `majority` and `consensus` need no answer; `preference` asks a C2 reward model, and `verifier` trains
    one; `function` sums your own Python functions."""

    aggregate: Literal["csr", "aon", "sum"] = "csr"
    """Rubrics: `csr` is the weighted share of criteria met; `aon` is 1 only if all are met; `sum` adds up
    the weights of those met."""

    judge: JudgeConfig | None = None
    """The model that decides criteria without a `check`. Its keys are under `reward.judge`."""

    global_rubric: tuple[str | dict[str, Any], ...] = ()
    """Rubrics: criteria for every row, written as in a row's `rubric`. The policy never sees them."""

    alpha: float = Field(0.3, ge=0)
    """With a global rubric: α in `α · global + β · the row's own`."""

    beta: float = Field(0.7, ge=0)
    """With a global rubric: β."""

    loose: bool = False
    """Rubrics: IFEval's loose mode, which forgives a first line, a last line and asterisks."""

    clip: bool = True
    """Rubrics: keep CSR within [0, 1]. Turn it off so that heavily penalised responses keep an order."""

    process_weight: float = Field(0.9, ge=0, le=1)
    """Hybrid: λ in `λ · process + (1 − λ) · outcome`."""

    process_mode: Literal["faithful", "strict"] = "faithful"
    """Process and hybrid: `strict` matches steps one to one, so that listing many numbers does not pay."""

    mix: float = Field(0.5, ge=0, le=1)
    """Consensus: the weight of reasoning similarity in an edge."""

    confidence_temperature: float = Field(0.25, ge=1e-6)
    """Consensus: a lower value lets mean token log-probability count for more."""

    use_similarity: bool = True
    """Consensus: false is the paper's ablation without reasoning similarity, the same as `mix: 0`."""

    use_confidence: bool = True
    """Consensus: false is the paper's ablation without confidence."""

    gate: Literal["coherence", "coherence_share", "none"] = "coherence"
    """Consensus: what scales a question's advantages. `coherence_share` also counts the label's votes."""

    std_floor: float = Field(0.05, ge=0)
    """Consensus: the least std by which advantages are divided, so that tiny differences stay tiny."""

    model: Location | None = None
    """Preference: the folder of a finished `cort c2` run."""

    comparisons: PositiveInt = 2
    """Preference: a group of G costs at most G times this many comparisons."""

    verifier_weights: tuple[float, float, float] = (0.6, 0.3, 0.1)
    """Verifier: the weights of the preference, rubric and format rewards."""

    functions: tuple[str, ...] = ()
    """Functions with TRL's signature, each as `file.py:name` or `module:name`."""

    @model_validator(mode="before")
    @classmethod
    def _functions_imply_their_kind(cls, given: Any) -> Any:
        return {"kind": "function", **given} if isinstance(given, dict) and given.get("functions") else given

    @model_validator(mode="after")
    def _model_goes_with_preference(self) -> Self:
        if self.kind == "preference" and self.model is None:
            raise ValueError("kind=preference needs reward.model: the folder of a finished `cort c2` run.")
        return self

    @field_validator("functions", "global_rubric", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("global_rubric")
    @classmethod
    def readable_rubric(cls, criteria: tuple[Any, ...]) -> tuple[Any, ...]:
        parse_rubric(criteria, in_prompt=False)
        return criteria

    @property
    def global_criteria(self) -> tuple[Criterion, ...]:
        return parse_rubric(self.global_rubric, in_prompt=False)

    @property
    def votes(self) -> bool:
        """Whether the reward is decided by a vote among a group's responses."""
        return self.kind in ("majority", "consensus")

    @property
    def advantage_std_floor(self) -> float:
        return self.std_floor if self.kind == "consensus" else 0.0
