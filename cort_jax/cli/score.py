"""`cort score` and `cort agreement`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from cort_jax.cli.shared import Columns, Transform, parse_columns, print_means, reward_settings, status_line
from cort_jax.errors import UserError
from cort_jax.terminal import say

JudgeModel = Annotated[str | None, typer.Option(help="The judge: a Hub name, a folder, or a server's model.")]
JudgeUrl = Annotated[str | None, typer.Option(help="The base URL of the judge's OpenAI-compatible server.")]


def score(
    file: Annotated[str, typer.Argument(help="Rows with `response` or `responses`: a file or hf:NAME.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Reward settings, such as reward.aggregate=aon.")
    ] = None,
    reward: Annotated[
        str | None, typer.Option(help="The reward kind. Default: rubric, or function with --function.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A JSONL file for the rows with their rewards.")] = None,
    column: Columns = None,
    transform: Transform = None,
    function: Annotated[
        list[str] | None, typer.Option(help="file.py:name: a reward function. Repeatable.")
    ] = None,
    judge: JudgeModel = None,
    judge_url: JudgeUrl = None,
    config: Annotated[str | None, typer.Option(help="A config or a run, whose own reward is used.")] = None,
) -> None:
    """Score the responses in a file and print the mean reward and metrics."""
    from cort_jax.instruments.score import score_and_summarize

    given = _given(kind=reward, functions=function, judge=_given(model=judge, url=judge_url))
    settings = reward_settings(given, overrides)
    columns = parse_columns(column)
    if config is not None and reward:
        raise UserError("--config and --reward each choose the reward. Give one of them.")
    with status_line() as report:
        if config is None:
            _, summary = score_and_summarize(file, settings, columns, transform, None, out, report)
        else:
            from cort_jax.instruments.own_reward import score_as_trained

            typed = [*_as_overrides(function, judge, judge_url), *(overrides or ())]
            summary = score_as_trained(config, file, typed, columns, transform, out, report)
    say(f"Rows: {summary.rows:,}. Responses: {summary.responses:,}. Unscorable: {summary.unscorable:,}.")
    for chat in summary.chats:
        say(f"Asked {chat.config.model}: {chat.usage}.")
    print_means(summary.means, out)


def agreement(
    file: Annotated[str, typer.Argument(help="Rows with a `response`, a `rubric` and its true verdicts.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Judge settings, such as reward.judge.threshold=0.7.")
    ] = None,
    judge: JudgeModel = None,
    judge_url: JudgeUrl = None,
    labels: Annotated[str, typer.Option(help="The column with true or false for each criterion.")] = "labels",
    out: Annotated[
        Path | None, typer.Option(help="A JSONL file for the rows with the judge's verdicts.")
    ] = None,
    column: Columns = None,
) -> None:
    """Measure a judge against labelled verdicts: accuracy, kappa, AUC and the best threshold."""
    from cort_jax.instruments.agreement import measure_judge

    settings = reward_settings(_given(judge=_given(model=judge, url=judge_url)), overrides)
    with status_line() as report:
        figures, usage = measure_judge(file, settings, labels, parse_columns(column), out, report)
    say(f"Verdicts: {figures.pop('verdicts'):,}. Judge: {usage}.")
    for name, value in figures.items():
        say(f"  {name:<16}  {value:.{6 if name == 'best_threshold' else 4}f}")
    if "kappa" not in figures:
        say("All labels are the same, so there is no kappa, AUC or threshold.")
    elif "auc" not in figures:
        say("The judge gave no probabilities, so there is no AUC or threshold.")


def _as_overrides(functions: list[str] | None, judge: str | None, url: str | None) -> list[str]:
    listed = functions and json.dumps(functions, ensure_ascii=False)
    settings = _given(**{"functions": listed, "judge.model": judge, "judge.url": url})
    return [f"reward.{key}={value}" for key, value in settings.items()]


def _given(**settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}
