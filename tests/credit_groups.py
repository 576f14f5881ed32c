"""Runs a credit rule on given responses, as a training step would."""

from dataclasses import replace

import cort_jax
from cort_jax.algorithms.advantages import add_advantages
from cort_jax.algorithms.credit.base import RunParts
from cort_jax.algorithms.token_advantages import advantages_by_token
from cort_jax.config import load_config
from cort_jax.data.sources import load_rows
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.combined import check_rows
from tests.tiny_runs import ENGINE, made_up_rollout


def credit_of(folder, records, *overrides, functions=None, step=0):
    """The advantages by token, the rollouts, the rule and the model. Each response gains a stop token."""
    model, size = cort_jax.load(folder, overrides=ENGINE), len(records[0]["responses"])
    # The published keyword check matches inside words, so a worked example can take a few letters.
    settings = {"rollout": {"group_size": size}, "reward": {"reading": "published"}}
    config = model.config = load_config(settings | {"credit": {"kind": "uniform"}}, [*ENGINE, *overrides])
    rows, model.step = load_rows(records), step
    reward, rule = Rewards().build(config.reward, functions, config.prompt), config.credit.rule()
    check_rows(reward, rows)
    rule.start(RunParts(config, model.policy, rows, reward, None, None))
    rollouts = [
        replace(
            made_up_rollout(
                [[*model.tokenizer.encode(text), model.tokenizer.eos_token_id] for text in row.responses]
            ),
            texts=list(row.responses),
            row=row,
            prompt_tokens=prompt.sampled,
        )
        for row, prompt, _ in model.policy.examples(rows, 0)
    ]
    rollouts = add_advantages(rollouts, reward([each.group for each in rollouts]), config)
    return advantages_by_token(rollouts, rule(rollouts, model), ""), rollouts, rule, model
