"""`cort explain`: the credit for each token of given responses."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cort_jax.algorithms.credit.composed import Terms
from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config
from cort_jax.data.layout import Columns
from cort_jax.data.records import missing_field
from cort_jax.data.rows import Row
from cort_jax.data.sources import Data, Transform, load_rows
from cort_jax.data.wording import as_plain_text, prompt_forms
from cort_jax.data.writers import FilePath, check_jsonl_output, to_json, with_results, write_jsonl
from cort_jax.engine.stream import TokenGroup, Tokens
from cort_jax.errors import UserError
from cort_jax.instruments.explain_groups import explain_groups
from cort_jax.instruments.given_responses import encode_responses
from cort_jax.instruments.score import as_group
from cort_jax.models.decoder import Decoder
from cort_jax.reports.credit import Explained, write_credit_page
from cort_jax.reports.page import check_page, is_page
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.rubric import RubricReward
from cort_jax.runs.folder import StepChoice
from cort_jax.runs.load import open_source
from cort_jax.runs.progress import Progress
from cort_jax.verifiers.thinking import visible_text

_MOST_PAGE_REPLAYS = 20_000


def explain(
    data: Data,
    *,
    model: FilePath,
    overrides: Sequence[str] = (),
    columns: Columns | None = None,
    transform: Transform | None = None,
    step: StepChoice = None,
    limit: int | None = None,
    out: FilePath | None = None,
    advantages: bool = False,
) -> list[dict[str, Any]]:
    """Each row with `tokens`, `token_ids`, `logp_with`, `logp_without` and `weights` at full ramp.

    A row with `responses` gets a list of each. `limit` takes only the first rows, and an `out` that ends in
    `.html` is a page. The other arguments are those of `evaluate`.

    That is CoRT's view of single responses. With `advantages`, or a `credit.kind` other than `uniform`,
    `cort` and the default recipe's, each row's `responses` are scored as a group instead. The row then gains
    `tokens`, `token_ids`, `reward`, `advantage` and the rule's `token_advantages`. Each response there ends
    with a stop token.
    """
    page = check_page(out) if out is not None and is_page(out) else None
    check_jsonl_output(None if page else out, data)
    with Progress() as progress:
        progress.doing("downloading or reading the tokenizer")
        saved, step = open_source(model, overrides, step)
        config, policy = saved.config, saved.policy
        rows = load_rows(
            data,
            columns=columns,
            transform=transform,
            checkers=config.reward.own_checkers(),
            skipping=config.reward.skipping,
        )
        rows = rows[:limit]
        typed = {each.partition("=")[0].strip() for each in overrides}
        if "credit.kind" in typed:  # a named rule is shown alone, without the terms of a stored recipe
            cleared = {name: None for name in Terms.model_fields if f"credit.{name}" not in typed}
            config = saved.config = config.changed("credit", **cleared)
        is_default = config.credit.kind in ("auto", "uniform", "cort") or config.credit.rehearsal
        if advantages or not is_default:
            return explain_groups(saved, step, rows, progress, out, os.fspath(model))
        _check_rows(rows, config, for_page=bool(page))
        examples = policy.examples(rows, 0, "required")
        rows = [example.row for example in examples]
        encoded = [encode_responses(policy, row, prompt) for row, prompt, _ in examples]
        forms = [
            [
                prompt.with_criteria or (),
                prompt.without_criteria or (),
                *(_one_left_out(policy, row) if page else ()),
            ]
            for row, prompt, _ in examples
        ]
        verdicts = _verdicts(config, rows, progress) if page else []
        progress.doing("downloading or reading the weights")
        decoder = saved.weights(step)
        progress.doing("replaying")
        logp = _replay(policy, decoder, forms, [ids for ids, _ in encoded], config.rollout.temperature)

    records, shown = [], []
    for index, (row, (ids, pieces)) in enumerate(zip(rows, encoded, strict=True)):
        results = []
        for member, tokens in enumerate(pieces):
            plus, minus, *others = logp[index][member]
            weights = config.credit.rule("cort").weights(plus - minus)
            results.append(
                {
                    "tokens": tokens,
                    "token_ids": ids[member],
                    "logp_with": plus,
                    "logp_without": minus,
                    "weights": weights,
                }
            )
            if page:
                shown.append(
                    Explained(
                        place=row.place,
                        prompt=as_plain_text(row.prompt or ""),
                        criteria=row.rubric,
                        verdicts=verdicts[index][member],
                        tokens=tokens,
                        logp_with=plus,
                        logp_without=minus,
                        weights=weights,
                        dependence=[others[0] - each for each in others[1:]],
                        restated=row.base_prompt is not None and bool(row.rubric),
                    )
                )
        listed = {name: [each[name] for each in results] for name in results[0]}
        records.append(to_json(with_results(row.columns, listed if row.responses_listed else results[0])))
    if page:
        write_credit_page(page, os.fspath(model), shown)
    elif out is not None:
        write_jsonl(os.fspath(out), records)
    return records


def _check_rows(rows: Sequence[Row], config: Config, *, for_page: bool) -> None:
    for row in rows:
        if not row.responses:
            raise missing_field(row, "response")
        if prompt_forms(row, config.prompt)[2] is None and (row.rubric or not config.reward.global_rubric):
            raise missing_field(row, "base_prompt" if row.rubric else "rubric")
    if for_page and sum(len(row.responses) * (len(row.rubric) + 2) for row in rows) > _MOST_PAGE_REPLAYS:
        raise UserError(
            f"A page takes at most {_MOST_PAGE_REPLAYS:,} replays: two for each response, and one more for "
            "each of its criteria. Use --limit, or write JSONL."
        )


def _replay(
    policy: Policy,
    decoder: Decoder,
    prompts: Sequence[Sequence[tuple[int, ...]]],
    responses: Sequence[Sequence[Tokens]],
    temperature: float,
) -> list[list[list[np.ndarray]]]:
    """Log-probabilities by row, response and prompt. A prompt that a row has twice is scored once."""
    distinct = dict.fromkeys((row, prompt) for row, own in enumerate(prompts) for prompt in own)
    places = {key: place for place, key in enumerate(distinct)}
    logp = policy.logprobs(
        decoder, [TokenGroup(prompt, responses[row]) for row, prompt in places], temperature
    )
    return [
        [[logp[places[row, prompt]][member] for prompt in own] for member in range(len(responses[row]))]
        for row, own in enumerate(prompts)
    ]


def _one_left_out(policy: Policy, row: Row) -> list[tuple[int, ...]]:
    """The prompt with all criteria appended, and then with each one left out."""
    bare = replace(row, prompt=row.base_prompt or row.prompt, base_prompt=None, rubric_in_prompt=False)
    rubrics = [
        row.rubric,
        *(row.rubric[:index] + row.rubric[index + 1 :] for index in range(len(row.rubric))),
    ]
    rendered = policy.renderer.encode([policy.renderer.texts(replace(bare, rubric=each)) for each in rubrics])
    return [each.with_criteria or each.sampled for each in rendered]


def _verdicts(config: Config, rows: Sequence[Row], progress: Progress) -> list[list[list[bool | None]]]:
    """By row, response and criterion. Without a judge, a criterion that needs one gets None."""
    judge = Rewards(config.engine, progress.working).judge(config.reward)
    reward = RubricReward(config.reward.model_copy(update={"global_rubric": ()}), judge, config.prompt)
    decided = [replace(row, rubric=tuple(each for each in row.rubric if judge or each.check)) for row in rows]
    found: list[list[list[Any]]] = []
    for row, scores in zip(rows, reward([as_group(row) for row in decided]), strict=True):
        found.append([])
        for text, own in zip(row.responses, map(iter, scores.details["verdicts"]), strict=True):
            verdicts = [next(own) if judge or each.check else None for each in row.rubric]
            # A blank response counts as missing every requirement and incurring every penalty.
            found[-1].append(
                verdicts if visible_text(text).strip() else [each.weight < 0 for each in row.rubric]
            )
    return found
