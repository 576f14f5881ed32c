"""The advantages that any credit rule would give to a file's groups of responses, taken as one batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cort_jax.algorithms.advantages import add_advantages
from cort_jax.algorithms.credit.base import RunParts
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config
from cort_jax.data.rows import Row
from cort_jax.data.wording import as_plain_text
from cort_jax.data.writers import FilePath, to_json, with_results, write_jsonl
from cort_jax.engine.stream import TokenGroup, Tokens
from cort_jax.errors import UserError
from cort_jax.instruments.given_responses import encode_responses
from cort_jax.reports.credit import write_groups_page
from cort_jax.reports.page import is_page
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.combined import check_rows
from cort_jax.rollouts.rollout import Example, Rollout
from cort_jax.runs.load import WeightSource, open_frozen
from cort_jax.runs.progress import Progress
from cort_jax.training.recipe import with_recipe


def explain_groups(
    source: WeightSource, step: int, rows: Sequence[Row], progress: Progress, out: FilePath | None, name: str
) -> list[dict[str, Any]]:
    policy = source.policy
    config, _ = with_recipe(source.config.with_implied_reward(rows), rows, tools=bool(policy.toolbox))
    source.config = config
    rule = config.changed("credit", rehearsal=None).credit.composed()  # it adds responses, and shades none
    for row in rows:
        if len(row.responses) < (1 if config.reward.kind == "none" else 2):
            raise UserError(
                f"{row.place}: an advantage is relative to a group. Give two or more `responses`."
            )
    if policy.toolbox and policy.toolbox.reward_functions:
        giver = "agent" if policy.toolbox.agent else "environment"
        raise UserError(
            f"Given responses have no {giver} to reward them. Set rollout.{giver}=null, "
            "and a reward.kind that scores text."
        )
    from_python = source.folder.from_python().get("reward_functions") if source.folder else None
    if source.folder and from_python and _composition(config) == _composition(source.folder.config()):
        raise UserError(
            f"{name} was trained with Python reward functions ({', '.join(from_python)}), which a run does "
            "not store. Name them in reward.functions."
        )
    reward = Rewards(config.engine, progress.working).build(config.reward, None, config.prompt)
    check_rows(reward, rows)
    examples = policy.examples(rows, 0, rule.criteria_free_prompts)
    rule.start(RunParts(config, policy, rows, reward, None, lambda teacher: open_frozen(teacher, config)))
    encoded = [
        _with_stop_token(policy, *encode_responses(policy, row, prompt)) for row, prompt, _ in examples
    ]

    progress.doing("downloading or reading the weights")
    ramped = (
        step
        if config.credit.built_in == "function"
        else max(step, config.credit.ramp_steps, config.credit.blend_steps)
    )
    model = source.model(source.weights(step), ramped)
    rule.load_weights()
    progress.doing("scoring")
    unscored = _as_rollouts(model, examples, [ids for ids, _ in encoded])
    rollouts = []
    for size in dict.fromkeys(len(each.tokens) for each in unscored):  # training's groups all have one size
        same = [each for each in unscored if len(each.tokens) == size]
        sized = config.changed("rollout", group_size=size)
        rollouts += add_advantages(same, reward([each.group for each in same]), sized)
    order = {id(example.row): index for index, example in enumerate(examples)}
    rollouts.sort(key=lambda each: order[id(each.row)])
    credit = rule.by_token(rollouts, model)

    results = [
        to_json(
            {
                "tokens": pieces,
                "token_ids": ids,
                "reward": rollout.rewards,
                "advantage": rollout.advantages,
                "token_advantages": own,
            }
        )
        for rollout, (ids, pieces), own in zip(rollouts, encoded, credit, strict=True)
    ]
    records = [
        to_json(with_results(each.row.columns, result))
        for each, result in zip(rollouts, results, strict=True)
    ]
    if out is not None and is_page(out):
        headings = [
            {"place": row.place, "prompt": as_plain_text(row.prompt or ""), "criteria": row.rubric}
            for row, *_ in examples
        ]
        write_groups_page(
            out, name, config.credit.kind, [a | b for a, b in zip(headings, results, strict=True)]
        )
    elif out is not None:
        write_jsonl(out, records)
    return records


def _composition(config: Config) -> dict[str, Any]:
    return config.reward.model_dump(include={"kind", "parts", "functions"})


def _with_stop_token(
    policy: Policy, ids: Sequence[Tokens], pieces: Sequence[Sequence[str]]
) -> tuple[list[Tokens], list[list[str]]]:
    """Stopping is a choice that takes credit too. The stop token has no text."""
    stop = policy.renderer.template.reply_ending(policy.files.stop_ids)
    return [[*own, *stop] for own in ids], [[*own, *[""] * len(stop)] for own in pieces]


def _as_rollouts(
    model: Model, examples: Sequence[Example], responses: Sequence[Sequence[Tokens]]
) -> list[Rollout]:
    """As if the model had drawn these responses."""
    policy, temperature = model.policy, model.config.rollout.temperature
    groups = [TokenGroup(each.prompt.sampled, own) for each, own in zip(examples, responses, strict=True)]
    logp = policy.logprobs(model.decoder, groups, temperature)
    both = policy.divergences(
        model.decoder, [(each.prompt, each.prompt, each.responses) for each in groups], temperature
    )
    return [
        Rollout(
            texts=list(row.responses),
            tokens=list(map(list, responses[index])),
            logp=logp[index],
            entropy=[values[:, 1] for values in both[index]],
            truncated=[False] * len(row.responses),
            loss_mask=[np.ones(len(ids), bool) for ids in responses[index]],
            temperature=temperature,
            row=row,
            prompt_text=prompt.text,
            prompt_tokens=prompt.sampled,
            prompt_with_criteria=prompt.with_criteria,
            prompt_without_criteria=prompt.without_criteria,
        )
        for index, (row, prompt, _) in enumerate(examples)
    ]
