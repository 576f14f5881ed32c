"""`cort init --data --rules`: a config from a file of prompts and a file of rules."""

import math
import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from cort_jax.algorithms.config import ModelConfig
from cort_jax.config import load_config
from cort_jax.data.fields import is_blank
from cort_jax.data.layout import Columns
from cort_jax.data.row_problems import checking_row, listing_bad_rows
from cort_jax.data.rows import Row
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig, as_messages, as_plain_text, prompt_forms
from cort_jax.data.writers import replacing
from cort_jax.errors import UserError
from cort_jax.instruments.prompt_column import own_prompt_column, prompt_column
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.rules.demands import Check, Demand, Limit, required_phrases, wording_of
from cort_jax.rules.rulebook import Rulebook, read_rulebook
from cort_jax.terminal import say
from cort_jax.training.holdout import FEWEST_TO_SPARE

_SUGGESTED_JUDGE = "Qwen/Qwen3-4B-Instruct-2507"
_SMALL_HOLDOUT = 0.25
_FEWEST_TO_DIVIDE = 8
# About twice what English takes, so that a response which keeps the rules is never cut off.
_TOKENS_IN = {"character": 0.5, "word": 2, "sentence": 48, "line": 64, "paragraph": 160}
_ROOM_ABOVE_LEAST = 1.5
_TOKEN_STEP = 16
_FEWEST_TOKENS = 32
_FEWEST_WORDS_OF_PROSE = 5
_FORMS = ("detectable_format:json_format", "startend:quotation", "format:title_case", "format:emoji")


def write_first_config(
    data: str, rules: Path, out: Path, *, columns: Columns, model: str | None, judge: dict[str, str]
) -> None:
    """Prints how it read both files. `judge` has the keys of `reward.judge` that were given."""
    book = read_rulebook(rules)
    rows, columns = _read_prompts(data, columns)
    prompts = len({as_plain_text(row.prompt or "") for row in rows})
    settings: dict[str, Any] = {"train": data}
    if columns:
        settings["columns"] = dict(columns)
    if _FEWEST_TO_DIVIDE <= prompts < FEWEST_TO_SPARE:
        settings["holdout"] = _SMALL_HOLDOUT
    text = _config_text(book, settings, rows, model or ModelConfig().name, judge)
    load_config(yaml.safe_load(text), where="the options")
    with replacing(out) as file:
        file.write(text)

    say(f"{rules}:")
    for line in book.describe():
        say(line)
    column = columns.get("prompt") or columns.get("messages") or own_prompt_column(rows)
    say(f"\n{data}: {len(rows):,} rows, with the prompts in the column '{column}'.")
    for field, use in (("input", "follows each prompt"), ("system", "is the system prompt")):
        if any(not is_blank(row.targets.get(field)) for row in rows):
            say(f"Its `{field}` {use}. To leave it out, add --column {field}=null.")
    if any(row.rubric for row in rows):
        say("Its rows have criteria of their own, which count beside the rules.")
    if prompts < _FEWEST_TO_DIVIDE:
        say("That is too few to hold any out, so a run cannot measure what it has learned. Add more.")
    if judge and not book.judged:
        say("Code checks every rule, so the judge is named but has none to decide.")
    say(f"\nWrote {out}.")
    if book.judged and not judge:
        count = len(book.judged)
        say(
            f"It cannot train yet: {count} rule{' needs' if count == 1 else 's need'} a judge. In {out}, "
            f"take the # off the line `judge:` to use {_SUGGESTED_JUDGE}, or name another model there."
        )
    say(f"Next: cort audit {shlex.quote(str(out))}")


def _read_prompts(data: str, columns: Columns) -> tuple[list[Row], Columns]:
    """The rows as training will read them, and the mapping that gives each its prompt."""
    with listing_bad_rows():
        rows = load_rows(data, columns=columns)
    is_mapped = columns.get("prompt") or columns.get("messages")
    if not is_mapped and (found := prompt_column(data, rows)):
        return _read_prompts(data, {**columns, "prompt": found})
    with listing_bad_rows():
        for row in rows:
            with checking_row():
                if row.prompt is None:
                    raise UserError(f"{row.place} has no prompt. Fill it in, or remove the row.")
                prompt_forms(row, PromptConfig())
    return rows, columns


