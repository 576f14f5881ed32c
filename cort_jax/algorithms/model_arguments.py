"""Checks what a user passes to `Model`, and turns it into what the engine takes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from cort_jax.algorithms.config import AlgorithmConfig
from cort_jax.algorithms.policy import Policy
from cort_jax.data.limits import MAX_GROUP_SIZE
from cort_jax.data.rows import Row
from cort_jax.data.sources import load_rows
from cort_jax.engine.stream import Tokens
from cort_jax.errors import UserError
from cort_jax.rollouts.rollout import Example, Rollout


def check_sampling(count: Any, limit: Any, temperature: Any) -> None:
    if not (isinstance(count, Integral) and 1 <= int(count) <= MAX_GROUP_SIZE):
        raise UserError(f"n cannot be {count!r}. Give a whole number from 1 to {MAX_GROUP_SIZE:,}.")
    if not (isinstance(limit, Integral) and int(limit) >= 1):
        raise UserError(f"max_new_tokens cannot be {limit!r}. Give a whole number of at least 1.")
    if not (isinstance(temperature, Real) and 0 <= float(temperature) < math.inf):
        raise UserError(f"temperature cannot be {temperature!r}. Give a number of at least 0.")


def as_seed(seed: Any) -> tuple[int, int]:
    pair = seed if isinstance(seed, tuple) else (seed, 0)
    if len(pair) != 2 or not all(isinstance(part, Integral) and int(part) >= 0 for part in pair):
        raise UserError(f"seed cannot be {seed!r:.60}. Give a whole number of at least 0.")
    return int(pair[0]), int(pair[1])


def as_rollouts(rollouts: Any) -> list[Rollout]:
    listed = list(rollouts) if isinstance(rollouts, Iterable) else [rollouts]
    for each in listed:
        if not isinstance(each, Rollout):
            raise UserError(f"{each!r:.60} is not a Rollout. Give the list that `Model.sample` returned.")
    return listed


def check_lengths(rollouts: Sequence[Rollout]) -> None:
    """A user may have replaced a rollout's tokens, and left out the other fields that follow them."""
    for index, rollout in enumerate(rollouts):
        for name in ("loss_mask", "logp"):
            if list(map(len, getattr(rollout, name))) != list(map(len, rollout.tokens)):
                raise UserError(
                    f"In rollout {index}, `{name}` does not have one value for each of `tokens`. "
                    "Replace them together."
                )


def as_examples(prompts: Any, policy: Policy, config: AlgorithmConfig, new_tokens: int) -> list[Example]:
    """Training's own examples pass through, since they were rendered when the run began."""
    prompts = _listed(prompts)
    if all(isinstance(each, Example) for each in prompts):
        return prompts
    return _rendered([_as_row(each, index, config) for index, each in enumerate(prompts)], policy, new_tokens)


def as_prompt_tokens(
    prompts: Any, rollouts: Sequence[Rollout], policy: Policy, config: AlgorithmConfig
) -> list[Tokens]:
    """The ids of each rollout's own prompt, or of its item in `prompts`."""
    prompts = [each.prompt_tokens for each in rollouts] if prompts is None else _listed(prompts)
    if len(prompts) != len(rollouts):
        raise UserError(f"There are {len(prompts)} prompts for {len(rollouts)} rollouts. Give one for each.")
    found = []
    for index, (prompt, rollout) in enumerate(zip(prompts, rollouts, strict=True)):
        longest = max(map(len, rollout.tokens), default=0)
        if not _is_token_ids(prompt):
            row = _as_row(prompt, index, config)
            if not isinstance(prompt, Mapping | Row):  # it keeps the rollout's tools and template variables
                row = replace(row, columns=rollout.row.columns, targets=rollout.row.targets)
            # prompt.max_tokens chooses the rows to train on. A replay may add to a prompt that just fits it.
            prompt = policy.renderer.encode([policy.renderer.texts(row)])[0].sampled
        sequences = [tokens for tokens in (prompt, *rollout.tokens) if len(tokens)]
        if min(map(min, sequences)) < 0 or max(map(max, sequences)) >= policy.files.vocabulary:
            raise UserError(
                f"Rollout {index} or its prompt has a token id that this model's tokenizer lacks."
            )
        policy.check_length(f"prompts[{index}]", len(prompt), longest)
        found.append(prompt)
    return found


def _listed(prompts: Any) -> list[Any]:
    """A lone string, row or conversation is one prompt, not a list of its characters, keys or messages."""
    if isinstance(prompts, str | Mapping | Row) or not isinstance(prompts, Iterable):
        return [prompts]
    if hasattr(prompts, "columns"):
        raise UserError("The prompts are a table. Give one of its columns, or its rows as a list of dicts.")
    listed = list(prompts)
    is_conversation = listed and all(
        isinstance(each, Mapping) and {"role", "content"} <= set(each) for each in listed
    )
    return [listed] if is_conversation else listed


def _is_token_ids(prompt: Any) -> bool:
    is_list = isinstance(prompt, list | tuple) or getattr(prompt, "ndim", 0) == 1
    return is_list and len(prompt) > 0 and all(isinstance(token, Integral) for token in prompt)


def _as_row(prompt: Any, index: int, config: AlgorithmConfig) -> Row:
    if isinstance(prompt, Row):
        return prompt
    place, record = f"prompts[{index}]", prompt if isinstance(prompt, Mapping) else {"prompt": prompt}
    try:
        [row] = load_rows([record], checkers=config.reward.own_checkers())
    except UserError as error:
        raise UserError(str(error).replace("the given data, row 1", place)) from None
    return replace(row, place=place)


def _rendered(rows: Sequence[Row], policy: Policy, new_tokens: int) -> list[Example]:
    examples = policy.examples(rows, new_tokens, what="")
    if len(examples) < len(rows):
        kept = {example.row.place for example in examples}
        place = next(row.place for row in rows if row.place not in kept)
        raise UserError(
            f"{place} is over prompt.max_tokens, and this call skips no prompt. Raise that limit."
        )
    return examples
