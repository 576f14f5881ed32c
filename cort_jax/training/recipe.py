"""What `credit.kind: auto` and `optim.lr: auto` choose, from the reward, the rows and the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cort_jax.algorithms.credit.splice import MAX_SPLICED_GROUP
from cort_jax.config import Config
from cort_jax.data.rows import Row
from cort_jax.models.spec import Spec
from cort_jax.models.weights import parameter_count
from cort_jax.rewards.editable import wants_a_sentence, wants_code
from cort_jax.rewards.fitting import LEAST_CHECKED_SHARE
from cort_jax.rewards.rubric import RubricReward

Settings = dict[str, Any]  # by dotted key

_GRPO: Settings = {"credit.kind": "uniform"}
_JUDGED: Settings = _GRPO | {"credit.anchor": 0.05, "loss.aggregate": "token"}
_CHECKED: Settings = {
    "credit.kind": "splice",
    "credit.decay": 0.9,  # a question is decided at its first word, and counted at its last
    "credit.anchor": 0.05,
    "credit.rehearsal": 5.0,
    "loss.aggregate": "token",
    "rollout.temperature": 0.8,
    "optim.b1": 0.7,  # the criteria are learned in a few steps, which more momentum overshoots
}
_VARIED: Settings = {"credit.variety": 1.0}
_OF_TEXT_ALONE = {"rubric", "substance", "function", "sum"}

# GRPO's rate at this size lies between the two that suit our word problems.
# The power gives the papers' 1e-6 at about 5B.
_SMALLEST_SIZE = 135e6
_RATE_AT_SMALLEST = 1.5e-5
_POWER = -0.75
_FACTOR_OF_OBJECTIVE = {"rl": 1.0, "dpo": 0.7, "sft": 7.0}
_FACTOR_OF_REHEARSAL = 4.0
_FACTOR_OF_LORA = 10.0
_FACTOR_OF_ADAFACTOR = 10.0


def with_recipe(
    config: Config, rows: Sequence[Row], *, tools: bool, functions: bool = False
) -> tuple[Config, Settings]:
    """Turns `credit.kind: auto` into a rule that suits the reward. Returns also what it set.

    `functions` says whether reward functions were given from Python.
    """
    if config.credit.kind != "auto":
        return config, {}
    recipe = _recipe(config, rows, tools, functions or bool(config.reward.functions))
    if "loss.aggregate" in recipe and config.loss.kind != "grpo":  # another loss has an average of its own
        recipe = recipe | {"loss.aggregate": config.loss.preset.aggregate}
    return _filled(config, recipe)


def with_rate(config: Config, spec: Spec) -> tuple[Config, Settings]:
    """Turns `optim.lr: auto` into a number, with the schedule that it is meant for."""
    if config.optim.lr != "auto":
        return config, {}
    size = parameter_count(replace(spec, lora=None))
    return _filled(
        config, {"optim.lr": rate(config, size), "optim.schedule": "linear", "optim.warmup_steps": 2}
    )


def rate(config: Config, size: int) -> float:
    """The peak rate for a model of `size` weights, to two digits."""
    value = _RATE_AT_SMALLEST * max(1.0, size / _SMALLEST_SIZE) ** _POWER
    value *= _FACTOR_OF_OBJECTIVE[config.objective]
    if config.credit.rehearsal:
        value *= _FACTOR_OF_REHEARSAL
    if config.lora.rank:
        value *= _FACTOR_OF_LORA
    if config.optim.kind == "adafactor":
        value *= _FACTOR_OF_ADAFACTOR
    return float(f"{value:.2g}")


def _recipe(config: Config, rows: Sequence[Row], tools: bool, functions: bool) -> Settings:
    reward = config.reward
    if config.objective != "rl" or tools or "rubric" not in reward.kinds:
        return _GRPO
    if not reward.kinds <= _OF_TEXT_ALONE:  # answers, votes or a reward model say what a good answer is
        return _GRPO
    rubric = RubricReward(reward)
    shares = list(map(rubric.checked_share, rows))
    # A judge or a function may ask for other content, which rehearsal would hold back.
    if functions or not shares or sum(shares) < LEAST_CHECKED_SHARE * len(shares):
        return _JUDGED
    recipe = _CHECKED
    if config.rollout.prompts > 1 and _invites_a_stock_sentence(rubric, rows):
        recipe = recipe | _VARIED
    if reward.standardize or config.rollout.group_size > MAX_SPLICED_GROUP:
        return {key: value for key, value in recipe.items() if key != "credit.decay"} | _GRPO
    return recipe


def _invites_a_stock_sentence(rubric: RubricReward, rows: Sequence[Row]) -> bool:
    """Whether most rows have one and the same criterion, which the same sentence would meet on them all."""
    counts: Counter[str] = Counter()
    examples = {}
    for row in rows:
        own = {f"{each.check} {each.args}": (row, each) for each in rubric.criteria(row) if each.check}
        counts.update(own.keys())
        examples.update(own)
    common = [examples[key] for key, count in counts.items() if count > len(rows) / 2]
    if any(each.weight > 0 and wants_code(rubric, row, each) for row, each in common):
        return False  # its keys and keywords must recur
    return any(each.weight and wants_a_sentence(rubric, row, each) for row, each in common)


def _filled(config: Config, settings: Settings) -> tuple[Config, Settings]:
    """A key that the user has set keeps its value."""
    chosen = {}
    for key, value in settings.items():
        title, name = key.split(".")
        section = getattr(config, title)
        if name not in section.model_fields_set or getattr(section, name) in (None, "auto"):
            config = config.changed(title, **{name: value})
            chosen[key] = value
    return config, chosen
