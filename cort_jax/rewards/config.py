"""The config's `reward` section."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from cort_jax.data.uncheckable import Skipping
from cort_jax.judges.config import JudgeConfig
from cort_jax.section import BY_FORM, LONG, SHORT, Location, Section
from cort_jax.user_code import FUNCTION_SECONDS
from cort_jax.verifiers.constraints.own import CHECKER_SECONDS, OwnCheckers, load_checkers

BuiltIn = Literal[
    "rubric", "outcome", "process", "hybrid", "majority", "consensus", "preference", "verifier", "classifier",
    "substance",
]  # fmt: skip
COMPOSITION = ("kind", "parts", "functions", "weights", "standardize")
_VOTING = {"majority", "consensus"}


class RewardConfig(Section):
    """How responses are scored."""

    kind: Literal[BuiltIn, "function", "sum", "none"] = "rubric"
    """`rubric` checks each row's criteria; `outcome`, `process` and `hybrid` compare with its `answer`;
    `majority` and `consensus` need no answer; `preference` asks a C2 reward model, and `verifier` trains
    one; `classifier` asks a sequence-classification reward model; `substance` pays for fluent text on the
    question's topic; `function` sums your own Python functions, and `sum` adds `parts` to them. `none` gives
    every response 0, for `credit.kind: distill`."""

    functions: tuple[str, ...] = ()
    """Functions with TRL's or verl's signature, each as `file.py:name` or `module:name`."""

    function_seconds: float = Field(FUNCTION_SECONDS, gt=0, le=604_800)
    """The time limit of each of your functions on one batch. Past it, the run saves and stops."""

    parts: tuple[BuiltIn, ...] = ()
    """Built-in kinds to add up, with the functions. They imply `kind: sum`."""

    weights: Annotated[Annotated[tuple[float, ...], SHORT] | Annotated[dict[str, float], LONG], BY_FORM] = ()
    """For the parts and then the functions, or by name, as in `{brevity: 0.2}`. Each is 1 by default."""

    standardize: bool = False
    """Standardise each part and function, or a lone rubric's criteria, within the group before summing
    (GDPO)."""

    checkers: Annotated[Annotated[str, SHORT] | Annotated[dict[str, str], LONG], BY_FORM] = Field(
        default_factory=dict
    )
    """Rubrics: your own checkers, as `{NAME: file.py:function}` or the `file.py:name` of a dict of them."""

    checker_seconds: float = Field(CHECKER_SECONDS, gt=0, le=604_800)
    """Rubrics: the time limit of one of your checkers on one response. Past it, the checker has failed."""

    uncheckable: Literal["error", "skip"] = "error"
    """Rubrics: whether a row that [cannot be checked](ifbench.md#rows-that-cannot-be-checked)
    stops the command, or is skipped and counted."""

    aggregate: Literal["csr", "aon", "sum"] = "csr"
    """Rubrics: `csr` is the weighted share of criteria met; `aon` is 1 only if all are met; `sum` adds up
    the weights of those met."""

    judge: JudgeConfig | None = None
    """The model that decides criteria without a `check`. It is [a model to ask](#a-model-to-ask)."""

    global_rubric: tuple[str | dict[str, Any], ...] = ()
    """Rubrics: criteria for every row, written as in a row's `rubric`. The policy never sees them."""

    alpha: float = Field(0.3, ge=0)
    """With a global rubric: α in `α · global + β · the row's own`. A row with no rubric earns `global`."""

    beta: float = Field(0.7, ge=0)
    """With a global rubric: β."""

    reading: Literal["auto", "wording", "published"] = "auto"
    """Rubrics: whether a built-in check means what its `wording` says, or follows the benchmark's `published`
    checker. `auto` is `wording`, except in `cort score` on rows in a benchmark's layout."""

    loose: bool = False
    """Rubrics: IFEval's loose mode, which forgives a first line, a last line and asterisks."""

    clip: bool = True
    """Rubrics: keep CSR within [0, 1]. Turn it off so that heavily penalised responses keep an order."""

    process_weight: float = Field(0.9, ge=0, le=1)
    """Hybrid: λ in `λ · process + (1 − λ) · outcome`."""

    process_mode: Literal["faithful", "strict"] = "strict"
    """Process and hybrid: `strict` matches steps one to one. `faithful` is the paper's rule, under which
    listing many numbers pays."""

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
    """Preference: the folder of a finished `cort c2` run. Classifier: a Hub name or a folder."""

    substance_model: Location | None = None
    """Substance: the language model that reads each response, such as the one that you start from."""

    comparisons: PositiveInt = 2
    """Preference: a group of G costs at most G times this many comparisons."""

    verifier_weights: tuple[float, float, float] = (0.6, 0.3, 0.1)
    """Verifier: the weights of the preference, rubric and format rewards."""

    @model_validator(mode="before")
    @classmethod
    def _implied_kind(cls, given: Any) -> Any:
        if isinstance(given, dict) and (given.get("parts") or given.get("functions")):
            return {"kind": "sum" if given.get("parts") else "function", **given}
        return given

    @model_validator(mode="after")
    def _kinds_agree(self) -> Self:
        if "preference" in self.kinds and self.model is None:
            raise ValueError("kind=preference needs reward.model: the folder of a finished `cort c2` run.")
        if "classifier" in self.kinds and (self.model is None or "preference" in self.kinds):
            raise ValueError(
                "kind=classifier needs reward.model for itself: a reward model's name or folder."
            )
        if "substance" in self.kinds and self.substance_model is None:
            raise ValueError(
                "substance needs reward.substance_model: a language model, such as model.name's."
            )
        if len(set(self.parts)) < len(self.parts) or set(self.parts) >= _VOTING:
            raise ValueError("`parts` may hold each kind once, and only one of majority and consensus.")
        return self

    @field_validator("functions", "parts", "global_rubric", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def kinds(self) -> set[str]:
        return set(self.parts) if self.kind == "sum" else {self.kind}

    @property
    def votes(self) -> bool:
        """Whether the reward is decided by a vote among a group's responses."""
        return bool(self.kinds & _VOTING)

    @property
    def runs_a_model(self) -> bool:
        """Whether a model scores the responses in this process, on the run's own devices."""
        local_judge = "rubric" in self.kinds and self.judge is not None and self.judge.url is None
        return local_judge or bool(self.kinds & {"preference", "classifier", "substance"})

    @property
    def skipping(self) -> Skipping | None:
        skips = self.uncheckable == "skip" and "rubric" in self.kinds
        return Skipping(has_judge=self.judge is not None) if skips else None

    def own_checkers(self) -> OwnCheckers:
        return load_checkers(self.checkers, self.checker_seconds)

    def settings_with(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Changes that name a kind, parts or functions replace all that the reward is made of."""
        dropped = set(COMPOSITION) if changes.keys() & {"kind", "parts", "functions"} else set()
        if changes.get("kind") == "function":
            dropped.remove("functions")
        return {**self.model_dump(exclude=dropped), **changes}
