"""The `rollout:` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from cort_jax.data.limits import MAX_GROUP_SIZE
from cort_jax.section import Section

_MAX_PROMPTS = 65_536
_MAX_LAG = 64
_LAG_OF_PARTIAL = 4

Texts = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda x: [x] if isinstance(x, str) else x),
]


class RolloutConfig(Section):
    prompts: int = Field(default=4, ge=1, le=_MAX_PROMPTS)
    """Prompts in a step, over all devices. For `dpo` and `sft`, this is the batch size."""
    group_size: int = Field(default=8, ge=2, le=MAX_GROUP_SIZE)
    """Responses to each prompt that are trained on."""
    votes: int | None = Field(default=None, le=MAX_GROUP_SIZE)
    """For `majority` and `consensus`: responses sampled for the vote, if more than `group_size`."""
    min_new_tokens: NonNegativeInt = 0
    """No stop token is drawn before this many tokens."""
    max_new_tokens: PositiveInt = 256
    """The longest response, with its stop token, results and observations. For an agent, of each call."""
    temperature: PositiveFloat = 1.0
    """Used for sampling and for every log-probability. Left out, the default recipe may lower it."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Sample from the likeliest tokens that hold this much probability."""
    top_k: NonNegativeInt = 0
    """Sample from this many likeliest tokens; 0 for all."""
    stop: Texts = ()
    """Strings that end a response, in training and evaluation. Rewards see the text before them."""
    include_stop: bool = False
    """Rewards also see the string of `stop` that ended the response, such as a closing tag."""
    lag: int = Field(default=0, ge=0, le=_MAX_LAG)
    """The most steps by which a trained token may be [stale](training.md#stale-tokens). 0 is synchronous.
    Otherwise batches are sampled this many steps ahead, while earlier ones are being rewarded."""
    partial: bool = False
    """Sample `lag` batches at once. A response that is unfinished when those are full goes on under later
    weights. Left out, `lag` is then 4."""
    tools: Texts = ()
    """Functions that the model may call, each as `file.py:name` or `module:name`."""
    environment: str | None = None
    """`file.py:name` of an [environment's](tools.md#environments) class or factory, or of a dict of them."""
    agent: str | None = None
    """`file.py:name` of an [agent](agents.md#agents), which calls the policy and returns a reward."""
    agent_calls: PositiveInt = 64
    """The most calls of an agent in one roll-out. Later ones get an error."""
    max_turns: PositiveInt = 8
    """With tools or an environment: the most turns of the model. Calls in the last are not run."""
    tool_seconds: float = Field(default=60.0, gt=0, le=86_400)
    """With tools: the time limit of one call."""
    environment_seconds: float | None = Field(default=None, gt=0, le=864_000)
    """The time limit of an environment's factory and of each of its own methods, and of an agent's time
    between its calls, added up. By default 10 × `tool_seconds`."""
    failing_tools: Literal["stop", "continue"] = "stop"
    """What a run or an evaluation does when [its tools keep failing](tools.md#failures-and-limits)."""
    tool_characters: PositiveInt = 4000
    """With tools: a longer result is cut."""

    @property
    def responses(self) -> int:
        """How many are sampled for each prompt."""
        return self.votes or self.group_size

    @model_validator(mode="before")
    @classmethod
    def _partial_implies_a_lag(cls, given: Any) -> Any:
        return (
            {"lag": _LAG_OF_PARTIAL} | given
            if isinstance(given, dict) and given.get("partial") is True
            else given
        )

    @model_validator(mode="after")
    def _partial_has_a_lag(self) -> Self:
        if self.partial and not self.lag:
            raise ValueError("`partial` finishes a response in a later step. Set rollout.lag above 0.")
        return self
