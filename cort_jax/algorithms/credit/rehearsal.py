"""Rehearsal: each group also trains on the starting model's own answer, fitted to the row's criteria."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cort_jax.algorithms.credit.starting import StartingPrompt
from cort_jax.algorithms.credit.strays import WholeForm, forms_of, needless, stray_tokens, unasked
from cort_jax.algorithms.credit.variety import stock_of, stock_shares
from cort_jax.algorithms.model import Model
from cort_jax.data.rows import Criterion
from cort_jax.data.turns import begun_turn
from cort_jax.rewards.fitting import fit
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rewards.sameness import StockPhrases
from cort_jax.rollouts.rollout import Rollout
from cort_jax.verifiers.thinking import visible_text

_MOST_TOKENS = 128  # of an answer: decoding is serial, and the start of an answer decides what it says
_DICTATED_SHARE = 2.0  # for a few tokens, which a small model is unlikely to sample
_STRAY_SHARE = 4.0  # of blame, which the responses of a group divide
_LATER_SHARE = 0.2  # past the first sentence, the reward must be able to overrule the rehearsal


class Rehearsal(NamedTuple):
    """A response to imitate, and `[T]` shares of the rehearsal's weight. Both are empty if nothing fits.

    `own_forms` are those of the starting model's answer, and `added_forms` the others that the response has.
    """

    tokens: list[int]
    shares: np.ndarray
    own_forms: set[WholeForm]
    added_forms: set[WholeForm]


def rehearsals(
    rollouts: Sequence[Rollout],
    prompts: Sequence[StartingPrompt],
    model: Model,
    reward: RubricReward,
    *,
    variety: bool,
) -> list[Rehearsal]:
    """One for each rollout, from the starting model's answer to its item in `prompts`.

    With `variety`, it teaches what is particular to each question, and not what the batch already repeats.
    """
    # Past the longest sample, an answer would add more to the step's time than sampling took.
    longest = max(len(tokens) for rollout in rollouts for tokens in rollout.tokens)
    limit = min(_MOST_TOKENS, max(longest, _MOST_TOKENS // 4), rollouts[0].max_new_tokens)
    answers = model.policy.greedy(model.reference(), [each.tokens for each in prompts], limit)
    stocks = stock_of(rollouts, model) if variety else [None] * len(rollouts)
    return [
        _rehearsal(rollout, prompt.asked, *answer, stock, model, reward)
        for rollout, prompt, answer, stock in zip(rollouts, prompts, answers, stocks, strict=True)
    ]


def _rehearsal(
    rollout: Rollout,
    asked: Sequence[Criterion],
    answer: str,
    finished: bool,
    stock: StockPhrases | None,
    model: Model,
    reward: RubricReward,
) -> Rehearsal:
    renderer = model.policy.renderer
    indent = answer.removesuffix(answer.lstrip())  # a model with no chat template starts with a space
    begun = bool(begun_turn(rollout.row.prompt))

    def encoded(text: str) -> list[int]:
        return renderer.encode_replies([indent + text], begun=begun)[0]

    def is_short(text: str) -> bool:
        return len(encoded(text)) < rollout.max_new_tokens

    best_first = np.argsort(-np.nan_to_num(rollout.rewards, nan=-np.inf), kind="stable")
    samples = [rollout.texts[index] for index in best_first]
    # An answer with no thinking before it would teach a model that thinks to leave that out.
    thinks = any(visible_text(text) != text for text in (answer, *samples))
    ranking = stock.staleness if stock else None
    fitted = None if thinks else fit(reward, rollout.row, answer, finished, samples, is_short, asked, ranking)
    own_forms = forms_of(answer)
    if fitted is None or not is_short(fitted.text):
        return Rehearsal([], np.zeros(0, np.float32), own_forms, set())

    tokens = encoded(fitted.text)
    shares = np.full(len(tokens), _LATER_SHARE, np.float32)
    shares[: len(encoded(fitted.lead))] = 1
    if stock and fitted.borrowed:
        shares[token_span(fitted.text, fitted.borrowed, encoded)] = 1
    # The first token decides the form. If a plain one weighed less, forms would spread to every prompt.
    shares[:1] = _DICTATED_SHARE
    for part in fitted.dictated:
        shares[token_span(fitted.text, part, encoded)] = _DICTATED_SHARE
    if stock:
        shares *= 1 - stock_shares(stock, tokens, indent + fitted.text, model)
    settings = model.config.rollout
    if fitted.ends and not settings.stop and len(tokens) >= settings.min_new_tokens:
        stop = renderer.template.reply_ending(model.policy.files.stop_ids)
        tokens = [*tokens, *stop]
        shares = np.pad(shares, (0, len(stop)), constant_values=1)
    return Rehearsal(tokens, shares, own_forms, forms_of(fitted.text) - own_forms)


def stray_shares(
    rollouts: Sequence[Rollout], added: Sequence[Rehearsal], model: Model, reward: RubricReward
) -> list[list[np.ndarray]]:
    """`[rollout][response]` of `[T]`: blame where a response takes a form that only other rows rehearse."""
    taught = {form for each in added for form in each.added_forms}
    shares = []
    for rollout, own in zip(rollouts, added, strict=True):
        forms = taught - own.own_forms - own.added_forms
        forms = forms and unasked(forms, reward, rollout.row)
        blame = np.float32(-_STRAY_SHARE / len(rollout.tokens))
        shares.append(
            [
                blame
                * stray_tokens(tokens, needless(forms, text, reward, rollout.row), model.tokenizer.decode)
                * (visible_text(text) == text)
                for text, tokens in zip(rollout.texts, rollout.tokens, strict=True)
            ]
        )
    return shares


def token_span(text: str, part: slice, encode: Callable[[str], list[int]]) -> slice:
    """The tokens that hold `text[part]`. The first may hold more, as `."` does for a closing mark."""
    before = text[: part.start].rstrip(" ")  # a space belongs to the next token
    first = len(os.path.commonprefix([encode(before), encode(text)])) if before else 0  # noqa: RUF071
    return slice(first, len(encode(text[: part.stop])))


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
