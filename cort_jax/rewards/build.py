"""From the config's `reward` section to a reward. Kinds that are slow to import wait until chosen."""

from collections.abc import Callable, Sequence
from typing import Any

from cort_jax.data.wording import PromptConfig
from cort_jax.engine.config import EngineConfig
from cort_jax.errors import UserError
from cort_jax.judges.chat import Chat
from cort_jax.judges.judge import Judge
from cort_jax.judges.reward_model import open_reward_model
from cort_jax.rewards.base import Reward
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.preference import PreferenceReward, VerifierReward


def open_judge(config: RewardConfig, engine: EngineConfig | None = None) -> Judge | None:
    return Judge(config.judge, engine=engine) if config.judge else None


def chats_of(reward: Reward, judge: Judge | None, report: Callable[[str], None]) -> list[Chat]:
    """The models that scoring asks. From now on they tell `report` how far they are."""
    chats = [
        *([judge.chat] if judge else ()),
        *(reward.judge.chats if isinstance(reward, PreferenceReward) else ()),
    ]
    for chat in chats:
        chat.report = report
    return chats


def build_reward(
    config: RewardConfig,
    functions: Sequence[Callable[..., Any]] | None = None,
    prompt: PromptConfig | None = None,
    judge: Judge | None = None,
    engine: EngineConfig | None = None,
) -> Reward:
    """The reward that `config` names.

    Args:
        config: The `reward` section.
        functions: Python callables, added to `config.functions`. They imply `kind: function` if no kind
            was given.
        prompt: The run's `prompt` section, so that functions and judges get the prompt as the policy saw it.
        judge: What `open_judge` made of `config`.
        engine: The `engine` section, for a reward model.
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
    if kind == "verifier":
        return VerifierReward(config.verifier_weights)
    if kind == "preference" and config.model is not None:
        return PreferenceReward(
            open_reward_model(config.model, engine), config.comparisons, prompt or PromptConfig()
        )
    if config.votes:
        from cort_jax.rewards.voting import VotingReward

        return VotingReward(config)
    from cort_jax.rewards.rubric import RubricReward

    return RubricReward(config, judge, prompt or PromptConfig())
