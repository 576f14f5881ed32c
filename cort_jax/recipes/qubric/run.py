"""`cort qubric`: the stages in order, the funnel, and the files to train on."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from cort_jax.config_files import ConfigSource, read_config
from cort_jax.data.layout import other_columns
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig, prompt_forms
from cort_jax.data.writers import with_results
from cort_jax.errors import UserError
from cort_jax.recipes.qubric import key_points, rubrics, scenarios
from cort_jax.recipes.qubric.config import QubricConfig
from cort_jax.recipes.qubric.models import QubricModels
from cort_jax.recipes.qubric.needs import NEEDS
from cort_jax.recipes.stages import PipelineFolder, Record, Stage, fingerprint_of
from cort_jax.runs.progress import Progress
from cort_jax.verifiers.thinking import visible_text

Work = Callable[[QubricModels, list[Record]], None]


def qubric(config: ConfigSource, *, overrides: Sequence[str] = (), stage: str | None = None) -> Path:
    """Runs or resumes the pipeline and returns its folder, which ends with `train.jsonl` and `train.yaml`.

    Args:
        config: The path of a YAML config, or the same as a dict.
        overrides: Settings such as `["rewrite.kind=none"]`.
        stage: Runs only this stage.
    """
    settings = read_config(QubricConfig, config, overrides)
    folder, queries = PipelineFolder(settings.dir, "qubric"), _read_queries(settings)
    with Progress() as progress:
        progress.doing("downloading or reading the tokenizers")
        folder.start()
        models = QubricModels(settings, progress.working)
        stages = _stages(models, folder, queries)
        try:
            folder.run(stages, stage, progress.say)
        finally:
            for role, chat in models.chats.items():
                progress.say(f"The {role}, {chat.config.model}: {chat.usage}.")
        names = [each.name for each in stages[:-1]]
        names = names[: names.index(stage) + 1] if stage in names else names
        progress.say(_funnel(names, folder.records(names[-1])))
        if stage in (None, "train"):
            _write_training_config(settings, folder, progress.say)
    return folder.path


def _plan(models: QubricModels) -> dict[str, tuple[Work, Any]]:
    """Each stage's work, and all besides its input on which the result depends."""
    config, source = models.config, {name: template.source for name, template in models.templates.items()}
    writer = [models.writer.backend.identity, config.max_new_tokens]
    teachers = [[chat.backend.identity for chat in models.teachers], config.max_new_tokens, config.seed]
    policy = [
        models.policy.backend.identity,
        config.filter.temperature,
        config.filter.max_new_tokens,
        config.seed,
    ]
    judge = [models.judge.chat.backend.identity, config.judge.threshold, config.judge.max_new_tokens]
    grader = [judge, models.judge.template.source, config.judge.per_call]
    plan: dict[str, tuple[Work, Any]] = {}
    if config.rewrite.kind == "grounded":
        plan["teachers"] = key_points.teachers, teachers
        plan["points"] = key_points.points, [writer, source["points"], config.points.per_response]
        plan["disagreement"] = key_points.disagreement, [judge, source["support"]]
        plan["rank"] = key_points.rank, config.points.keep
    if config.rewrite.kind != "none":
        plan["rewrite"] = (
            scenarios.rewrite,
            [writer, source["rewrite"], source["narrow"], config.rewrite, config.seed],
        )
        plan["validate"] = scenarios.validate, [judge, source["validate"], config.rewrite.threshold]
    plan["answers"] = rubrics.answers, [writer, teachers, policy, config.rubric.allow_cut_off]
    plan["rubric"] = rubrics.rubric, [writer, grader, source["criteria"], source["weigh"], config.rubric]
    plan["filter"] = rubrics.learnable, [policy, grader, config.filter]
    return plan


