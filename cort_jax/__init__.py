"""Reinforcement learning of language models with fine-grained rewards."""
