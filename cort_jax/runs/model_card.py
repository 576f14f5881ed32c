"""An export's README.md, in the form of the Hugging Face Hub's model cards. It quotes no row or response."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from cort_jax import __version__
from cort_jax.config import Config
from cort_jax.data.config import Source
from cort_jax.data.criteria import parse_rubric
from cort_jax.reports.page import figure
from cort_jax.reports.verdict import QUALITY, faults, stretches
from cort_jax.runs.folder import RunFolder, flat_settings
from cort_jax.runs.logs import read_log
from cort_jax.runs.paired import Records, difference, main_metrics, metric_names
from cort_jax.runs.prompting import FILE, Prompting, Rule
from cort_jax.runs.publishable import public_name, public_setting, public_text
from cort_jax.terminal import printable

_ALWAYS_LISTED = ("objective", "optim.kind", "optim.lr", "rollout.prompts", "run.seed", "run.steps")
_LISTED_FOR_RL = (
    *("reward.kind", "credit.kind", "loss.kind"),
    *("rollout.group_size", "rollout.max_new_tokens", "rollout.temperature"),
)
# These say nothing of the model, or have a section of their own.
_NOT_LISTED = re.compile(r"(model|data|prompt|parallel|run)\.|reward\.global_rubric|rollout\.stop")
_LABELS = {
    "reward": "Reward",
    "csr": "Share of criteria met",
    "aon": "Share of responses that meet all criteria",
    "accuracy": "Accuracy",
    "length": "Length in tokens",
    "truncated": "Share of responses cut off",
    **QUALITY,
}


def describe_quantized_base(kind: str, *, adapter: bool) -> str:
    if adapter:
        return (
            f"The adapter was trained and measured on the base as cort_jax rounds it to {kind}. On the "
            "original base, or on another library's quantisation, it answers somewhat differently."
        )
    return (
        f"The adapter is merged into the base as it was trained on: rounded to {kind}, and stored here "
        "in floating point. The original base's weights differ from those."
    )


class ModelCard:
    """Of the weights at `step`, and the `config` that they were last trained under."""

    def __init__(self, run: RunFolder, config: Config, step: int) -> None:
        self._run = run
        self._config = config
        self._step = step
        self._shared = run.shared_by_rows()
        self._rules = [*(self._shared.rules if self._shared else ()), *_global_rules(config)]

    def text(self, prompting: Prompting, *, adapter: bool, chosen_as_best: bool) -> str:
        metadata: dict[str, Any] = {"library_name": "peft" if adapter else "transformers"}
        metadata |= {"pipeline_tag": "text-generation", "tags": ["cort_jax"]}
        if prompting.base:
            metadata["base_model"] = prompting.base
        base = prompting.base or public_name(self._config.model.name)
        quantize = self._config.model.quantize
        rounding = f" {describe_quantized_base(quantize, adapter=adapter)}" if quantize else ""
        paragraphs = [
            f"---\n{yaml.safe_dump(metadata)}---",
            f"# {'An adapter for' if adapter else 'A model trained from'} {self._code(base)}",
            f"These are the weights at step {self._step:,} of a run, exported by cort_jax {__version__}. The "
            f"base is {'on the Hugging Face Hub' if prompting.base else 'a local model'}, and its licence "
            f"applies.{rounding}",
            *self._results(chosen_as_best),
            *self._rule_list(prompting),
            *self._use(prompting),
            *self._data(),
            *self._settings(),
        ]
        return "\n\n".join(paragraphs) + "\n"

    def _results(self, chosen_as_best: bool) -> Iterator[str]:
        yield "## Held-out results"
        measured_alike = stretches(read_log(self._run.path / "eval.jsonl"))
        lines = next((own for own in measured_alike if self._step in [line["step"] for line in own]), [])
        if not lines or lines[0]["step"]:
            yield "This step was not evaluated beside the starting model, so nothing shows that it is better."
            return
        line = next(line for line in lines if line["step"] == self._step)
        if found := faults(lines[0], line):
            yield f"**Training made the answers worse:** {self._code('; '.join(found))}."
        start = "0" if lines is measured_alike[0] else f"{lines[1]['step']}-start"
        before, after = (
            read_log(self._run.path / "eval_samples" / f"{name}.jsonl") for name in (start, self._step)
        )
        if not (after and len(before) == len(after)):
            yield f"The reward went from {figure(lines[0].get('reward'))} to {figure(line.get('reward'))}."
            yield "The run no longer holds the evaluated rows, so there are no intervals."
            return
        for name in dict.fromkeys(record.get("set") for record in after):
            if name:
                yield f"### {self._code(name)}"
            yield from self._table(
                *([each for each in own if each.get("set") == name] for own in (before, after))
            )
        if chosen_as_best:
            yield "This step was chosen for its reward on these rows, so expect somewhat less on others."
        if "quality/relevance" in line:
            yield (
                "The intervals are paired by row, and one of no width means only that all rows changed "
                "alike. Loops and sameness should be near 0, and relevance high. None of those three can "
                "tell a true answer from a false one."
            )

    def _table(self, before: Records, after: Records) -> Iterator[str]:
        lines = ["| | Before | After | Change | 95% interval | Rows |", "|---|---|---|---|---|---|"]
        for name in main_metrics(metric_names(after)):
            if found := difference(before, after, name):
                cells = figure(found.first), figure(found.second), figure(found.change, True), found.interval
                lines.append(f"| {self._label(name)} | {' | '.join(cells)} | {found.rows:,} |")
        yield "\n".join(lines)
        if trained := sum(record["metrics"].get("trained_on", 0) for record in after):
            yield f"**These are not held-out figures:** {trained:,.0f} of the rows were trained on."

    def _label(self, metric: str) -> str:
        for number, rule in enumerate(self._rules, 1):
            if metric == f"pass/global/{' '.join(rule.text.split())}":
                return f"Rule {number} is kept"
        # Markdown divides a table's cells before it reads their code spans.
        return _LABELS.get(metric) or self._code(metric.replace("|", "¦"))

    def _rule_list(self, prompting: Prompting) -> Iterator[str]:
        yield "## Rules"
        lines = []
        for number, rule in enumerate(self._rules, 1):
            facts = [f"checked by {self._code(rule.check)}" if rule.check else "judged by a model"]
            if rule.weight != 1:
                facts.append(f"{'a penalty of' if rule.weight < 0 else 'weight'} {abs(rule.weight):g}")
            if rule in prompting.rules:
                facts.append("shown in the prompt")
            lines.append(f"{number}. {self._code(rule.text)} ({', '.join(facts)})")
        if lines:
            yield "\n".join(lines)
        if self._shared is None:
            yield "The run is from a release that did not record the criteria in its rows."
        elif self._shared.other_criteria:
            yield "Training rows had criteria of their own, which are not listed."
        elif not lines:
            yield "Training had no criteria."

    def _use(self, prompting: Prompting) -> Iterator[str]:
        yield "## Use"
        yield f"`cort chat FOLDER` prompts the model as in training, with the settings in `{FILE}`."
        if prompting.system is not None:
            yield "Other programs must give it this system prompt:"
            yield self._block(prompting.system)
        if prompting.template != "{prompt}":
            yield "The user's last message was wrapped in this template:"
            yield self._block(prompting.template)
        if prompting.rules:
            yield (
                "The shown rules followed that message as a list, under `Requirements:`, or under "
                "`Avoid the following:` for penalties."
            )

    def _data(self) -> Iterator[str]:
        def names(sources: Mapping[str, Source]) -> str:
            return ", ".join(self._code(public_name(each.path)) for each in sources.values())

        data = self._config.data
        training = names(data.training_sources) or "rows given from Python, or by an environment"
        held_out = (
            "rows given from Python" if self._run.from_python().get("eval_rows") else names(data.eval_sets)
        )
        if not held_out:
            held_out = "rows held back from those" if self._run.logged_steps("eval") else "none"
        yield "## Data"
        yield f"- Training: {training} ({self._run.manifest()['rows']:,} rows)\n- Evaluation: {held_out}"

    def _settings(self) -> Iterator[str]:
        defaults = dict(flat_settings(Config()))
        always = (*_ALWAYS_LISTED, *(_LISTED_FOR_RL if self._config.objective == "rl" else ()))
        listed = {
            key: public_setting(value)
            for key, value in flat_settings(self._config)
            if key in always or (value != defaults[key] and not _NOT_LISTED.match(key))
        }
        yield "## Settings"
        yield self._block(yaml.safe_dump(listed, sort_keys=False, allow_unicode=True).rstrip(), "yaml")
        for argument, names in self._run.from_python().items():
            if names and argument != "eval_rows":
                yield f"The run's {self._code(argument)} came from Python: {self._code(', '.join(names))}."
        for record in read_log(self._run.path / "settings.jsonl")[1:]:
            if record["first_step"] <= self._step:
                keys = ", ".join(change.split()[0] for change in record["changes"])
                yield f"Before step {record['first_step']:,}, these had other values: {self._code(keys)}."

    def _code(self, text: str) -> str:
        """A code span, in which no text becomes markup."""
        text = " ".join(self._public(text).split())
        fence = _fence(text, 1)
        return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

    def _block(self, text: str, language: str = "text") -> str:
        text = self._public(text.replace("\r\n", "\n"))
        return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"

    def _public(self, text: str) -> str:
        judge = self._config.reward.judge
        return printable(public_text(text, judge.key_env if judge else None))


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


def _global_rules(config: Config) -> list[Rule]:
    """Read with no checker of the user's, since an export runs none of a config's code."""
    if config.objective != "rl" or "rubric" not in config.reward.kinds:
        return []
    rubric = parse_rubric(config.reward.global_rubric, in_prompt=False, problems=[])
    return [Rule.of(each).model_copy(update={"hidden": True}) for each in rubric]
