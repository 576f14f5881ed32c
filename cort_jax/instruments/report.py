"""`cort report`: a page of curves, samples and warnings from runs' logs."""

import os
from collections.abc import Sequence

from cort_jax.errors import UserError
from cort_jax.reports.history import History
from cort_jax.reports.page import check_page
from cort_jax.reports.runs import write_report_page
from cort_jax.reports.symptoms import warnings_for
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.logs import first_and_last_records, read_log


def report(runs: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]) -> dict[str, list[str]]:
    """Writes the page, and returns each run's warnings. A run may still be training."""
    check_page(out)
    histories = [read_history(RunFolder(os.fspath(run))) for run in runs]
    write_report_page(out, histories)
    return {history.name: warnings_for(history) for history in histories}


def read_history(folder: RunFolder) -> History:
    logs = [read_log(folder.path / f"{name}.jsonl") for name in ("metrics", "eval", "samples", "settings")]
    if not any(logs):
        raise UserError(f"{folder.home} has no metrics.jsonl with a step in it. Give the run.dir of a run.")
    steps, evaluations, samples, settings = logs
    before, after = first_and_last_records(folder.path)
    return History(str(folder.home), steps, evaluations, samples, settings, before, after)