def _config_text(
    book: Rulebook, data: dict[str, Any], rows: Sequence[Row], model: str, judge: dict[str, str]
) -> str:
    lines = [
        "# Every key that is left out has its default.",
        f"model: {_inline({'name': model})}  # a Hub name or a folder",
        f"data: {_inline(data)}",
        "reward:",
    ]
    if _leaves_room_for_prose(book.demands):
        lines += [
            "  # An empty phrase can keep the rules, so fluent text on the prompt's topic is rewarded too.",
            "  parts: [rubric, substance]",
            f"  substance_model: {_inline(model)}",
        ]
    if judge:
        lines.append(f"  judge: {_inline(judge)}")
    elif book.judged:
        lines += [
            "  # A rule with no `check` needs a judge: a model to run here, or {model: NAME, url: URL}.",
            f"  # judge: {{model: {_SUGGESTED_JUDGE}}}",
        ]
    lines.append("  global_rubric:  # the rubric's reward is the share of these that a response meets")
    for criterion in book.criteria():
        entry = "\n".join(f"  {key}: {_inline(value)}" for key, value in criterion.items())
        lines.append(textwrap.indent(f"-{entry[1:]}", "    "))
    if stated := [wording_of(demand) for demand in book.demands if _cannot_be_guessed(demand)]:
        has_system = any(as_messages(row.prompt or "")[0]["role"] == "system" for row in rows)
        told = " ".join(stated)
        prompt = {"template": f"{{prompt}}\n\n{told}"} if has_system else {"system": told}
        lines += [
            "# The model learns the other rules unseen, but would never meet these by chance.",
            "# Give the trained model the same words.",
            f"prompt: {_inline(prompt)}",
        ]
    lines.append(f"rollout: {{max_new_tokens: {token_limit(book.demands)}}}  # the longest response")
    return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    """YAML on one line, whatever the texts hold."""
    dumped = yaml.dump(
        [value], Dumper=_OneLine, default_flow_style=True, allow_unicode=True, width=math.inf, sort_keys=False
    )
    return dumped.strip()[1:-1]


class _OneLine(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_plain = data.isprintable() and "'" not in data
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if is_plain else '"')


_OneLine.add_representer(str, _OneLine.represent_str)


def _language(demands: Sequence[Demand]) -> str:
    codes = (each.args.get("language") for each in demands if isinstance(each, Check))
    return next(filter(None, codes), "en")


def _leaves_room_for_prose(demands: Sequence[Demand]) -> bool:
    """A label or a choice among options has no substance to measure."""
    is_option = any(isinstance(each, Check) and each.name == "format:options" for each in demands)
    lengths = (
        each.most for each in demands if isinstance(each, Limit) and each.unit == "word" and not each.part
    )
    return not is_option and all(most is None or most >= _FEWEST_WORDS_OF_PROSE for most in lengths)


def _cannot_be_guessed(demand: Demand) -> bool:
    """RL can only reward what the model sometimes does."""
    if isinstance(demand, Check):
        return bool(required_phrases(demand)) or demand.name in _FORMS or _language([demand]) != "en"
    is_case = demand.unit in ("capital letter", "lowercase letter")
    return is_case or (demand.least > 0 and demand.unit not in _TOKENS_IN)


def token_limit(demands: Sequence[Demand]) -> int:
    """Room for the longest response that the rules allow, and never less than they require."""
    lengths = [
        each for each in demands if isinstance(each, Limit) and each.unit in _TOKENS_IN and not each.part
    ]
    # Words and characters bound a response firmly, and sentences or paragraphs only by a guess.
    firm = [each for each in lengths if each.most is not None and each.unit in ("word", "character")]
    allowed = [each.most * _TOKENS_IN[each.unit] for each in firm or lengths if each.most is not None]
    required = [] if firm else [_ROOM_ABOVE_LEAST * each.least * _TOKENS_IN[each.unit] for each in lengths]
    tokens = max(min(allowed, default=RolloutConfig().max_new_tokens), *required, _FEWEST_TOKENS)
    scale = 1 if _language(demands) == "en" else 2  # tokenizers cut other languages finer
    return scale * _TOKEN_STEP * math.ceil(tokens / _TOKEN_STEP)
