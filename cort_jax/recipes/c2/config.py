"""The config of `cort c2`."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from cort_jax.algorithms.config import ModelConfig
from cort_jax.engine.config import EngineConfig
from cort_jax.section import Location, Section


class PairsConfig(Section):
    train: Location
    """Preference pairs: a file, `hf:NAME` or `builtin:preferences`."""
    eval: dict[str, Location] = Field(default_factory=dict)
    """Held-out sets of pairs, by name. A single source is named `held_out`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Maps a row field to the data's own column, in every set that has it."""
    limit: PositiveInt | None = None
    """Use only the first this many training rows."""
    max_tokens: PositiveInt = 8192
    """The longest prompt, with both responses and before any rubric."""
    too_long: Literal["error", "skip"] = "error"
    """Whether a longer pair stops the run, or is skipped and counted."""

    @field_validator("eval", mode="before")
    @classmethod
    def _one_or_many(cls, sets: Any) -> Any:
        return {} if sets is None else sets if isinstance(sets, dict) else {"held_out": sets}


class StageConfig(Section):
    train: dict[str, Any] = Field(default_factory=dict)
    """Sections of a training config (`optim`, `rollout`, `loss`, `run`...), laid over the stage's own."""


class ColdStartConfig(StageConfig):
    pairs: NonNegativeInt = 0
    """This many training pairs are set aside, and each becomes one simple demonstration of the format."""
    data: Location | None = None
    """Your own demonstrations, as rows for `objective: sft`. With none of either, there is no cold start."""


class SynthesisConfig(Section):
    rubrics: int = Field(default=16, ge=2, le=4096)
    """Rubrics sampled for a pair in one round."""
    extra_rounds: int = Field(default=5, ge=0, le=4096)
    """Further rounds while a pair lacks a helpful or a misleading rubric."""
    temperature: PositiveFloat = 1.0
    """For every rubric, at inference too."""
    top_p: float = Field(default=0.9, gt=0, le=1)
    """The nucleus from which every rubric is sampled."""
    max_new_tokens: PositiveInt = 1024
    """The longest rubric. Synthesis drops those that are cut off."""
    analysis_tokens: NonNegativeInt = 1024
    """The longest analysis before a margin is read; 0 for none."""


class GeneratorConfig(StageConfig):
    held_out: float = Field(default=0.05, ge=0, le=0.5)
    """The share of rubric pairs on which the generator is measured and not trained."""


class AblationConfig(Section):
    trained_generator: bool = True
    """False takes rubrics from the model as it was before DPO."""
    critical_verifier: bool = True
    """False has the GRPO judge follow every rubric."""
    misleading_rubrics: bool = True
    """False trains both on helpful rubrics alone, the generator by imitation."""


class C2Config(Section):
    model: ModelConfig = ModelConfig()
    data: PairsConfig
    dir: Location = "runs/c2"
    """The pipeline's folder, which ends as the reward model."""
    prompts: Location | None = None
    """A folder of Jinja files, each replacing the built-in one of its name. Or `builtin:terse`."""
    system: str | None = None
    """A system prompt for the generator and the verifier."""
    chat_template_args: dict[str, Any] = Field(default_factory=lambda: {"enable_thinking": False})
    """Variables for the model's chat template."""
    seed: NonNegativeInt = 0
    """Decides which response is A, and every sample."""
    cold_start: ColdStartConfig = ColdStartConfig()
    synthesis: SynthesisConfig = SynthesisConfig()
    generator: GeneratorConfig = GeneratorConfig()
    verifier: StageConfig = StageConfig()
    ablation: AblationConfig = AblationConfig()
    engine: EngineConfig = EngineConfig()

    @field_validator("model")
    @classmethod
    def _trains_every_weight(cls, model: ModelConfig) -> ModelConfig:
        if model.quantize:
            raise ValueError("`cort c2` trains every weight. Leave `quantize` out.")
        return model
