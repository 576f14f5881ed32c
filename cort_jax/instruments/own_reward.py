"""`cort score --config`: scores a file with the reward that a config or a run trains on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cort_jax.config import Config, load_config
from cort_jax.data.config import DataConfig
from cort_jax.data.fields import plain_name
from cort_jax.data.layout import Columns
from cort_jax.data.readers import read_records
from cort_jax.data.sources import Transform
from cort_jax.errors import UserError
from cort_jax.instruments.given_rows import as_in_training
from cort_jax.instruments.score import Summary, score_and_summarize
from cort_jax.judges.keys import distrust_stored_judge
from cort_jax.runs.folder import RunFolder, names_a_folder
from cort_jax.terminal import say, warn, without_warnings


def score_as_trained(
    source: str,
    file: str,
    overrides: Sequence[str],
    columns: Columns,
    transform: Transform | None,
    out: Path | None,
    report: Callable[[str], None],
) -> Summary:
    run = RunFolder(source) if names_a_folder(source) else None
    config = _config_of_run(run, overrides) if run else load_config(source, overrides)
    if config.objective != "rl" or config.reward.kind == "none":
        raise UserError(f"{source} trains with no reward. Leave --config out, and choose one with --reward.")
    if config.rollout.environment or (run and run.from_python().get("environment_factory")):
        warn(f"{source} has an environment. Any reward that it gives needs an episode, and is left out here.")
    mapping, transform = as_in_training(config.data, file, None, transform, say, None)
    if mapping is None:
        mapping = config.data.columns if transform else _columns_in(file, config.data, columns)
    # In training, such a column holds a reference, and not the text to score.
    mapping = {field: path for field, path in mapping.items() if field not in ("response", "responses")}
    transform = None if transform == "null" else transform
    _, summary = score_and_summarize(
        file, config.reward, mapping | dict(columns), transform, None, out, report, as_trained=config.prompt
    )
    shared = run.shared_by_rows() if run else None
    had_criteria = shared is not None and bool(shared.rules or shared.other_criteria)
    if had_criteria and "global" in summary.means and "csr" not in summary.means:
        warn(f"{file} has no `rubric`, as the rows of {source} had, so only reward.global_rubric counts.")
    return summary


def _config_of_run(run: RunFolder, overrides: Sequence[str]) -> Config:
    config = run.config(overrides)
    functions = run.from_python().get("reward_functions")
    if functions and config.reward.functions == run.config().reward.functions:
        raise UserError(
            f"{run.home} had reward functions from Python ({', '.join(functions)}), which a run does not "
            "store. Name all of its functions with --function file.py:name."
        )
    if config.reward.judge:
        config = config.changed("reward", judge=distrust_stored_judge(config.reward.judge, overrides))
    return config


def _columns_in(file: str, data: DataConfig, typed: Columns) -> Columns:
    """The config's mapping, less the columns that this file lacks."""
    wanted = {field: path for field, path in data.columns.items() if field not in typed}
    if not wanted or file.startswith(("hf:", "builtin:")):
        return wanted
    with without_warnings():
        records = (record for _, record in read_records(file, {**wanted, **typed}))
        names = {plain_name(name) for record in records if isinstance(record, dict) for name in record}
    found = {}
    for field, path in wanted.items():
        if path is None or names & {plain_name(path), plain_name(path.partition(".")[0])}:
            found[field] = path
        elif names and field not in (*names, "response", "responses"):
            warn(f"{file} has no column '{path}', which the config reads as `{field}`.")
    return found
