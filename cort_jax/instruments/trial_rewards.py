"""Calls a config's reward functions on made-up responses, so that their mistakes show before weights load."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config
from cort_jax.errors import UserError
from cort_jax.rewards.base import Group, Response
from cort_jax.rollouts.exchange import Exchange, describe_failures
from cort_jax.rollouts.rollout import Example
from cort_jax.training.setup import Setup

_MADE_UP = ("The answer is 42.", "I am not sure.\nCould you say more?")
_MOST_ROWS = 4


def try_reward_functions(
    setup: Setup, config: Config, policy: Policy, examples: Sequence[Example]
) -> Iterator[str]:
    """What each function gave to groups for the first rows. No judge is asked."""
    if not examples or not (config.reward.functions or config.reward.kind in ("function", "sum")):
        return
    if config.objective != "rl" and config.reward == setup.config.reward:
        return  # nothing is sampled
    functions = setup.rewards.build(config.reward, None, config.prompt).functions
    assert functions is not None, "the kind is `function` or `sum`"
    for example in examples:  # so that the functions get the columns that they get in training
        functions.check_row(example.row)
    texts = list(islice(cycle(_MADE_UP), config.rollout.group_size))
    groups = [made_up_group(policy, example, texts) for example in examples[:_MOST_ROWS]]
    try:
        if failures := describe_failures(each.exchange for group in groups for each in group.responses):
            raise UserError(f"Of the environment's roll-outs, {failures}")
        results = functions(groups)
    except UserError as error:
        raise UserError(f"{error}\nIt was tried on made-up responses, such as {_MADE_UP[0]!r}.") from error
    for name, scores in results.items():
        rewards = np.concatenate([each.rewards for each in scores])
        scored = rewards[~np.isnan(rewards)]
        found = f"{scored.min():g} to {scored.max():g}" if len(scored) else "only None"
        yield f"Reward function '{name}' gives {found} to {len(rewards):,} made-up responses."


def made_up_group(policy: Policy, example: Example, texts: Sequence[str]) -> Group:
    """The texts as responses. With tools, each is an exchange of one turn, in an environment of its own."""
    encode = policy.files.tokenizer.encode
    responses = [Response(text, encode(text, add_special_tokens=False), mean_logprob=-1.0) for text in texts]
    group = policy.collector.begin_unsampled(example, len(texts))
    exchanges = [episode.exchange for episode in group.episodes]
    if policy.toolbox and policy.toolbox.agent:
        exchanges = [Exchange(example.row) for _ in texts]
    for index, exchange in enumerate(exchanges):
        exchange.messages.append({"role": "assistant", "content": texts[index]})
        exchange.text = texts[index]
        responses[index] = replace(responses[index], exchange=exchange)
    for episode in group.episodes:
        episode.start_step(episode.exchange.text)
    for episode in group.episodes:
        episode.finish()
    return Group(group.example.row, responses)
