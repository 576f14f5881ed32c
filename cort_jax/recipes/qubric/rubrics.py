"""The stages that write a rubric, and keep it only if the policy can learn from it."""

from typing import Any

import numpy as np

from cort_jax.data.rows import Prompt
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import as_plain_text
from cort_jax.judges.calls import Request
from cort_jax.judges.judge import Case
from cort_jax.recipes.qubric.models import QubricModels, drop, list_items
from cort_jax.recipes.stages import Record
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.rubric import RubricReward

_KINDS = ("teacher_only", "shared")
_LEVELS = ("critical", "important")  # the first that the judge affirms; else optional
_ROUNDING = 1e-6


def answers(models: QubricModels, records: list[Record]) -> None:
    """Adds `teacher_response` and `policy_response` to the new `prompt`."""
    prompts: list[Any] = [record.setdefault("prompt", record["query"]) for record in records]
    taught = models.write(
        [*models.teachers, models.writer][0], records, [[models.request(prompt)] for prompt in prompts]
    )
    # Not one of the filter's roll-outs, which the rubric would then be written against.
    tried = models.write(models.policy, records, [[_rollout(models, prompt, 0)] for prompt in prompts])
    for record, [teacher], [policy] in zip(records, taught, tried, strict=True):
        record["teacher_response"], record["policy_response"] = teacher.text, policy.text
        cut_but_usable = (
            teacher.failure == "cut_off" and models.config.rubric.allow_cut_off and teacher.text.strip()
        )
        if teacher.failure and not cut_but_usable:
            drop(record, f"no teacher's response ({teacher.failure})")
        elif policy.failure in ("too_long", "rejected"):
            drop(record, f"no policy response ({policy.failure})")


def rubric(models: QubricModels, records: list[Record]) -> None:
    """Adds `rubric`, and to `unmet` the criteria that the teacher's own response fails."""
    most = models.config.rubric.per_kind
    requests = [
        [
            models.request(
                models.prompt(
                    "criteria",
                    query=as_plain_text(record["prompt"]),
                    teacher=record["teacher_response"],
                    policy=record["policy_response"],
                    points=record.get("key_points", []),
                    kind=kind,
                    count=most,
                )
            )
            for kind in _KINDS
        ]
        for record in records
    ]
    written = models.write(models.writer, records, requests)
    drafts = [
        list({text.casefold(): text for reply in replies for text in list_items(reply, most)}.values())
        for replies in written
    ]
    # With no conversation, since a criterion must be gradable from its text and the response alone.
    checks = models.judge.grade(
        [Case([], r["teacher_response"], d) for r, d in zip(records, drafts, strict=True)]
    )
    models.require_answers(models.judge.chat, records, [[ruling.failure for ruling in own] for own in checks])
    for record, texts, rulings in zip(records, drafts, checks, strict=True):
        record["rubric"] = [{"text": text} for text, ruling in zip(texts, rulings, strict=True) if ruling.met]
        record["unmet"] = [text for text, ruling in zip(texts, rulings, strict=True) if not ruling.met]
    _weigh(models, records)
    for record, replies, rulings in zip(records, written, checks, strict=True):
        if failure := next((each.failure for each in replies if each.failure not in (None, "cut_off")), None):
            drop(record, f"the writer failed ({failure})")
        elif cause := next((ruling.failure for ruling in rulings if ruling.failure), None):
            drop(record, f"the judge failed ({cause})")
        elif len(record["rubric"]) < models.config.rubric.minimum:
            drop(record, "too few criteria")


def _weigh(models: QubricModels, records: list[Record]) -> None:
    questions = [
        [(criterion, level) for criterion in record["rubric"] for level in _LEVELS] for record in records
    ]
    rulings = models.answer(
        records,
        [
            [
                models.prompt(
                    "weigh", query=as_plain_text(record["prompt"]), criterion=c["text"], level=level
                )
                for c, level in own
            ]
            for record, own in zip(records, questions, strict=True)
        ],
        [as_plain_text(record["prompt"]) for record in records],
    )
    for record, own, answered in zip(records, questions, rulings, strict=True):
        for (criterion, level), ruling in zip(own, answered, strict=True):
            if ruling.failure:
                drop(record, f"the judge failed ({ruling.failure})")
            elif ruling.met:
                criterion.setdefault("weight", level)
        for criterion in record["rubric"]:
            criterion.update(weight=criterion.get("weight", "optional"), hidden=True)


def learnable(models: QubricModels, records: list[Record]) -> None:
    """Adds the policy's `rollouts`, their `rewards` and the `pass_rate`, which is their mean."""
    settings = models.config.filter
    draws = range(1, settings.rollouts + 1)
    replies = models.write(
        models.policy, records, [[_rollout(models, record["prompt"], n) for n in draws] for record in records]
    )
    rows = load_rows(map(training_row, records))
    groups = [
        Group(row, [Response(reply.text) for reply in own]) for row, own in zip(rows, replies, strict=True)
    ]
    results = RubricReward(RewardConfig.model_validate({}), models.judge)(groups)
    models.require_answers(
        models.judge.chat, records, [scores.details["judge_failure"] for scores in results]
    )
    for record, own, scores in zip(records, replies, results, strict=True):
        # A roll-out that was not written or not graded says nothing of how hard the query is.
        unwritten = [reply.failure in ("too_long", "rejected", "unavailable") for reply in own]
        ungraded = [failure is not None for failure in scores.details["judge_failure"]]
        rewards = np.where(np.logical_or(unwritten, ungraded), np.nan, scores.rewards)
        record["rollouts"], record["rewards"] = [reply.text for reply in own], rewards
        known = rewards[~np.isnan(rewards)]
        if len(known) < 2:
            drop(record, "its roll-outs could not be scored")
            continue
        rate = record["pass_rate"] = known.mean(dtype=float)
        if rate < settings.low - _ROUNDING:
            drop(record, "too hard for the policy")
        elif rate > settings.high + _ROUNDING:
            drop(record, "too easy for the policy")
        elif np.ptp(known) <= _ROUNDING:
            drop(record, "all roll-outs score the same")


def training_row(record: Record) -> Record:
    """Every criterion is hidden, whatever an edit to the stage's file says: they hold the answer."""
    criteria = ({"text": each} if isinstance(each, str) else each for each in record["rubric"])
    return {"prompt": record["prompt"], "rubric": [{**each, "hidden": True} for each in criteria]}


def _rollout(models: QubricModels, prompt: Prompt, draw: int) -> Request:
    settings = models.config.filter
    return models.request(prompt, settings.temperature, draw, settings.max_new_tokens)
