"""Reinforcement learning of language models with fine-grained rewards."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from cort_jax.errors import TrainingError, UserError

if TYPE_CHECKING:
    from cort_jax.algorithms.model import Model
    from cort_jax.instruments.evaluate import evaluate
    from cort_jax.instruments.explain import explain
    from cort_jax.instruments.score import score
    from cort_jax.judges.reward_model import RewardModel
    from cort_jax.kernels.advantages import group_advantages
    from cort_jax.kernels.consensus import Consensus, consensus_rewards, majority_rewards, replicator_dynamics
    from cort_jax.kernels.credit import margin_weights, smoothstep, token_advantages, token_contrast
    from cort_jax.kernels.logprobs import token_logprobs
    from cort_jax.kernels.loss import policy_loss
    from cort_jax.kernels.preference import dpo_loss, rubric_usefulness
    from cort_jax.kernels.process import process_reward
    from cort_jax.kernels.rubric import rubric_reward
    from cort_jax.kernels.splice import splice_advantages
    from cort_jax.recipes.c2.labelling import prefer
    from cort_jax.recipes.c2.run import c2
    from cort_jax.recipes.qubric.run import qubric
    from cort_jax.rewards.for_trl import reward_function
    from cort_jax.rollouts.rollout import Rollout
    from cort_jax.runs.export import export
    from cort_jax.runs.load import load
    from cort_jax.tools.environment import Environment
    from cort_jax.training.train import train
    from cort_jax.verifiers.constraints.own import register_checker

__version__ = "0.1.0"

__all__ = [
    "Consensus",
    "Environment",
    "Model",
    "RewardModel",
    "Rollout",
    "TrainingError",
    "UserError",
    "c2",
    "consensus_rewards",
    "dpo_loss",
    "evaluate",
    "explain",
    "export",
    "group_advantages",
    "load",
    "majority_rewards",
    "margin_weights",
    "policy_loss",
    "prefer",
    "process_reward",
    "qubric",
    "register_checker",
    "replicator_dynamics",
    "reward_function",
    "rubric_reward",
    "rubric_usefulness",
    "score",
    "smoothstep",
    "splice_advantages",
    "token_advantages",
    "token_contrast",
    "token_logprobs",
    "train",
]

# Imported on first use, so `cort --help` loads no JAX, and the primitives no transformers, Flax or Orbax.
_HOMES = {
    "algorithms.model": ["Model"],
    "rollouts.rollout": ["Rollout"],
    "instruments.evaluate": ["evaluate"],
    "instruments.explain": ["explain"],
    "instruments.score": ["score"],
    "judges.reward_model": ["RewardModel"],
    "kernels.advantages": ["group_advantages"],
    "kernels.consensus": ["Consensus", "consensus_rewards", "majority_rewards", "replicator_dynamics"],
    "kernels.credit": ["margin_weights", "smoothstep", "token_advantages", "token_contrast"],
    "kernels.logprobs": ["token_logprobs"],
    "kernels.loss": ["policy_loss"],
    "kernels.preference": ["dpo_loss", "rubric_usefulness"],
    "kernels.process": ["process_reward"],
    "kernels.rubric": ["rubric_reward"],
    "kernels.splice": ["splice_advantages"],
    "recipes.c2.labelling": ["prefer"],
    "recipes.c2.run": ["c2"],
    "recipes.qubric.run": ["qubric"],
    "rewards.for_trl": ["reward_function"],
    "runs.export": ["export"],
    "runs.load": ["load"],
    "tools.environment": ["Environment"],
    "training.train": ["train"],
    "verifiers.constraints.own": ["register_checker"],
}


# transformers says this on import, but its tokenizers and configs, which are all that we use, need no torch.
logging.getLogger("transformers").addFilter(lambda record: "PyTorch was not found" not in str(record.msg))


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"cort_jax.{module}"), name)
    raise AttributeError(f"module 'cort_jax' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
