"""From the config's `reward` section to a reward. Each kind is imported only when it is chosen."""

from collections.abc import Callable, Sequence
from typing import Any

from cort_jax.data.wording import PromptConfig
from cort_jax.errors import UserError
from cort_jax.rewards.base import Reward
from cort_jax.rewards.config import RewardConfig


def build_reward(
    config: RewardConfig,
    functions: Sequence[Callable[..., Any]] | None = None,
    prompt: PromptConfig | None = None,
) -> Reward:
    """The reward that `config` names.

    Args:
        config: The `reward` section.
        functions: Python callables, added to `config.functions`. They imply `kind: function` if no kind
            was given.
        prompt: The run's `prompt` section, so that functions get the prompt as the policy saw it.
    """
    if callable(functions):
        functions = [functions]
    has_functions = bool(functions or config.functions)
    kind = "function" if has_functions and "kind" not in config.model_fields_set else config.kind
    if kind == "function":
        from cort_jax.rewards.function import FunctionReward, load_function

        named = [load_function(spec) for spec in config.functions]
        return FunctionReward([*named, *(functions or ())], prompt or PromptConfig())
    if has_functions:
        raise UserError(
            f"Reward functions were given, but reward.kind is '{kind}', which would not call them. "
            "Set reward.kind=function, or leave the functions out."
        )
    if kind in ("outcome", "process", "hybrid"):
        from cort_jax.rewards.supervised import SupervisedReward

        weight = {"outcome": 0.0, "process": 1.0, "hybrid": config.process_weight}[kind]
        return SupervisedReward(weight, strict=config.process_mode == "strict")
    if config.votes:
        from cort_jax.rewards.voting import VotingReward

        return VotingReward(config)
    from cort_jax.rewards.rubric import RubricReward

    return RubricReward(aggregate=config.aggregate, loose=config.loose, clip=config.clip)
