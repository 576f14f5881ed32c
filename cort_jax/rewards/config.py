"""The config's `reward` section."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from cort_jax.section import Section


class RewardConfig(Section):
    """How responses are scored."""

    kind: Literal["rubric", "outcome", "process", "hybrid", "majority", "consensus", "function"] = "rubric"
    """`rubric` checks each row's criteria; `outcome`, `process` and `hybrid` compare with its `answer`;
    `majority` and `consensus` need no answer; `function` sums your own Python functions."""

    aggregate: Literal["csr", "aon"] = "csr"
    """Rubrics: `csr` is the weighted share of criteria met; `aon` is 1 only if all are met."""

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

    functions: tuple[str, ...] = ()
    """Functions with TRL's signature, each as `file.py:name` or `module:name`."""

    @model_validator(mode="before")
    @classmethod
    def _functions_imply_their_kind(cls, given: Any) -> Any:
        return {"kind": "function", **given} if isinstance(given, dict) and given.get("functions") else given

    @field_validator("functions", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def votes(self) -> bool:
        """Whether the reward is decided by a vote among a group's responses."""
        return self.kind in ("majority", "consensus")

    @property
    def advantage_std_floor(self) -> float:
        return self.std_floor if self.kind == "consensus" else 0.0
