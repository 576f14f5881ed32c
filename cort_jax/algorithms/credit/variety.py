"""Variety: keeps the policy from meeting a house rule with the same words on every row."""

from collections.abc import Sequence

import numpy as np

from cort_jax.algorithms.model import Model
from cort_jax.rewards.sameness import Dictated, StockPhrases, stock_phrases
from cort_jax.rollouts.rollout import Rollout
from cort_jax.verifiers.thinking import visible_text


def stock_of(rollouts: Sequence[Rollout], model: Model) -> list[StockPhrases]:
    """For each rollout, the phrases of the responses to the batch's other questions."""
    shared = model.policy.renderer.global_rubric
    return stock_phrases(
        [list(map(visible_text, each.texts)) for each in rollouts],
        [tuple(each.prompt_without_criteria or each.prompt_tokens) for each in rollouts],
        [Dictated.by(each.prompt_text, [*each.row.rubric, *shared]) for each in rollouts],
    )


def stock_shares(stock: StockPhrases, tokens: Sequence[int], text: str, model: Model) -> np.ndarray:
    """`[T]`, from 0 to 1: how widespread a word's phrase is, at that word's first token. Thinking has 0."""
    answer = visible_text(text)
    shares = np.zeros(len(tokens), np.float32)
    if by_start := stock.by_word(answer):
        starts = np.array(list(by_start)) + len(text) - len(answer)
        places = np.searchsorted(model.policy.token_ends(tokens, text), starts, "right")
        np.maximum.at(shares, np.minimum(places, len(tokens) - 1), list(by_start.values()))
    return shares


def varied(
    rollouts: Sequence[Rollout], advantages: Sequence[Sequence[np.ndarray]], model: Model, weight: float
) -> list[list[np.ndarray]]:
    """`advantages[rollout][response]` of `[T]`, less `weight` times the shares of stock phrases."""
    return [
        [
            credit - weight * mask * stock_shares(stock, tokens, text, model)
            for credit, tokens, text, mask in zip(
                credits, rollout.tokens, rollout.texts, rollout.loss_mask, strict=True
            )
        ]
        for rollout, credits, stock in zip(rollouts, advantages, stock_of(rollouts, model), strict=True)
    ]
