"""The config's sections that say how a model is sampled and trained."""

from dataclasses import replace
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cort_jax.data.wording import PromptConfig
from cort_jax.engine.config import EngineConfig
from cort_jax.errors import UserError
from cort_jax.kernels.loss import LOSS_PRESETS, LossPreset
from cort_jax.models.spec import Lora, Quantization, Spec
from cort_jax.rewards.config import RewardConfig
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.section import Location, Section

MAX_STEPS = 2**31 - 1  # JAX counts in 32 bits
_MAX_RESPONSES = 262_144
_MAX_REPEATS = 1_000

Decay = Annotated[float, Field(ge=0, lt=1)]


class ModelConfig(Section):
    name: Location = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A Hub name or a folder."""
    quantize: Quantization | None = None
    """Freeze the layers in [8 or 4 bits](scale.md#quantised-weights). Training then needs `lora.rank`."""


Projection = Literal["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


class LoraConfig(Section):
    rank: int = Field(default=0, ge=0, le=4096)
    """Above 0, only an adapter of this rank is trained. It needs about ten times the learning rate."""
    alpha: PositiveFloat | None = None
    """The adapter is scaled by `alpha / rank`. Twice the rank by default."""
    targets: tuple[Projection, ...] = Field(default=get_args(Projection), min_length=1)
    """The projections that it changes."""

    @property
    def adapter(self) -> Lora | None:
        targets = tuple(sorted(set(self.targets)))
        return Lora(self.rank, self.alpha or 2.0 * self.rank, targets) if self.rank else None

    @model_validator(mode="after")
    def _has_rank(self) -> Self:
        if not self.rank and (self.alpha or set(self.targets) != set(get_args(Projection))):
            raise ValueError(
                "without `rank` there is no adapter, and every weight is trained. Set lora.rank."
            )
        return self


class LossConfig(Section):
    kind: Literal["grpo", "dr_grpo", "dapo", "gspo", "cispo"] = "grpo"
    """Sets the ratio, and the default of each key below that is null."""
    function: str | None = None
    """`file.py:name` of your own `function(logp, old_logp, advantages)`, in place of the clipped loss."""
    aggregate: Literal["response", "token", "constant"] | None = None
    """Average by response, over all tokens, or over responses × `max_new_tokens`."""
    clip_low: Decay | None = None
    """The ratio's lower bound is 1 minus this."""
    clip_high: NonNegativeFloat | None = None
    """The ratio's upper bound is 1 plus this."""
    normalize: bool | None = None
    """Divide advantages by the group's std. True except for `dr_grpo`."""
    advantage_eps: NonNegativeFloat = 1e-6
    """Added to that std. TRL adds 1e-4."""
    sampling_rounds: int | None = Field(default=None, ge=1, le=_MAX_REPEATS)
    """Above 1, new prompts replace constant groups for up to this many rounds. 10 for `dapo`, else 1."""
    overlong_buffer: NonNegativeInt | None = None
    """Rewards fall by up to 1 over this many last tokens. A fifth of `max_new_tokens` for `dapo`, else 0."""
    mask_truncated: bool = False
    """Leave responses that hit the length limit out of the loss."""
    kl_coef: NonNegativeFloat = 0.0
    """The weight of the KL term to the starting model."""
    stale_cap: float | None = Field(default=2.0, ge=1)
    """Under `rollout.lag`, the cap on a token's ratio of its probability now to that when it was drawn."""
    beta: PositiveFloat = 0.1
    """DPO's β. The other keys here are for `rl`."""

    @property
    def preset(self) -> LossPreset:
        """That of `kind`, with the keys that were set in place of its own values."""
        given = self.model_dump(include=set(LossPreset._fields), exclude_none=True)
        return LOSS_PRESETS[self.kind]._replace(**given)


class OptimConfig(Section):
    kind: Literal["adamw", "muon", "adafactor"] = "adamw"
    """The [optimiser](training.md#optimisers). A run keeps the one that it began with."""
    lr: NonNegativeFloat | Literal["auto"] = "auto"
    """The peak learning rate. `auto` [suits the model and the recipe](training.md#the-learning-rate), and
    brings a schedule. Adafactor multiplies the rate by each tensor's root mean square."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the rate falls to 0 at `run.steps`, after the warm-up."""
    warmup_steps: int = Field(default=0, ge=0, le=MAX_STEPS)
    """Steps over which the rate rises linearly."""
    b1: Decay = 0.9
    """The decay of Adam's first moment. Muon's own momentum is always 0.95."""
    b2: Decay = 0.999
    """The decay of Adam's second moment."""
    eps: PositiveFloat = 1e-8
    """Adam's epsilon."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled decay, on matrices only."""
    max_grad_norm: PositiveFloat | None = 1.0
    """Gradients are clipped to this norm before any optimiser sees them; null for no clipping."""
    mini_batches: PositiveInt = 1
    """Updates into which a step's groups are split."""
    epochs: int = Field(default=1, ge=1, le=_MAX_REPEATS)
    """Passes over a step's groups."""


class ParallelConfig(Section):
    kind: Literal["pmap", "fsdp"] = "pmap"
    """`pmap` keeps a whole copy of the state on each device; `fsdp` shards it."""
    devices: PositiveInt | None = None
    """How many devices of one host to use; all by default."""
    tensor: PositiveInt = 1
    """How many devices share one copy of the model and its cache in sampling. `cort plan` chooses it."""
    processes: int = Field(default=1, ge=1, le=65_536)
    """How many hosts take part, with one process on each."""
    process: NonNegativeInt = 0
    """This process's number, from 0."""
    coordinator: str | None = Field(default=None, pattern=r"^.+:\d+$")
    """`address:port` on the host of process 0, which listens on that address alone."""

    @model_validator(mode="after")
    def _hosts_agree(self) -> Self:
        if self.process >= self.processes:
            raise ValueError("`process` counts from 0, so it must be below `processes`.")
        if self.processes > 1 and (self.coordinator is None or self.devices):
            raise ValueError(
                "several processes need a `coordinator`, and use all devices: leave `devices` out."
            )
        return self


class AlgorithmConfig(Section):
    objective: Literal["rl", "dpo", "sft"] = "rl"
    """`rl` samples responses and learns from their rewards; `dpo` learns from preference pairs; `sft`
    imitates given responses."""
    model: ModelConfig = ModelConfig()
    lora: LoraConfig = LoraConfig()
    prompt: PromptConfig = PromptConfig()
    rollout: RolloutConfig = RolloutConfig()
    reward: RewardConfig = RewardConfig.model_validate({})
    loss: LossConfig = LossConfig()
    optim: OptimConfig = OptimConfig()
    engine: EngineConfig = EngineConfig()
    parallel: ParallelConfig = ParallelConfig()

    def applied_to(self, spec: Spec) -> Spec:
        """A model's shape, with this config's adapter and quantisation."""
        return replace(spec, lora=self.lora.adapter, quantize=self.model.quantize)

    def check_trainable(self) -> None:
        if self.model.quantize and not self.lora.rank:
            raise UserError(
                f"model.quantize={self.model.quantize} freezes the weights, so there is nothing to train. "
                "Set lora.rank=16 to train an adapter, or model.quantize=null to train every weight."
            )

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        rollout = self.rollout
        if rollout.min_new_tokens > rollout.max_new_tokens:
            raise ValueError("rollout.min_new_tokens is over rollout.max_new_tokens. Lower it.")
        responses = rollout.prompts * rollout.responses
        if self.objective == "rl" and responses > _MAX_RESPONSES:
            raise ValueError(
                f"a step would sample {responses:,} responses, and the limit is {_MAX_RESPONSES:,}. "
                "Lower rollout.prompts, rollout.group_size or rollout.votes."
            )
        if rollout.include_stop and not rollout.stop:
            raise ValueError("rollout.include_stop has no string to keep. Set rollout.stop, or leave it out.")
        if (self.loss.overlong_buffer or 0) > rollout.max_new_tokens:
            raise ValueError("loss.overlong_buffer is over rollout.max_new_tokens. Lower it.")
        if self.optim.mini_batches > rollout.prompts:
            raise ValueError("optim.mini_batches is over rollout.prompts, but groups stay whole. Lower it.")
        if rollout.votes is not None and not (self.reward.votes and rollout.votes >= rollout.group_size):
            raise ValueError(
                "rollout.votes must be at least rollout.group_size, with reward.kind majority or consensus. "
                "Otherwise set it to null."
            )
        if self.objective == "rl" and self.loss.beta != LossConfig().beta:
            raise ValueError("loss.beta is DPO's. The weight of the KL term, TRL's `beta`, is loss.kl_coef.")
        return self
