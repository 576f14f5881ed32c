"""A run's whole config: the algorithm's sections, its data, its evaluation and its folder."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_validator,
)

from cort_jax.algorithms.config import MAX_STEPS, AlgorithmConfig
from cort_jax.algorithms.credit import CreditConfig
from cort_jax.algorithms.credit.composed import Terms
from cort_jax.config_files import ConfigSource, read_config
from cort_jax.data.config import DataConfig
from cort_jax.data.limits import MAX_GROUP_SIZE
from cort_jax.data.rows import Row
from cort_jax.data.wording import PromptConfig
from cort_jax.judges.secrets import without_request_secrets
from cort_jax.rewards.config import RewardConfig
from cort_jax.section import Location, Section, parse_section


class EvalConfig(Section):
    every: PositiveInt | None = None
    """Steps between evaluations. There is always one before the first step and one after the last."""
    limit: PositiveInt | None = None
    """Use only the first this many rows."""
    half: Literal["tuning", "reported"] | None = None
    """Before `limit`, keep only every other held-out prompt. `cort compare --tune` sets it."""
    samples: int = Field(default=1, ge=1, le=MAX_GROUP_SIZE)
    """Responses to each prompt."""
    temperature: NonNegativeFloat | None = None
    """0 is greedy, the default for one sample. Several samples default to `rollout.temperature`."""
    max_new_tokens: PositiveInt | None = None
    """Defaults to `rollout.max_new_tokens`."""
    error_kinds: bool = False
    """Math: have `reward.judge` sort the wrong solutions by what went wrong."""


def _wandb_project(given: Any) -> Any:
    if str(given).lower() in ("false", "none", ""):
        return None
    if str(given).lower() == "true" or not re.fullmatch(r"([^/]+/)?[^/\\#?%:]{1,128}", str(given)):
        raise ValueError("give a project's name, or entity/project, without any of \\ # ? % :")
    return given


class RunConfig(Section):
    dir: Location = "auto"
    """The run's folder, or a `gs://` path. If it holds a checkpoint, the run resumes. `auto` is a folder in
    `runs/` that is [named after the experiment](recovery.md#the-default-folder)."""
    steps: PositiveInt = 100
    """The step at which the run ends."""
    epochs: PositiveFloat | None = None
    """In place of `steps`: passes over the training rows, rounded up to a whole step."""
    seed: NonNegativeInt = 0
    """Decides the order of the rows and every sample."""
    save_every: PositiveInt = 50
    """Steps between checkpoints. The last step is always saved."""
    keep: PositiveInt = 2
    """How many of the newest checkpoints to keep."""
    keep_best: bool = True
    """Also keep the checkpoint with the highest held-out reward."""
    callback_seconds: float = Field(default=21_600.0, gt=0, le=604_800)
    """The time limit of one call of a callback. Past it, the run saves and stops."""
    logged_groups: NonNegativeInt = 1
    """Groups of each step to write to `samples.jsonl`."""
    tensorboard: bool = True
    """Also write the metrics for TensorBoard."""
    wandb: Annotated[str | None, BeforeValidator(_wandb_project)] = None
    """Also send them to this Weights & Biases `project` or `entity/project`. Needs the `wandb` extra."""

    @model_validator(mode="before")
    @classmethod
    def _steps_may_be_null(cls, given: Any) -> Any:
        unset = isinstance(given, dict) and given.get("steps") is None
        return {key: value for key, value in given.items() if key != "steps"} if unset else given


class Config(AlgorithmConfig):
    data: DataConfig = DataConfig()
    credit: CreditConfig = CreditConfig()
    eval: EvalConfig = EvalConfig()
    run: RunConfig = RunConfig()

    @field_serializer("data", mode="wrap", when_used="json")
    def _as_stored(self, data: DataConfig, dump: SerializerFunctionWrapHandler) -> Any:
        """A held-out set's own judge is a plain dict here, so it cannot leave out its own secrets."""
        return without_request_secrets(dump(data))

    @model_validator(mode="after")
    def _run_agrees(self) -> Self:
        if self.eval.error_kinds and self.reward.judge is None:
            raise ValueError("eval.error_kinds needs a judge. Set reward.judge.model.")
        if self.run.epochs is not None and "steps" in self.run.model_fields_set:
            raise ValueError(
                "run.steps and run.epochs both set the length. Keep one, as with run.epochs=null."
            )
        for_rl = {
            "credit.kind": self.credit.kind not in ("auto", "uniform"),
            **{f"credit.{key}": getattr(self.credit, key) for key in ("base", *Terms.model_fields)},
            **{f"loss.{key}": True for key in self.loss.model_dump(exclude={"beta"}, exclude_defaults=True)},
            "rollout.lag": self.rollout.lag > 0,
            "optim.mini_batches": self.optim.mini_batches > 1,
            "optim.epochs": self.optim.epochs > 1,
        }
        if self.objective != "rl" and (key := next((key for key, used in for_rl.items() if used), None)):
            cure = "For passes over the data, set run.epochs." if key == "optim.epochs" else "Leave it out."
            raise ValueError(f"{key} is for objective=rl, and would do nothing in {self.objective}. {cure}")
        if self.data.turns == "all" and self.objective != "sft":
            raise ValueError("data.turns is for objective=sft. Leave it out.")
        for name in self.data.eval_sets:
            self.for_eval_set(name)
        return self

    @property
    def keeps_starting_weights(self) -> bool:
        """Whether each step reads them. Until `auto` is resolved, any rubric reward may need them."""
        undecided = self.credit.kind == "auto" and "rubric" in self.reward.kinds
        terms = (
            undecided if weight is None else weight for weight in (self.credit.anchor, self.credit.rehearsal)
        )
        return self.objective == "rl" and bool(self.loss.kl_coef or any(terms))

    def for_eval_set(self, name: str) -> Self:
        """With that held-out set's own `eval`, `reward` and `prompt` settings."""
        if (own := self.data.eval_sets.get(name)) is None:  # the rows came from Python
            return self
        sampling = own.model_dump(include=set(EvalConfig.model_fields), exclude_none=True)
        sections: dict[str, Section] = {"eval": self.eval.model_copy(update=sampling)}
        where = f"data.eval.{name}"
        if own.reward:
            settings = self.reward.settings_with(own.reward)
            sections["reward"] = parse_section(RewardConfig, settings, where=where, prefix="reward")
        if own.prompt:
            settings = self.prompt.model_dump() | own.prompt
            sections["prompt"] = parse_section(PromptConfig, settings, where=where, prefix="prompt")
        return self.model_copy(update=sections)

    @property
    def eval_temperature(self) -> float:
        """Unless it is set, one sample is greedy, and several are drawn as in training."""
        default = self.rollout.temperature if self.eval.samples > 1 else 0.0
        return default if self.eval.temperature is None else self.eval.temperature

    def with_steps_for(self, rows: int) -> Self:
        """With `run.epochs` turned into steps, and the credit rule's unset keys suited to them."""
        config = self
        if self.run.epochs is not None:
            steps = round(self.run.epochs * rows / self.rollout.prompts, 6)
            config = self.changed("run", steps=max(1, math.ceil(min(steps, MAX_STEPS))), epochs=None)
        for key, value in self.credit.defaults_for(config.run.steps).items():
            if key not in self.credit.model_fields_set:
                config = config.changed("credit", **{key: value})
        return config

    def with_implied_reward(self, rows: Sequence[Row]) -> Self:
        """Distillation needs no reward, so it has none if the config names none and no row has criteria."""
        unrewarded = not self.reward.model_dump(exclude_defaults=True) and not any(row.rubric for row in rows)
        return (
            self.changed("reward", kind="none") if self.credit.built_in == "distill" and unrewarded else self
        )

    def with_environment_reward(self) -> Self:
        """An environment's `get_reward` is added to a reward that was chosen, and else is the reward."""
        if "kind" not in self.reward.model_fields_set or self.reward.kind == "none":
            return self.changed("reward", kind="function")
        is_sum = self.reward.kind in ("function", "sum")
        return self if is_sum else self.changed("reward", kind="sum", parts=(self.reward.kind,))

    def changed(self, section: str, **settings: Any) -> Self:
        """With these keys of one section replaced, unchecked."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=settings)})


def load_config(source: ConfigSource, overrides: Iterable[str] = (), *, where: str = "the config") -> Config:
    """An override of `run.steps` or `run.epochs` replaces the config's length, however that was given."""
    overrides = list(overrides)
    typed = {key.strip() for key, _, value in (each.partition("=") for each in overrides) if value != "null"}
    cleared = [f"run.{a}=null" for a, b in (("steps", "epochs"), ("epochs", "steps")) if f"run.{b}" in typed]
    return read_config(Config, source, [*cleared, *overrides], where=where)
