"""Reinforcement learning of language models with fine-grained rewards."""

from cort_jax.kernels.advantages import group_advantages
from cort_jax.kernels.credit import margin_weights, smoothstep, token_advantages, token_contrast
from cort_jax.kernels.loss import policy_loss
from cort_jax.kernels.process import process_reward
from cort_jax.kernels.rubric import rubric_reward

__all__ = [
    "group_advantages",
    "margin_weights",
    "policy_loss",
    "process_reward",
    "rubric_reward",
    "smoothstep",
    "token_advantages",
    "token_contrast",
]