def _read_queries(config: QubricConfig) -> list[Record]:
    records: list[Record] = [
        {
            "row": number,
            "columns": other_columns(row, config.columns),
            "query": prompt_forms(row, PromptConfig())[0],
            "responses": [text for text in map(visible_text, row.responses) if text.strip()],
        }
        for number, row in enumerate(load_rows(config.queries, columns=config.columns)[: config.limit], 1)
    ]
    most = max(len(record["responses"]) for record in records) + len(config.teachers)
    if config.rewrite.kind == "grounded" and most < 2:
        raise UserError(
            f"{config.queries}: key points need two teachers' responses to a query, and none has them. "
            "Add a `responses` column, or name models under `teachers`."
        )
    return records


def _stages(models: QubricModels, folder: PipelineFolder, queries: list[Record]) -> list[Stage]:
    def run(name: str, work: Work, before: list[str], _: str) -> list[Record]:
        """Every row goes through every stage's file. One that was dropped is only carried along."""
        records = folder.records(before[0], **NEEDS[name]) if before else queries
        if live := [record for record in records if not record.get("dropped")]:
            work(models, live)
        for record in live:
            if record.get("dropped"):
                record["dropped"]["stage"] = name
        return records

    stages: list[Stage] = []
    for name, (work, depends_on) in _plan(models).items():
        before = [stages[-1].name] if stages else []
        step = functools.partial(run, name, work, before)
        stages.append(Stage(name, step, [depends_on, [] if before else queries], before))
    return [*stages, Stage("train", lambda _: _training_rows(folder), None, ["filter"])]


def _training_rows(folder: PipelineFolder) -> list[Record]:
    return [
        with_results(
            r.get("columns", {}),
            {**rubrics.training_row(r), "source_row": r.get("row"), "pass_rate": r.get("pass_rate")},
        )
        for r in folder.kept("filter", **NEEDS["train"])
    ]


def _funnel(stages: Sequence[str], records: Sequence[Record]) -> str:
    drops = [record["dropped"] for record in records if record.get("dropped")]
    marked = [each for each in drops if isinstance(each, dict) and each.get("stage") in stages]
    left = len(records) - (by_hand := len(drops) - len(marked))
    lines = [f"{'stage':<12}  {'in':>7}  {'out':>7}  dropped because"]
    for stage in stages:
        reasons = Counter(each.get("reason") for each in marked if each["stage"] == stage)
        why = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
        lines.append(f"{stage:<12}  {left:>7,}  {left - reasons.total():>7,}  {why}".rstrip())
        left -= reasons.total()
    return "\n".join(lines + [f"Dropped by your edits: {by_hand:,}"] * bool(by_hand))


def _write_training_config(config: QubricConfig, folder: PipelineFolder, say: Callable[[str], None]) -> None:
    if not (count := len(folder.records("train"))):
        say("No pair came through, so there is nothing to train on. Each stage's file says why.")
        return
    # Pydantic keeps a default that has a serialiser of its own, as an empty `request` has.
    empty = set() if config.judge.request else {"request"}
    judge = config.judge.model_dump(mode="json", exclude_defaults=True, exclude=empty)
    settings = {
        "model": {"name": config.policy.model},
        "data": {"train": str(folder.file("train"))},
        "prompt": {"chat_template_args": config.policy.chat_template_args},
        "reward": {"kind": "rubric", "judge": judge, "global_rubric": list(config.global_rubric)},
        "rollout": config.filter.model_dump(include={"temperature", "max_new_tokens"}),
        "run": {"dir": str(folder.path / "run")},
    }
    path, text = folder.path / "train.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    old = path.read_text("utf-8", "replace") if path.exists() else _signed("")
    if old == _signed(old.partition("\n")[2]):
        path.write_text(_signed(text), "utf-8")
    else:
        say(
            f"{path} was edited, so it is left as it is and may hold older settings. Delete it for a new one."
        )
    say(f"Pairs in {folder.file('train')}: {count:,}. To train on them: cort train {path}")


def _signed(text: str) -> str:
    return (
        f"# `cort qubric` keeps this file up to date until you edit it ({fingerprint_of(text)[:8]}).\n{text}"
    )
