"""`cort compare RUN RUN`: finished runs, row by row on the same held-out rows."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cort_jax.data.criteria import with_penalties_marked
from cort_jax.data.layout import Columns
from cort_jax.data.wording import as_plain_text
from cort_jax.errors import UserError, suggest
from cort_jax.instruments.given_rows import same_place
from cort_jax.instruments.paired_runs import ChosenRun, paired_records
from cort_jax.reports.comparison import NO_DIFFERENCE
from cort_jax.reports.page import check_page, figure, write_page
from cort_jax.reports.verdict import QUALITY, faults
from cort_jax.runs.folder import StepChoice, flat_settings
from cort_jax.runs.paired import Difference, Records, difference, main_metrics, metric_names
from cort_jax.terminal import printable

MOST_RUNS = 8
MOST_SHOWN_ROWS = 200
_WIDEST_NAME = 60


def compare_finished(
    paths: Sequence[str],
    out: Path,
    *,
    metric: str,
    step: StepChoice,
    data: str | None,
    overrides: Sequence[str],
    columns: Columns,
    transform: str | None,
) -> list[str]:
    """Writes the page, and returns the lines to print. The first run is the baseline."""
    check_page(out)
    if not 2 <= len(paths) <= MOST_RUNS:
        raise UserError(f"Give from 2 to {MOST_RUNS} runs to compare. For one run, use `cort report`.")
    for index, path in enumerate(paths):
        if any(same_place(path, earlier) for earlier in paths[:index]):
            raise UserError(f"{path} is given twice. Give different runs.")
    runs = [ChosenRun.open(path, step) for path in paths]
    records, notes = paired_records(runs, data, overrides, columns, transform, out)
    names = metric_names(records[0])
    level = 1 - 0.05 / (len(runs) - 1)
    tables = {}
    for run, own in zip(runs[1:], records[1:], strict=True):
        found = {name: difference(records[0], own, name, level) for name in [metric, *main_metrics(names)]}
        if found[metric] is None:
            advice = "" if metric in names else f" {suggest(metric, names)}"
            raise UserError(f"No held-out row has `{metric}` in both {runs[0].name} and {run.name}.{advice}")
        tables[run.name] = {name: each for name, each in found.items() if each}
    verdicts = [_verdict(runs[0].name, name, metric, own[metric], len(runs)) for name, own in tables.items()]
    failures = list(_failures(runs))
    notes += _notes(runs, [own[metric] for own in tables.values()], step)
    rows = _rows_by_difference(records, metric)
    write_page(
        out,
        "runs_compared",
        runs=runs,
        metric=metric,
        verdicts=verdicts,
        failures=failures,
        notes=notes,
        tables=tables,
        labels=QUALITY,
        settings=_differing_settings(runs),
        rows=rows[:MOST_SHOWN_ROWS],
        total=len(rows),
    )
    lines = [line for index, run in enumerate(runs[1:], 1) for line in _table(runs, index, tables[run.name])]
    return [*lines, *verdicts, *failures, *(f"Note: {note}" for note in notes)]


def _verdict(baseline: str, name: str, metric: str, found: Difference, runs: int) -> str:
    verdict = "higher" if found.low > 0 else "lower" if found.high < 0 else NO_DIFFERENCE
    interval = f"{'joint ' if runs > 2 else ''}95% interval {found.interval}, {found.rows:,} paired rows"
    if math.isnan(found.low):
        interval = "on too few rows for an interval"
    return f"{name} against {baseline}: {verdict} in {metric} ({figure(found.change, True)}, {interval})."


def _failures(runs: Sequence[ChosenRun]) -> Iterator[str]:
    """A higher score is no gain if it came with ruined answers."""
    for run in runs:
        if {0, run.step} <= run.lines.keys() and (found := faults(run.lines[0], run.lines[run.step])):
            yield f"{run.name} has failed as of step {run.step}, whatever its score: {'; '.join(found)}."


def _notes(runs: Sequence[ChosenRun], differences: Sequence[Difference], step: StepChoice) -> Iterator[str]:
    for run in runs:
        if (done := max(run.folder.logged_steps(), default=0)) < run.config.run.steps:
            yield f"{run.name} is not finished: it has taken {done:,} of {run.config.run.steps:,} steps."
    if step == "best":
        yield "Each step was chosen for its held-out reward, which favours a run with more evaluations."
    if len({run.config.model.name for run in runs}) > 1:
        yield "The runs began with different models, and each measures relevance and KL with its own."
    if any(each.change and math.isclose(each.low, each.high) for each in differences):
        yield "Every row differs by the same amount, so the interval has no width to trust."
    yield "The intervals cover the choice of rows, not of seeds. To test a setting, compare configs."


def _differing_settings(runs: Sequence[ChosenRun]) -> dict[str, list[Any]]:
    settings = [dict(flat_settings(run.folder.config())) for run in runs]
    values = {key: [own[key] for own in settings] for key in settings[0] if key != "run.dir"}
    return {key: own for key, own in values.items() if any(value != own[0] for value in own)}


def _rows_by_difference(records: Sequence[Records], metric: str) -> list[dict[str, Any]]:
    """Each row with every run's first response. Those on which the runs differ most come first."""
    rows = []
    for same in zip(*records, strict=True):
        if "responses" not in same[0]:
            continue
        scores = [record["metrics"].get(metric) for record in same]
        known = [score for score in scores if score is not None]
        rows.append(
            {
                "prompt": as_plain_text(same[0]["prompt"] or same[0]["rendered_prompt"]),
                "criteria": with_penalties_marked(same[0]),
                "answer": same[0].get("answer"),
                "sides": [_side(record, score) for record, score in zip(same, scores, strict=True)],
                "spread": max(known, default=0) - min(known, default=0),
            }
        )
    return sorted(rows, key=lambda row: -row["spread"])


def _side(record: dict[str, Any], score: float | None) -> dict[str, Any]:
    missed = [
        name.removeprefix("pass/").removeprefix("global/")
        for name, value in record["metrics"].items()
        if name.startswith("pass/") and value is not None and value < 1
    ]
    return {
        "text": record["responses"][0],
        "samples": len(record["responses"]),
        "cut_off": record["truncated"][0],
        "score": score,
        "missed": missed,
    }


def _table(runs: Sequence[ChosenRun], index: int, differences: dict[str, Difference]) -> Iterator[str]:
    letter = chr(ord("A") + index)
    for label, run in (("A", runs[0]), (letter, runs[index])):
        yield f"{label} is {run.name}, at step {run.step}."
    names = [printable(name) for name in differences]
    names = [name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 3]}..." for name in names]
    form = f"{{:<{max(map(len, names))}}}  {{:>8}}  {{:>8}}  {{:>8}}  {{:>20}}  {{:>6}}"
    yield form.format("metric", "A", letter, f"{letter} - A", "interval", "rows")
    for name, each in zip(names, differences.values(), strict=True):
        means = figure(each.first), figure(each.second), figure(each.change, True)
        yield form.format(name, *means, each.interval, f"{each.rows:,}")
    yield ""
