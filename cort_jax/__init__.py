"""Reinforcement learning of language models with fine-grained rewards."""

from cort_jax.kernels.advantages import group_advantages
from cort_jax.kernels.consensus import Consensus, consensus_rewards, majority_rewards, replicator_dynamics
from cort_jax.kernels.credit import margin_weights, smoothstep, token_advantages, token_contrast
from cort_jax.kernels.logprobs import token_logprobs
from cort_jax.kernels.loss import policy_loss
from cort_jax.kernels.process import process_reward
from cort_jax.kernels.rubric import rubric_reward

__all__ = [
    "Consensus",
    "consensus_rewards",
    "group_advantages",
    "majority_rewards",
    "margin_weights",
    "policy_loss",
    "process_reward",
    "replicator_dynamics",
    "rubric_reward",
    "smoothstep",
    "token_advantages",
    "token_contrast",
    "token_logprobs",
]
