"""Measures a judge against labelled verdicts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics

from cort_jax.data.fields import as_flag, as_list, is_blank, plain_name
from cort_jax.data.layout import Columns
from cort_jax.data.row_problems import naming_place
from cort_jax.data.rows import Row
from cort_jax.data.sources import Data, read_rows
from cort_jax.data.wording import PromptConfig, frame, prompt_forms
from cort_jax.data.writers import FilePath, with_results, write_jsonl
from cort_jax.errors import UserError
from cort_jax.judges.calls import Usage
from cort_jax.judges.chat import cache_beside
from cort_jax.judges.judge import Case, Judge
from cort_jax.rewards.config import RewardConfig
from cort_jax.section import parse_section
from cort_jax.verifiers.thinking import visible_text


def measure_judge(
    data: Data,
    settings: Mapping[str, Any],
    labels: str,
    columns: Columns | None,
    out: FilePath | None,
    report: Callable[[str], None],
) -> tuple[dict[str, float], Usage]:
    """The figures of `agreement` for rows with a `response`, a `rubric` and a label for each criterion."""
    config = parse_section(RewardConfig, settings, where="agreement", prefix="reward").judge
    if config is None:
        raise UserError("Name the judge to measure with --judge MODEL.")
    rows = read_rows(data, columns, out)
    given = [_labels(row, labels) for row in rows]
    cases = [
        Case(
            frame(prompt_forms(row, PromptConfig())[0], PromptConfig()) if row.prompt else [],
            visible_text(row.responses[0]),
            [criterion.text for criterion in row.rubric],
        )
        for row in rows
    ]
    judge = Judge(config)
    cache_beside(out, [judge.chat])
    judge.chat.report = report
    rulings = judge.grade(cases)
    if out is not None:
        write_jsonl(
            out,
            (
                with_results(row.columns, {"judged": [r.met for r in each], "p_yes": [r.yes for r in each]})
                for row, each in zip(rows, rulings, strict=True)
            ),
        )
    pairs = [
        (label, ruling.yes)
        for row_labels, each in zip(given, rulings, strict=True)
        for label, ruling in zip(row_labels, each, strict=True)
        if label is not None and ruling.yes is not None
    ]
    if not pairs:
        raise UserError(f"No criterion has both a label and a verdict. The judge: {judge.chat.usage}.")
    truth, yes = (np.array(side) for side in zip(*pairs, strict=True))
    return agreement(truth, yes, config.threshold), judge.chat.usage


def agreement(labels: np.ndarray, yes: np.ndarray, threshold: float) -> dict[str, float]:
    """From `[N]` true verdicts and `[N]` probabilities. κ and what follows need both kinds of label."""
    verdicts = yes >= threshold
    low, high = stats.binomtest(int((verdicts == labels).sum()), len(labels)).proportion_ci(method="wilson")
    figures = {
        "verdicts": len(labels),
        "labelled_yes": labels.mean(),
        "judged_yes": verdicts.mean(),
        "accuracy": (verdicts == labels).mean(),
        "accuracy_low": low,
        "accuracy_high": high,
    }
    if labels.all() or not labels.any():
        return figures
    figures["kappa"] = metrics.cohen_kappa_score(labels, verdicts)
    if np.isin(yes, (0, 1)).all():  # a plain yes or no has no ranking to measure or cut
        return figures
    false_rate, true_rate, _ = metrics.roc_curve(labels, yes, drop_intermediate=False)
    # Cuts lie halfway between scores, in the curve's order, so that a rounded one still separates them.
    edges = np.r_[1, np.unique(yes)[::-1], 0]
    cuts = (edges[:-1] + edges[1:]) / 2
    best = float(np.clip(cuts[np.argmax(true_rate - false_rate)], 1e-6, 1 - 1e-6))
    return figures | {
        "auc": metrics.roc_auc_score(labels, yes),
        "best_threshold": best,
        "accuracy_at_best": ((yes >= best) == labels).mean(),
        "kappa_at_best": metrics.cohen_kappa_score(labels, yes >= best),
    }


def _labels(row: Row, name: str) -> Sequence[bool | None]:
    value = next((v for key, v in row.columns.items() if plain_name(key) == plain_name(name)), None)
    with naming_place(row.place):
        if len(row.responses) != 1 or not row.rubric or is_blank(value):
            raise UserError(
                f"it needs one `response`, a `rubric`, and `{name}`: true or false for each criterion. "
                "Name another column of labels with --labels."
            )
        listed = not isinstance(value, str | int | float) or str(value).lstrip().startswith("[")
        labels = [
            None if is_blank(x) else as_flag(name, x) for x in (as_list(name, value) if listed else [value])
        ]
        if len(labels) != len(row.rubric):
            raise UserError(
                f"it has {len(row.rubric)} criteria and {len(labels)} `{name}`. Use null for none."
            )
    return labels
