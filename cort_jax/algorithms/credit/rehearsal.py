"""Rehearsal: each group also trains on the starting model's own answer, fitted to the row's criteria."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cort_jax.algorithms.credit.anchor import criteria_free_prompt
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.rollouts import Rollout
from cort_jax.rewards.fitting import fit
from cort_jax.rewards.rubric import RubricReward
from cort_jax.verifiers.thinking import visible_text

_MOST_TOKENS = 128  # of an answer: decoding is serial, and the start of an answer decides what it says


def rehearsals(rollouts: Sequence[Rollout], model: Model, reward: RubricReward) -> list[list[int]]:
    """For each rollout, the tokens to rehearse. They are empty where nothing fits the criteria."""
    policy = model.policy
    settings = model.config.rollout
    # Past the longest sample, an answer would add more to the step's time than sampling took.
    longest = max(len(tokens) for rollout in rollouts for tokens in rollout.tokens)
    limit = min(_MOST_TOKENS, max(longest, _MOST_TOKENS // 4), rollouts[0].max_new_tokens)
    answers = policy.greedy(model.reference(), list(map(criteria_free_prompt, rollouts)), limit)

    found = []
    for rollout, (answer, finished) in zip(rollouts, answers, strict=True):
        best_first = np.argsort(-np.nan_to_num(rollout.rewards, nan=-np.inf), kind="stable")
        samples = [rollout.texts[index] for index in best_first]
        # An answer with no thinking before it would teach a model that thinks to leave that out.
        thinks = any(visible_text(text) != text for text in (answer, *samples))
        fitted = None if thinks else fit(reward, rollout.row, answer, finished, samples)
        if fitted is None:
            found.append([])
            continue
        [tokens] = policy.renderer.encode_replies(
            [answer[: len(answer) - len(answer.lstrip())] + fitted.text]
        )
        if fitted.ends and not settings.stop and len(tokens) >= settings.min_new_tokens:
            tokens = [*tokens, *policy.renderer.template.reply_ending(policy.files.stop_ids)]
        found.append(tokens if len(tokens) <= rollout.max_new_tokens else [])
    return found


def with_response(rollout: Rollout, tokens: list[int], model: Model) -> Rollout:
    """With one more response, in the fields that the loss reads."""
    logp = np.zeros(len(tokens), np.float32)
    if rollout.stale and tokens:  # only then does the loss read them, as the ratio's denominator
        [[logp]] = model.logprobs([replace(rollout, tokens=[tokens])])
    return replace(
        rollout,
        tokens=[*rollout.tokens, tokens],
        logp=[*rollout.logp, logp],
        loss_mask=[*rollout.loss_mask, np.ones(len(tokens), bool)],
    )
