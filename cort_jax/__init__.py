"""Reinforcement learning of language models with fine-grained rewards."""

import importlib
from typing import TYPE_CHECKING, Any

from cort_jax.errors import UserError
from cort_jax.kernels.advantages import group_advantages
from cort_jax.kernels.consensus import Consensus, consensus_rewards, majority_rewards, replicator_dynamics
from cort_jax.kernels.credit import margin_weights, smoothstep, token_advantages, token_contrast
from cort_jax.kernels.logprobs import token_logprobs
from cort_jax.kernels.loss import policy_loss
from cort_jax.kernels.process import process_reward
from cort_jax.kernels.rubric import rubric_reward

if TYPE_CHECKING:
    from cort_jax.rewards.scoring import score
    from cort_jax.training.evaluate import evaluate
    from cort_jax.training.explain import explain
    from cort_jax.training.loop import train
    from cort_jax.training.saved import export

__all__ = [
    "Consensus",
    "UserError",
    "consensus_rewards",
    "evaluate",
    "explain",
    "export",
    "group_advantages",
    "majority_rewards",
    "margin_weights",
    "policy_loss",
    "process_reward",
    "replicator_dynamics",
    "rubric_reward",
    "score",
    "smoothstep",
    "token_advantages",
    "token_contrast",
    "token_logprobs",
    "train",
]

# Imported on first use, so that the primitives alone load no transformers, Flax or Orbax.
_LAZY = {
    "evaluate": "training.evaluate",
    "explain": "training.explain",
    "export": "training.saved",
    "score": "rewards.scoring",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'cort_jax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"cort_jax.{_LAZY[name]}"), name)
